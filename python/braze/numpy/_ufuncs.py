"""Ufuncs and their methods. NumPy resolves the types; the library's op then meets operands of just one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ._array import handles, result
from ._tape import Ref, Tape
from ._values import as_operand, is_view, order_of, read, require, shape_of, write

ALL, REAL, NUMBERS, BITS = "biufc", "biuf", "iufc", "biu"
SMALL_POWER = 64


def _dividing(name: str) -> Callable[..., Ref]:
    """An integer over zero is zero."""

    def formula(tape: Tape, dtype: Any, a: Ref, b: Ref) -> Ref:
        if dtype.kind == "f":
            return tape.op(name, a, b)
        zero = tape.op("eq", b, 0)
        return tape.op("masked_fill", tape.op(name, a, tape.op("masked_fill", b, zero, 1)), zero, 0)

    return formula


def _sign(tape: Tape, _dtype: Any, x: Ref) -> Ref:
    return tape.op("where", tape.op("isnan", x), x, tape.op("sign", x))


def _rounding(name: str) -> Callable[..., Ref]:
    return lambda tape, dtype, x: tape.op(name, x) if dtype.kind == "f" else x


def _same(names: str, kinds: str) -> dict[str, tuple[Any, str]]:
    return {name: (name, kinds) for name in names.split()}


# By the ufunc's name: the library's op or a formula, and the kinds of dtype that it is right for.
UFUNCS: dict[str, tuple[Any, str]] = {
    **_same("add isnan isinf isfinite logical_and logical_or logical_xor logical_not", ALL),
    **_same("maximum minimum fmax fmin", REAL),
    **_same("sqrt exp log sin cos tanh reciprocal", "fc"),
    **_same("tan sinh cosh exp2 expm1 log2 log10 log1p hypot copysign logaddexp logaddexp2 signbit", "f"),
    **_same("deg2rad rad2deg", "f"),
    **_same("bitwise_and bitwise_or bitwise_xor", BITS),
    **{f"arc{name}": (f"a{name}", "f") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: (_rounding(name), REAL) for name in ("floor", "ceil", "trunc")},
    **{name: (_dividing(name), "iuf") for name in ("floor_divide", "remainder", "fmod")},
    "subtract": ("sub", NUMBERS),
    "multiply": ("mul", ALL),
    "divide": ("div", "fc"),
    "power": ("pow", "f"),
    "negative": ("neg", NUMBERS),
    "positive": ("alias", NUMBERS),
    "absolute": (lambda tape, dtype, x: x if dtype.kind in "bu" else tape.op("abs", x), ALL),
    "fabs": ("abs", "f"),
    "sign": (_sign, "iuf"),
    "square": (lambda tape, _dtype, x: tape.op("mul", x, x), NUMBERS),
    "conjugate": ("conj", NUMBERS),
    "rint": ("round", "f"),
    "radians": ("deg2rad", "f"),
    "degrees": ("rad2deg", "f"),
    "invert": ("bitwise_not", BITS),
    "left_shift": ("__lshift__", "iu"),
    "right_shift": ("__rshift__", "iu"),
    "equal": ("eq", ALL),
    "not_equal": ("ne", ALL),
    "less": ("lt", REAL),
    "less_equal": ("le", REAL),
    "greater": ("gt", REAL),
    "greater_equal": ("ge", REAL),
}
# The library's reduction and scan for each ufunc that has them.
JOINS: dict[Any, tuple[str, str | None, str]] = {
    np.add: ("sum", "cumsum", NUMBERS),
    np.multiply: ("prod", "cumprod", "iuf"),
    np.maximum: ("amax", "cummax", REAL),
    np.minimum: ("amin", "cummin", REAL),
    np.logical_and: ("all", None, "b"),
    np.logical_or: ("any", None, "b"),
}


def type_of(operand: Any) -> Any:
    """A Python number's is weak."""
    return getattr(operand, "dtype", type(operand))


def _formula(tape: Tape, name: str, dtype: Any, refs: list[Ref]) -> Ref:
    formula, kinds = UFUNCS[name]
    require(dtype.kind in kinds, f"of {dtype}")
    return tape.op(formula, *refs) if isinstance(formula, str) else formula(tape, dtype, *refs)


def _power(tape: Tape, base: Ref, exponent: Any, dtype: Any) -> Ref | None:
    """By multiplying, or with the exponent in the program. None where it takes the general op."""
    if is_view(exponent) or shape_of(exponent) or np.iscomplexobj(exponent):
        return None
    if dtype.kind == "f":
        if not abs(exponent) <= 4 or exponent % 0.5:
            return None
        if abs(exponent) < 1 or exponent % 1 == 0 or dtype.itemsize < 4:
            return tape.op("pow", base, float(exponent))
        size = tape.op("abs", base)
        root = tape.op("sqrt", tape.op("where", tape.op("isinf", base), size, base))
        whole = tape.op("abs", tape.op("mul", root, tape.op("pow", size, float(int(abs(exponent))))))
        return whole if exponent > 0 else tape.op("reciprocal", whole)
    require(exponent == int(exponent) and 0 < exponent <= SMALL_POWER, f"of {dtype}")
    ref = base
    for bit in bin(int(exponent))[3:]:
        ref = tape.op("mul", ref, ref)
        ref = tape.op("mul", ref, base) if bit == "1" else ref
    return ref


