"""Records a call's work, and runs it in segments: each is one program of the library's."""

import functools
import sys
import threading
import types
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Place, dtype_code
from .._errors import UNSUPPORTED, Error
from .._function import Compiled, Plan
from .._listing import Listing, build_program
from .._tracing import SCALAR_KINDS, TENSOR

SEGMENT_ENTRIES = 600  # of a loop's rounds that fuse; more would take longer to compile than they save
# The elements that a round of a loop reads and writes.
TINY_ROUND, SMALL_ROUND = 64, 1 << 19
INTERPRETED = 1 << 16  # and that a segment does, if the interpreter takes less time than the compiler
MOST_SMALL_ROUNDS, FEW_KINDS = 64, 8
CONTIGUOUS = 0
DTYPES = {np.dtype(code) for code in "?bhiqBHIQefdFD"}

CURRENT: ContextVar["Tape | None"] = ContextVar("tape", default=None)


class Ref(int):
    """An entry of the segment that is being recorded."""


class Break(NamedTuple):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


class Memory:
    """What an array and its views share. `root` has its layout; NumPy works out each view on that.

    Its values are in `array`, unless `ref` has newer ones. An array that is yet to be computed has none.
    """

    __slots__ = ("__weakref__", "address", "array", "exposed", "known", "ref", "root", "slot", "tape", "written")

    def __init__(self, tape: "Tape", root: Any, array: Any = None) -> None:
        self.tape, self.root, self.array = tape, root, array
        self.address = address_of(root)
        self.ref: Ref | None = None
        self.slot: int | None = None  # of its array, among a replay's
        self.known = False  # its root has its values, and they are the same in every call
        self.written = False
        self.exposed: list[weakref.ref[Any]] = []  # views that other code was given


class Step(NamedTuple):
    """A segment that has run."""

    compiled: Compiled
    inputs: list[Any]  # with None for those that `slots` gives
    slots: list[tuple[int, int]]  # an input's position, and its slot
    results: slice  # of the slots


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def users_frame() -> types.FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__", "") in _OURS:
        frame = frame.f_back
    return frame


_OURS = {__package__, "numpy", "numpy._core", "numpy.lib", "numpy.linalg"}


@functools.lru_cache(maxsize=512)
def _compile(listing: Listing, options: str) -> Compiled:
    return Compiled(_core.compile(build_program(listing), options))


def run(compiled: Compiled, inputs: Sequence[Any], place: Place) -> tuple[Any, ...]:
    try:
        return _core.run(compiled.executable, tuple(inputs), place, None, None)
    except Error as error:
        if "out of range" in str(error) or "out of bounds" in str(error):
            raise IndexError(str(error).partition(": ")[2]) from None
        raise


