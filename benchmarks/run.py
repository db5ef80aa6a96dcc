"""Checks each result, then times Braze beside its peers. Writes a table for each part, and a chart of the workloads."""

import argparse
import importlib.util
import os
from pathlib import Path

import affinity  # noqa: F401
import exported
import fusions
import latency
import models
import numpy_code
import planning
import torch
import wide
from contest import Settings
from heap import keep_freed_memory, release_freed_memory
from report import chart, table, timed
from workloads import Maker

PARTS = ("workloads", "survey", "layouts", "sweep", "threads", "models", "exported", "numpy", "latency", "planning")
# The default peers of the parts that run in worker processes.
PEERS = {"workloads": fusions.PEERS, "survey": ("eager", "inductor"), "layouts": ("inductor",)}


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--scale", type=int, help="divides the sizes; default: 1 on a GPU, 16 on a CPU")
    parser.add_argument("--peers", nargs="*", choices=fusions.PEERS, help="with no name, none; xla has only workloads")
    parser.add_argument("--relaxed", action="store_true", help="gives Braze that option, in the parts that have peers")
    parser.add_argument("--backends", nargs="+", help="for the models: eager, a backend, or backend:mode")
    parser.add_argument("--only", nargs="+", help="these workloads, families, models or seeds of layouts")
    parser.add_argument("--first", type=int, default=0, help="the first seed of the layouts")
    parser.add_argument("--count", type=int, default=100, help="how many layouts")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    given.parts = given.parts or [part for part in PARTS if part != "threads" or given.device == "cpu"]
    if "layouts" in given.parts and not all(name.isdigit() for name in given.only or ()):
        parser.error("for the layouts, --only takes seeds; name the parts that are meant")
    return given


def settings_of(part, given, scale):
    peers = PEERS[part] if given.peers is None else given.peers
    peers = tuple(peer for peer in peers if peer != "xla" or part == "workloads")
    return Settings(Maker(given.device, scale), peers, given.relaxed)


def main():
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # or NVRTC would remember kernels, and no first call would be one
    given = options()
    gpu = given.device == "cuda"
    scale = given.scale or (1 if gpu else 16)
    machine = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    title = f"{machine}, PyTorch {torch.__version__}"
    given.out.mkdir(parents=True, exist_ok=True)
    settings = {part: settings_of(part, given, scale) for part in PEERS}
    seeds = map(int, given.only or range(given.first, given.first + given.count))
    parts = {
        "workloads": lambda: fusions.workloads(settings["workloads"], given.only),
        "survey": lambda: wide.survey(settings["survey"], given.only),
        "layouts": lambda: wide.random_layouts(settings["layouts"], seeds),
        "sweep": lambda: fusions.sweep(given.device, scale),
        "threads": lambda: fusions.threads(scale, given.only),
        "models": lambda: models.models(given.device, given.backends, given.only),
        "exported": lambda: exported.exported(given.device, given.peers != [], given.only),
        "numpy": lambda: numpy_code.numpy_code(given.device, given.peers != [], given.only),
        "latency": lambda: latency.latency(given.device, scale),
        "planning": lambda: planning.planning(given.device),
    }
    failures = 0
    for part in given.parts:
        if not gpu:
            (release_freed_memory if part in (*PEERS, "models", "exported", "numpy") else keep_freed_memory)()
        rows, notes = parts[part]()
        failures += len(rows) - len(timed(rows))
        text = f"{part}: {title}\n\n{table(rows)}\n" + "".join(f"- {note}\n" for note in notes)
        print(text, flush=True)
        (given.out / f"{part}-{given.device}.md").write_text(text)
        if part == "workloads" and timed(rows) and importlib.util.find_spec("matplotlib"):
            chart(rows, ("braze", *settings[part].peers), title, given.out / f"workloads-{given.device}.png")
    if failures:
        raise SystemExit(f"failed rows: {failures}")


if __name__ == "__main__":
    main()
