"""Views, which NumPy works out on the shadows, and indexing by arrays."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ._array import HANDLERS, Lazy, handles, result
from ._tape import Ref, Tape
from ._ufuncs import deliver
from ._values import INT64, UINT64, as_operand, is_view, read, require, shape_of, target_of

VIEWS = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.expand_dims, np.broadcast_to, np.diagonal),
    *(np.ndarray.transpose, np.matrix_transpose, np.lib.stride_tricks.sliding_window_view, np.real),
)
LAYOUT_QUESTIONS = (np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type)


def view_of(array: Any, shadow: Any) -> Lazy:
    view = Lazy(array.memory, shadow, array.is_scalar and not shadow.ndim)
    view.bound = array.bound
    return view


def copy_of(tape: Tape, array: Any, shape: Any = None) -> Lazy:
    """In row-major order."""
    shape = array.shape if shape is None else shape
    return result(tape, tape.op("reshape", read(tape, array), tape.numbers(shape)), shape, array.dtype)


def _viewing(function: Any) -> Callable[..., Any]:
    def handler(_tape: Tape, array: Any, *arguments: Any, **keywords: Any) -> Any:
        require(is_view(array))
        shadow = function(array.shadow, *arguments, **keywords)
        return array if shadow is array.shadow else view_of(array, shadow)

    return handler


def _asking(function: Any) -> Callable[..., Any]:
    def shadow_of(value: Any) -> Any:
        return value.shadow if is_view(value) else value

    return lambda _tape, *arguments, **keywords: function(*map(shadow_of, arguments), **keywords)


HANDLERS.update({function: _viewing(function) for function in VIEWS})
HANDLERS.update({function: _asking(function) for function in LAYOUT_QUESTIONS})


@handles(np.broadcast_arrays)
def _broadcast(_tape: Tape, *arrays: Any, subok: bool = False) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(each if is_view(each) and each.shape == shape else np.broadcast_to(each, shape) for each in arrays)


@handles(np.imag)
def _imaginary(_tape: Tape, array: Any) -> Any:
    if array.dtype.kind == "c":
        return view_of(array, array.shadow.imag)
    zeros = np.zeros_like(array)
    zeros.shadow.flags.writeable = False
    return zeros[()] if array.is_scalar else zeros


@handles(np.reshape)
def _reshape(tape: Tape, array: Any, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return _reshape(tape, array.T, np.atleast_1d(shape).tolist()[::-1]).T
    require(order == "C")
    shape = np.broadcast_to(0, array.shape).reshape(shape).shape
    try:
        return view_of(array, array.shadow.reshape(shape, copy=False))
    except ValueError:
        return copy_of(tape, array, shape)


@handles(np.ndarray.reshape)
def _reshape_method(tape: Tape, array: Any, *shape: Any, **keywords: Any) -> Any:
    return _reshape(tape, array, shape[0] if len(shape) == 1 else shape, **keywords)


@handles(np.ndarray.flatten)
def _flatten(tape: Tape, array: Any, order: str = "C") -> Any:
    require(order in "CF" or array.flags.c_contiguous)
    return copy_of(tape, array.T if order == "F" else array, [array.size])


@handles(np.ravel)
def _ravel(tape: Tape, array: Any, order: str = "C") -> Any:
    if order in "KA" and array.flags.f_contiguous:
        order = "F"
    is_view_of_it = array.flags.f_contiguous if order == "F" else array.flags.c_contiguous
    return view_of(array, array.shadow.ravel(order)) if is_view_of_it else _flatten(tape, array, order)


def _is_basic(item: Any) -> bool:
    kind = type(item)
    return item is None or item is ... or kind is slice or kind is int or issubclass(kind, np.integer)


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if getattr(item, "dtype", None) == bool else 1  # noqa: E721


def _split(array: Any, index: Any) -> tuple[Any, list[Any]]:
    """The view that an index's basic part gives, and for each of its first axes an array of indices or None."""
    items = [item if _is_basic(item) else as_operand(item) for item in (index if type(index) is tuple else [index])]
    if array.memory.tape.checks_at_once:  # so that a bad index spoils nothing else
        array.memory.tape.flush()
    rest = array.ndim - sum(map(_axes_taken, items))
    basic: list[Any] = []
    arrays: list[Any] = []
    for item in items:
        if item is None or item is ... or type(item) is slice:
            require(item is not ... or rest > 0 or item is items[0] or item is items[-1])
            basic.append(item)
            arrays += [None] * (rest if item is ... else 1)
            continue
        item = np.asarray(item) if _is_basic(item) else item
        require(item.dtype != bool or (item.ndim and not is_view(item)), "its size depends on its data")
        require(item.dtype.kind in "iub" and item.dtype != UINT64)
        if item.dtype == bool:
            require(
                item.shape
                == array.shadow[(*basic, ...) if ... not in basic else tuple(basic)].shape[len(arrays) :][: item.ndim]
            )
        arrays += item.nonzero() if item.dtype == bool else [item]
        basic += [slice(None)] * _axes_taken(item)
    return view_of(array, array.shadow[tuple(basic)]), arrays


