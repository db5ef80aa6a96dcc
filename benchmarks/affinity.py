"""The cores that the benchmark was given. Import this first: under OMP_PROC_BIND, loading PyTorch binds to one."""

import os

CORES = os.sched_getaffinity(0)
