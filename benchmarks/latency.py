"""What a call costs beside its kernels: compiling, planning and launching."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from timing import on_host, race
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from workloads import WORKLOADS, Maker

import braze
from braze import _core
from braze._function import PREPARE
from braze._listing import build_program
from braze._torch.listing import listing_of


def text_of(function, inputs):
    graph = make_fx(function, tracing_mode="fake")(*inputs).graph
    results = pytree.tree_leaves(graph.output_node().args)
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    return _core.program_text(build_program(listing_of(nodes, graph.find_nodes(op="placeholder"), results)))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_calls(device, scale):
    """Planning, compiling and loading each workload. The first, which also loads the compiler, is left out."""
    cold, warm = [], []
    for _, make in WORKLOADS.values():
        function, inputs = make(Maker(device, scale))
        text = text_of(function, inputs)
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, BRAZE_CACHE_DIR=folder):
            for times in (cold, warm):
                fused = braze.parse(text)
                times.append(seconds(lambda: _core.ask(fused._compiled[0].executable, inputs, None, None, PREPARE)))  # noqa: B023
    return statistics.geometric_mean(cold[1:]), statistics.geometric_mean(warm)


@braze.jit
def thirty_ops(x, y):
    for step in range(10):
        x = (x * y + step).tanh()
    return x


def latency(device, scale):
    wait = (lambda _: torch.cuda.synchronize()) if device == "cuda" else (lambda _: None)
    cold, warm = first_calls(device, scale)
    x, y = torch.randn(2, 4096, device=device)
    thirty_ops(x, y)
    fresh = [seconds(lambda part=x[:size], other=y[:size]: thirty_ops(part, other)) for size in range(16, 256)]
    small, add = x[:64], braze.jit(lambda a, b: a * b + a)
    calls = race(
        {"jit": on_host(lambda: add(small, small), wait, 2000), "eager": on_host(lambda: small + small, wait, 2000)}, 9
    )
    rows = [
        {"what": "first call, empty cache", "microseconds": cold * 1e6},
        {"what": "first call, from the disk cache", "microseconds": warm * 1e6},
        {"what": "a new size, 30 ops", "microseconds": statistics.median(fresh) * 1e6},
        {"what": "a repeated call through @braze.jit", "microseconds": calls["jit"]},
        {"what": "one eager op", "microseconds": calls["eager"]},
    ]
    if device == "cuda":
        program = Path(__file__).parents[1] / "build/tests/launch"
        ours, bare = map(float, subprocess.run([program], capture_output=True, text=True, check=True).stdout.split())
        rows += [
            {"what": "a repeated call from C", "microseconds": ours},
            {"what": "a bare launch", "microseconds": bare},
        ]
    return rows, []
