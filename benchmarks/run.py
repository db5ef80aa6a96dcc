"""Checks each result, then times Braze beside its peers. Writes a table for each part, and a chart of the workloads."""

import argparse
import ctypes
import os
from pathlib import Path

import fusions
import latency
import models
import planning
import torch

PARTS = ("workloads", "sweep", "threads", "models", "latency", "planning")


def table(rows):
    def cell(value):
        return f"{value:.{2 if value < 20 else 1}f}" if isinstance(value, float) else str(value)

    columns = list({column: None for row in rows for column in row})
    lines = [columns, ["---"] * len(columns), *([cell(row.get(column, "")) for column in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(rows, names, title, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if "% of copy" in row]
    figure = Figure((8, 0.27 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    labels = {
        "braze": "Braze",
        "eager": "eager PyTorch",
        "inductor": "Inductor",
        "dynamic": "Inductor, dynamic sizes",
        "xla": "XLA",
    }
    for name, marker in zip(names, "osD^v", strict=False):
        axes.plot(
            [100 * row["copy"] / row[name] for row in rows],
            [row["workload"] for row in rows],
            marker,
            label=labels[name],
            markersize=8 if name == "braze" else 4,
        )
    axes.set(xlabel="% of copy speed", title=title, xlim=0, ylim=(len(rows), -1))
    axes.axvline(100, color="grey", linewidth=0.8)
    axes.grid(axis="y", linewidth=0.3)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def keep_freed_memory():
    """Or every large CPU result would be timed on its page faults."""
    for parameter in (-1, -3):  # glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(parameter, (1 << 31) - 1)
    ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
    ctypes.CDLL(None).mallopt(-8, 1)  # M_ARENA_MAX: XLA allocates in threads of its own
    torch.ones(6 << 30, dtype=torch.uint8)  # aligned blocks are not always reused, so the heap needs touched room


def main():
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # or NVRTC would remember kernels, and no first call would be one
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--scale", type=int, help="divides the sizes; default: 1 on a GPU, 16 on a CPU")
    parser.add_argument("--peers", nargs="*", default=fusions.PEERS, choices=fusions.PEERS)
    parser.add_argument("--backends", nargs="+", default=("aot_eager", "inductor", "braze"), help="for the models")
    parser.add_argument("--only", nargs="+", help="these workloads or models")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    gpu = given.device == "cuda"
    scale = given.scale or (1 if gpu else 16)
    machine = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    title = f"{machine}, PyTorch {torch.__version__}"
    if not gpu:
        keep_freed_memory()
    given.out.mkdir(parents=True, exist_ok=True)
    parts = {
        "workloads": lambda: fusions.workloads(given.device, scale, given.peers, given.only),
        "sweep": lambda: fusions.sweep(given.device, scale),
        "threads": lambda: fusions.threads(scale, given.only),
        "models": lambda: models.models(given.backends, given.only),
        "latency": lambda: latency.latency(given.device, scale),
        "planning": lambda: planning.planning(given.device),
    }
    for part in given.parts or [part for part in PARTS if part != ("threads" if gpu else "models")]:
        rows, notes = parts[part]()
        text = f"{part}: {title}\n\n{table(rows)}\n" + "".join(f"- {note}\n" for note in notes)
        print(text, flush=True)
        (given.out / f"{part}-{given.device}.md").write_text(text)
        if part == "workloads":
            chart(rows, ("braze", *given.peers), title, given.out / f"workloads-{given.device}.png")


if __name__ == "__main__":
    main()
