"""What the torch.compile backend does around its kernels."""

import copy
import functools
import gc
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, run
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import braze
from braze._torch.compiler import Options, compile_graph
from braze._torch.draws import reserve


def compiled(function, dynamic=None, **options):
    braze.reports(clear=True)
    return torch.compile(function, backend="braze", dynamic=dynamic, options=options)


def test_is_found_without_an_import():
    run(
        sys.executable,
        "-c",
        "import torch; assert torch.compile(lambda x: x + 1, backend='braze')(torch.ones(2)).sum() == 4",
    )


def test_unknown_op_stays_with_pytorch_and_is_reported(device):
    def function(x):
        return torch.special.i0((x + 1).cumsum(0).sin()) * 2

    x = torch.randn(50, device=device)
    torch.testing.assert_close(compiled(function)(x), function(x))
    (report,) = braze.reports()
    assert report.regions == 1
    assert set(report.left) == {("aten.i0.default", "this op is not supported")}
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match=r"Braze cannot take aten\.i0"):
        compiled(function, strict=True)(x)


def test_unknown_option_is_refused():
    with pytest.raises(RuntimeError, match="no option fast"):
        compiled(lambda x: x + 1, fast=True)(torch.ones(2))


@pytest.mark.parametrize(("rows", "width"), [(4, 16), (4, 64), (40, 64)])
def test_layers_share_one_kernel(rows, width, device):
    model = torch.nn.Sequential(
        *(layer for _ in range(6) for layer in (torch.nn.Linear(width, width), torch.nn.GELU()))
    )
    with torch.no_grad():
        compiled(model.to(device))(torch.randn(rows, width, device=device))
    assert (braze.reports()[0].regions, braze.reports()[0].kernel_count) == (1, 1)


def test_mutation_and_aliasing(device):
    def function(x, y):
        x[1:].mul_(2)
        y.add_(x.sum())
        return x.t(), (y * 2)[::2], y

    ours, theirs = ([torch.arange(12.0, device=device).view(3, 4), torch.ones(5, device=device)] for _ in range(2))
    got = compiled(function, strict=True)(*ours)
    torch.testing.assert_close((got, ours), (function(*theirs), theirs), check_stride=True)
    assert got[0].data_ptr() == ours[0].data_ptr()
    assert got[2] is ours[1]


ALIASES = [
    lambda x, y: (y[:3], y[3:], y.detach(), y * 1),
    lambda x, y: (y.detach(), y),
    lambda x, y: (y.detach(), y.detach(), y.sin()),
    lambda x, y: (y.view_as(y), y.detach()[1:], y.t()),
    lambda x, y: (x.detach(), x, y),
    lambda x, y: (x.view_as(x), x.detach().t(), y[0]),
    lambda x, y: (y.clone().detach(), y.clone(), y.clone()),
]


@pytest.mark.parametrize("aliases", ALIASES)
def test_autograd_sees_eager_s_aliases(aliases, device):
    def function(x):
        return aliases(x, x.exp())

    def observed(call):
        x = torch.linspace(0, 1, 30, device=device).view(10, 3).clone().requires_grad_()
        results = call(x)
        sum(each.sum() for each in results).backward()
        shared = [a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in results for b in results]
        return results, x.grad, shared, [each.requires_grad for each in results], x.requires_grad

    torch.testing.assert_close(observed(compiled(function)), observed(function))


