"""Whole steps through the backend: writes in place, control flow, warm starts, and what tools show of them."""

import re
import sys
from pathlib import Path

import pytest
import torch
from conftest import run
from torch._higher_order_ops import scan, while_loop

import braze
from braze._torch import private


def compiled(function, **options):
    braze.reports(clear=True)
    return torch.compile(function, backend="braze", fullgraph=True, options={"strict": True, **options})


def bytes_moved():
    return sum(int(count) for report in braze.reports() for count in re.findall(r"moves: +(\d+)", report.plan))


def by_slices(cache, new, position):
    cache[:, :, 5:6] = new
    cache[1, 2:, 7] += 1
    return cache[0, 0, :9] @ new[0, 0].t()


def by_index(cache, new, position):
    cache.index_copy_(2, position, new)
    cache[0, :, position + 1] = new[1] * 2
    return cache[0, 0, :9] @ new[0, 0].t()


@pytest.mark.parametrize("function", [by_slices, by_index])
def test_a_write_to_a_cache_costs_what_it_writes(function, device):
    cache, new = torch.randn(2, 4, 4096, 16, device=device), torch.randn(2, 4, 1, 16, device=device)
    eager, position = cache.clone(), torch.tensor([3], device=device)
    torch.testing.assert_close(
        (compiled(function)(cache, new, position), cache), (function(eager, new, position), eager)
    )
    assert 0 < bytes_moved() < cache.nbytes / 50


def old_value_after(x):
    old = x.clone()
    x[1:3] = 7
    return old @ x.t()


def between_writes(x):
    x[0] = x[1] * 2
    middle = x @ x.t()
    x[1:] = x[:-1].clone() + middle[1:]
    return x.sum(0) + middle


def returned(x):
    x[2] = 0
    return x.clone(), x[1:]


@pytest.mark.parametrize("function", [old_value_after, between_writes, returned])
def test_each_reader_sees_its_own_version(function, device):
    x = torch.randn(4, 4, device=device)
    eager = x.clone()
    torch.testing.assert_close((compiled(function)(x), x), (function(eager), eager))


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() - 1, (x,))


def loop(x):
    start = torch.zeros((), dtype=torch.int64, device=x.device)
    return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x.sin() * 2), (start, x))[1]


def scanned(x):
    return scan(lambda carry, row: ((carry + row).sin(), carry * 2), torch.zeros_like(x[0]), x)[1]


@torch.compiler.nested_compile_region
def layer(x):
    return x.sin() * 2


@pytest.mark.parametrize("function", [branch, loop, scanned, lambda x: layer(layer(x))])
@pytest.mark.parametrize("sign", [1, -1])
def test_bodies_fuse(function, sign, device):
    x = torch.rand(5, 40, device=device) * sign
    torch.testing.assert_close(compiled(function)(x), function(x))
    assert braze.reports()[0].fused["aten.sin.default"]


@pytest.mark.parametrize("function", [branch, lambda x: layer(layer(x))])
def test_bodies_have_gradients(function, device):
    x = torch.rand(5, 40, device=device, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (compiled(function), function)))


WARM = """
import sys, torch, braze
from torch._dynamo.utils import counters
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Dropout(0.5), torch.nn.LayerNorm(8))
step = torch.compile(model, backend="braze", options={"relaxed": sys.argv[1] == "relaxed"})
step(torch.ones(3, 8)).square().sum().backward()
print(counters["aot_autograd"]["autograd_cache_hit"], len(braze.reports()), model[0].weight.grad.tolist())
"""


def test_a_second_process_starts_warm(tmp_path):
    first, second, other = (
        run(sys.executable, "-c", WARM, word, env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}).stdout.split(" ", 1)
        for word in ("plain", "plain", "relaxed")
    )
    assert (first[0], second[0], other[0]) == ("0", "1", "0")
    assert first[1] == second[1]


def test_a_warm_start_takes_no_stale_float(tmp_path):
    script = """
import sys, torch
def bounded(x, bound):
    return (x * bound).clamp(-bound, bound)
x, fused = torch.linspace(-3, 3, 9), torch.compile(bounded, backend="braze")
for bound in map(float, sys.argv[1:]):
    assert torch.equal(fused(x, bound), bounded(x, bound))
"""
    for bounds in (("0.5", "1.25", "4.5"), ("0.5", "2.5", "1.25")):
        run(sys.executable, "-c", script, *bounds, env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)})


def test_tools_show_the_kernels():
    script = """
import torch
fused = torch.compile(lambda x: x.sin() + 1, backend="braze")
fused(torch.ones(9))
with torch.profiler.profile() as profile:
    fused(torch.ones(9))
print([event.name for event in profile.events()])
"""
    done = run(sys.executable, "-c", script, env={"TORCH_LOGS": "output_code"})
    assert "'braze: sin, add'" in done.stdout
    assert "void braze_pointwise(" in done.stderr


def test_one_module_has_pytorch_s_private_names():
    for path in Path(private.__file__).parents[1].rglob("*.py"):
        used = re.findall(r"torch(?:\.\w+)*(?:\.| import )_(?!_)\w+|\bmock\b", path.read_text())
        assert not used or (path.name == "private.py" and "mock" not in used), path
