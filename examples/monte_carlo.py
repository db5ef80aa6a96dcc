"""Estimates pi. The count is the same for any number of processes, and on any device.

torchrun --standalone --nproc-per-node 3 examples/monte_carlo.py
"""

import argparse
import os

import torch
import torch.distributed as dist

import braze


@braze.jit
def hits(points):
    x, y = braze.rand([points]), braze.rand([points])
    return (x * x + y * y < 1).sum()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=10**8)
parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
given = parser.parse_args()

dist.init_process_group("gloo")
rank, processes = dist.get_rank(), dist.get_world_size()
device = "cpu" if given.device == "cpu" else f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"

# Each process draws its own stretch of the same points.
start, end = (given.points * part // processes for part in (rank, rank + 1))
shard = braze.Shard(axis=0, start=start, size=end - start, total=given.points)
count = hits(
    end - start, random=braze.Random(braze.Generator(2024), shard=shard), like=torch.empty(0, device=device)
).cpu()
dist.all_reduce(count)
if rank == 0:
    print(f"{count.item()} of {given.points} points are inside: pi is about {4 * count.item() / given.points:.5f}")
dist.destroy_process_group()
