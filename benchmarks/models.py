"""Whole steps of the models in networks.py, by the clock. A contestant is `eager`, a backend, or `backend:mode`.

Each model and contestant has a process of its own, with empty caches, so that its first step is a true first.
"""

import functools
import gc
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from affinity import CORES
from heap import keep_freed_memory
from report import FAILED, line_of, timed
from timing import on_host, race

CONTESTANTS = {
    "cuda": ("inductor", "inductor:reduce-overhead", "braze", "braze:reduce-overhead"),
    "cpu": ("eager", "inductor", "braze"),
}
CACHES = ("BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
ROUNDS = 7
PROCESS_BYTES = 5 << 30  # of a GPU's memory, on average, with the eager model that checks it
CHECKED_STEP = 4  # by then a CUDA graph is replayed
TOLERANCES = (0.02, 0.05)  # of the result, and of the gradients' norm; dropout may draw other numbers than eager's


def step_of(name, contestant, device):
    from networks import NETWORKS

    backend, _, mode = contestant.partition(":")
    torch.manual_seed(0)
    with torch.device(device):
        return NETWORKS[device][name](
            lambda item: item if backend == "eager" else torch.compile(item, backend=backend, mode=mode or None)
        )


def outcome(step, steps):
    for _ in range(steps):
        result = step()
    parameters = step.model.parameters() if hasattr(step, "model") else ()
    return result.item(), math.hypot(*(each.grad.norm().item() for each in parameters if each.grad is not None))


def first_step(step):
    start = time.perf_counter()
    step().item()
    return time.perf_counter() - start


def measure(name, contestant, device):
    """Gives what it has found, and a clock for a step."""
    gpu, step = device == "cuda", step_of(name, contestant, device)
    row = {"first step s": first_step(step)}
    if gpu:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    got = outcome(step, CHECKED_STEP - 1)
    if gpu:
        row["peak GiB"] = torch.cuda.max_memory_allocated() / 2**30
    expected = outcome(step_of(name, "eager", device), CHECKED_STEP)
    if not all(math.isclose(*pair, rel_tol=most) for *pair, most in zip(got, expected, TOLERANCES, strict=True)):
        row[FAILED] = f"the result and the gradients' norm are {got}, and eager's {expected}"
    gc.collect()
    torch.cuda.empty_cache() if gpu else keep_freed_memory(2 << 30)
    return row, on_host(step, torch.Tensor.item, 10 if gpu else 1)


def serve(task, *words):
    """Prints a row, and then a step's time for each line that it reads."""
    row, clock = measure(*words) if task == "measure" else ({"second process s": first_step(step_of(*words))}, None)
    print(json.dumps(row), flush=True)
    for _ in sys.stdin:
        print(clock(), flush=True)


def ask_time(child):
    print(file=child.stdin, flush=True)
    return float(child.stdout.readline())


def side_by_side(task, entries, device, folder):
    """Each entry is a model and a contestant. They compile at once, and then take turns to be timed."""
    os.sched_setaffinity(0, CORES)  # this thread's, which the children inherit
    children = [
        subprocess.Popen(
            [sys.executable, __file__, task, name, contestant, device],
            env=os.environ | {cache: f"{folder}/{name}-{contestant}-{cache}" for cache in CACHES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, contestant in entries
    ]
    rows = {child: json.loads(child.stdout.readline() or json.dumps({FAILED: "it crashed"})) for child in children}
    clocks = {child: functools.partial(ask_time, child) for child, row in rows.items() if "first step s" in row}
    for child, microseconds in race(clocks, ROUNDS).items():
        rows[child] = {"step ms": microseconds / 1e3, **rows[child]}
    for child in children:
        child.stdin.close()
    for child in children:
        child.wait()
    return rows.values()


def summary(rows):
    """Each model's best step among Braze's contestants, against the best among the others."""
    ratios = {}
    for name in dict.fromkeys(row["model"] for row in rows):
        ours, theirs = (
            [row["step ms"] for row in timed(rows) if row["model"] == name and ("braze" in row["contestant"]) == own]
            for own in (True, False)
        )
        if ours and theirs:
            ratios[name] = min(theirs) / min(ours)
    if not ratios:
        return []
    each = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
    return [f"against the best peer: {statistics.geometric_mean(ratios.values()):.2f}x, the geometric mean of {each}"]


def heats_of(names, contestants, device):
    """A CPU's are by model. A GPU's are by mode, with as many models as its memory holds."""
    if device != "cuda":
        return [[(name, contestant) for contestant in contestants] for name in names]
    modes = {}
    for contestant in contestants:
        modes.setdefault(contestant.partition(":")[2], []).append(contestant)
    processes = torch.cuda.get_device_properties(0).total_memory // PROCESS_BYTES
    heats = []
    for rivals in modes.values():
        count = math.ceil(len(names) / max(processes // len(rivals), 1))
        heats += [list(itertools.product(names[first::count], rivals)) for first in range(count)]
    return heats


def models(device, contestants, only):
    """A GPU's first steps are timed again in second processes, which find the caches full."""
    from networks import NETWORKS

    names, contestants, rows = only or list(NETWORKS[device]), contestants or CONTESTANTS[device], []
    for heat in heats_of(names, contestants, device):
        with tempfile.TemporaryDirectory() as folder:
            tasks = ["measure", *["again"] * (device == "cuda")]
            answers = [side_by_side(task, heat, device, folder) for task in tasks]
        for (name, contestant), *parts in zip(heat, *answers, strict=True):
            rows.append({"model": name, "contestant": contestant, **parts[0], **parts[-1]})
            print(line_of(rows[-1]), file=sys.stderr)  # the whole takes minutes, and may be cut short
    return sorted(rows, key=lambda row: names.index(row["model"])), summary(rows)


if __name__ == "__main__":
    serve(*sys.argv[1:])
