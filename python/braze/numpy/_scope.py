"""What a function finds under its global names while it is recorded.

NumPy has no hook for the functions that make arrays, so the function runs as a copy whose `np` is a stand-in. Nothing
is patched. Each name that it reads is noted: the call may be replayed only if all of them are things that cannot
change, and only for as long as the names still mean them.
"""

import builtins
import cmath
import dis
import functools
import itertools
import math
import sysconfig
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._array import HANDLERS, adopted, dispatch, known, mapped, views_in
from ._tape import CURRENT, Tape
from ._values import is_view

CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.dtype, np.generic, np.ufunc)
PLAIN_BUILTINS = {
    *(abs, all, any, bool, complex, dict, divmod, enumerate, filter, float, int, isinstance, len, list, map, max, min),
    *(pow, range, reversed, round, slice, sorted, str, sum, tuple, zip),
}
NUMPY_MODULES = {
    "numpy",
    "numpy.linalg",
    "numpy.lib",
    "numpy.lib.stride_tricks",
    "numpy._core.numeric",
    "numpy._core.multiarray",
}
# These give new arrays, and the same ones for the same arguments. Most have no hook.
MAKERS = {
    np.arange, np.array, np.asanyarray, np.asarray, np.ascontiguousarray, np.empty, np.empty_like, np.eye, np.full,
    np.full_like, np.geomspace, np.identity, np.indices, np.linspace, np.logspace, np.meshgrid, np.ones, np.ones_like,
    np.tri, np.zeros, np.zeros_like,
}  # fmt: skip
DISPATCHER = type(np.sum)
EFFECTS = {"STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"}
GLOBAL_WRITES, CELL_WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL"}, {"STORE_DEREF", "DELETE_DEREF"}
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def is_constant(value: Any) -> bool:
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_constant, value))
    return kind in CONSTANTS or (issubclass(kind, np.dtype | np.generic) and not issubclass(kind, np.void))


class Traits(NamedTuple):
    is_pure: bool  # it can change, or tell apart, only the arrays that it is given
    rebinds: bool  # a global, or a variable of its closure
    catches: bool


@functools.lru_cache(maxsize=1024)
def _traits(code: types.CodeType, outer: tuple[str, ...]) -> Traits:
    steps = [*dis.get_instructions(code)]
    inner = [_traits(each, outer) for each in code.co_consts if isinstance(each, types.CodeType)]
    compares = any(
        step.opname == "IS_OP" and before.opname != "LOAD_CONST" for before, step in itertools.pairwise(steps)
    )
    return Traits(
        not compares and not any(step.opname in EFFECTS for step in steps) and all(each.is_pure for each in inner),
        any(step.opname in GLOBAL_WRITES or (step.opname in CELL_WRITES and step.argval in outer) for step in steps)
        or any(each.rebinds for each in inner),
        any(step.opname == "PUSH_EXC_INFO" for step in steps) or any(each.catches for each in inner),
    )


