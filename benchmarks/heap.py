"""Sets up glibc's allocator so that a large CPU result is not timed on its page faults."""

import ctypes

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8


def keep_freed_memory(room=6 << 30):
    for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(parameter, (1 << 31) - 1)
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)  # XLA allocates in threads of its own
    torch.ones(room, dtype=torch.uint8)  # aligned blocks are not always reused, so the heap needs touched room


def release_freed_memory():
    ctypes.CDLL(None).malloc_trim(0)
