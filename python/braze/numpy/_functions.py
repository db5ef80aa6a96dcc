"""NumPy's functions that are ops of the library's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._array import HANDLERS, handles, known, result
from ._tape import Tape
from ._ufuncs import axes_of, deliver, shape_without, type_of
from ._values import FLOAT64, INT64, as_operand, is_view, order_of, read, require, shape_of

# ---- Making arrays ----


def _order(order: Any, shape: Any, like: Any = None) -> list[int]:
    axes = [*range(len(shape))]
    if order == "A":
        order = "F" if like.flags.f_contiguous and not like.flags.c_contiguous else "C"
    if order == "K" and len(shape) == like.ndim and not like.flags.c_contiguous:
        return axes[::-1] if like.flags.f_contiguous else sorted(axes, key=lambda axis: -abs(like.strides[axis]))
    require(order in ("C", "F", "K"))
    return axes[::-1] if order == "F" else axes


def _array_of(tape: Tape, value: Any, shape: Any, dtype: Any, order: list[int]) -> Any:
    require(np.broadcast_shapes(shape_of(value), shape) == shape)
    array = result(tape, tape.op("expand", read(tape, value, dtype), tape.numbers(shape)), shape, dtype, order)
    array.is_scalar = False
    return array


@handles(np.full)
def _full(tape: Tape, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", like: Any = None) -> Any:
    shape, value = np.broadcast_shapes(shape), as_operand(fill_value)
    dtype = np.result_type(value) if dtype is None else np.dtype(dtype)
    return _array_of(tape, value, shape, dtype, _order(order, shape, like))


@handles(np.full_like)
def _full_like(
    tape: Tape, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    require(is_view(a) or type(a) is np.ndarray)
    return _full(tape, a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, order, a)


def _filled_with(number: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        lambda tape, shape, dtype=float, order="C": _full(tape, shape, number, np.dtype(dtype), order),
        lambda tape, like, *arguments, **keywords: _full_like(tape, like, number, *arguments, **keywords),
    )


for _name, _number in (("empty", 0), ("zeros", 0), ("ones", 1)):
    HANDLERS[getattr(np, _name)], HANDLERS[getattr(np, f"{_name}_like")] = _filled_with(_number)


@handles(np.ndarray.astype, np.astype)
def _astype(tape: Tape, array: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", copy: Any = True) -> Any:
    dtype = np.dtype(dtype)
    require(np.can_cast(array.dtype, dtype, casting))
    fits = order == "K" or (order != "F" and array.flags.c_contiguous) or (order != "C" and array.flags.f_contiguous)
    if not copy and dtype == array.dtype and fits:
        return array
    made = _array_of(tape, array, array.shape, dtype, _order(order, array.shape, array))
    made.is_scalar = array.is_scalar
    return made


@handles(np.ndarray.copy)
def _copy(tape: Tape, array: Any, order: str = "C") -> Any:
    return _astype(tape, array, array.dtype, order)


@handles(np.array, np.copy)
def _array(
    tape: Tape,
    value: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    require(copy is not False)
    if type(value) in (list, tuple):
        value, copy = np.stack([_item(tape, item) for item in value]), None
    array = _astype(tape, value, value.dtype if dtype is None else dtype, order or "K", copy=copy or value.is_scalar)
    array.is_scalar = False
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


def _item(tape: Tape, item: Any) -> Any:
    nested = type(item) in (list, tuple) and any(type(each) in (list, tuple) or is_view(each) for each in item)
    return item if is_view(item) else _array(tape, item) if nested else known(tape, np.array(item))


@handles(np.asarray, np.asanyarray)
def _as_array(tape: Tape, value: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(tape, value, dtype, copy=copy, order=order)


@handles(np.ascontiguousarray)
def _as_contiguous(tape: Tape, value: Any, dtype: Any = None) -> Any:
    return _array(tape, value, dtype, copy=None, order="C", ndmin=1)


@handles(np.ndarray.fill)
def _fill(_tape: Tape, array: Any, value: Any) -> None:
    require(not np.ndim(value))
    array[...] = value


@handles(np.copyto)
def _copy_to(tape: Tape, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    require(hasattr(src := as_operand(src), "dtype") or casting == "unsafe" or np.result_type(dst, src) == dst.dtype)
    deliver(tape, src, dst, where, casting)


# ---- Choosing and joining ----


@handles(np.where)
def _where(tape: Tape, *operands: Any) -> Any:
    require(len(operands) == 3, "its size depends on its data")
    condition, *choices = arrays = [*map(as_operand, operands)]
    dtype, shape = np.result_type(*choices), np.broadcast_shapes(*map(shape_of, arrays))
    ref = tape.op("where", read(tape, condition, np.dtype(bool)), *(read(tape, each, dtype) for each in choices))
    array = result(tape, ref, shape, dtype, order_of(shape, arrays))
    array.is_scalar = False
    return array


@handles(np.concatenate)
def _concatenate(
    tape: Tape, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = [*map(as_operand, arrays)]
    arrays, axis = ([each.ravel() for each in arrays], 0) if axis is None else (arrays, axis)
    axis = normalize_axis_index(axis, arrays[0].ndim)
    dtype = np.result_type(*arrays) if dtype is None else np.dtype(dtype)
    require(len({(each.ndim, *each.shape[:axis], *each.shape[axis + 1 :]) for each in arrays}) == 1)
    require(out is None and all(np.can_cast(each.dtype, dtype, casting) for each in arrays))
    shape = [*arrays[0].shape]
    shape[axis] = sum(each.shape[axis] for each in arrays)
    ref = tape.op("cat", [read(tape, each, dtype) for each in arrays if each.size], axis)
    return result(tape, ref, shape, dtype, order_of(shape, arrays))


@handles(np.repeat)
def _repeat(_tape: Tape, a: Any, repeats: int, axis: Any = None) -> Any:
    require(type(repeats) is int, "its size depends on its data")
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, a.shape[axis], repeats, *after))
    return spread.copy().reshape(*before, -1, *after)


# ---- Order ----


def _ordered(tape: Tape, array: Any) -> Any:
    require(array.dtype.kind != "c", f"of {array.dtype}")
    return read(tape, array, np.dtype("u1") if array.dtype == bool else None)


def _extreme(name: str) -> Callable[..., Any]:
    def handler(tape: Tape, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        axis = axis if axis is None else normalize_axis_index(axis, a.ndim)
        shape = shape_without(a, axes_of(a, axis), keepdims)
        found = result(tape, tape.op(name, _ordered(tape, a), axis, bool(keepdims)), shape, INT64)
        found.bound = a.size if axis is None else a.shape[axis]
        return deliver(tape, found, out)

    return handler


def _sorting(part: int) -> Callable[..., Any]:
    """Every sort is stable."""

    def handler(tape: Tape, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        np.sort([], kind=kind, stable=stable)
        a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
        ref = tape.op("__getitem__", tape.op("sort", _ordered(tape, a), True, axis, False), part)
        if part:
            return result(tape, ref, a.shape, INT64)
        return result(tape, tape.op("to", ref, a.dtype), a.shape, a.dtype, _order("K", a.shape, a))

    return handler


HANDLERS.update(
    {np.argmax: _extreme("argmax"), np.argmin: _extreme("argmin"), np.sort: _sorting(0), np.argsort: _sorting(1)}
)


@handles(np.ndarray.sort)
def _sort_in_place(_tape: Tape, array: Any, axis: int = -1, **keywords: Any) -> None:
    array[...] = np.sort(array, int(axis), **keywords)


@handles(np.searchsorted)
def _search(tape: Tape, a: Any, v: Any, side: str = "left") -> Any:
    a, v = as_operand(a), v if is_view(v) else as_operand(np.asarray(v))
    dtype = np.result_type(a, v)
    require(a.ndim == 1 and side in ("left", "right") and dtype.kind in "iuf")
    refs = [read(tape, each, dtype) for each in (a, v)]
    if dtype.kind != "f":
        ref = tape.op("searchsorted", *refs, False, side == "right")
    else:  # NaNs come last
        numbers = tape.op("sum", tape.op("eq", refs[0], refs[0]))
        ref = tape.op(
            "searchsorted", tape.op("nan_to_num", refs[0], np.inf, np.inf, -np.inf), refs[1], False, side == "right"
        )
        last = tape.number(len(a)) if side == "right" else numbers
        ref = tape.op("where", tape.op("isnan", refs[1]), last, tape.op("minimum", ref, numbers))
    found = result(tape, ref, v.shape, INT64)
    found.bound = len(a) + 1
    return found


@handles(np.bincount)
def _bincount(tape: Tape, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    require(is_view(x) and x.ndim == 1 and np.can_cast(x.dtype, INT64) and minlength >= 0)
    bound = 256 if x.dtype == np.uint8 else None if x.memory.written else x.bound
    if bound is None or bound > minlength:  # the length depends on the data
        least, greatest = x.min(), x.max()
        require(int(least) >= 0)
        minlength = max(minlength, int(greatest) + 1)
    if weights is not None:
        require((weights := as_operand(weights)).shape == x.shape and np.can_cast(weights.dtype, FLOAT64))
    operands = (
        read(tape, x, None if x.dtype == np.int32 else INT64),
        weights if weights is None else read(tape, weights, FLOAT64),
    )
    ref = tape.op("bincount", *operands, tape.number(int(minlength)))
    return result(tape, ref, [minlength], INT64 if weights is None else FLOAT64)


# ---- Products ----


@handles(np.einsum)
def _einsum(tape: Tape, equation: str, *operands: Any, optimize: Any = False, out: Any = None) -> Any:
    arrays = [each if is_view(each) else as_operand(np.asarray(each)) for each in operands]
    dtype = np.result_type(*arrays)
    require(dtype.kind != "b", "of bool")
    terms, arrow, _ = (equation := equation.replace(" ", "")).partition("->")
    sizes: dict[str, int] = {}
    for term, array in zip(terms.split(","), arrays, strict=True):
        own = _labels(term, array.ndim)
        require(len(own) == array.ndim and len(set(zip(own, array.shape, strict=True))) == len(set(own)))
        for label, size in zip(own, array.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    hidden = sorted((label for label in sizes if not label.isalpha()), reverse=True)
    once = sorted(label for label in sizes if label.isalpha() and terms.count(label) == 1)
    wanted = equation.partition("->")[2] if arrow else "..." + "".join(once)
    labels = _labels(wanted, len(wanted.replace("...", "")) + len(hidden))
    require(set(hidden) <= set(labels) <= set(sizes) and len(set(labels)) == len(labels))
    require(len(arrays) > 1 or len(labels) < len(sizes), "it gives a view")
    ref = tape.op("einsum", equation, [read(tape, each, dtype) for each in arrays])
    ref = tape.op("to", ref, dtype)
    return deliver(tape, result(tape, ref, [sizes[label] for label in labels], dtype), out, casting="safe")


def _labels(term: str, rank: int) -> list[str]:
    """An axis under the ellipsis has its distance from the last of those."""
    before, ellipsis, after = term.partition("...")
    require((before + after).isascii() and (before + after + "a").isalpha())
    hidden = rank - len(before + after) if ellipsis else 0
    return [*before, *(f"{distance:02}" for distance in reversed(range(hidden))), *after]


@handles(np.dot)
def _dot(tape: Tape, a: Any, b: Any, out: Any = None) -> Any:
    a, b = (each if is_view(each) else as_operand(np.asarray(each)) for each in (a, b))
    if not a.ndim or not b.ndim:
        product = np.multiply(a, b)
    else:
        product = np.matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))
    require(out is None or (out.dtype, out.shape, out.flags.c_contiguous) == (type_of(product), product.shape, True))
    return deliver(tape, product, out)
