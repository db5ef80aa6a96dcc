"""Runs a Python function once on stand-ins, and records its ops."""

import dis
import functools
import linecache
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from . import _core, _numpy, _ops, _sharing
from ._arrays import dtype_code
from ._memory import COPIES, MAY_COPY, Doubt, Memory, Writes, join

TENSOR = 1
SCALAR_KINDS = {bool: 2, int: 3, float: 4, complex: 5}

SPLITS = {"chunk", "unsafe_chunk", "split", "unsafe_split", "split_with_sizes", "tensor_split", "unbind"}
GIVE_LISTS = {*SPLITS, "broadcast_tensors", "meshgrid"}
EXTENTS = {"size", "sym_size", "prim::shape", "stride", "sym_stride"}  # a list, unless they are given an axis
KEEP_LISTS = {"add", "add_", "mul", "slice", "list", "copy", "sorted", "append", "insert", "_set_item"}
GIVE_PAIRS = {"sort", "topk", "kthvalue", "cummax", "cummin"}
GIVE_PAIRS_ALONG_AXIS = {"max", "min", "median", "nanmedian"}
UPDATE_STATISTICS = {"batch_norm", "instance_norm", "native_batch_norm", "_native_batch_norm_legit"}
MIRRORS = {"conj": "conj", "_conj": "conj", "_neg_view": "_neg_view"}


def _values_in(operands: Sequence[Any]) -> list["Value"]:
    items = [item for each in operands for item in (each if isinstance(each, list | tuple) else [each])]
    return [item for item in items if isinstance(item, Value)]


def _mirrored_among(items: Sequence[Any]) -> bool:
    return len(items) > 1 and any(value._memory.mirrors for value in _values_in(items))


def _is_list(operand: Any) -> bool:
    return isinstance(operand, list | tuple) or (isinstance(operand, Value) and operand._is_list)


def _gives_list(name: str, operands: Sequence[Any]) -> bool:
    if name in EXTENTS:
        return all(operand is None for operand in operands[1:])
    if name in KEEP_LISTS:
        return any(map(_is_list, operands[:2]))
    return name in GIVE_LISTS or (name.startswith("_foreach_") and not _ops.is_in_place(name))


@functools.cache
def _is_view(name: str) -> bool:
    return any(form.family == "Views" for form in _ops.forms_of(name))


