"""Reads and writes an array's values on the tape, with NumPy's casts."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._tape import CONTIGUOUS, DTYPES, Memory, Ref, Tape, address_of

MAX_RANK = 14
UINT64, INT64, FLOAT64 = np.dtype("u8"), np.dtype("i8"), np.dtype("f8")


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


def cast(tape: Tape, ref: Ref, source: Any, dtype: Any) -> Ref:
    require(dtype in DTYPES and (source.kind != "c" or dtype.kind in "cb"), f"a cast from {source} to {dtype}")
    return ref if source == dtype else tape.op("to", ref, dtype)


def place_of(tape: Tape, view: View) -> Ref:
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
    """The values of what as_operand gave."""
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
        if dtype == UINT64:  # the library's numbers are signed
            return tape.op("to", read(tape, number.view(INT64)), dtype)
        return tape.op("scalar_tensor", tape.number(number.item()), dtype)
    return cast(tape, ref, operand.dtype, dtype)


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
    value = tape.op("clone", ref)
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
