"""How planning grows with the program: binding, grouping, scheduling and lowering, with no compiler."""

import torch
from timing import on_host, race

import braze
from braze import _core
from braze._function import EXPLAIN


def chain(x, y, ops):
    for _ in range(ops // 2):
        x = (x * y).tanh()
    return x


def norms(x, y, ops):
    for _ in range(ops // 5):
        x = (x - x.mean(-1, True)).t().sin() + y
    return x


def diamonds(x, y, count):
    """Each reads the one before in two orders, so inlining them all would take 2^count copies."""
    for _ in range(count):
        x = x.sin() + x.roll(1, 0).t() * y
    return x


def planning(device):
    x = braze.Spec(torch.float32, (512, 512), device)
    rows = []
    for build, sizes in ((chain, (1000, 10000)), (norms, (1000, 10000)), (diamonds, (40, 400))):
        for size in sizes:
            text = braze.jit(lambda x, y, build=build, size=size: build(x, y, size)).text(x, x)
            executable = _core.compile(_core.create(text), "")
            clock = on_host(lambda executable=executable: _core.ask(executable, (x, x), None, None, EXPLAIN))
            kernels = len(braze.parse(text).explain(x, x).kernels)
            rows.append(
                {"program": f"{build.__name__}, {size}", "kernels": kernels, "ms": race({"": clock}, 5)[""] / 1e3}
            )
    return rows, []