class Tape:
    def __init__(self, place: Place, library: Any, strict: bool) -> None:
        self.place, self.library, self.strict = place, library, strict
        self.lock = threading.RLock()
        self.depth = 0  # of NumPy's functions within each other
        self.is_open, self.is_pure = True, True
        self.checks_at_once = False  # the function can catch a bad index
        self.has_given_up = False
        self.breaks: list[Break] = []
        self.steps: list[Step] = []
        self.plans: dict[Any, Plan] | None = None  # if it is a dict, it gets each program's
        self.slot_count = self.work = self.round_start = self.small_rounds = 0
        self.round_works: set[int] = set()
        self.positions: set[tuple[Any, int]] = set()
        self._start_segment()

    def _start_segment(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.inputs: list[Any] = []
        self.slots: list[tuple[int, int]] = []
        self.numbered: dict[tuple[Any, ...], Ref] = {}
        self.memories: list[weakref.ref[Memory]] = []
        self.is_urgent = self.writes = False
        self.segment_start = self.work

    def add(self, *entry: Any) -> Ref:
        self.entries.append(entry)
        return Ref(len(self.entries) - 1)

    def _once(self, *entry: Any) -> Ref:
        if entry not in self.numbered:
            self.numbered[entry] = self.add(*entry)
        return self.numbered[entry]

    def _ref_of(self, operand: Any) -> Ref:
        if isinstance(operand, Ref):
            return operand
        if isinstance(operand, list | tuple):
            return self._once("op", None, tuple(map(self._ref_of, operand)), 0)
        if isinstance(operand, np.dtype):
            return self._once("dtype", dtype_code(operand))
        return self._once("constant", operand, repr(operand))

    def op(self, name: str, *operands: Any) -> Ref:
        """Plain numbers become a part of the program."""
        return self.add("op", name, tuple(map(self._ref_of, operands)), 0)

    def input(self, value: Any) -> Ref:
        self.inputs.append(value)
        return self.add("input", None, SCALAR_KINDS.get(type(value), TENSOR))

    def number(self, value: Any) -> Ref:
        """One that the program takes at each call, so that another needs no new kernel."""
        if isinstance(value, int) and -1 <= value <= 1:
            return self._ref_of(value)
        key = "number", repr(value)
        if key not in self.numbered:
            self.numbered[key] = self.input(value)
        return self.numbered[key]

    def numbers(self, values: Sequence[int]) -> Ref:
        return self._ref_of([self.number(int(value)) for value in values])

    def constant(self, array: Any) -> Ref:
        """Takes a copy, since the function may change the array before the segment runs."""
        return self.input(self.library.array(array))

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def define(self, memory: Memory, ref: Ref) -> None:
        memory.ref = ref
        self.memories.append(weakref.ref(memory))

    def ref(self, memory: Memory) -> Ref:
        if memory.ref is None and memory.array is None:
            self.define(memory, self.op("clone", self.constant(memory.root)))
        elif memory.ref is None:
            if memory.slot is not None:
                self.slots.append((len(self.inputs), memory.slot))
            self.define(memory, self.input(memory.array))
        self.is_urgent |= any(view() is not None for view in memory.exposed)
        assert memory.ref is not None
        return memory.ref

    def flush(self) -> None:
        """Computes what is still in use, and makes the writes."""
        if not self.entries:
            return
        memories = [*dict.fromkeys(memory for each in self.memories if (memory := each()))]
        results = [memory for memory in memories if memory.array is None and not memory.known]
        listing, inputs, slots = (*self.entries, *(("output", each.ref) for each in results)), self.inputs, self.slots
        has_effect = self.writes or self.is_urgent or results
        # Such a loop is likely to be given up, so nothing is compiled for it yet.
        is_doubted = self.small_rounds > FEW_KINDS and self.work - self.segment_start < INTERPRETED
        self._start_segment()
        for memory in memories:
            memory.ref = None
        if not has_effect:
            return
        compiled = _compile(listing, "interpret" if is_doubted and self.library is np else "")
        if self.plans is not None and listing not in self.plans:
            self.plans[listing] = Plan(functools.partial(compiled.ask, tuple(inputs), self.place, None))
        for memory, array in zip(results, run(compiled, inputs, self.place), strict=True):
            memory.array, memory.slot = array, self.new_slot()
        for position, _ in slots:
            inputs[position] = None
        if self.is_pure:
            self.steps.append(Step(compiled, inputs, slots, slice(self.slot_count - len(results), self.slot_count)))

    def note_position(self) -> None:
        """Ends a long segment where a loop comes round. The next is then the same program."""
        frame = users_frame()
        if (position := (frame.f_code, frame.f_lasti)) in self.positions:
            self.positions.clear()
            self._end_round()
        self.positions.add(position)

    def _end_round(self) -> None:
        """Rounds that differ in their sizes cannot share a kernel with each other, and small ones are not worth one."""
        work, self.round_start = self.work - self.round_start, self.work
        is_new = work not in self.round_works
        self.round_works.add(work)
        is_small = work < (SMALL_ROUND if is_new else TINY_ROUND)
        self.small_rounds = self.small_rounds + 1 if is_small else max(self.small_rounds - 1, 0)
        if self.small_rounds >= MOST_SMALL_ROUNDS and not self.has_given_up:
            self.note_break("a long loop over a few elements at a time, which NumPy does quicker")
            self.has_given_up = True
        elif len(self.entries) >= SEGMENT_ENTRIES or (
            is_new and work > INTERPRETED // FEW_KINDS and len(self.round_works) > FEW_KINDS
        ):
            self.flush()

    def note_break(self, reason: str) -> None:
        self.flush()
        if not self.is_open or self.has_given_up:
            return
        frame = users_frame()
        self.is_pure = False
        self.steps.clear()
        if (found := Break(frame.f_code.co_filename, frame.f_lineno, reason)) not in self.breaks:
            self.breaks.append(found)
        if self.strict:
            raise StrictError(found)


class StrictError(Error):
    def __init__(self, found: Break) -> None:
        super().__init__(f"strict=True, and NumPy would have to run {found}", UNSUPPORTED)
