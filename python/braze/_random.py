"""Generators, and the description of a call's draws."""

import secrets
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from . import _core

THIS_GPU = -1
Draws = tuple[Any, int, tuple[int, int, int, int]]


class Generator:
    """A seed and an offset that each call moves on. Threads may share one.

    The kind "mtgp32" is older PyTorch's generator. It fills arrays; fused draws from it are Philox's.
    """

    def __init__(self, seed: int | None = None, kind: Literal["philox", "mtgp32"] = "philox") -> None:
        if kind not in ("philox", "mtgp32"):
            raise ValueError(f"the kind must be 'philox' or 'mtgp32', not {kind!r}")
        self._kind = kind
        self._handle = _core.create_generator(secrets.randbits(64) if seed is None else seed, kind == "mtgp32")
        self._draws = self._handle

    @property
    def seed(self) -> int:
        """With none given, it came from the system's entropy."""
        return _core.get_key(self._handle)[0]

    @property
    def offset(self) -> int:
        """In 32-bit words; a multiple of 4. It may be set."""
        return _core.get_key(self._handle)[1]

    @offset.setter
    def offset(self, offset: int) -> None:
        _core.set_key(self._handle, self.seed, offset)

    def get_state(self) -> bytes:
        """For Philox, PyTorch's 16 bytes. A generator can be pickled too."""
        return _core.save_state(self._handle)

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave, or PyTorch's tensor of bytes."""
        _core.load_state(self._handle, bytes(state))

    def fill(self, array: Any, distribution: str = "uniform", a: float = 0.0, b: float = 1.0) -> None:
        """Fills the array from MTGP32: "uniform" in [a, b), "normal" or "cauchy" at a with scale b, or "exponential" of
        rate a."""
        names = ("uniform", "normal", "exponential", "cauchy")
        if distribution not in names:
            raise ValueError(f"the distribution must be one of {', '.join(names)}, not {distribution!r}")
        _core.fill(self._handle, (), (array,), names.index(distribution), a, b)

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (0, self._kind), self.get_state()

    __setstate__ = set_state


class Shard(NamedTuple):
    """A draw with `size` elements along `axis` is the part from `start` on of one with `total`."""

    axis: int
    start: int
    size: int
    total: int


NO_SHARD = Shard(0, 0, 0, 0)
DEFAULT = Generator()


def manual_seed(seed: int) -> None:
    """Seeds the generator of the calls that are given none."""
    _core.set_key(DEFAULT._handle, seed, 0)


@dataclass(frozen=True)
class Random:
    """How a call draws (docs/random.md).

    source: a Generator; a (seed, offset) pair; or an array of those two int64 on the call's device, which moves on.
    layout: "portable"; "torch", for eager CUDA PyTorch's on this card; or the thread count of another card.
    shard: the part of a larger draw that this call makes.
    """

    source: Any = DEFAULT
    layout: Literal["portable", "torch"] | int = "portable"
    shard: Shard = NO_SHARD

    @property
    def _draws(self) -> Draws:
        source, threads = self.source, {"portable": 0, "torch": THIS_GPU}.get(str(self.layout), self.layout)
        if not isinstance(threads, int):
            raise ValueError(f"the layout must be 'portable', 'torch' or a thread count, not {self.layout!r}")
        if isinstance(source, tuple):
            source = [*source]
        return source._handle if isinstance(source, Generator) else source, threads, self.shard
