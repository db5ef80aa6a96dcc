"""Reads and writes an array's values on the tape, with NumPy's casts."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._tape import CONTIGUOUS, DTYPES, SIGNED_TWINS, Memory, Ref, Tape, address_of

MAX_RANK = 14
UINT64, INT64, FLOAT64 = np.dtype("u8"), np.dtype("i8"), np.dtype("f8")
SIGN_BIT = -(1 << 63)
# The narrower two are computed in a signed type that holds them. The widest keeps its bits.
COMPUTED_AS = {np.dtype("u2"): np.dtype("i4"), np.dtype("u4"): INT64, UINT64: INT64}


class UntraceableError(Exception):
    """NumPy must do it."""


class View:
    """The base of Lazy. `shadow` is a view of the memory's root, whose elements are not to be read."""

    __slots__ = ("__weakref__", "bound", "is_scalar", "memory", "shadow")

    def __init__(self, memory: Memory, shadow: Any, is_scalar: bool = False) -> None:
        self.memory, self.shadow, self.is_scalar = memory, shadow, is_scalar
        self.bound: int | None = None  # while its memory is not written to, its values are from 0 to below this


def require(condition: Any, reason: str = "") -> None:
    if not condition:
        raise UntraceableError(reason)


def is_view(value: Any) -> bool:
    return issubclass(type(value), View)


def is_plain(array: Any) -> bool:
    """Whether the library can take it."""
    return (
        array.dtype in DTYPES
        and array.ndim <= MAX_RANK
        and getattr(array.flags, "aligned", True)
        and not any(stride % array.itemsize for stride in array.strides)
    )


def computed_as(dtype: Any) -> Any:
    return COMPUTED_AS.get(dtype, dtype)


def wrapped(tape: Tape, ref: Ref, dtype: Any) -> Ref:
    """A result of arithmetic, back in the range of its type."""
    narrow = dtype in COMPUTED_AS and dtype != UINT64
    return tape.op("bitwise_and", ref, (1 << 8 * dtype.itemsize) - 1) if narrow else ref


def cast(tape: Tape, ref: Ref, source: Any, dtype: Any) -> Ref:
    require(dtype in DTYPES and (source.kind != "c" or dtype.kind in "cb"), f"a cast from {source} to {dtype}")
    if source == dtype:
        return ref
    if source == UINT64 and dtype.kind in "fc":
        high = tape.op("to", tape.op("bitwise_and", tape.op("__rshift__", ref, 32), 0xFFFFFFFF), FLOAT64)
        ref = tape.op(
            "add", tape.op("mul", high, 2.0**32), tape.op("to", tape.op("bitwise_and", ref, 0xFFFFFFFF), FLOAT64)
        )
    elif source.kind == "f" and dtype == UINT64:
        ref = tape.op("to", ref, FLOAT64)
        large = tape.op("bitwise_xor", tape.op("to", tape.op("sub", ref, 2.0**63), INT64), SIGN_BIT)
        return tape.op("where", tape.op("ge", ref, 2.0**63), large, tape.op("to", ref, INT64))
    return wrapped(tape, tape.op("to", ref, computed_as(dtype)), dtype)