class Trace:
    def __init__(self, of_torch: bool) -> None:
        self.program, self.of_torch = _core.create(None), of_torch
        self.places: list[str] = []
        self.refusals: dict[int, str] = {}  # by line: what an error there means
        self.mirrored: Collection[str] = MIRRORS if of_torch else ()  # NumPy's conjugates are no views
        self.writes = Writes(self.add)

    def line(self) -> int:
        """Notes the user's line that is running."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        path, line = frame.f_code.co_filename, frame.f_lineno
        self.places.append(f'  File "{path}", line {line}\n    {linecache.getline(path, line).strip()}')
        return len(self.places)

    def input(self, name: str | None, kind: int) -> "Value":
        number = _core.add_input(self.program, name, kind)
        self.writes.inputs.add(number)
        return Value(self, number)

    def number_of(self, operand: Any) -> int:
        if isinstance(operand, Value):
            if operand._trace is not self:
                raise ValueError("this value belongs to another trace")
            self.writes.before_read(operand._memory)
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

    def add(self, name: str, operands: list[int]) -> int:
        return _core.add_op(self.program, name, operands, self.line())

    def refuse_if(self, condition: "Value | bool", reason: str) -> None:
        """Fails the calls for which a bool that comes from their layouts and dtypes is true."""
        self.op("__getitem__", [0], self.op("Int", condition))
        self.refusals[len(self.places)] = reason

    def mirror(self, name: str, base: "Value", axis: int | None = None) -> "Value":
        operands, memory = [] if axis is None else [self.number_of([axis])], base._memory
        mirror = self.writes.mirror(name, operands, self.number_of(base))
        inner = memory.stand_in if memory.mirrors else lambda: mirror.base

        def stand_in() -> int:
            assert inner
            return inner() if axis is None else int(_sharing.reversed_stand_in(Value(self, inner()), axis)._number)

        memory = Memory(memory.roots, (*memory.mirrors, mirror), inner and stand_in)
        return Value(self, self.add("alias", [mirror.copy]), memory)

    def op(self, name: str, *operands: Any) -> "Value":
        name, first = name.removeprefix("aten::"), operands[0] if operands else None
        if name in self.mirrored and len(operands) == 1 and isinstance(first, Value):
            return self.mirror(MIRRORS[name], first)
        in_place = _ops.is_in_place(name)
        if in_place and name.startswith("_foreach_") and isinstance(first, list | tuple) and _mirrored_among(first):
            for i in range(len(first)):  # each write goes back to its base before the next
                self.op(name, *([each[i]] if _is_list(each) else each for each in operands))
            return self.op("list", first)
        numbers = [self.number_of(each) for each in operands]
        number, is_list = self.add(name, numbers), _gives_list(name, operands)
        for statistic in _values_in(operands[3:5]) if name in UPDATE_STATISTICS else ():
            self.writes.after_write(statistic._memory)
        if name in KEEP_LISTS and is_list:
            memory = join([value._memory for value in _values_in(operands)])
        elif in_place or _is_view(name) or name in MAY_COPY or name in ("__getitem__", "braze::unpack"):
            memory = join([value._memory for value in _values_in(operands[:1])])
        else:
            along_axis = name in GIVE_PAIRS_ALONG_AXIS and int in map(type, operands[1:2])
            return (_Pair if name in GIVE_PAIRS or along_axis else Value)(self, number, is_list=is_list)
        if memory.mirrors and (name in MAY_COPY or any(name in COPIES[mirror.op] for mirror in memory.mirrors)):
            return self._copy_of_mirror(name, numbers, number, memory)
        if in_place and not _is_view(name):
            self.writes.after_write(memory)
        elif memory.stand_in:
            memory = self._viewed(name, numbers, memory, first)
        return Value(self, number, memory, is_list)

    def _viewed(self, name: str, numbers: list[int], memory: Memory, first: Any) -> Memory:
        """The memory of a view of a mirror, whose stand-in goes through the same op."""
        inner, in_place = memory.stand_in, _ops.is_in_place(name) and isinstance(first, Value)

        def stand_in() -> int:
            assert inner
            operand = self.add("alias", [inner()]) if in_place else inner()
            return self.add(name, [operand, *numbers[1:]])

        memory = memory._replace(stand_in=stand_in)
        if in_place:
            first._memory = memory
        return memory

    def _copy_of_mirror(self, name: str, numbers: list[int], number: int, memory: Memory) -> "Value":
        def check() -> None:
            shared = True
            if memory.stand_in:
                operand = Value(self, memory.stand_in())
                shared = _sharing.shares(name, operand, Value(self, self.add(name, [operand._number, *numbers[1:]])))
            self.refuse_if(
                shared,
                f"in this call, what {name} makes of a reversed or conjugate view shares its base's memory, and a "
                "write to one would not reach the other; clone it first",
            )

        copy = Value(self, self.add("clone", [number]))
        if not any(name in COPIES[mirror.op] for mirror in memory.mirrors):
            self.writes.doubts.append(Doubt((memory.roots, copy._memory.roots), check))
        return copy

    def run(self, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> type | None:
        """Records the function and its results. Gives the type that holds these, or None for one that stands alone."""
        token = _CURRENT.set(self)
        try:
            returned = function(*arguments, **keywords)
            for result in returned if isinstance(returned, list | tuple) else [returned]:
                _core.add_output(self.program, self.number_of(result))
        finally:
            _CURRENT.reset(token)
        return list if isinstance(returned, list) else tuple if _is_list(returned) else None


_CURRENT: ContextVar[Trace | None] = ContextVar("braze_trace", default=None)


def associative_scan(combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False) -> Any:
    """Under `jit`: at each place along `dim`, the elements up to it, joined by `combine_fn(earlier, later)`.

    `xs` is an array, or a tuple of up to three that broadcast together. The function takes two of the same form, and
    gives one with the same dtypes. It must be pointwise and associative, and can read numbers but no other array.
    With `reverse`, the scan starts from the end. The linear recurrence `h[t] = a[t] * h[t - 1] + b[t]` is the second
    result of `associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b), 0)`.
    """
    if (trace := _CURRENT.get()) is None:
        raise RuntimeError("braze.associative_scan can be called only inside a function under @braze.jit")
    several = isinstance(xs, list | tuple)
    inputs, combiner = list(xs) if several else [xs], Trace(trace.of_torch)
    combiner.places, combiner.refusals = trace.places, trace.refusals
    pair = [tuple(combiner.input(None, TENSOR) for _ in inputs) for _ in range(2)]
    combiner.run(combine_fn, [each if several else each[0] for each in pair], {})
    listed, axis, backwards = (trace.number_of(each) for each in (inputs, dim, reverse))
    number = _core.add_scan(trace.program, combiner.program, listed, axis, backwards, trace.line())
    results = Value(trace, number, is_list=True)
    return tuple(results[i] for i in range(len(inputs))) if several else results[0]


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


class Value(_numpy.Traced):
    """An array or a number inside a traced function. It has Python's operators, and every op as a method.

    A method means what PyTorch's does, for NumPy's arrays too: `var` is unbiased, `repeat` tiles, and `transpose` swaps
    two axes. `axis` and `keepdims` may stand for `dim` and `keepdim`. The attributes are `shape`, `ndim`, `dtype`, `T`,
    `mT`, `real` and `imag`, and the result of `sort`, `topk` and their like has `values` and `indices`.

    These functions of NumPy take it, with NumPy's meanings, and others refuse it: `sum`, `prod`, `mean`, `var`, `std`,
    `max`, `min`, `argmax`, `argmin`, `any`, `all`, `dot`, `inner`, `kron` with a constant, `diff`, `swapaxes`,
    `squeeze`, `nan_to_num`, `copy`, `array`, `asarray`, `asanyarray`, `shape`, `ndim`, `real`, `imag`, and for real
    dtypes `iscomplexobj` and `isrealobj`. Dtypes follow PyTorch's rules. A function that uses one of the three that
    make arrays, or gives NumPy a list of values, is run a second time to be traced.

    Ints, slices, None and an ellipsis index a view, and one array of indices gathers. Arrays of indices can be
    assigned through, and so can a mask that gives one value to all its places. `x[::-1]` is a view too, as
    `x.conj()` is with PyTorch's tensors, but as a result either is a copy. Lists among several results are flattened.
    A reshape or a cast of such a view is a copy, and a call is refused if that would hide a write.
    """

    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operator

    def __init__(self, trace: Trace, number: int, memory: Memory | None = None, is_list: bool = False) -> None:
        self._trace, self._number, self._is_list = trace, number, is_list
        self._memory = memory or Memory(frozenset([number]))

    def __array_function__(self, function: Any, _types: Any, arguments: Any, keywords: Any) -> Any:
        return _numpy.call(function, arguments, keywords)

    def __array__(self, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise _numpy.ConversionError("a traced value cannot become a NumPy array; use its methods or braze's functions")

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":
            return _DType(self._trace, self._trace.op("prim::dtype", self)._number)
        if name in ("real", "imag", "mT", "T", "ndim", "shape"):
            return self._trace.op({"T": "numpy_T", "ndim": "dim", "shape": "size"}.get(name, name), self)
        return functools.partial(op_function(name), self)

    def astype(self, dtype: Any, *, copy: bool = True) -> "Value":
        """NumPy's cast, to a dtype of any library, a Python type or a name. "i8" and "u8" are NumPy's int64 and uint64
        here, unless the call has PyTorch's tensors; elsewhere they are Braze's int8 and uint8."""
        is_short = self._trace.of_torch and dtype_code(dtype if isinstance(dtype, str) else None)
        cast = self._trace.op("to", self, dtype if is_short else _numpy.numpy_dtype(dtype))
        return self._trace.op("clone", cast) if copy else cast

    def where(self, condition: "Value", other: Any) -> "Value":
        """This array where the condition holds, and else `other`. In `braze.where` the condition comes first."""
        return self._trace.op("where", condition, self, other)

    def schedule(self, directions: str) -> "Value":
        """Directs how this array is computed (docs/schedules.md), and returns it."""
        _core.schedule(self._trace.program, self._trace.number_of(self), directions, self._trace.line())
        return self

    def __getitem__(self, index: Any) -> "Value":
        if self._is_list and isinstance(index, slice):
            return self._trace.op("slice", self, index.start, index.stop, 1 if index.step is None else index.step)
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
            return self._trace.mirror("flip", self, axis)
        return self._trace.op("slice", self, axis, item.start, item.stop, 1 if item.step is None else item.step)

    def __setitem__(self, index: Any, value: Any) -> None:
        items = index if isinstance(index, tuple) else (index,)
        if any(isinstance(item, Value) for item in items):
            if not all(isinstance(item, Value) or item == slice(None) for item in items):
                raise TypeError("beside a traced index, only `:` can index what is assigned to")
            self._trace.op("index_put_", self, [item if isinstance(item, Value) else None for item in items], value)
            return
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


class _Pair(Value):
    """Values and their indices, by PyTorch's names."""

    values = property(lambda self: self[0])
    indices = property(lambda self: self[1])

    def __iter__(self) -> Iterator[Value]:
        return iter((self[0], self[1]))


class _DType(Value):
    """An array's dtype."""
