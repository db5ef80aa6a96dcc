"""`@braze.jit`: runs a Python function once on stand-ins, and records its ops."""

import dis
import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, overload

from . import _core, _ops
from ._arrays import LIBRARIES, dtype_code
from ._function import Compiled, Function

TENSOR = 1
SCALAR_KINDS = {bool: 2, int: 3, float: 4, complex: 5}


class _Trace:
    def __init__(self) -> None:
        self.program = _core.create(None)
        self.places: list[str] = []

    def line(self) -> int:
        """Notes the user's line that is running."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals is globals():
            frame = frame.f_back
        path, line = frame.f_code.co_filename, frame.f_lineno
        self.places.append(f'  File "{path}", line {line}\n    {linecache.getline(path, line).strip()}')
        return len(self.places)

    def number_of(self, operand: Any) -> int:
        if isinstance(operand, Value):
            if operand._trace is not self:
                raise ValueError("this value belongs to another trace")
            return operand._number
        if isinstance(operand, list | tuple):
            return _core.add_op(self.program, None, [self.number_of(item) for item in operand], 0)
        if not isinstance(operand, int | float | complex | None) and (dtype := dtype_code(operand)):
            return _core.scalar_type(self.program, dtype)
        if not isinstance(operand, int | float | complex | str | None):
            raise TypeError(
                f"a {type(operand).__name__} cannot be a constant; pass an array as an argument of the function"
            )
        return _core.constant(self.program, operand)

    def op(self, name: str, *operands: Any) -> "Value":
        return Value(
            self, _core.add_op(self.program, name, [self.number_of(operand) for operand in operands], self.line())
        )


_CURRENT: ContextVar[_Trace | None] = ContextVar("braze_trace", default=None)


def _misplaces_a_dtype(form: _ops.Form, arguments: tuple[Any, ...]) -> bool:
    """The library takes an int for a dtype, as TorchScript does. Here `x.sum(0)` must mean an axis."""
    return any(
        key == "dtype" and (isinstance(argument, int) or type(argument) is Value)
        for (_, key, _), argument in zip(form.parameters, arguments, strict=False)
    )


def _positional(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """By the first of the op's forms that has these keywords. The library chooses if there can be no doubt."""
    doubtful = bool(keywords)
    for form in _ops.forms_of(name):
        rest = form.parameters[len(arguments) :]
        values = [
            keywords.get(key, None if default is _ops.REQUIRED and kind == "any" else default)
            for kind, key, default in rest
        ]
        if (
            len(arguments) > len(form.parameters)
            or not {key for _, key, _ in rest} >= keywords.keys()
            or any(value is _ops.REQUIRED for value in values)
        ):
            continue
        if not _misplaces_a_dtype(form, arguments):
            return (*arguments, *values) if doubtful else arguments
        doubtful = True
    if not doubtful:
        return arguments
    raise TypeError(f"{name} takes " + " or ".join(f"({form.operands})" for form in _ops.forms_of(name)))


@functools.cache
def op_function(name: str) -> Callable[..., Any]:
    forms = _ops.forms_of(name)
    if not forms or name.startswith("__"):
        raise AttributeError(f"Braze has no op {name!r}")
    takes_sizes = name == "expand" or all(
        form.operands.count(",") == 1 and ", int[] " in form.operands for form in forms
    )

    def function(*arguments: Any, **keywords: Any) -> Any:
        if (trace := _CURRENT.get()) is None:
            raise RuntimeError(f"braze.{name} can be called only inside a function under @braze.jit")
        if name == "view" and arguments[1:] and not (dtype_code(arguments[1]) or isinstance(arguments[1], _DType)):
            return op_function("_unsafe_view")(*arguments)  # the same op, without the form that takes a dtype
        if takes_sizes and len(arguments) > 2 and not isinstance(arguments[1], list | tuple):  # x.view(2, 3)
            arguments = (arguments[0], arguments[1:])
        keywords = {{"axis": "dim", "keepdims": "keepdim"}.get(key, key): value for key, value in keywords.items()}
        return trace.op(name, *_positional(name, arguments, keywords))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join(f"{name}({form.operands})" for form in forms)
    return function