def _maker(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def make(*arguments: Any, **keywords: Any) -> Any:
        tape = CURRENT.get()
        if not tape or tape.has_given_up or not tape.is_open:
            return function(*arguments, **keywords)
        if views_in((arguments, keywords)) or _is_recorded(function, arguments):
            return dispatch(tape, function, arguments, keywords)
        made = function(*arguments, **keywords)
        is_theirs = any(type(each) not in (list, tuple) and not is_constant(each) for each in arguments[:1])
        return (
            made
            if is_theirs and function not in (np.array, np.meshgrid)
            else mapped(functools.partial(known, tape), made)
        )

    return make


def _is_recorded(function: Any, arguments: Any) -> bool:
    """A large array of one value is never stored unless it must be. A small one's values stay at hand."""
    if function not in (np.empty, np.zeros, np.ones, np.full) or not arguments:
        return False
    return bool(np.prod(arguments[0]) > SMALL_ARRAY) and function in HANDLERS


SMALL_ARRAY = 64
STAND_INS = {function: _maker(function) for function in MAKERS}


class Scope(dict[str, Any]):
    """A function's globals, which are looked up at each use."""

    def __init__(self, reach: "Reach", names: dict[str, Any]) -> None:
        super().__init__({name: names[name] for name in ("__builtins__", "__name__", "__package__") if name in names})
        self.reach, self.names = reach, names

    def __missing__(self, name: str) -> Any:
        self.reach.guards[id(self.names), name] = self.names.get, name, self.names.get(name)
        value = self.names[name] if name in self.names else vars(builtins)[name]
        return self.reach.stand_in(value)


class Module:
    def __init__(self, reach: "Reach", module: types.ModuleType) -> None:
        vars(self).update(_reach=reach, _module=module)

    def __getattr__(self, name: str) -> Any:
        return self._reach.stand_in(getattr(self._module, name))


def _content(cell: types.CellType, _name: Any = None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class Reach:
    """All that one call has reached, beside its arguments."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.is_numpys = tape, tape.depth > 0
        self.guards: dict[Any, tuple[Callable[[Any], Any], Any, Any]] = {}  # a getter, its key, and what it gave
        self.arrays: dict[int, tuple[Any, Any]] = {}  # each with its stand-in
        self.objects: list[Any] = []  # that may hold arrays, and may change
        self.scopes: dict[int, Scope] = {}
        self.cells: list[tuple[types.CellType, types.CellType]] = []  # a closure's, and one with its stand-in
        self.functions: dict[Any, Any] = {}

    def array(self, array: Any) -> Any:
        if id(array) not in self.arrays:
            self.arrays[id(array)] = array, adopted(self.tape, array)
            stand_in = self.arrays[id(array)][1]
            if stand_in is array:
                self.opaque(array)
            else:
                stand_in.memory.slot = self.tape.new_slot()
        return self.arrays[id(array)][1]

    def opaque(self, value: Any) -> Any:
        if not self.is_numpys:
            self.tape.is_pure = False
            self.objects.append(value)
            self.on_opaque(value)
        return value

    def on_opaque(self, value: Any) -> None:
        """A subclass may look into it."""

    def stand_in(self, value: Any) -> Any:
        kind = type(value)
        if is_view(value) or is_constant(value) or value is math or value is cmath:
            return value
        if kind is types.ModuleType and value.__name__ in NUMPY_MODULES:
            return Module(self, value)
        if kind is self.tape.library.ndarray and not self.is_numpys:
            return self.array(value)
        if value is np.broadcast and self.is_numpys:  # which asks for its shape alone
            return lambda *arrays: np.broadcast(*(getattr(each, "shadow", each) for each in arrays))
        if kind in (DISPATCHER, types.FunctionType, types.BuiltinFunctionType, type):
            if value in STAND_INS:
                return STAND_INS[value]
            if value in PLAIN_BUILTINS or value in HANDLERS or getattr(value, "__module__", "") in ("math", "cmath"):
                return value
            if kind is DISPATCHER and not value.__name__.startswith("save"):
                return value
            if value in (np.ndarray, np.dtype, np.finfo, np.iinfo) or (
                kind is type and issubclass(value, np.generic | Exception)
            ):
                return value
        function = getattr(value, "_braze_function", value) if callable(value) and kind is not type else value
        if type(function) is types.FunctionType and self.can_follow(function):
            return self.function(function)
        return self.opaque(value)

    def can_follow(self, function: types.FunctionType) -> bool:
        if self.is_numpys:
            return function.__module__.startswith("numpy.")
        return not function.__code__.co_filename.startswith(LIBRARIES) and not vars(function).keys() - {"__wrapped__"}

    def function(self, function: Any) -> Any:
        """A copy that reads its names through this."""
        if function in self.functions:
            return self.functions[function]
        code, names = function.__code__, function.__globals__
        traits, closure = _traits(code, code.co_freevars), function.__closure__ or ()
        if not self.is_numpys:
            self.tape.is_pure &= traits.is_pure
            self.tape.checks_at_once |= traits.catches
        if traits.rebinds:
            return self.rebinding(function)
        scope = self.scopes.setdefault(id(names), Scope(self, names))
        cells = tuple(cell if is_constant(_content(cell)) else types.CellType() for cell in closure)
        copy = self.functions[function] = types.FunctionType(code, scope, function.__name__, None, cells)
        for cell, own in zip(closure, cells, strict=True):
            self.guards[id(cell), None] = functools.partial(_content, cell), None, _content(cell)
            if own is not cell:
                self.cells.append((cell, own))
                own.cell_contents = self.stand_in(cell.cell_contents)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self.guards[function, name] = functools.partial(getattr, function), name, defaults
                items = defaults.values() if isinstance(defaults, dict) else defaults
                own = [*map(self.stand_in, items)]
                setattr(copy, name, dict(zip(defaults, own, strict=True)) if isinstance(defaults, dict) else tuple(own))
        return copy

    def rebinding(self, function: Any) -> Any:
        """It runs as it is, so that all other code sees what it assigns."""
        for holder in (function.__globals__, *(function.__closure__ or ())):
            self.opaque(holder)

        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            finally:
                for cell, own in [*self.cells]:
                    own.cell_contents = self.stand_in(_content(cell))

        return call