@pytest.mark.parametrize("written", ["input", "result"])
def test_a_write_to_what_a_saved_view_shows_is_noticed(written, device):
    def function(x, w):
        hidden = x @ w.t()
        return hidden, hidden @ w

    x, w = (torch.randn(8, 8, device=device, requires_grad=True) for _ in range(2))
    hidden, result = compiled(function)(x, w)
    with torch.no_grad():
        (w if written == "input" else hidden).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_views_follow_the_strides_that_an_op_really_gives(device):
    @torch.library.custom_op(f"braze_test::by_columns_{device}", mutates_args=())
    def by_columns(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    def function(x):
        return by_columns(x)[2:].t() @ (x @ x).view(2, 4, 8).transpose(0, 1)[1:].flatten(0, 1)

    by_columns.register_fake(torch.empty_like)
    x = torch.randn(8, 8, device=device)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_pending_conjugation(device):
    z = torch.randn(9, dtype=torch.complex64, device=device)
    for function in (lambda z: z * 2j, lambda z: z.conj() * z, lambda z: z.imag + 1, lambda z: z.conj().imag * 2):
        torch.testing.assert_close(compiled(function)(z.conj()), function(z.conj()))


@pytest.mark.parametrize(
    "function",
    [lambda z: z.mul_(2 + 1j) + 1, lambda z: z.imag.add_(1) * 2, lambda z: z.conj()[1:].add_(1j) * 2],
)
def test_writes_to_conjugate_and_negative_views(function, device):
    for view in (lambda z: z, torch.conj):
        ours, theirs = (torch.arange(5, device=device) * (1 + 2j) for _ in range(2))
        torch._dynamo.reset()
        torch.testing.assert_close((compiled(function)(view(ours)), ours), (function(view(theirs)), theirs))


def test_default_dtype(device, request):
    def function(x):
        return x / 3, (x * 0.1).float(), x * 1.0 > 2**24, torch.full([2], 0.1, device=device)

    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    fused, x = compiled(function, strict=True), torch.arange(3, device=device) + 2**24
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        torch.testing.assert_close(fused(x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_pieces_go_to_pytorch_and_to_regions(dynamic, device):
    def function(x, w):
        first, second, third = (x * 2).unbind()
        low, high = (first @ w).tanh().split([3, 5], -1)
        left, right = third.chunk(2, 0)
        return second.exp() + (low @ w[:3]).sum(), high * 2, torch.cat([left, right @ w]).sin(), right

    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((3, 6, 8), (8, 8))]
    got, expected = compiled(function, dynamic, strict=True)(*inputs), function(*inputs)
    torch.testing.assert_close(got, expected)
    gradients = [torch.autograd.grad(sum(map(torch.sum, each)), inputs) for each in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_sizes_that_depend_on_data(device):
    def function(x, labels):
        chosen = x[labels >= 0]
        return (chosen * 2).log_softmax(-1)[:, 0].sum() + chosen.softmax(0).square().sum()

    fused, x = (
        torch.compile(function, backend="braze", fullgraph=True),
        torch.randn(6, 4, device=device, requires_grad=True),
    )
    for labels in ([0, -1, 3, 2, -1, 1], [-1, 2, -1, -1, -1, -1], [-1] * 6):
        got, expected = (each(x, torch.tensor(labels, device=device)) for each in (fused, function))
        torch.testing.assert_close(*((each, torch.autograd.grad(each, x)) for each in (got, expected)))


def test_long_chains_of_views():
    """Longer than Python's stack is deep: within a region, from one to PyTorch, and from an input to a result."""

    def turned(x):
        for _ in range(sys.getrecursionlimit() + 1):
            x = x.t()
        return x

    def function(x):
        return turned(turned(x * 2) + 1) @ x.t(), turned(x)

    x = torch.randn(3, 4)
    module = make_fx(function, tracing_mode="fake")(x)
    fused = compile_graph(Options(strict=True), "inference", module).load()
    torch.testing.assert_close(tuple(fused([x])), function(x))


def test_float8_overflows_as_the_installed_pytorch_s_does(device):
    def function(x):
        return (x * 2).to(torch.float8_e4m3fn).float()

    x = torch.tensor([1.0, 224, 240, -1e6, torch.inf], device=device)
    torch.testing.assert_close(compiled(function, strict=True)(x), function(x), rtol=0, atol=0, equal_nan=True)


def test_a_copy_keeps_padded_strides(device):
    def function(x):
        padded = torch.empty_strided((3, 4), (1, 5), device=device).copy_(x + 1)
        return padded, padded.as_strided((2, 2), (5, 1), 6) * 2

    x = torch.randn(3, 4, device=device)
    torch.testing.assert_close(compiled(function)(x), function(x), check_stride=True)


def test_channels_last(device):
    eager = torch.nn.Sequential(
        torch.nn.Conv2d(3, 24, 1), torch.nn.BatchNorm2d(24), torch.nn.SiLU(), torch.nn.GroupNorm(4, 24)
    ).to(device, memory_format=torch.channels_last)
    model, x = (
        copy.deepcopy(eager),
        torch.randn(5, 3, 9, 11, device=device).contiguous(memory_format=torch.channels_last),
    )
    got, expected = compiled(model, strict=True)(x), eager(x)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    torch.autograd.backward([got, expected], [torch.randn_like(got)] * 2)
    torch.testing.assert_close(
        *([each.grad for each in net[1:].parameters()] for net in (model, eager)), rtol=1e-3, atol=1e-3
    )


def test_dynamic_shapes_compile_one_graph(device):
    def function(x, scale):
        return F.layer_norm(x.view(x.shape[0] * 2, -1), [x.shape[1] // 2]) * scale / x.shape[0]

    fused = compiled(function, dynamic=True, strict=True)
    for rows, columns in ((3, 8), (17, 50), (4, 1026)):
        x = torch.randn(rows, columns, device=device)
        torch.testing.assert_close(fused(x, rows + 2), function(x, rows + 2))
    assert len(braze.reports()) == 1


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_foreach_optimiser(kind, device):
    start = [torch.randn(shape, device=device) for shape in ((33, 5), (7,), (33, 5))]
    ends = []
    for fused in (True, False):
        parameters = [each.clone().requires_grad_() for each in start]
        optimiser = kind(parameters, lr=0.01, weight_decay=0.1, foreach=True)
        step = compiled(optimiser.step, strict=True) if fused else optimiser.step
        for turn in range(3):
            for parameter in parameters:
                parameter.grad = (parameter.detach() + turn).sin()
            step()
        ends.append(parameters)
    torch.testing.assert_close(*ends)
    assert any(report.regions for report in braze.reports())


def test_manual_seed_governs_draws(device):
    fused, x = compiled(lambda x: F.dropout(x, 0.5) + torch.randn_like(x), strict=True), torch.ones(999, device=device)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(fused(x))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert not torch.equal(draws[2], fused(x))


def test_threads_reserve_different_words():
    class Unhurried:
        """A generator of the older PyTorch, which lets other threads run after each read."""

        offset = 0

        def initial_seed(self):
            return 7

        def get_offset(self):
            offset = self.offset
            time.sleep(0.001)
            return offset

        def set_offset(self, offset):
            self.offset = offset

    generator = Unhurried()
    with ThreadPoolExecutor(4) as pool:
        keys = list(pool.map(lambda _: reserve(generator, 8), range(40)))
    assert sorted(keys) == [[7, offset] for offset in range(0, 320, 8)]


def test_a_newer_generator_reserves_in_one_step():
    """It gives a seed of 64 bits as a negative int64."""
    asked = []
    generator = types.SimpleNamespace(philox_state=lambda n: asked.append(n) or torch.tensor([[-1], [12], [0]]))
    noise = braze.jit(lambda n: braze.rand([n]))
    got, expected = (noise(5, random=braze.Random(key)) for key in (reserve(generator, 8), (2**64 - 1, 12)))
    assert (asked, got.tolist()) == ([8], expected.tolist())


def test_threads_get_the_draws_that_one_would(device):
    fused, x = compiled(lambda x: torch.rand_like(x), strict=True), torch.ones(8, device=device)
    torch.manual_seed(1)
    expected = sorted(fused(x).tolist() for _ in range(400))
    torch.manual_seed(1)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(each.tolist() for each in pool.map(fused, [x] * 400)) == expected


@pytest.mark.gpu
def test_the_offset_follows_the_sizes():
    def function(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    fused, results = compiled(function, dynamic=True, strict=True), []
    for each in (fused, function):
        torch.manual_seed(5)
        drawn = [each(torch.ones(size, device="cuda")) for size in (64, 5_000_000, 64, 3_000_001)]
        results.append((drawn, torch.cuda.get_rng_state()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_checkpointed_draws_repeat_in_backward(device):
    fused = compiled(lambda x: checkpoint(lambda x: F.dropout(x.exp(), 0.5).exp(), x, use_reentrant=False), strict=True)
    x = torch.zeros(999, device=device, requires_grad=True)
    (y := fused(x)).sum().backward()
    torch.testing.assert_close(x.grad, y.detach() * y.detach().log())
    assert 300 < x.grad.count_nonzero() < 700
    assert all(report.fused["aten.native_dropout.default"] == 1 for report in braze.reports())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_dropout_saves_only_its_mask(dtype, device):
    fused = compiled(lambda x, y: F.dropout(x, 0.3) * y)
    x, y = (torch.randn(999, device=device, dtype=dtype, requires_grad=True) for _ in range(2))
    torch.manual_seed(1)
    with torch.no_grad():
        expected = fused(x, y)
    torch.manual_seed(1)
    got = fused(x, y)
    assert torch.equal(got, expected)
    (mask,) = (each for each in got.grad_fn.saved_tensors if each.data_ptr() not in (x.data_ptr(), y.data_ptr()))
    assert mask.dtype == torch.bool
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (x, y)) for each in (got, x * mask / 0.7 * y)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("kind", [torch.nn.BatchNorm2d, functools.partial(torch.nn.GroupNorm, 2)])
def test_a_norm_s_result_is_not_saved(kind, layout, device):
    eager = torch.nn.Sequential(kind(8), torch.nn.Hardswish(inplace=True)).to(device)
    torch.nn.init.normal_(eager[0].weight), torch.nn.init.normal_(eager[0].bias)
    x = torch.randn(6, 8, 9, 7, device=device).to(memory_format=layout).requires_grad_()
    model = copy.deepcopy(eager)
    got, expected = compiled(model)(x), eager(x)
    assert sum(each.numel() == x.numel() for each in got.grad_fn.saved_tensors) == 1
    torch.testing.assert_close(got, expected, check_stride=True)
    gradients = (
        torch.autograd.grad(y, (x, *own.parameters()), x.detach().cos()) for y, own in ((got, model), (expected, eager))
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_norm_of_narrow_input_with_wide_parameters():
    eager, x = torch.nn.GroupNorm(2, 8), torch.randn(3, 8, 5, dtype=torch.bfloat16, requires_grad=True)
    results = compiled(eager)(x), eager(x)
    gradients = [torch.autograd.grad(y, eager.weight, x.detach()) for y in results]
    torch.testing.assert_close(*zip(results, gradients, strict=True), rtol=1e-2, atol=1e-2)


def test_products_do_not_cut_a_graph(device):
    def function(x, y, z):
        grown = x.exp()
        return grown @ y, grown * (y @ z)

    inputs = torch.randn(3, 9, 9, device=device).unbind()
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))
    assert braze.reports()[0].regions == 1


def test_portable_layout_is_the_same_on_every_device(device):
    fused = compiled(lambda x: torch.rand_like(x), random="portable")
    got = fused(torch.empty(1001, device=device))
    torch.manual_seed(0)
    key = (0, 0) if device == "cuda" else (int(torch.randint(1 << 62, ())), 0)
    assert torch.equal(got.cpu(), braze.jit(lambda x: x.rand_like())(torch.empty(1001), random=braze.Random(key)))


@pytest.mark.gpu
def test_draws_are_eager_s_own():
    def function(x):
        noise = torch.randn_like(x) * torch.rand_like(x).flip(0)
        return (
            F.dropout(x.t(), 0.3),
            noise,
            torch.bernoulli(x.sigmoid()),
            torch.randint_like(x, 9),
            F.dropout(x[1:, 1:], 0.2),
        )

    x, results = torch.randn(1200, 1001, device="cuda"), []
    for each in (compiled(function, strict=True), function):
        torch.manual_seed(5)
        results.append((each(x), torch.cuda.get_rng_state()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.gpu
def test_graph_capture_on_a_side_stream():
    fused, x = compiled(lambda x: (F.dropout(x, 0.5), x.sum(0))), torch.ones(4096, 512, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert fused(x.mul_(3))[1][0].item() == 3 * 4096
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # an earlier test's CUDAGraph would spoil the capture if it were collected during that
    with torch.cuda.graph(graph):
        dropped, total = fused(x)
    x.fill_(2)
    graph.replay()
    first = dropped.clone()
    graph.replay()
    assert total[0].item() == 2 * 4096
    assert set(dropped.unique().tolist()) == {0, 4}
    assert not torch.equal(first, dropped)


def torchrun(processes, *words):
    return run(
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=1",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
        *words,
        env={"GLOO_SOCKET_IFNAME": "lo"},
        timeout=600,
    ).stdout


def test_distributed_training():
    assert torchrun(2, ROOT / "tests/distributed.py").count("agrees") == 4


def test_monte_carlo_count_does_not_depend_on_the_processes():
    outputs = {
        torchrun(processes, ROOT / "examples/monte_carlo.py", "--points=1000003", "--device=cpu")
        for processes in (1, 2, 3)
    }
    assert len(outputs) == 1
    assert "3.14" in outputs.pop()