def _operator(name: str, reflected: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", *others: Any) -> "Value":
        return self._trace.op(name, *((*others, self) if reflected else (self, *others)))

    return method


def _cast(dtype: str) -> Callable[["Value"], "Value"]:
    return lambda self: self._trace.op("to", self, dtype)


class Value:
    """An array or a number inside a traced function. It has Python's operators, and every op as a method."""

    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operator

    def __init__(self, trace: _Trace, number: int) -> None:
        self._trace, self._number = trace, number

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":
            return _DType(self._trace, self._trace.op("prim::dtype", self)._number)
        if name in ("real", "imag", "mT", "T", "ndim", "shape"):
            return self._trace.op({"T": "numpy_T", "ndim": "dim", "shape": "size"}.get(name, name), self)
        return functools.partial(op_function("to" if name == "astype" else name), self)

    def where(self, condition: "Value", other: Any) -> "Value":
        """As in PyTorch, this array is the function's second operand, not its first."""
        return self._trace.op("where", condition, self, other)

    def schedule(self, directions: str) -> "Value":
        """Directs how this array is computed (docs/schedules.md), and returns it."""
        _core.schedule(self._trace.program, self._number, directions, self._trace.line())
        return self

    def __getitem__(self, index: Any) -> "Value":
        """Ints, slices, None and an ellipsis give a view; one array of indices gathers."""
        if isinstance(index, int | Value) and not isinstance(index, bool):  # of a list too
            return self._trace.op("__getitem__", self, index)
        items = index if isinstance(index, tuple) else (index,)
        split = next((i for i, item in enumerate(items) if item is ...), len(items))
        result, axis = self, 0
        for item in items[:split]:
            result = result._index(axis, item)
            axis += not isinstance(item, int)
        axis = -1
        for item in reversed(items[split + 1 :]):
            result = result._index(axis, item)
            axis -= not isinstance(item, int)
        return result

    def _index(self, axis: int, item: Any) -> "Value":
        if item is None:
            return self._trace.op("unsqueeze", self, axis)
        if isinstance(item, int) and not isinstance(item, bool):
            return self._trace.op("select", self, axis, item)
        if isinstance(item, Value):
            raise TypeError("a traced index must stand alone; use index_select, gather or select")
        if not isinstance(item, slice):
            raise TypeError(f"an index cannot be a {type(item).__name__}")
        if item.start is None and item.stop is None and isinstance(item.step, int) and item.step == -1:
            return self._trace.op("flip", self, [axis])
        return self._trace.op("slice", self, axis, item.start, item.stop, 1 if item.step is None else item.step)

    def __setitem__(self, index: Any, value: Any) -> None:
        for item in index if isinstance(index, tuple) else (index,):
            if isinstance(item, Value) or (isinstance(item, slice) and isinstance(item.step, int) and item.step < 0):
                raise TypeError("only ints, forward slices, None and an ellipsis can index what is assigned to")
        self._trace.op("copy_", self[index], value)

    def __iter__(self) -> Iterator["Value"]:
        """For `a, b = ...`, whose instruction tells how many items there are."""
        frame = sys._getframe(1)
        opcode, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        if opcode != dis.opmap["UNPACK_SEQUENCE"]:
            raise TypeError("a traced value can be unpacked into names or indexed, but not iterated")
        items = self._trace.op("braze::unpack", self, count)
        return iter([items[i] for i in range(count)])

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value has no truth yet; use braze.where, or pass a bool, which is traced for each value"
        )

    __hash__ = object.__hash__
    __add__, __radd__, __iadd__ = _operator("add"), _operator("add", True), _operator("add_")
    __sub__, __rsub__, __isub__ = _operator("sub"), _operator("sub", True), _operator("sub_")
    __mul__, __rmul__, __imul__ = _operator("mul"), _operator("mul", True), _operator("mul_")
    __truediv__, __rtruediv__, __itruediv__ = _operator("div"), _operator("div", True), _operator("div_")
    __floordiv__, __rfloordiv__, __ifloordiv__ = (
        _operator("floor_divide"),
        _operator("floor_divide", True),
        _operator("floor_divide_"),
    )
    __mod__, __rmod__, __imod__ = _operator("remainder"), _operator("remainder", True), _operator("remainder_")
    __pow__, __rpow__, __ipow__ = _operator("pow"), _operator("pow", True), _operator("pow_")
    __and__, __rand__, __iand__ = _operator("__and__"), _operator("__and__", True), _operator("__iand__")
    __or__, __ror__, __ior__ = _operator("__or__"), _operator("__or__", True), _operator("__ior__")
    __xor__, __rxor__, __ixor__ = _operator("__xor__"), _operator("__xor__", True), _operator("__ixor__")
    __lshift__, __rlshift__, __ilshift__ = (
        _operator("__lshift__"),
        _operator("__lshift__", True),
        _operator("__ilshift__"),
    )
    __rshift__, __rrshift__, __irshift__ = (
        _operator("__rshift__"),
        _operator("__rshift__", True),
        _operator("__irshift__"),
    )
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __neg__, __abs__, __invert__, __matmul__ = (
        _operator("neg"),
        _operator("abs"),
        _operator("bitwise_not"),
        _operator("matmul"),
    )
    half, bfloat16, double, long = _cast("float16"), _cast("bfloat16"), _cast("float64"), _cast("int64")
    float, int, bool = _cast("float32"), _cast("int32"), _cast("bool")