def _gathered_shape(view: Any, arrays: list[Any]) -> tuple[int, ...]:
    used = [axis for axis, each in enumerate(arrays) if each is not None]
    for axis in used:
        size = view.shape[axis]
        require(is_view(arrays[axis]) or (-size <= arrays[axis].min() and arrays[axis].max() < size))
    others = [size for axis, size in enumerate(view.shape) if axis not in used]
    place = used[0] if used[-1] - used[0] < len(used) else 0
    return *others[:place], *np.broadcast_shapes(*(arrays[axis].shape for axis in used)), *others[place:]


def _indices(tape: Tape, arrays: list[Any]) -> list[Ref | None]:
    tape.is_urgent |= tape.checks_at_once
    return [each if each is None else read(tape, each, INT64) for each in arrays]


def _basic_view(array: Any, index: Any) -> tuple[Any, bool] | None:
    """The view, and whether it is one element by itself; None if the index has arrays."""
    items = index if type(index) is tuple else (index,)
    if not all(map(_is_basic, items)):
        return None
    shadow = array.shadow[items if ... in items else (*items, ...)]
    return view_of(array, shadow), not shadow.ndim and ... not in items


@handles(operator.getitem)
def _get(tape: Tape, array: Any, index: Any) -> Any:
    if basic := _basic_view(array, index):
        view, is_element = basic
        view.is_scalar = False
        return view if not is_element else view.shadow[()] if array.memory.known else copy_of(tape, view)
    view, arrays = _split(array, index)
    shape = _gathered_shape(view, arrays)
    return result(tape, tape.op("index", read(tape, view), _indices(tape, arrays)), shape, view.dtype)


def _assigned(value: Any, shape: tuple[int, ...]) -> Any:
    """An assignment may drop leading axes of one element."""
    value = as_operand(value)
    while len(shape_of(value)) > len(shape) > 0 and value.shape[0] == 1:
        value = value[0]
    require(np.broadcast_shapes(shape_of(value), shape) == shape)
    return value


def _put(tape: Tape, view: Any, arrays: list[Any], value: Any, accumulates: bool) -> None:
    value = _assigned(value, _gathered_shape(view, arrays))
    operands = _indices(tape, arrays), tape.op("clone", read(tape, value, view.dtype))
    tape.op("index_put_", target_of(tape, view), *operands, accumulates)


@handles(operator.setitem)
def _set(tape: Tape, array: Any, index: Any, value: Any) -> None:
    if basic := _basic_view(array, index):
        view = basic[0]
        is_itself = (
            is_view(value)
            and value.memory is view.memory
            and value.shadow.__array_interface__ == view.shadow.__array_interface__
        )
        if not (is_itself and view.flags.writeable):  # as after x[1:] += y
            deliver(tape, _assigned(value, view.shape), view, casting="unsafe")
    elif is_view(index) and index.dtype == bool and index.ndim and index.shape == array.shape[: index.ndim]:
        value = _assigned(value, (1, *array.shape[index.ndim :]))
        deliver(tape, value, array, index[(..., *[None] * (array.ndim - index.ndim))], "unsafe")
    else:
        _put(tape, *_split(array, index), value, False)


@handles(np.ufunc.at)
def _at(tape: Tape, method: Any, array: Any, index: Any, value: Any) -> None:
    ufunc, value = method.__self__, as_operand(value)
    require(is_view(array), "it writes to an array that Braze cannot follow")
    require(array.dtype.kind in "iuf" and np.result_type(array, value) == array.dtype)
    require(array.dtype != UINT64 or type(value) is not int, "NumPy computes it in float64")
    value = value.astype(array.dtype) if is_view(value) else np.asarray(value, array.dtype)
    view, arrays = _split(array, index)
    require(any(each is not None for each in arrays))
    if ufunc in (np.add, np.subtract):
        return _put(tape, view, arrays, value if ufunc is np.add else np.negative(value), True)
    name = {np.maximum: "amax", np.minimum: "amin", np.multiply: "prod"}.get(ufunc)
    require(name and len(arrays) == 1 and arrays[0].ndim == 1, "Braze lacks it")
    shape = _gathered_shape(view, arrays)
    rows = np.where(arrays[0] < 0, arrays[0].astype(INT64) + len(view), arrays[0])
    source = tape.op("expand", read(tape, _assigned(value, shape), view.dtype), tape.numbers(shape))
    operands = 0, *_indices(tape, [rows]), tape.op("clone", source), name
    tape.op("index_reduce_", target_of(tape, view), *operands)


@handles(np.take)
def _take(_tape: Tape, array: Any, indices: Any, axis: int | None = None) -> Any:
    indices = indices if is_view(indices) else np.asarray(indices)
    require(is_view(array) and indices.dtype.kind in "iu")
    if axis is None:
        return array.ravel()[indices]
    return array[(*[slice(None)] * np.lib.array_utils.normalize_axis_index(axis, array.ndim), indices)]
