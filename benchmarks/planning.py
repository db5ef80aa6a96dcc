"""How planning grows with the program: binding, grouping, scheduling and lowering, with no compiler. And how handing
a graph of PyTorch's to the library does."""

import torch
from timing import on_host, race
from torch.fx.experimental.proxy_tensor import make_fx

import braze
from braze import _core
from braze._function import EXPLAIN
from braze._torch.compiler import Options, compile_graph
from braze._torch.script import Loader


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


def foreach(xs, count):
    grown = torch._foreach_mul(xs[:count], 0.9)
    return [x.copy_(y) for x, y in zip(xs, torch._foreach_sqrt(torch._foreach_add(grown, xs[:count])), strict=False)]


def products(xs, ops):
    x = xs[0]
    for _ in range(ops // 2):
        x = (x @ xs[1]).tanh()
    return x


def handing_over(device):
    builds = {
        "foreach": (foreach, 40),
        "chain": (lambda xs, ops: chain(*xs[:2], ops), 1000),
        "products": (products, 1000),
    }
    for name, (build, least) in builds.items():
        for size in (least, 10 * least):
            inputs = [torch.empty(8, 8, device=device) for _ in range(size if build is foreach else 2)]
            graph = make_fx(lambda *xs, build=build, size=size: build(xs, size), tracing_mode="fake")(*inputs)
            clock = on_host(lambda graph=graph: compile_graph(Options(), "inference", graph).script.load(Loader("")))
            yield {"program": f"handing over {name}, {size}", "ms": race({"": clock}, 3)[""] / 1e3}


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
    return [*rows, *handing_over(device)], []