class _DType(Value):
    """An array's dtype."""


def _is_static(argument: Any) -> bool:
    """Bools, strings, None and dtypes are part of the program."""
    return LIBRARIES[type(argument)] is None and (
        isinstance(argument, bool) or not isinstance(argument, int | float | complex)
    )


def _flatten(argument: Any, inputs: list[Any]) -> Any:
    """Collects what is passed at each call, and returns what tells one trace from another."""
    if isinstance(argument, list | tuple):
        return (type(argument) is list, *(_flatten(item, inputs) for item in argument))
    if _is_static(argument):
        return type(argument), argument
    inputs.append(argument)
    return type(argument)


class _Traced(Function):
    def __init__(self, function: Callable[..., Any], options: str) -> None:
        super().__init__(None)
        functools.update_wrapper(self, function)
        self._function, self._options, self._signature = function, options, inspect.signature(function)
        self._traces: dict[Any, Compiled] = {}
        if reserved := {"random", "out", "like"} & self._signature.parameters.keys():
            raise TypeError(f"a function under @braze.jit cannot have a parameter called {reserved.pop()!r}")

    def _choose(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Compiled, tuple[Any, ...]]:
        types = (*map(type, arguments),)
        if not keywords and (compiled := self._plain.get(types)):
            return compiled, arguments
        inputs: list[Any] = []
        key = _flatten(arguments, inputs), *((name, _flatten(value, inputs)) for name, value in keywords.items())
        if key not in self._traces:
            self._traces[key] = self._trace(arguments, keywords)
            self._compiled.append(self._traces[key])
        if key == ((False, *types),):
            self._plain[types] = self._traces[key]
        return self._traces[key], tuple(inputs)

    def _trace(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Compiled:
        trace = _Trace()

        def stand_in(name: str | None, argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                items = [stand_in(name, item) for item in argument]
                return items if isinstance(argument, list) else tuple(items)
            if _is_static(argument):
                return argument
            kind = (
                TENSOR
                if LIBRARIES[type(argument)]
                else next(code for kind, code in SCALAR_KINDS.items() if isinstance(argument, kind))
            )
            return Value(trace, _core.add_input(trace.program, name, kind))

        names = [*self._signature.parameters, *[None] * len(arguments)]
        stand_ins = [stand_in(name, argument) for name, argument in zip(names, arguments, strict=False)]
        token = _CURRENT.set(trace)
        try:
            returned = self._function(*stand_ins, **{name: stand_in(name, value) for name, value in keywords.items()})
        finally:
            _CURRENT.reset(token)
        several = isinstance(returned, list | tuple)
        for result in returned if several else [returned]:
            _core.add_output(trace.program, trace.number_of(result))
        compiled = Compiled(_core.compile(trace.program, self._options), places=trace.places)
        return compiled._replace(container=list if isinstance(returned, list) else tuple) if several else compiled


@overload
def jit(function: Callable[..., Any], /, *, options: str = "") -> Function: ...
@overload
def jit(*, options: str = "") -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, *, options: str = "") -> Any:
    """Fuses a function of arrays and numbers. It is traced once for all sizes and dtypes. `parse` has the options."""
    return functools.partial(jit, options=options) if function is None else _Traced(function, options)
