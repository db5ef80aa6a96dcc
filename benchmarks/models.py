"""Whole steps of the models in networks.py, by the clock. A contestant is `eager`, a backend, or `backend:mode`.

Each model and contestant has a process of its own, with empty caches, so that its first step is a true first.
"""

import contextlib
import gc
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from heap import keep_freed_memory
from report import FAILED, line_of, timed
from timing import on_host, race

CONTESTANTS = {
    "cuda": ("inductor", "inductor:reduce-overhead", "braze", "braze:reduce-overhead"),
    "cpu": ("eager", "inductor", "braze"),
}
CACHES = ("BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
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


def measure(name, contestant, device, ready):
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
    (torch.cuda.empty_cache if gpu else keep_freed_memory)()
    ready()
    return {"step ms": race({name: on_host(step, torch.Tensor.item, 10 if gpu else 1)}, 7)[name] / 1e3, **row}


def side_by_side(task, names, contestant, device, folder):
    """The models compile at once, and then answer one at a time."""
    children = [
        subprocess.Popen(
            [sys.executable, __file__, task, name, contestant, device],
            env=os.environ | {cache: f"{folder}/{name}-{cache}" for cache in CACHES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in names
    ]
    for child in children:
        child.stdout.readline()
    for child in children:
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write("\n")
        answer = child.stdout.readline()
        yield json.loads(answer) if answer else {FAILED: f"the process ended with status {child.wait()}"}
    for child in children:
        child.wait()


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


def models(device, contestants, only):
    """A default mode's first step is also timed in a second process, which finds the caches full."""
    from networks import NETWORKS

    names, rows = only or list(NETWORKS[device]), []
    for contestant in contestants or CONTESTANTS[device]:
        with tempfile.TemporaryDirectory() as folder:
            tasks = ["measure", *["again"] * (contestant != "eager" and ":" not in contestant)]
            answers = [list(side_by_side(task, names, contestant, device, folder)) for task in tasks]
        for name, *parts in zip(names, *answers, strict=True):
            rows.append({"model": name, "contestant": contestant, **parts[0], **parts[-1]})
            print(line_of(rows[-1]), file=sys.stderr)  # the whole takes minutes, and may be cut short
    return sorted(rows, key=lambda row: names.index(row["model"])), summary(rows)


def answer(task, *words):
    if task == "measure":
        return measure(*words, ready=lambda: input("ready\n"))
    seconds = first_step(step_of(*words))
    input("ready\n")
    return {"second process s": seconds}


if __name__ == "__main__":
    print(json.dumps(answer(*sys.argv[1:])), flush=True)