def place_of(tape: Tape, view: View) -> Ref:
    """The view itself, in the type that it is stored as."""
    memory, shadow = view.memory, view.shadow
    require(shadow.size, "an empty array")
    require(memory.tape is tape and is_plain(shadow), "an array of another call")
    ref = tape.ref(memory)
    tape.work += shadow.size
    if shadow is memory.root:
        return ref
    if shadow.dtype != memory.root.dtype:
        ref = tape.op("view_as_real", ref)
    strides, offset = (stride // shadow.itemsize for stride in shadow.strides), address_of(shadow) - memory.address
    parts = tape.numbers(shadow.shape), tape.numbers([*strides]), tape.number(offset // shadow.itemsize)
    return tape.op("braze::view", ref, *parts)


def as_operand(value: Any) -> Any:
    """A View, a Python number, or one of NumPy's arrays."""
    if is_view(value) or type(value) in (int, float, complex):
        return value
    kind = type(value)
    require(
        kind in (np.ndarray, bool, list, tuple, range)
        or issubclass(kind, np.generic)
        or kind.__module__.partition(".")[0] == "cupy",
        f"a {kind.__name__}",
    )
    array = value if hasattr(value, "__cuda_array_interface__") else np.asarray(value)
    require(array.dtype in DTYPES and array.ndim <= MAX_RANK, f"an array of {array.dtype}")
    return array


def shape_of(operand: Any) -> tuple[int, ...]:
    return getattr(operand, "shape", ())


def read(tape: Tape, operand: Any, dtype: Any = None) -> Ref:
    """The values of what as_operand gave, in the type that `dtype` is computed as."""
    dtype = np.result_type(getattr(operand, "dtype", operand)) if dtype is None else dtype
    require(dtype in DTYPES, f"the dtype {dtype}")
    if is_view(operand):
        ref = place_of(tape, operand)
    elif shape_of(operand) or hasattr(operand, "__cuda_array_interface__"):
        require(operand.size, "an empty array")
        ref = tape.constant(operand)
    else:
        with np.errstate(all="ignore"):
            number = np.asarray(operand, dtype)
        number = number.view(INT64) if dtype == UINT64 else number
        return tape.op("scalar_tensor", tape.number(number.item()), computed_as(dtype))
    if operand.dtype in SIGNED_TWINS:
        ref = wrapped(tape, tape.op("to", ref, COMPUTED_AS[operand.dtype]), operand.dtype)
    return cast(tape, ref, operand.dtype, dtype)


def to_store(tape: Tape, ref: Ref, dtype: Any) -> Ref:
    return tape.op("to", ref, SIGNED_TWINS[dtype]) if dtype in SIGNED_TWINS else ref


def target_of(tape: Tape, view: View) -> Ref:
    """For an op that writes to it."""
    require(view.shadow.flags.writeable and not view.is_scalar)
    require(all(stride or size == 1 for size, stride in zip(view.shadow.shape, view.shadow.strides, strict=True)))
    ref = place_of(tape, view)
    view.memory.known, view.memory.written = False, True
    tape.writes |= view.memory.array is not None
    return ref


def write(tape: Tape, view: View, ref: Ref) -> None:
    """The value has the view's type, and broadcasts to it."""
    value = tape.op("clone", to_store(tape, ref, view.shadow.dtype))
    tape.op("copy_", target_of(tape, view), value)


def order_of(shape: Sequence[int], operands: Sequence[Any]) -> list[int]:
    """The axes of a result, outermost first, as NumPy's order "K" has them."""
    arrays = [each.shadow if is_view(each) else each for each in operands if len(shape_of(each)) > 1]
    if all(array.flags.c_contiguous for array in arrays):
        return [*range(len(shape))]
    steps = [
        [0] * (len(shape) - array.ndim)
        + [abs(step) * (size > 1) for size, step in zip(array.shape, array.strides, strict=True)]
        for array in arrays
    ]
    order: list[int] = []  # innermost first
    for axis in reversed(range(len(shape))):
        place = len(order)
        for earlier in reversed(range(len(order))):
            votes = [each[order[earlier]] > each[axis] for each in steps if each[axis] and each[order[earlier]]]
            if votes and not all(votes):
                break
            place = earlier if votes else place
        order.insert(place, axis)
    return order[::-1]


@functools.cache
def _inverse(order: tuple[int, ...]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def new_memory(tape: Tape, ref: Ref, shape: Sequence[int], dtype: Any, order: Sequence[int] = ()) -> Memory:
    """For a value of this shape and type."""
    require(len(shape) <= MAX_RANK and all(shape), "an empty array")
    ref = to_store(tape, ref, dtype)
    if sorted(order) == [*order]:
        root, ref = np.empty(shape, dtype), tape.op("clone", ref, CONTIGUOUS)
    else:
        back = _inverse(tuple(order))
        root = np.empty([shape[axis] for axis in order], dtype).transpose(back)
        ref = tape.op("permute", tape.op("clone", tape.op("permute", ref, [*order]), CONTIGUOUS), back)
    memory = Memory(tape, root)
    tape.define(memory, ref)
    tape.work += root.size
    return memory
