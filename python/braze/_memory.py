"""Views that the library computes as copies: `x[::-1]`, and PyTorch's `conj` and `_neg_view`.

Such a view is a mirror: a copy of its base, made by an op that undoes itself. The trace keeps the two equal. A write to
a mirror, or to any view of it, is followed by a copy back to its base. After any other write, a mirror is made again
before it is next read. These copies fuse like any other op, and a program without writes has none.

A reshape or a cast of a mirror is a copy, although the true view's may share memory with the base. That matters only
if one of the two is written to and the other is then seen. The program then gets a check, which refuses just those
calls whose layouts would make the two share.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

CASTS = {"to", "type_as", "prims::convert_element_type", "dropout", "feature_dropout"}
# These give their operand's memory or a copy. That goes by strides and flags, and a mirror's are not the true view's.
MAY_COPY = {*CASTS, "contiguous", "flatten", "ravel", "reshape", "reshape_as"}
# By a mirror's op: what is certain to copy the true view.
COPIES = {"flip": MAY_COPY - {"reshape", "reshape_as"}, "conj": {"resolve_conj"}, "_neg_view": {"resolve_neg"}}


@dataclass(eq=False)
class Mirror:
    op: str
    operands: list[int]  # of the op, after the tensor
    base: int
    copy: int
    checked: int  # how many writes the trace had when the two were last equal


class Memory(NamedTuple):
    """Where a value may lie."""

    roots: frozenset[int]  # the values that own it
    mirrors: tuple[Mirror, ...] = ()  # each after its base
    # With mirrors: adds a value that is laid out like the true view (_sharing.py). None if it may be any of several.
    stand_in: Callable[[], int] | None = None


class Doubt(NamedTuple):
    """A copy that may have to share its base's memory."""

    sides: tuple[frozenset[int], frozenset[int]]  # the roots of the two
    check: Callable[[], None]  # adds the check that it need not


class Writes:
    """The writes of one trace. `add` appends an op on values of these numbers, and gives that of its result."""

    def __init__(self, add: Callable[[str, list[int]], int]) -> None:
        self.add, self.count = add, 0
        self.inputs: set[int] = set()  # the roots that the caller sees
        self.doubts: list[Doubt] = []
        self.stale: dict[int, set[Doubt]] = {}  # by root: the doubts that may have kept a write from it

    def mirror(self, op: str, operands: list[int], base: int) -> Mirror:
        # An alias keeps the base as it is under an in-place view op such as `t_`.
        return Mirror(op, operands, self.add("alias", [base]), self.add(op, [base, *operands]), self.count)

    def before_read(self, memory: Memory) -> None:
        self._settle(memory.roots)
        for mirror in memory.mirrors:
            if mirror.checked != self.count:
                self._copy(mirror, mirror.base, mirror.copy)

    def after_write(self, memory: Memory) -> None:
        if memory.mirrors and not memory.stand_in:
            raise TypeError(
                "a traced list that holds a reversed or conjugate view among other arrays cannot be written to, since "
                "a trace cannot tell what memory its items share; keep them in a Python list"
            )
        self.count += 1
        for mirror in reversed(memory.mirrors):
            self._copy(mirror, mirror.copy, mirror.base)
        for doubt in self.doubts:
            for written, other in (doubt.sides, doubt.sides[::-1]):
                for root in self._linked(other, doubt) if written & memory.roots else ():
                    self.stale.setdefault(root, set()).add(doubt)
        self._settle(self.inputs)

    def _linked(self, roots: frozenset[int], but: Doubt) -> frozenset[int]:
        """With all roots that other doubts may join to them."""
        sides = [doubt.sides[0] | doubt.sides[1] for doubt in self.doubts if doubt is not but]
        wider = roots.union(*(both for both in sides if both & roots))
        return roots if wider == roots else self._linked(wider, but)

    def _settle(self, roots: Iterable[int]) -> None:
        due = {doubt for root in roots for doubt in self.stale.pop(root, ())}
        for doubt in [doubt for doubt in self.doubts if doubt in due]:
            self.doubts.remove(doubt)
            doubt.check()

    def _copy(self, mirror: Mirror, source: int, target: int) -> None:
        self.add("copy_", [target, self.add(mirror.op, [source, *mirror.operands])])
        mirror.checked = self.count


def join(memories: Sequence[Memory]) -> Memory:
    """The memory of a view of any of these."""
    if len(memories) == 1:
        return memories[0]
    mirrors = tuple({mirror: None for memory in memories for mirror in memory.mirrors})
    return Memory(frozenset(root for memory in memories for root in memory.roots), mirrors)
