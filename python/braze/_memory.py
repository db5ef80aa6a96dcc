"""Views that the library computes as copies: `x[::-1]`, and PyTorch's `conj` and `_neg_view`.

Such a view is a mirror: a copy of its base, made by an op that undoes itself. The trace keeps the two equal. A write to
a mirror, or to any view of it, is followed by a copy back to its base. After any other write, a mirror is made again
before it is next read. These copies fuse like any other op, and a program without writes has none.
"""

from collections.abc import Callable, Sequence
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
    doubt: str = ""  # an op since which it is not known whether the true view shares the roots' memory
    since: int = 0  # how many writes the trace had by then


class Writes:
    """The writes of one trace. `add` appends an op on values of these numbers, and gives that of its result."""

    def __init__(self, add: Callable[[str, list[int]], int]) -> None:
        self.add, self.count = add, 0
        self.latest: dict[int, int] = {}  # by root: the count after its last write

    def mirror(self, op: str, operands: list[int], base: int, memory: Memory) -> tuple[int, Memory]:
        # Aliases keep both ends as they are under an in-place view op such as `t_`.
        mirror = Mirror(op, operands, self.add("alias", [base]), self.add(op, [base, *operands]), self.count)
        return self.add("alias", [mirror.copy]), memory._replace(mirrors=(*memory.mirrors, mirror))

    def join(self, op: str, memories: Sequence[Memory]) -> Memory:
        """The memory of a view of any of these."""
        mirrors = tuple({mirror: None for memory in memories for mirror in memory.mirrors})
        doubts = [(memory.doubt, memory.since) for memory in memories if memory.doubt]
        if mirrors and (op in MAY_COPY or len(memories) > 1):
            doubts.append((op, self.count))
        roots = frozenset(root for memory in memories for root in memory.roots)
        return Memory(roots, mirrors, *(doubts[0] if doubts else ("", 0)))

    def before_read(self, memory: Memory) -> None:
        if memory.doubt and any(self.latest.get(root, 0) > memory.since for root in memory.roots):
            raise _doubtful(memory, "read after a write to its base")
        for mirror in memory.mirrors:
            if mirror.checked != self.count:
                self._copy(mirror, mirror.base, mirror.copy)

    def after_write(self, memory: Memory) -> None:
        if memory.doubt:
            raise _doubtful(memory, "written to")
        self.count += 1
        self.latest.update(dict.fromkeys(memory.roots, self.count))
        for mirror in reversed(memory.mirrors):
            self._copy(mirror, mirror.copy, mirror.base)

    def _copy(self, mirror: Mirror, source: int, target: int) -> None:
        self.add("copy_", [target, self.add(mirror.op, [source, *mirror.operands])])
        mirror.checked = self.count


def _doubtful(memory: Memory, use: str) -> TypeError:
    return TypeError(
        f"what {memory.doubt} makes of a reversed or conjugate view cannot be {use}, since a trace cannot tell what "
        "memory it shares; clone it first"
    )
