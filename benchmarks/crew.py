"""Worker processes that compile contests side by side, and then time them one at a time.

The parent gives every order and waits for its answer, so while one worker times, all others sleep. A contest that
raises, crashes or hangs becomes a failed row, and a worker that it has spoilt is replaced.
"""

import collections
import contextlib
import gc
import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch
from affinity import CORES
from heap import keep_freed_memory, release_freed_memory
from report import FAILED, line_of
from torch._inductor import config as inductor_config

ROUND = 128  # contests whose inputs are held at once: at most 32 GB of layouts
PATIENCE = 300  # seconds for one order
GRACE = 10  # seconds for a worker to end by itself


class _Orders:
    """What a worker can be asked. Each takes a contest's name."""

    def __init__(self, kind, settings):
        self.kind, self.settings, self.gpu = kind, settings, settings.maker.device == "cuda"
        self.ready, self.timing = {}, False

    def compile(self, name):
        if not self.ready:  # frees what the last round has left
            torch._dynamo.reset()
            gc.collect()
        self.ready[name] = self.kind(name, self.settings)
        if self.gpu:
            torch.cuda.empty_cache()

    def time(self, name):
        if name not in self.ready:  # this worker replaces the one that compiled it
            self.compile(name)
        if not self.gpu and not self.timing:
            keep_freed_memory()
        self.timing = True
        return self.ready.pop(name).row()

    def rest(self, _):
        """Leaves the memory to the next worker."""
        self.timing = False
        (torch.cuda.empty_cache if self.gpu else release_freed_memory)()

    def is_sound(self):
        """After a kernel's fault, every later use of the GPU fails too."""
        try:
            if self.gpu:
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True


def _serve(connection, kind, settings):
    """Answers with the order's result, what went wrong, and whether this process can go on."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the other cores have workers of their own
    inductor_config.compile_threads = 1  # it may have read the variable already
    orders = _Orders(kind, settings)
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            order, name = connection.recv()
            try:
                answer = getattr(orders, order)(name), None, True
            except Exception as error:
                traceback.print_exc()
                answer = None, " ".join(f"{type(error).__name__}: {error}".split())[:300], orders.is_sound()
            connection.send(answer)


class _Worker:
    def __init__(self, kind, settings):
        self.task, self.process, self.names = (kind, settings), None, []

    def start(self):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, *self.task))
        os.sched_setaffinity(0, CORES)  # this thread's, which the worker inherits
        self.process.start()
        theirs.close()

    def stop(self):
        if process := self.process:
            self.process = None
            self.connection.close()  # which ends a worker that is waiting for an order
            process.join(GRACE)
            process.kill()
            process.join()
            return process.exitcode

    def ask(self, order, name=None):
        """The result and None, or None and what went wrong."""
        if not self.process:
            self.start()
        try:
            self.connection.send((order, name))
            answered = self.connection.poll(PATIENCE)
            result, problem, sound = self.connection.recv() if answered else (None, f"took over {PATIENCE} s", False)
        except (EOFError, OSError):
            return None, f"the process ended with status {self.stop()}"
        if not sound:
            self.stop()
        return result, problem

    def compile_from(self, waiting):
        """Takes names until there are none left, and gives what went wrong by name."""
        self.names, problems = [], {}
        with contextlib.suppress(IndexError):
            while True:
                name = waiting.popleft()
                if problem := self.ask("compile", name)[1]:
                    problems[name] = problem
                else:
                    self.names.append(name)
        return problems


def _round(workers, threads, names):
    """Yields each name with its row and its problem, of which one is None."""
    waiting, start = collections.deque(names), time.perf_counter()
    try:
        outcomes = list(threads.map(lambda worker: worker.compile_from(waiting), workers))
    finally:
        waiting.clear()  # or after an interrupt, new workers would go on with the rest
    for problems in outcomes:
        yield from ((name, None, problem) for name, problem in problems.items())
    print(f"compiled {len(names)} in {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    for worker in workers:
        yield from ((name, *worker.ask("time", name)) for name in worker.names)
        if worker.process:
            worker.ask("rest")


def rows_of(kind, names, settings):
    """A row for each name, in their order. `kind` is a subclass of Contest. Each row is printed as it comes."""
    names, rows = list(dict.fromkeys(names)), {}
    workers = [_Worker(kind, settings) for _ in range(min(len(names), len(CORES)))]
    threads = ThreadPoolExecutor(max(1, len(workers)))
    try:
        for first in range(0, len(names), ROUND):
            for name, row, problem in _round(workers, threads, names[first : first + ROUND]):
                rows[name] = row or {**kind.labels_of(name, settings.maker), FAILED: problem}
                print(line_of(rows[name]), flush=True)
    finally:
        list(threads.map(_Worker.stop, workers))
        threads.shutdown()
    return [rows[name] for name in names]
