"""braze.numpy.jit on the CPU, against NumPy and against ports to other compilers."""

import copy
import os
import statistics
import tempfile
import time
from unittest import mock

import numpy as np
from numpy_programs import PROGRAMS
from timing import after_rest, on_host, race

import braze.numpy


def flat(value):
    value = list(value.values()) if isinstance(value, dict) else value
    return [np.asarray(each) for each in value] if isinstance(value, list | tuple) else [np.asarray(value)]


def contestants(name, with_peers):
    function = PROGRAMS[name][0]
    found = {"numpy": function, "braze": braze.numpy.jit(function, strict=True)}
    if with_peers:
        import numba
        from numpy_peers import PORTS

        found |= {"numba": numba.njit(function)} | {peer: ports[name] for peer, ports in PORTS.items() if name in ports}
    return found


def measure(name, with_peers):
    function, make = PROGRAMS[name]
    arguments, clocks, row = make(np.random.default_rng(0), 1), {}, {"program": name}
    expected = function(*(changed := copy.deepcopy(arguments)))
    for peer, contestant in contestants(name, with_peers).items():
        own, wait = copy.deepcopy(arguments), lambda result: None
        if peer == "jax":
            import jax

            own, wait = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in own], jax.block_until_ready
        start = time.perf_counter()
        try:
            got = contestant(*own)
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
        clocks[peer] = after_rest(lambda contestant=contestant, own=own: contestant(*own), wait)
    times = race(clocks, 5)
    row |= {f"{peer}, ms": taken / 1e3 for peer, taken in times.items()}
    row["x NumPy"] = times.pop("numpy") / (ours := times.pop("braze"))
    return row | ({"x best peer": min(times.values()) / ours} if times else {})


def numpy_code(with_peers, only):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, BRAZE_CACHE_DIR=folder):
        rows = [measure(name, with_peers) for name in only or PROGRAMS]
    ratios = {column: [row[column] for row in rows] for column in ("x NumPy", "x best peer") if column in rows[0]}
    notes = [f"{statistics.geometric_mean(each):.2f}{column}, least {min(each):.2f}" for column, each in ratios.items()]
    tiny, x, y = braze.numpy.jit(lambda x, y: x * y + 1), np.ones(8), np.ones(8)
    taken = race({"tiny": on_host(lambda: tiny(x, y), calls=2000)}, 9)["tiny"]
    return rows, [*notes, f"a repeated call on tiny arrays takes {taken:.1f} µs"]