def deliver(tape: Tape, value: Any, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    """Gives a result, or writes it to `out`."""
    out = out[0] if isinstance(out, tuple) else out
    if out is None:
        require(where is True)
        return value
    require(is_view(out), "it writes to an array that Braze cannot follow")
    require(np.broadcast_shapes(shape_of(value), shape_of(where), out.shape) == out.shape)
    require(not hasattr(value, "dtype") or np.can_cast(value.dtype, out.dtype, casting))
    ref = read(tape, value, out.dtype)
    if where is not True:
        require((where := as_operand(where)).dtype == bool)
        ref = tape.op("where", read(tape, where), ref, read(tape, out))
    write(tape, out, ref)
    return out


@handles(np.ufunc.__call__)
def _call(
    tape: Tape,
    ufunc: Any,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    subok: bool = True,
) -> Any:
    require(ufunc is np.matmul or (ufunc.__name__ in UFUNCS and getattr(np, ufunc.__name__) is ufunc), "Braze lacks it")
    operands = [*map(as_operand, inputs)]
    wanted = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    *loop, made = ufunc.resolve_dtypes((*map(type_of, operands), None), casting=casting, **wanted)
    require(len(set(loop)) == 1, "of mixed types")
    refs = [read(tape, operand, loop[0]) for operand in operands]
    if ufunc is np.matmul:
        require(made.kind != "b" and all(map(shape_of, operands)))
        value = result(tape, tape.op("matmul", *refs), _product_shape(*operands), made)
    else:
        shape = np.broadcast_shapes(*map(shape_of, operands))
        ref = _power(tape, refs[0], operands[1], made) if ufunc is np.power else None
        ref = _formula(tape, ufunc.__name__, loop[0], refs) if ref is None else ref
        value = result(tape, ref, shape, made, order_of(shape, operands))
    return deliver(tape, value, out, where, casting)


def _product_shape(a: Any, b: Any) -> tuple[int, ...]:
    require(a.shape[-1] == b.shape[-2 if b.ndim > 1 else 0])
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[-1:][: b.ndim - 1]


def axes_of(array: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)


def shape_without(array: Any, axes: tuple[int, ...], keepdims: bool) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(array.shape) if keepdims or axis not in axes]


def _join_of(ufunc: Any, array: Any, dtype: Any, out: Any) -> tuple[str, str | None, Any]:
    require(ufunc in JOINS, "Braze lacks it")
    dtype = out[0].dtype if dtype is None and out else dtype
    made = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    *names, kinds = JOINS[ufunc]
    require(made.kind in kinds, f"of {made}")
    return names[0], names[1], made  # type: ignore[return-value]


@handles(np.ufunc.reduce)
def _reduce(
    tape: Tape,
    method: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    ufunc, array = method.__self__, as_operand(array)
    (name, _, made), axes = _join_of(ufunc, array, dtype, out), axes_of(array, axis)
    ref, orders = read(tape, array, made), name in ("amax", "amin")
    if where is not True:
        require(
            (where := as_operand(where)).dtype == bool and np.broadcast_shapes(where.shape, array.shape) == array.shape
        )
        require((neutral := initial if orders else ufunc.identity) is not None)
        ref = tape.op("where", read(tape, where), ref, read(tape, as_operand(neutral), made))
    if axes:
        ref = tape.op("to", tape.op(name, ref, axes, bool(keepdims)), made)
    shape = shape_without(array, axes, keepdims)
    kept = [each for each in order_of(array.shape, [array]) if keepdims or each not in axes]
    value = result(tape, ref, shape, made, [sorted(kept).index(each) for each in kept])
    require(not out or out[0].shape == value.shape)
    return deliver(tape, value if initial is None else ufunc(value, made.type(initial)), out, casting="unsafe")


@handles(np.ufunc.accumulate)
def _accumulate(tape: Tape, method: Any, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    array = as_operand(array)
    (_, name, made), axis = _join_of(method.__self__, array, dtype, out), normalize_axis_index(axis, array.ndim)
    require(name and not (out and out[0].shape != array.shape), "Braze lacks it")
    ref = tape.op(str(name), read(tape, array, made), axis)
    ref = tape.op("__getitem__", ref, 0) if name in ("cummax", "cummin") else tape.op("to", ref, made)
    return deliver(tape, result(tape, ref, array.shape, made, order_of(array.shape, [array])), out, casting="unsafe")


@handles(np.ufunc.outer)
def _outer(_tape: Tape, method: Any, a: Any, b: Any, **keywords: Any) -> Any:
    a, b = (each if is_view(each) else np.asarray(each) for each in (a, b))
    return method.__self__(a[(..., *[None] * b.ndim)], b, **keywords)


def count_of(array: Any, axis: Any) -> int:
    return math.prod(array.shape[each] for each in axes_of(array, axis))
