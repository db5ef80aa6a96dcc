"""`@braze.jit`: chooses the trace that fits a call's arguments, or makes it."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, overload

from . import _core, _numpy
from ._arrays import LIBRARIES, Lazy, dtype_code, place_like
from ._errors import UNSUPPORTED, Error
from ._function import DEFAULT_FLOAT64, INFER, SOURCE, Compiled, Function
from ._random import DEFAULT
from ._snapshot import snapshot
from ._tracing import SCALAR_KINDS, TENSOR, Trace

# The library's option for each default dtype; None for one that it lacks.
DEFAULT_OPTIONS: Mapping[Any, str | None] = Lazy(
    lambda dtype: {dtype_code("float32"): "", dtype_code("float64"): DEFAULT_FLOAT64}.get(dtype_code(dtype))
)
UNCHANGING = {bool, str, type(None)}


def _is_static(argument: Any) -> bool:
    """All but arrays and numbers are part of the program, and so are bools."""
    return LIBRARIES[type(argument)] is None and (
        isinstance(argument, bool) or not isinstance(argument, int | float | complex)
    )


def _flatten(arguments: Iterable[Any], inputs: list[Any], objects: list[Any]) -> tuple[Any, ...]:
    """Collects what is passed at each call and the objects that can change, and returns what tells traces apart."""
    marks: list[Any] = []
    for argument in arguments:
        kind = type(argument)
        if kind in UNCHANGING:
            marks.append(argument)
        elif isinstance(argument, (list, tuple)):
            marks.append((list if kind is list else tuple, _flatten(argument, inputs, objects)))
        elif LIBRARIES[kind] or not _is_static(argument):
            inputs.append(argument)
            marks.append(kind)
        else:
            objects.append(argument)
            marks.append((object, kind, argument if kind.__hash__ is not None else None))
    return tuple(marks)


def _default_dtype_getter(arrays: list[Any]) -> Callable[[], Any] | None:
    for array in arrays:
        if (library := LIBRARIES[type(array)]) and library.default_dtype:
            return library.default_dtype
    return None


class _Traced(Function):
    def __init__(self, function: Callable[..., Any], options: str) -> None:
        super().__init__(None)
        functools.update_wrapper(self, function)
        self._function, self._options, self._signature = function, options, inspect.signature(function)
        self._traces: dict[Any, tuple[list[Any], Compiled]] = {}  # each with the snapshot that it holds for
        self._latest: dict[Any, Compiled] = {}  # for calls without objects, which need no snapshot
        self._programs: dict[tuple[str, str], Compiled] = {}  # by text and options; with the first trace's places
        self._without_default: set[Any] = set()  # calls that are known not to use the default dtype
        if reserved := {"random", "out", "like"} & self._signature.parameters.keys():
            raise TypeError(f"a function under @braze.jit cannot have a parameter called {reserved.pop()!r}")

    def _choose(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], like: Any = None
    ) -> tuple[Compiled, tuple[Any, ...]]:
        inputs: list[Any] = []
        objects: list[Any] = []
        key = _flatten((*arguments, *keywords.values()), inputs, objects), *keywords
        if like is None and (compiled := self._latest.get(key)) and compiled.is_current():
            return compiled, tuple(inputs)
        get_default = _default_dtype_getter([*inputs, like])
        default, state = get_default() if get_default else "float32", snapshot(objects)

        def traced(option: str) -> Compiled:
            known = self._traces.get(place := (key, get_default, option))
            if not known or known[0] != state:
                known = self._traces[place] = state, self._trace(arguments, keywords, option, bool(get_default))
            return known[1]

        if (option := DEFAULT_OPTIONS[default]) is None:
            self._refuse_use_of(default, traced(""), traced(DEFAULT_FLOAT64), tuple(inputs), like)
        elif like is None and not objects:
            self._latest[key] = traced(option)._replace(default_dtype=default, get_default_dtype=get_default)
            if key == (types := (*map(type, arguments),),):
                self._plain[types] = self._latest[key]
        return traced(option or ""), tuple(inputs)

    def _refuse_use_of(
        self, default: Any, narrow: Compiled, wide: Compiled, inputs: tuple[Any, ...], like: Any
    ) -> None:
        """A call that is the same under both of the defaults that Braze has does not use the default."""
        call = narrow.executable, *((getattr(each, "dtype", None), len(getattr(each, "shape", ()))) for each in inputs)
        if call in self._without_default:
            return
        place = like if like is None else place_like(like)
        for question in (INFER, SOURCE):
            if narrow.ask(inputs, place, DEFAULT._draws, question) != wide.ask(inputs, place, DEFAULT._draws, question):
                raise Error(
                    f"this call makes floats of the default dtype, which is {default}, and Braze follows only "
                    "float32 and float64; name the dtype in the function",
                    UNSUPPORTED,
                )
        self._without_default.add(call)

    def _record(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], of_torch: bool
    ) -> tuple[Trace, type | None]:
        """The trace, and the type that holds its results."""
        trace = Trace(of_torch)

        def stand_in(name: str | None, argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                items = [stand_in(name, item) for item in argument]
                return items if isinstance(argument, list) else tuple(items)
            if _is_static(argument):
                return argument
            if LIBRARIES[type(argument)]:
                return trace.input(name, TENSOR)
            return trace.input(name, next(code for kind, code in SCALAR_KINDS.items() if isinstance(argument, kind)))

        names = [*self._signature.parameters, *[None] * len(arguments)]
        stand_ins = [stand_in(name, argument) for name, argument in zip(names, arguments, strict=False)]
        return trace, trace.run(
            self._function, stand_ins, {name: stand_in(name, each) for name, each in keywords.items()}
        )

    def _trace(self, arguments: tuple[Any, ...], keywords: dict[str, Any], option: str, of_torch: bool) -> Compiled:
        try:
            trace, container = self._record(arguments, keywords, of_torch)
        except _numpy.ConversionError:
            with _numpy.redirection(getattr(self._function, "__globals__", {})):
                trace, container = self._record(arguments, keywords, of_torch)
        if (key := (_core.program_text(trace.program), option)) not in self._programs:
            executable = _core.compile(trace.program, f"{self._options} {option}".strip())
            self._programs[key] = Compiled(executable, places=trace.places, refusals=trace.refusals)
            self._compiled.append(self._programs[key])
        return self._programs[key]._replace(container=container)


@overload
def jit(function: Callable[..., Any], /, *, options: str = "") -> Function: ...
@overload
def jit(*, options: str = "") -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, *, options: str = "") -> Any:
    """Fuses a function of arrays and numbers. It is traced once for all sizes and dtypes. `parse` has the options.

    Arrays and numbers, alone or in lists and tuples, are passed at each call. Any other argument is part of the trace:
    the function is traced again for another bool, string or dtype, and when anything that an object holds has changed.
    Of an array inside an object, only the first 4,096 elements of NumPy's and the version of PyTorch's are watched.
    Global variables, and those of the function's own closure, are read once.

    With PyTorch's tensors, its default dtype applies if that is float32 or float64. Under another, a call that would
    use it is refused.
    """
    return functools.partial(jit, options=options) if function is None else _Traced(function, options)
