"""What the torch.compile backend did with each graph."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from . import _core


@dataclass
class Report:
    """What the torch.compile backend did with one graph. It prints as text.

    kind: "inference", "forward" or "backward".
    regions: how many native calls the graph became; mostly one.
    fused: a Counter of its ops, by name.
    left: a Counter of those that stayed with PyTorch, by name and reason.
    products: a Counter of the matrix products that Braze gives to cuBLASLt, unless a call's are thin or small.
    uncaptured: why it is not replayed as a CUDA graph, if that was asked for; else None.
    """

    kind: str
    regions: int = 0
    fused: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    _executables: list[_core.Handle] = field(default_factory=list, repr=False)
    uncaptured: str | None = None
    products: Counter[str] = field(default_factory=Counter)
    _plan: Callable[[], str] = field(default=str, repr=False, compare=False)

    @property
    def plan(self) -> str:
        """The graph as it runs, and then the steps of each native call, at the sizes that were traced."""
        return self._plan()

    @property
    def kernel_count(self) -> int:
        """How many distinct kernels it has needed so far."""
        return sum(map(_core.kernel_count, self._executables))

    def __str__(self) -> str:
        calls = f"{self.regions} native call{'s' * (self.regions != 1)}"
        lines = [f"{self.kind} graph: {self.fused.total()} ops fused in {calls}, {self.left.total()} left to PyTorch"]
        lines += [f"  not captured: {self.uncaptured}"] if self.uncaptured else []
        lines += [f"  fused {count:5} x {name}" for name, count in self.fused.most_common()]
        lines += [f"  cuBLAS{count:5} x {name}" for name, count in self.products.most_common()]
        lines += [f"  left  {count:5} x {name}: {reason}" for (name, reason), count in self.left.most_common()]
        return "\n".join(lines)


RECENT: deque[Report] = deque(maxlen=256)


def reports(clear: bool = False) -> list[Report]:
    """The reports of the latest graphs that torch.compile gave to Braze, oldest first; `clear` then forgets them."""
    found = list(RECENT)
    if clear:
        RECENT.clear()
    return found
