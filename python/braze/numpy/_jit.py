"""The decorator: records a call, or replays one that was just like it."""

import collections
import functools
import gc
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from .._arrays import NUMPY, Place, place_like
from .._function import Plan
from ._array import layout_of, leaves_of, mapped, real, seen_as, views_in
from ._scope import Reach, is_constant
from ._tape import CURRENT, Break, Step, Tape, run
from ._values import is_view

_ARRAY = np.ndarray
MOST_REPLAYS = 64
MOST_OBJECTS = 2000  # that are looked through for arrays
UNSEARCHED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType, types.FrameType)


@dataclass
class Explanation:
    """What a call did. It prints as text.

    breaks: where NumPy had to run, each with its `file`, `line` and `reason`.
    plans: a Plan for each distinct program that ran.
    is_replayed: whether later calls like it skip the function's Python.
    """

    breaks: list[Break]
    plans: list[Plan]
    is_replayed: bool

    def __repr__(self) -> str:
        lines = [f"{len(self.breaks)} break{'s' * (len(self.breaks) != 1)}", *(f"  {each}" for each in self.breaks)]
        return "\n".join([*lines, *map(repr, self.plans)])


def _objects_in(value: Any) -> Iterator[Any]:
    """The nearest first."""
    seen, waiting = {id(value)}, collections.deque([value])
    while waiting and len(seen) < MOST_OBJECTS:
        yield (item := waiting.popleft())
        if not is_view(item) and not isinstance(item, UNSEARCHED):
            fresh = [each for each in gc.get_referents(item) if id(each) not in seen and not is_constant(each)]
            seen.update(map(id, fresh))
            waiting += fresh


def _replace_within(item: Any, made_real: Callable[[Any], Any]) -> None:
    """The stand-ins in a list, a dict, a closure's cell or an object's attributes."""
    if is_view(item) or isinstance(item, UNSEARCHED):
        return
    if isinstance(item, types.CellType) and any(map(is_view, gc.get_referents(item))):
        item.cell_contents = made_real(item.cell_contents)
    holder: Any = item if isinstance(item, list | dict) else getattr(item, "__dict__", {})
    for key, value in [*(enumerate(holder) if isinstance(holder, list) else holder.items())]:
        if is_view(value):
            holder[key] = made_real(value)


