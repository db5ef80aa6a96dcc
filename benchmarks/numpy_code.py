"""braze.numpy.jit against NumPy, or on a GPU against CuPy, and against ports to other compilers."""

import copy
import functools
import os
import tempfile
import time
import types
from unittest import mock

import numpy as np
from numpy_programs import PROGRAMS
from report import ratio_notes
from timing import after_rest, on_host, race

import braze.numpy

GPU_CALLS = 20  # back to back, by the clock


def flat(value):
    value = list(value.values()) if isinstance(value, dict) else value
    values = value if isinstance(value, list | tuple) else [value]
    return [np.asarray(each.get() if hasattr(each, "get") else each) for each in values]


def contestants(name, gpu, with_peers):
    """The first is the plain function."""
    function = PROGRAMS[name][0]
    found = {"numpy": function}
    if gpu:
        import cupy

        port = {"dot": lambda *operands: cupy.dot(*map(cupy.asarray, operands))}  # CuPy's takes no lists
        scope = function.__globals__ | {"np": types.SimpleNamespace(**vars(cupy) | port)}
        found = {"cupy": types.FunctionType(function.__code__, scope)}
    found["braze"] = braze.numpy.jit(function, strict=True)
    if with_peers:
        import numba
        from numpy_peers import PORTS

        peers = ["jax"] if gpu else PORTS
        found |= {} if gpu else {"numba": numba.njit(function)}
        found |= {peer: PORTS[peer][name] for peer in peers if name in PORTS[peer]}
    return found


def runtime_of(peer, gpu):
    """How an array gets there, and how to wait for a result."""
    if peer == "jax":
        import jax

        return functools.partial(jax.device_put, device=jax.devices("gpu" if gpu else "cpu")[0]), jax.block_until_ready
    if gpu:
        import cupy

        return cupy.asarray, lambda result: cupy.cuda.get_current_stream().synchronize()
    return np.asarray, lambda result: None


def measure(name, gpu, with_peers):
    function, make = PROGRAMS[name]
    arguments, clocks, row = make(np.random.default_rng(0), 1), {}, {"program": name}
    expected = function(*(changed := copy.deepcopy(arguments)))
    for peer, contestant in contestants(name, gpu, with_peers).items():
        place, wait = runtime_of(peer, gpu)
        own = [place(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
        call, start = functools.partial(contestant, *own), time.perf_counter()
        try:
            got = call()
        except Exception:
            if peer != "numba":  # which takes few of them as written
                raise
            continue
        if peer in ("braze", "loops"):
            row[f"{peer}: first call, s"] = time.perf_counter() - start
        for pair in zip(
            flat(own[0] if got is None else got), flat(changed[0] if expected is None else expected), strict=True
        ):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6)
        clocks[peer] = on_host(call, wait, GPU_CALLS) if gpu else after_rest(call, wait)
    times = race(clocks, 5)
    row |= {f"{peer}, ms": taken / 1e3 for peer, taken in times.items()}
    row["x CuPy" if gpu else "x NumPy"] = times.pop("cupy" if gpu else "numpy") / (ours := times.pop("braze"))
    return row | ({"x best peer": min(times.values()) / ours} if times else {})


def numpy_code(device, with_peers, only):
    gpu = device == "cuda"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, BRAZE_CACHE_DIR=folder):
        rows = [measure(name, gpu, with_peers) for name in only or PROGRAMS]
    place, wait = runtime_of("braze", gpu)
    tiny, x, y = braze.numpy.jit(lambda x, y: x * y + 1), place(np.ones(8)), place(np.ones(8))
    taken = race({"tiny": on_host(lambda: tiny(x, y), wait, 2000)}, 9)["tiny"]
    return rows, [*ratio_notes(rows), f"a repeated call on tiny arrays takes {taken:.1f} µs"]
