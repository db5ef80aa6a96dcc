"""NumPy's functions that are written in others. Most of them run as NumPy wrote them, on the stand-ins."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._array import HANDLERS, handles, known
from ._scope import Reach
from ._tape import Tape
from ._ufuncs import axes_of, count_of, deliver, shape_without
from ._values import as_operand, is_view, require

AS_WRITTEN = (
    "append", "average", "atleast_1d", "atleast_2d", "atleast_3d", "column_stack", "corrcoef", "cov", "cross", "diag",
    "diff", "dstack", "flip", "fliplr", "flipud", "gradient", "hstack", "isclose", "kron", "linalg.norm", "meshgrid",
    "nan_to_num", "outer", "ptp", "roll", "rot90", "split", "array_split", "hsplit", "vsplit", "stack",
    "take_along_axis", "tensordot", "tile", "trapezoid", "tril", "triu", "vstack", "angle", "sinc", "polyval",
    "isneginf", "isposinf",
)  # fmt: skip


def _as_written(function: Any) -> Callable[..., Any]:
    code = inspect.unwrap(function)
    return lambda tape, *arguments, **keywords: Reach(tape).function(code)(*arguments, **keywords)


for _name in AS_WRITTEN:
    _function = getattr(np.linalg if "." in _name else np, _name.rpartition(".")[2])
    HANDLERS[_function] = _as_written(_function)


def _without_nans(a: Any, neutral: Any) -> Any:
    return a if neutral is None or a.dtype.kind not in "fc" else np.where(np.isnan(a), neutral, a)


def _reducing(ufunc: Any, has_dtype: bool, neutral: Any = None) -> Callable[..., Any]:
    """`neutral` stands for the NaNs, if those are skipped."""

    def handler(_tape: Tape, a: Any, axis: Any = None, *arguments: Any, **keywords: Any) -> Any:
        a = _without_nans(a, neutral)
        names = ("dtype", "out", "keepdims", "initial", "where")[not has_dtype :]
        return ufunc.reduce(a, axis, **dict(zip(names, arguments, strict=False)), **keywords)

    return handler


def _running(ufunc: Any, neutral: Any = None) -> Callable[..., Any]:
    def handler(_tape: Tape, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a = _without_nans(a, neutral)
        return ufunc.accumulate(a.ravel() if axis is None else a, axis or 0, dtype, out)

    return handler


def _extreme_number(function: Any, neutral: float) -> Callable[..., Any]:
    def handler(_tape: Tape, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind != "f":
            return function(a, axis, keepdims=keepdims)
        extreme = function(np.where(missing := np.isnan(a), neutral, a), axis, keepdims=keepdims)
        return np.where(missing.all(axis, keepdims=keepdims), np.nan, extreme)[()]

    return handler


for _ufunc, _name, _neutral in ((np.add, "sum", 0), (np.multiply, "prod", 1)):
    for _prefix, _skipped in (("", None), ("nan", _neutral)):
        HANDLERS[getattr(np, _prefix + _name)] = _reducing(_ufunc, True, _skipped)
        HANDLERS[getattr(np, f"{_prefix}cum{_name}")] = _running(_ufunc, _skipped)
for _join, _functions in {
    np.maximum: (np.max, np.amax),
    np.minimum: (np.min, np.amin),
    np.logical_and: (np.all,),
    np.logical_or: (np.any,),
}.items():
    HANDLERS.update(dict.fromkeys(_functions, _reducing(_join, False)))
HANDLERS.update({np.nanmax: _extreme_number(np.max, -np.inf), np.nanmin: _extreme_number(np.min, np.inf)})


def _moments(order: float, skips_nans: bool) -> Callable[..., Any]:
    """The mean (0), the variance (1) or its root (0.5)."""

    def handler(
        tape: Tape,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        *,
        ddof: Any = 0,
        keepdims: bool = False,
    ) -> Any:
        made = (np.var if order else np.mean)(np.ones(1, a.dtype), dtype=dtype).dtype
        require(made.kind in "fc" and (order or not ddof) and count_of(a, axis) > ddof)
        a = a.astype(
            np.promote_types(np.result_type(made, a.dtype.type(1) * 1j if a.dtype.kind == "c" else made), "f4")
        )
        counted: Any = ~np.isnan(a) if skips_nans else True
        count = counted.sum(axis, keepdims=True).astype(a.real.dtype) if skips_nans else count_of(a, axis)
        value = np.add.reduce(a, axis, keepdims=True, where=counted) / count
        if order:
            distance = a - value
            squares = distance.real**2 + distance.imag**2 if a.dtype.kind == "c" else distance * distance
            divisor = np.where(count > ddof, count - ddof, np.nan) if skips_nans else count - ddof
            value = np.add.reduce(squares, axis, keepdims=True, where=counted) / divisor
        value = (np.sqrt(value) if order == 0.5 else value).astype(made)
        value = value if keepdims else value.squeeze(axes_of(a, axis))
        require(out is None or (out.shape, out.dtype) == (value.shape, made))
        return deliver(tape, value[()], out, casting="unsafe")

    return handler


for _name, _order in (("mean", 0), ("var", 1), ("std", 0.5)):
    HANDLERS.update({getattr(np, _name): _moments(_order, False), getattr(np, f"nan{_name}"): _moments(_order, True)})


@handles(np.count_nonzero)
def _count_nonzero(_tape: Tape, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (a != 0).sum(axis, keepdims=keepdims)


@handles(np.trace)
def _trace(_tape: Tape, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@handles(np.inner)
def _inner(_tape: Tape, a: Any, b: Any) -> Any:
    return np.tensordot(a, b, (-1, -1))[()] if np.ndim(a) and np.ndim(b) else np.dot(a, b)


@handles(np.vdot)
def _vdot(_tape: Tape, a: Any, b: Any) -> Any:
    return np.dot(np.ravel(a).conj(), np.ravel(b))


@handles(np.clip)
def _clip(
    tape: Tape, a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    require((a_min is None or min is None) and (a_max is None or max is None))
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a.astype(np.result_type(a, *(as_operand(each) for each in (low, high) if each is not None)))
    a = a if low is None else np.maximum(a, low)
    return deliver(tape, a if high is None else np.minimum(a, high), out)


@handles(np.round, np.around)
def _round(tape: Tape, a: Any, decimals: int = 0, out: Any = None) -> Any:
    require(a.dtype.kind == "f" and abs(decimals) < 20 and a.dtype.itemsize > 2, f"of {a.dtype}")
    scale = 10.0 ** abs(decimals)
    return deliver(tape, np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale, out)


@handles(np.pad)
def _pad(_tape: Tape, array: Any, pad_width: Any, mode: str = "constant", **keywords: Any) -> Any:
    """Each axis in turn, from NumPy's own padding of its positions."""
    require(mode in ("constant", "edge", "reflect", "symmetric", "wrap") and not isinstance(pad_width, dict))
    require(keywords.keys() <= ({"constant_values"} if mode == "constant" else set()) and array.ndim)
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    fills = np.broadcast_to(keywords.get("constant_values", 0), (array.ndim, 2))
    order: Any = "F" if array.flags.fnc else "C"
    for axis, (before, after) in enumerate(widths):
        places = np.pad(np.arange(array.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
        ends = [
            _end(array, axis, part, fill if mode == "constant" else None)
            for part, fill in zip((places[:before], places[len(places) - after :]), fills[axis], strict=True)
        ]
        array = np.concatenate([each for each in (ends[0], array, ends[1]) if each is not None], axis)
    return array.copy(order)


def _end(array: Any, axis: int, places: Any, fill: Any) -> Any:
    """As a view where that can be."""
    shape, steps = (*array.shape[:axis], len(places), *array.shape[axis + 1 :]), {*np.diff(places).tolist()}
    if not len(places) or fill is not None:
        return np.full_like(array, fill, shape=shape) if len(places) else None
    if steps not in (set(), {0}, {1}, {-1}):
        return array.take(places, axis)
    part = array[(*[slice(None)] * axis, slice(places.min(), places.max() + 1))]
    return np.broadcast_to(np.flip(part, axis) if steps == {-1} else part, shape)


# ---- Statistics of order ----


def _in_order(a: Any, axis: Any) -> Any:
    """Sorted along a last axis, which joins the given ones."""
    require(is_view(a) and a.dtype.kind in "iuf", f"of {a.dtype}")
    axes = axes_of(a, axis)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    return np.sort(moved.reshape(*shape_without(a, axes, False), count_of(a, axis)))


def _finished(value: Any, ordered: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if a.dtype.kind == "f":
        value = np.where(np.isnan(ordered[..., -1]), np.nan, value)
    return value.reshape(shape_without(a, axes_of(a, axis), keepdims))[()]


@handles(np.median)
def _median(_tape: Tape, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ordered = _in_order(a, axis)
    count = ordered.shape[-1]
    return _finished(ordered[..., (count - 1) // 2 : count // 2 + 1].mean(-1), ordered, a, axis, keepdims)


def _quantiles(function: Any, whole: int) -> Callable[..., Any]:
    def handler(
        _tape: Tape, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        q = q.tolist() if is_view(q) else q
        require(method == "linear" and np.ndim(q) <= 1 and (a.dtype.kind == "f" or a.dtype.itemsize == 8))
        made, ordered = function(np.ones(2, a.dtype), q).dtype, _in_order(a, axis)
        values = []
        for share in np.ravel(q).tolist():
            place = share / whole * (ordered.shape[-1] - 1)
            low, high, part = (
                ordered[..., int(place)],
                ordered[..., min(int(place) + 1, ordered.shape[-1] - 1)],
                place % 1,
            )
            step = (high - low).astype(made)
            value = low + step * part if part < 0.5 else high - step * (1 - part)
            values.append(_finished(value.astype(made), ordered, a, axis, keepdims))
        return np.stack(values) if np.ndim(q) else values[0]

    return handler


HANDLERS.update({np.percentile: _quantiles(np.percentile, 100), np.quantile: _quantiles(np.quantile, 1)})


@handles(np.histogram)
def _histogram(tape: Tape, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    require(is_view(a) and a.dtype.kind in "iuf" and a.dtype != np.float16 and not isinstance(bins, str))
    require(weights is None or (weights.dtype == float and weights.shape == a.shape))
    bins, x = bins.tolist() if is_view(bins) else bins, a.ravel()
    ends = [x.min().item(), x.max().item()] if range is None and not np.ndim(bins) else []
    exact = np.histogram_bin_edges(np.array(ends, a.dtype), bins, range)
    edges, count = known(tape, exact.copy()), len(exact) - 1
    is_inside = (x >= exact[0]) & (x <= exact[-1])
    if np.ndim(bins):
        places = np.minimum(np.searchsorted(edges, x, "right") - 1, count - 1)
    else:  # a guess, which is at most one off
        require(count < 1 << 20)
        x = x.astype(exact.dtype)
        guess = (x - exact[0]) * (count / (float(exact[-1]) - float(exact[0])))
        places = np.trunc(np.where(guess < count - 1, guess, count - 1))
        step = (exact[-1] - exact[0]) / count
        is_even = np.array_equal(np.arange(count, dtype=exact.dtype) * step + exact[0], exact[:-1])
        places = places if is_even else np.where(is_inside, places, 0)
        low, high = (each * step + exact[0] if is_even else edges[each.astype(int)] for each in (places, places + 1))
        places = np.where(x < low, places - 1, np.where((x >= high) & (places != count - 1), places + 1, places))
    places = np.where(is_inside, places, count).astype(np.int32)
    places.bound = count + 1  # type: ignore[attr-defined]
    totals = np.bincount(places, weights if weights is None else weights.ravel(), count + 1)[:-1].copy()
    return totals / np.diff(exact).astype(float) / totals.sum() if density else totals, edges


@handles(np.interp)
def _interp(tape: Tape, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (each if is_view(each) else known(tape, np.array(each)) for each in (x, xp, fp))
    require(xp.ndim == 1 and xp.shape == fp.shape and len(xp) > 1 and "c" not in x.dtype.kind + fp.dtype.kind)
    x, xp, fp = (each.astype(float) for each in (x, xp, fp))
    low = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    (x0, x1), (y0, y1) = ((each[low], each[low + 1]) for each in (xp, fp))
    slope = (y1 - y0) / (x1 - x0)
    value, other = slope * (x - x0) + y0, slope * (x - x1) + y1
    value = np.where(np.isnan(value), np.where(np.isnan(other) & (y0 == y1), y0, other), value)
    value = np.where(x == xp[-1], fp[-1], np.where(x == x0, y0, value))
    value = np.where(x < xp[0], fp[0] if left is None else left, value)
    return np.where(np.isnan(x), x, np.where(x > xp[-1], fp[-1] if right is None else right, value))[()]


@handles(np.cumulative_sum)
def _cumulative_sum(_tape: Tape, x: Any, *, axis: Any = None, dtype: Any = None) -> Any:
    require(axis is not None or x.ndim == 1)
    return np.cumsum(x, normalize_axis_index(axis or 0, x.ndim), dtype)