class _Call(Reach):
    """An array that the function can reach both through its stand-in and in some object is never left out of date."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self.hidden: list[Any] = []
        self.containers: list[tuple[Any, Any, Any]] = []  # the caller's, the function's, and what that had at first
        self.searched: set[int] = set()

    def expose(self, arrays: Any, hidden: Any) -> None:
        for array, stand_in in arrays:
            if stand_in is not array and any(self.tape.library.may_share_memory(array, each) for each in hidden):
                self.tape.flush()
                stand_in.memory.exposed.append(lambda: True)

    def on_opaque(self, value: Any) -> None:
        if id(value) not in self.searched:
            self.searched.add(id(value))
            found = [
                each for each in _objects_in(value) if not is_view(each) and isinstance(each, self.tape.library.ndarray)
            ]
            self.hidden += found
            self.expose(self.arrays.values(), found)

    def array(self, array: Any) -> Any:
        is_new, stand_in = id(array) not in self.arrays, super().array(array)
        self.expose([(array, stand_in)], self.hidden if is_new else [])
        return stand_in

    def argument(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.argument, value))
        if type(value) not in (list, dict):
            return self.stand_in(value)
        own: Any = (
            [*map(self.argument, value)] if type(value) is list else {key: self.argument(value[key]) for key in value}
        )
        self.containers.append((value, own, _identities(own)))
        return own

    def close(self) -> Callable[[Any], Any]:
        """Puts real arrays wherever the function has left stand-ins. Gives what does that to its result."""
        originals = {id(stand_in): array for array, stand_in in self.arrays.values()}
        originals |= {id(own): theirs for theirs, own, _ in self.containers}
        kept: list[Any] = []

        def made_real(value: Any) -> Any:
            if id(value) in originals or not is_view(value):
                return originals.get(id(value), value)
            kept.append(value)
            return originals.setdefault(id(value), real(value))

        def all_real(value: Any) -> Any:
            return originals[id(value)] if id(value) in originals else mapped(made_real, value)

        self.tape.is_open = False
        self.tape.flush()
        for theirs, own, before in self.containers:
            if _identities(own) != before:
                self.tape.is_pure = False
                theirs.clear()
                (theirs.extend if type(own) is list else theirs.update)(mapped(made_real, own))
        for item in [each for value in self.objects for each in _objects_in(value)]:
            _replace_within(item, made_real)
        return all_real


def _identities(container: Any) -> list[Any]:
    return [(key, id(item)) for key, item in (container.items() if type(container) is dict else enumerate(container))]


class _Slot:
    """Stands for an array in the result of a replay."""

    def __init__(self, slot: int, layout: Any) -> None:
        self.slot, self.layout = slot, layout


class _Argument(int):
    """And for one of its arrays, by position."""


class _Replay:
    def __init__(self, call: _Call, arguments: list[Any], answer: Any) -> None:
        tape, given = call.tape, {id(array): position for position, array in enumerate(arguments)}
        self.place, self.guards = tape.place, [*call.guards.values()]
        self.slots: list[Any] = [None] * tape.slot_count
        self.taken: list[tuple[int, int]] = []  # a slot, and which argument it has
        for array, stand_in in call.arrays.values():
            if id(array) in given:
                self.taken.append((stand_in.memory.slot, given[id(array)]))
            else:
                self.slots[stand_in.memory.slot] = stand_in.memory.array
        kept: set[int] = set()
        originals = {id(stand_in): array for array, stand_in in call.arrays.values()}

        def slot_for(value: Any) -> Any:
            if not is_view(value):
                return value
            if id(value) in originals:
                return _Argument(given[id(array)]) if id(array := originals[id(value)]) in given else array
            kept.add(value.memory.slot)
            return _Slot(value.memory.slot, layout_of(value))

        self.answer = mapped(slot_for, answer)
        self.steps: list[tuple[Step, list[int]]] = []  # each with the slots that no later one needs
        for step in reversed(tape.steps):
            used = {slot for _, slot in step.slots} | {*range(tape.slot_count)[step.results]}
            self.steps.append((step, [*used - kept] if len(tape.steps) > 1 else []))
            kept |= used
        self.steps.reverse()

    def __call__(self, arguments: list[Any]) -> Any:
        slots, place = self.slots.copy(), self.place
        for slot, position in self.taken:
            slots[slot] = arguments[position]
        for (compiled, inputs, filled, results), spent in self.steps:
            inputs = inputs.copy()
            for position, slot in filled:
                inputs[position] = slots[slot]
            slots[results] = run(compiled, inputs, place)
            for slot in spent:
                slots[slot] = None
        answer = self.answer
        if type(answer) is _Slot:
            return seen_as(place, slots[answer.slot], answer.layout) if answer.layout else slots[answer.slot]
        return mapped(
            lambda each: (
                seen_as(place, slots[each.slot], each.layout)
                if type(each) is _Slot
                else arguments[each]
                if type(each) is _Argument
                else each
            ),
            answer,
        )


def _can_replay(answer: Any) -> bool:
    """Whether its result can be made again from the slots."""
    return all(each.memory.slot is not None if is_view(each) else is_constant(each) for each in leaves_of(answer))


def _marks(values: Any, arrays: list[Any]) -> tuple[Any, ...]:
    """What tells calls apart. It collects their arrays."""
    marks: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is _ARRAY:
            arrays.append(value)
            marks += value.shape, value.strides, value.dtype
        elif (kind is float and value) or kind is int:
            marks += kind, value
        elif hasattr(kind, "__cuda_array_interface__") and kind.__module__.startswith("cupy"):
            arrays.append(value)
            marks += kind, value.device.id, value.shape, value.strides, value.dtype
        elif kind in (tuple, list, dict):
            marks += (
                kind,
                _marks(value.values() if kind is dict else value, arrays),
                tuple(value) if kind is dict else None,
            )
        elif is_constant(value):
            marks += kind, (value.dtype, value.tobytes()) if isinstance(value, np.generic) else repr(value)
        else:  # a function is kept, so that no other takes its address
            marks += kind, value if kind in (types.FunctionType, Function) else id(value)
    return tuple(marks)


class Function:
    """What `jit` gives. It is called as the function was, and can be a method and be pickled."""

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"braze.numpy.jit takes a Python function, not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        self._braze_function, self._strict = function, strict
        self._replays: dict[Any, _Replay | None] = {}  # None where NumPy alone is quicker

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        arrays: list[Any] = []
        key = (_marks((*arguments, keywords), arrays),) if keywords else _marks(arguments, arrays)
        if replay := self._replays.get(key):
            for get, name, value in replay.guards:
                if get(name) is not value:
                    break
            else:
                return replay(arrays)
        if (tape := CURRENT.get()) and tape.is_open:
            tape.is_pure = False
            return self._braze_function(*arguments, **keywords)
        if (replay is None and key in self._replays) or "raise" in np.geterr().values():
            return self._braze_function(*arguments, **keywords)
        return self._record(arguments, keywords, self._tape_for(arrays, self._strict), key, arrays)

    @staticmethod
    def _tape_for(arrays: list[Any], strict: bool) -> Tape:
        others = [array for array in arrays if type(array) is not np.ndarray]
        if not others:
            return Tape(NUMPY.places[-1], np, strict)
        place: Place = place_like(others[0])
        return Tape(place, sys.modules["cupy"], strict)

    def _record(self, arguments: Any, keywords: Any, tape: Tape, key: Any, arrays: list[Any]) -> Any:
        call, token = _Call(tape), CURRENT.set(tape)
        try:
            named = {name: call.argument(value) for name, value in keywords.items()}
            answer = call.function(self._braze_function)(*map(call.argument, arguments), **named)
            for view in [each for each in views_in(answer) if each.memory.known]:
                tape.ref(view.memory)
                view.memory.known = False
        finally:
            CURRENT.reset(token)
            made_real = call.close()
        tape.is_pure &= _can_replay(answer) and len({*map(id, arrays)}) == len(arrays)
        tape.is_pure &= not any(id(array) == id(value) for array in arrays for *_, value in call.guards.values())
        if key is not None and (tape.is_pure or tape.has_given_up):
            if len(self._replays) >= MOST_REPLAYS:
                self._replays.clear()
            self._replays[key] = _Replay(call, arrays, answer) if tape.is_pure else None
        return made_real(answer)

    def explain(self, *arguments: Any, **keywords: Any) -> Explanation:
        """Calls the function on copies of the arrays among these arguments, and says what that did."""
        arguments, keywords = mapped(
            lambda each: each.copy("K") if hasattr(each, "strides") and each.shape else each, (arguments, keywords)
        )
        arrays: list[Any] = []
        _marks((arguments, keywords), arrays)
        tape = self._tape_for(arrays, False)
        tape.plans = {}
        self._record(arguments, keywords, tape, None, arrays)
        return Explanation(tape.breaks, [*tape.plans.values()], tape.is_pure)

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        function = self._braze_function
        named = functools.reduce(
            lambda owner, name: getattr(owner, name, None),
            function.__qualname__.split("."),
            inspect.getmodule(function),
        )
        return function.__qualname__ if named is self else (Function, (function, self._strict))  # type: ignore[comparison-overlap]


@overload
def jit(function: Callable[..., Any], /, *, strict: bool = False) -> Function: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Fuses a function that calls plain NumPy. With `strict`, what NumPy itself would have to run is an Error."""
    return functools.partial(jit, strict=strict) if function is None else Function(function, strict)
