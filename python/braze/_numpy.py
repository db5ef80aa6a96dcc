"""NumPy's functions of traced values, with NumPy's meanings."""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._arrays import dtype_code

_REDIRECTING = threading.RLock()


class ConversionError(TypeError):
    """NumPy has tried to make an array of a traced value."""


class Traced:
    """The base of Value."""


def _is_traced(item: Any) -> bool:
    return isinstance(item, Traced)


def numpy_dtype(dtype: Any) -> Any:
    """NumPy counts bytes where Braze counts bits, so "i8" and "u8" have two meanings. Here they have NumPy's."""
    if _is_traced(dtype) or (dtype_code(dtype) and not (isinstance(dtype, str) and dtype in ("i8", "u8"))):
        return dtype
    import numpy as np

    try:
        known = np.dtype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"astype: there is no dtype {dtype!r}") from None
    if not dtype_code(known):
        raise TypeError(f"astype: {dtype!r} is NumPy's {known}, which Braze lacks")
    return known


def _dot(a: Any, b: Any) -> Any:
    """Over the last axis of `a`, and the last but one of `b`, or its only one."""
    if not (_is_traced(a) and _is_traced(b)):
        return a * b
    b = b.movedim(b._trace.op("prim::max", b.ndim - 2, 0), 0)
    return (a @ b.unsqueeze(-1).flatten(1)).reshape(a.shape[:-1] + b.shape[1:])


def _inner(a: Any, b: Any) -> Any:
    return _dot(a, b.movedim(-1, b._trace.op("prim::max", b.ndim - 2, 0)) if _is_traced(a) and _is_traced(b) else b)


def _kron(a: Any, b: Any) -> Any:
    if _is_traced(a) and _is_traced(b):
        raise TypeError("numpy.kron can take a traced value only with a constant")
    return a * b


def _as_array(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return a.astype(a.dtype if dtype is None else dtype, copy=bool(copy)) if copy or dtype is not None else a


def _is_complex(x: Any) -> bool:
    """One trace serves all dtypes, so it holds for real ones alone."""
    x._trace.refuse_if(x.is_complex(), "numpy.iscomplexobj and numpy.isrealobj cannot take a traced complex value")
    return False


def _reduction(method: str) -> Callable[..., Any]:
    return lambda a, axis=None, *, keepdims=False: getattr(a, method)(dim=axis, keepdim=keepdims)


def _total(method: str) -> Callable[..., Any]:
    def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return getattr(a, method)(dim=axis, keepdim=keepdims, dtype=dtype if dtype is None else numpy_dtype(dtype))

    return total


def _spread(method: str) -> Callable[..., Any]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: getattr(a, method)(axis, correction=ddof, keepdim=keepdims)


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{name: operator.attrgetter(name) for name in ("shape", "ndim", "real", "imag")},
    **{name: _total(name) for name in ("sum", "prod", "mean")},
    **{name: _reduction(name) for name in ("amax", "amin", "argmax", "argmin", "any", "all")},
    **{name: _spread(name) for name in ("var", "std")},
    "max": _reduction("amax"),
    "min": _reduction("amin"),
    "dot": _dot,
    "inner": _inner,
    "kron": _kron,
    "diff": lambda a, n=1, axis=-1: a.diff(n, axis),
    "swapaxes": lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    "squeeze": lambda a, axis=None: a.squeeze(axis),
    "nan_to_num": lambda x, *, nan=0.0, posinf=None, neginf=None: x.nan_to_num(nan, posinf, neginf),
    "iscomplexobj": _is_complex,
    "isrealobj": lambda x: not _is_complex(x),
    "copy": lambda a: a.clone(),
    "array": functools.partial(_as_array, copy=True),
    "asarray": _as_array,
    "asanyarray": _as_array,
}


def call(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """For `__array_function__`."""
    if function.__module__ != "numpy" or function.__name__ not in FUNCTIONS:
        raise TypeError(
            f"{function.__module__}.{function.__name__} cannot take a traced value; "
            "use the value's methods or braze's functions"
        )
    return FUNCTIONS[function.__name__](*arguments, **keywords)


def _redirected(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        first = arguments[0] if arguments else None
        if isinstance(first, list | tuple) and first and all(map(_is_traced, first)):
            return FUNCTIONS[name](first[0]._trace.op("stack", first), *arguments[1:], **keywords)
        return (FUNCTIONS[name] if _is_traced(first) else original)(*arguments, **keywords)

    return function


@contextlib.contextmanager
def redirection(namespace: dict[str, Any]) -> Iterator[None]:
    """NumPy offers no hook for `asarray`, nor for values in a list. So for a while the functions themselves are
    replaced, in NumPy and in the traced function's globals, by ones that pass on all that is not traced."""
    with _REDIRECTING:
        numpy = vars(sys.modules["numpy"])
        names = {id(numpy[name]): name for name in FUNCTIONS}
        uses = [(each, key, item) for each in (numpy, namespace) for key, item in [*each.items()] if id(item) in names]
        for each, key, item in uses:
            each[key] = _redirected(names[id(item)], item)
        try:
            yield
        finally:
            for each, key, item in uses:
                each[key] = item
