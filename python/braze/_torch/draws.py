"""Programs that draw take their seed and offset from PyTorch's generators."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from .._arrays import Place
from .._function import WORDS, Compiled
from .._random import NO_SHARD, THIS_GPU

KEYS = 1 << 62

_RESERVING = threading.Lock()


def layout_of(random: str, device: torch.device) -> int:
    return THIS_GPU if device.type == "cuda" and random != "portable" else 0


def reserve(generator: Any, words: int) -> list[int]:
    """A seed and an offset from which so many words are this caller's alone.

    Older PyTorch cannot do that in one step. The lock then keeps Braze's calls apart, but another thread's eager op
    can still draw in the instant between the read and the write.
    """
    if hasattr(generator, "philox_state"):
        seed, offset, _ = generator.philox_state(words)
        return [seed.item(), offset.item()]
    with _RESERVING:
        seed, offset = generator.initial_seed(), generator.get_offset()
        generator.set_offset(offset + words)
    return [seed, offset]


def _key_from_cpu(_words: int) -> list[int]:
    """Its generator is sequential, and can only give a key."""
    return [int(torch.randint(KEYS, (), device="cpu")), 0]


def draws_for(
    compiled: Compiled, place: Place, device: torch.device, layout: int, inputs: list[Any]
) -> tuple[tuple[Any, ...], Callable[[int], list[int]] | None]:
    """A call's draws, and what reserves them unless they have a state on the device."""
    plain = None, layout, NO_SHARD
    if device.type == "cpu":
        return plain, _key_from_cpu
    generator: Any = torch.cuda.default_generators[device.index]
    if not torch.cuda.is_current_stream_capturing():
        return plain, functools.partial(reserve, generator)
    if hasattr(generator, "philox_state"):
        seed, offset, within = generator.philox_state(compiled.ask(tuple(inputs), place, plain, WORDS))
        return (torch.cat([seed.view(1), offset.view(1) + within.item()]), layout, NO_SHARD), None
    # The offset is hidden, but a captured draw gives a fresh key at each replay. With eager's numbers out of reach, the
    # cheaper layout serves.
    return (torch.randint(KEYS, (2,), device=device), 0, NO_SHARD), None
