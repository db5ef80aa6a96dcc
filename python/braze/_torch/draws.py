"""Regions that draw take their seed and offset from PyTorch's generators."""

from typing import Any

import torch

from .. import _core
from .._arrays import Place
from .._random import NO_SHARD, THIS_GPU

KEYS = 1 << 62


def layout_of(random: str, device: torch.device) -> int:
    return THIS_GPU if device.type == "cuda" and random != "portable" else 0


def run_drawing(
    executable: _core.Handle, inputs: tuple[Any, ...], place: Place, device: torch.device, layout: int
) -> tuple[Any, ...]:
    if device.type == "cpu":  # its generator is sequential, and can only give a key
        return _core.run(
            executable, inputs, place, ([int(torch.randint(KEYS, (), device=device)), 0], layout, NO_SHARD), None
        )
    if torch.cuda.is_current_stream_capturing():
        # The offset is hidden, but a captured draw gives a fresh key at each replay. With eager's numbers out of reach,
        # the cheaper layout serves.
        return _core.run(executable, inputs, place, (torch.randint(KEYS, (2,), device=device), 0, NO_SHARD), None)
    generator = torch.cuda.default_generators[device.index]
    key = [generator.initial_seed(), generator.get_offset()]
    results = _core.run(executable, inputs, place, (key, layout, NO_SHARD), None)
    generator.set_offset(key[1])
    return results
