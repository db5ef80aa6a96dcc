"""Regions that draw take their seed and offset from PyTorch's generators."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from .._arrays import Place
from .._function import WORDS, Compiled
from .._random import NO_SHARD, THIS_GPU

KEYS = 1 << 62
MOST_LAYOUTS = 1024  # remembered for one region; a number that changes at each call must not fill memory

_RESERVING = threading.Lock()


def layout_of(random: str, device: torch.device) -> int:
    return THIS_GPU if device.type == "cuda" and random != "portable" else 0


def reserve(generator: Any, words: int) -> list[int]:
    """A seed and an offset from which so many words are this caller's alone.

    Older PyTorch cannot do that in one step. The lock then keeps regions apart, but another thread's eager op can still
    draw in the instant between the read and the write.
    """
    if hasattr(generator, "philox_state"):
        seed, offset, _ = generator.philox_state(words)
        return [seed.item(), offset.item()]
    with _RESERVING:
        seed, offset = generator.initial_seed(), generator.get_offset()
        generator.set_offset(offset + words)
    return [seed, offset]


def _layout_key(value: Any) -> Any:
    """All that the number of words can depend on."""
    return (value.shape, value.stride(), value.data_ptr() % 16) if isinstance(value, torch.Tensor) else value


def draws_for(
    compiled: Compiled, place: Place, device: torch.device, layout: int
) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Gives the source of a call's draws, from its inputs."""
    known: dict[tuple[Any, ...], int] = {}

    def words_for(inputs: tuple[Any, ...]) -> int:
        key = (*map(_layout_key, inputs),)
        if (words := known.get(key)) is None:
            if len(known) >= MOST_LAYOUTS:
                known.clear()
            words = known[key] = compiled.ask(inputs, place, (None, layout, NO_SHARD), WORDS)
        return int(words)

    def draws(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        source: Any
        if device.type == "cpu":  # its generator is sequential, and can only give a key
            source, threads = [int(torch.randint(KEYS, (), device=device)), 0], layout
        elif torch.cuda.is_current_stream_capturing():
            # The offset is hidden, but a captured draw gives a fresh key at each replay. With eager's numbers out of
            # reach, the cheaper layout serves.
            source, threads = torch.randint(KEYS, (2,), device=device), 0
        else:
            source, threads = reserve(torch.cuda.default_generators[device.index], words_for(inputs)), layout
        return source, threads, NO_SHARD

    return draws
