"""One program, run by Braze and its peers: compiled first, and later checked against eager and timed."""

import contextlib
import functools
from typing import NamedTuple

import torch
from timing import behind_sleep, bytes_of, copy_of, from_memory, race, tensors_in
from workloads import Maker

from braze._torch.backend import backend as braze_backend

INPUT_SEED, DRAW_SEED = 0, 1  # with one seed, a workload's noise would equal its input
TOLERANCE = 1e-2  # a few roundings to bfloat16


def check(name, got, expected, same_bits, tolerance=TOLERANCE):
    """Results with other random numbers can only be compared by their size."""
    for ours, theirs in zip(tensors_in(got), tensors_in(expected), strict=True):
        ours, theirs = ours.double(), theirs.double()
        error = (ours - theirs).norm() if same_bits else (ours.norm() - theirs.norm()).abs()
        assert error <= tolerance * theirs.norm(), f"{name} is wrong by {error / theirs.norm():.2g}"


class Settings(NamedTuple):
    maker: Maker
    peers: tuple[str, ...]
    relaxed: bool = False


class _Stopped(Exception):
    """A first call has compiled its graph, and goes no further."""


def compiled_but_not_run(function, inputs, backend, dynamic):
    """Inductor picks among its kernels by timing them at their first run, which must wait for a quiet machine."""
    stopping = True

    def stoppable(module, examples):
        graph = backend(module, examples)

        def run(*arguments):
            if stopping:
                raise _Stopped
            return graph(*arguments)

        return run

    # Generated functions count as one to Dynamo. Past its limit, and without fullgraph, it would silently run eager.
    compiled = torch.compile(function, backend=stoppable, dynamic=dynamic, fullgraph=True)
    limits = torch._dynamo.config.patch(recompile_limit=1000, accumulated_recompile_limit=1000)
    with contextlib.suppress(_Stopped), limits:
        compiled(*inputs)
    stopping = False
    return compiled


class Contest:
    """Making one compiles, and may go on beside other work. `row` needs the machine to itself.

    A subclass gives `labels_of` and `program`, and says where its checks and clocks differ.
    """

    braze_options = None
    tolerance = TOLERANCE
    rounds = 15

    def __init__(self, name, settings):
        self.name, self.peers, self.device = name, settings.peers, settings.maker.device
        torch.manual_seed(INPUT_SEED)
        self.labels = self.labels_of(name, settings.maker)
        self.function, self.inputs = self.program(settings.maker)
        self.function(*self.inputs)  # loads eager's kernels
        self.calls = {"eager": functools.partial(self.function, *self.inputs)}
        inductor = torch._dynamo.lookup_backend("inductor")
        ours = functools.partial(braze_backend, options={"relaxed": settings.relaxed, **(self.braze_options or {})})
        for peer, backend in {"braze": ours, "inductor": inductor, "dynamic": inductor}.items():
            if peer in ("braze", *self.peers):
                compiled = compiled_but_not_run(self.function, self.inputs, backend, peer == "dynamic")
                self.calls[peer] = functools.partial(compiled, *self.inputs)

    @staticmethod
    def labels_of(name, maker):
        """The first cells of the row."""
        raise NotImplementedError

    def program(self, maker):
        """The function and its inputs."""
        raise NotImplementedError

    def comparable(self, results):
        """What must agree with eager's."""
        return results

    def has_eager_s_bits(self, peer):
        return True

    def clock(self, call):
        return behind_sleep(call) if self.device == "cuda" else from_memory(call)

    def clocks(self, peer, expected):
        """Checks the contestant's results, and gives its clocks by name."""
        torch.manual_seed(DRAW_SEED)
        got, wanted = self.comparable(self.calls[peer]()), self.comparable(expected)
        check(f"{self.name} ({peer})", got, wanted, self.has_eager_s_bits(peer), self.tolerance)
        return {peer: self.clock(self.calls[peer])}

    def times(self, clocks):
        return race(clocks, self.rounds)

    def row(self):
        torch.manual_seed(DRAW_SEED)
        expected = self.calls["eager"]()
        moved = bytes_of(self.inputs, expected)
        clocks = {"copy": self.clock(copy_of(self.device, moved))}
        for peer in ("braze", *self.peers):
            clocks |= self.clocks(peer, expected)
        times = self.times(clocks)
        row = {**self.labels, "MB": moved / 1e6, **times, "% of copy": 100 * times["copy"] / times["braze"]}
        if self.peers:
            row["x best peer"] = min(times[peer] for peer in self.peers) / times["braze"]
        return row
