"""Clocks. Contestants take turns, and each one's median counts. Times are in microseconds."""

import functools
import statistics
import time

import torch

CYCLES_PER_MICROSECOND = 2000  # about a GPU's highest clock; a slower one only sleeps longer
SPARE_SLEEP = 300  # for the host to queue the events and the clearing of the cache as well


@functools.cache
def _cache_flusher():
    return torch.empty(256 << 20, dtype=torch.uint8, device="cuda")


def _between_events(call, flushes):
    """Clears the L2 cache first."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(flushes):
        _cache_flusher().zero_()
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


def on_gpu(call, capture=True):
    """Times one call between events, after clearing the L2 cache. Clearing also hides the host's work."""
    for _ in range(2):
        call()
    if capture:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
    # Naming the call also keeps the graph's tensors alive.
    return lambda: _between_events(graph.replay if capture else call, 1 if capture else 5)


def behind_sleep(call):
    """Times one call on the GPU, which sleeps while the host queues it. Suits calls that cannot be captured too."""
    queueing = on_host(call)
    cycles = int(CYCLES_PER_MICROSECOND * (2 * min(queueing(), queueing()) + SPARE_SLEEP))
    torch.cuda.synchronize()

    def clock():
        torch.cuda._sleep(cycles)
        return _between_events(call, 1)

    return clock


def on_host(call, wait=lambda result: None, calls=1):
    """Times a batch of calls by the wall clock."""

    def clock():
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls * 1e6

    clock()
    return clock


def after_rest(call, wait=lambda result: None):
    """Times a second call, once the threads of the contestant before have stopped spinning."""
    timed = on_host(call, wait)

    def clock():
        time.sleep(0.1)
        timed()
        return timed()

    return clock


@functools.cache
def _host_flusher():
    return torch.zeros(32 << 20)


def from_memory(call):
    """Times one call on the CPU, after clearing the caches. Else each contestant would warm them for the next."""
    timed = on_host(call)

    def clock():
        _host_flusher().sum()
        return timed()

    return clock


def race(clocks, rounds):
    times = {name: [] for name in clocks}
    for _ in range(rounds):
        for name, clock in clocks.items():
            times[name].append(clock())
    return {name: statistics.median(values) for name, values in times.items()}


def copy_of(device, moved_bytes):
    """PyTorch's elementwise kernel on as many bytes. A captured `copy_` may go to the slower copy engine."""
    source = torch.randn(max(1, moved_bytes // 8), device=device)
    target = torch.empty_like(source)
    return lambda: torch.neg(source, out=target)


def tensors_in(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def bytes_of(*groups):
    return sum(tensor.nbytes for group in groups for tensor in tensors_in(group))
