"""The workloads, their scaling with threads, and the sweep over the widths of rows."""

import functools
import statistics
from pathlib import Path
from types import MappingProxyType

import torch
from contest import Contest, check
from crew import rows_of
from latency import text_of
from report import timed
from timing import bytes_of, copy_of, on_gpu, on_host, race
from tqdm import tqdm
from workloads import COMPUTE_BOUND, WORKLOADS, Maker, chosen

import braze

PEERS = ("eager", "inductor", "dynamic", "xla")
PHILOX = (Path(__file__).parents[1] / "src/device/philox.h").read_text()
BARE_PHILOX = f"""
typedef unsigned uint32_t; typedef unsigned long long uint64_t;
#define DEVICE __device__
#define UNROLL _Pragma("unroll")
{PHILOX}
extern "C" __global__ void bare(uint32_t *sink, uint64_t seed, uint64_t counter) {{
    uint32_t all = 0, first = (blockIdx.x * blockDim.x + threadIdx.x) * 32;
    UNROLL for (int i = 0; i < 32; i++) {{
        PhiloxBlock block = philox(seed, counter, first + i);
        all ^= block.word[0] ^ block.word[1] ^ block.word[2] ^ block.word[3];
    }}
    if (all == 1) *sink = all;
}}"""


def random_yardsticks(name, results):
    import cupy

    if name == "rand":
        generator = cupy.cuda.curand.createGenerator(cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)
        return {
            "curand": on_gpu(
                lambda: cupy.cuda.curand.generateUniform(generator, results.data_ptr(), results.numel()), False
            )
        }
    kernel, sink = cupy.RawKernel(BARE_PHILOX, "bare"), cupy.zeros(1, "uint32")
    blocks = 2 * 16384 * 4096 // 4 // 32 // 256
    return {"philox": on_gpu(lambda: kernel((blocks,), (256,), (sink, cupy.uint64(1), cupy.uint64(2))), False)}


class WorkloadContest(Contest):
    """On a GPU, each call is replayed from a CUDA graph."""

    braze_options = MappingProxyType({"strict": True})

    @staticmethod
    def labels_of(name, maker):
        return {"workload": name, "family": WORKLOADS[name][0]}

    def program(self, maker):
        self.draws, self.gpu = self.labels["family"] == "random", self.device == "cuda"
        return WORKLOADS[self.name][1](maker)

    def has_eager_s_bits(self, peer):
        return not self.draws or (self.gpu and peer == "braze")

    def clock(self, call):
        return (on_gpu if self.gpu else on_host)(call)

    def clocks(self, peer, expected):
        if peer == "xla":
            import xla

            call, wait, as_tensors = xla.prepare(self.name, self.draws, self.inputs)
            check(f"{self.name} (xla)", as_tensors(wait(call())), expected, not self.draws)
            return {peer: on_host(call, wait, 30 if self.gpu else 1)}
        clocks = super().clocks(peer, expected)
        if self.draws and self.gpu and peer == "braze":
            clocks["eager bits"] = on_gpu(self.calls[peer], capture=False)
            if self.name in ("rand", "monte_carlo_pi"):
                clocks |= random_yardsticks(self.name, expected)
        return clocks

    def times(self, clocks):
        """On a GPU, whatever follows XLA's batch runs slower, so XLA comes after the others' last round."""
        last = {"xla": clocks.pop("xla")} if self.gpu and "xla" in clocks else {}
        return super().times(clocks) | race(last, 9)

    def row(self):
        row = super().row()
        if self.name in COMPUTE_BOUND:
            del row["% of copy"]
        return row


def workloads(settings, only):
    rows, peers = rows_of(WorkloadContest, chosen(WORKLOADS, only), settings), settings.peers
    moving = [row for row in rows if "% of copy" in row]
    notes = [
        f"{name}: {100 * statistics.geometric_mean(row['copy'] / row[name] for row in moving):.1f}% of copy speed"
        for name in ("braze", *peers)
        if moving
    ]
    for label, some in (("all", timed(rows)), ("random", [row for row in timed(rows) if row["family"] == "random"])):
        if peers and some:
            notes.append(
                f"{label}: {statistics.geometric_mean(row['x best peer'] for row in some):.2f}x the best peer of each"
            )
        if "inductor" in peers and some:
            notes.append(
                f"{label}: {statistics.geometric_mean(row['inductor'] / row['braze'] for row in some):.2f}x Inductor"
            )
    return rows, notes


def threads(scale, only):
    """Each workload on the CPU with more and more threads."""
    before, rows = torch.get_num_threads(), []
    counts = [1 << power for power in range(before.bit_length())]
    for name in tqdm(chosen(WORKLOADS, only), "threads", disable=None):
        function, inputs = WORKLOADS[name][1](Maker("cpu", scale))
        fused = braze.parse(text_of(function, inputs))
        results = fused(*inputs)
        check(name, results, function(*inputs), WORKLOADS[name][0] != "random")
        moved, row = bytes_of(inputs, results), {"workload": name}
        calls = {"braze": functools.partial(fused, *inputs), "copy": copy_of("cpu", moved)}
        for count in counts:
            torch.set_num_threads(count)  # Braze shares PyTorch's OpenMP threads
            times = race({key: on_host(call) for key, call in calls.items()}, 7)
            row |= {f"{key} {count}": time for key, time in times.items()}
        rows.append(row)
    torch.set_num_threads(before)
    return rows, [
        f"{key}, {count} threads: "
        f"{statistics.geometric_mean(row[f'{key} 1'] / row[f'{key} {count}'] for row in rows):.2f}x one thread"
        for key in ("braze", "copy")
        for count in counts[1:]
    ]


def sweep_widths():
    """30 multiples of 8 in even steps of the logarithm, each with an odd neighbour."""
    even = [8 * round(4 * 8192 ** (step / 29)) for step in range(30)]
    return [width + (1 if width < 262144 else -1) * odd for width in even for odd in (0, 1)]


@braze.jit
def softmax(x, w, b):
    return x.softmax(-1)


@braze.jit
def layer_norm(x, w, b):
    return braze.layer_norm(x, w.shape, w, b)


def time_width(width, dtype, device, scale):
    count = (128 << 20) // scale // dtype.itemsize // width
    x, w, b = (torch.randn(shape, device=device, dtype=dtype) for shape in ((count, width), width, width))
    check(f"softmax {width}", softmax(x, w, b), x.softmax(-1), True)
    check(f"layer norm {width}", layer_norm(x, w, b), torch.layer_norm(x, (width,), w, b), True)
    calls = {
        "copy": copy_of(device, 2 * x.nbytes),
        "softmax": lambda: softmax(x, w, b),
        "layer_norm": lambda: layer_norm(x, w, b),
    }
    times = race({name: on_gpu(call, False) if device == "cuda" else on_host(call) for name, call in calls.items()}, 7)
    return {
        f"{name} {str(dtype).removeprefix('torch.')}": 100 * times["copy"] / times[name]
        for name in ("softmax", "layer_norm")
    }


def sweep(device, scale):
    rows = [
        {
            "width": width,
            **time_width(width, torch.bfloat16, device, scale),
            **time_width(width, torch.float32, device, scale),
        }
        for width in tqdm(sweep_widths(), "widths", disable=None)
    ]
    shares = [share for row in rows for name, share in row.items() if name != "width"]
    return rows, [
        f"mean {statistics.mean(shares):.1f}% of copy speed, least {min(shares):.1f}%; "
        f"{sum(share < 65 for share in shares)} of {len(shares)} under 65%"
    ]
