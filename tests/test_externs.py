"""One plan around what Braze does not compute: PyTorch's ops as callbacks, and cuBLASLt's products."""

import copy
import gc
import itertools
import random
import weakref

import pytest
import torch
import torch.nn.functional as F

import braze
from braze._arrays import Spec


def compiled(function, dynamic=False):
    braze.reports(clear=True)
    return torch.compile(function, backend="braze", fullgraph=True, dynamic=dynamic)


SEEN = []  # weakly, each operand of `watched`
TROUBLE = []  # what it is to raise


@torch.library.custom_op("braze_tests::watched", mutates_args=())
def watched(x: torch.Tensor, transposed: bool = False) -> torch.Tensor:
    """Adds how many of its earlier operands are still in memory."""
    if TROUBLE:
        raise TROUBLE.pop()
    result = x + sum(seen() is not None for seen in SEEN)
    SEEN.append(weakref.ref(x.untyped_storage()))
    return result.t().contiguous().t() if transposed else result


watched.register_fake(lambda x, transposed=False: torch.empty_like(x))


@pytest.fixture(autouse=True)
def unseen():
    SEEN.clear()


STEPS = [
    lambda a, b: a.sin() + b,
    lambda a, b: a @ b.t() / 4,
    lambda a, b: torch.addmm(a[0], b, a) / 4,
    lambda a, b: torch.special.i0e(a),
    lambda a, b: a.t(),
    lambda a, b: a.softmax(0) * b,
    lambda a, b: a - b.mean(1, keepdim=True),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.copy_(b.cos()),
    lambda a, b: (a[1:3].add_(b[:2].tanh()), a)[1],
    lambda a, b: a.index_copy_(0, torch.arange(2, device=a.device) * 2, b[:2].cos()),
    lambda a, b: (a[1:].index_fill_(1, torch.arange(2, device=a.device), 0.25), b)[1],
    lambda a, b: torch.cat([a[:2], b[2:]]),
    lambda a, b: a.cumsum(1) / 4,
]


@pytest.mark.parametrize("seed", range(24))
def test_random_mixtures_of_kernels_callbacks_and_writes(seed, device):
    chance = random.Random(seed)
    recipe = [(chance.choice(STEPS), -chance.randint(1, min(4, n)), chance.randrange(n)) for n in range(3, 17)]
    kept = chance.sample(range(3, 17), 4)

    def function(*inputs):
        values = list(inputs)
        for step, first, second in recipe:
            values.append(step(values[first], values[second]))
        return [values[place] for place in kept]

    fused = compiled(function, dynamic=seed % 4 == 0)
    for size in (8, 300):
        ours = [torch.randn(size, size, device=device, dtype=torch.float64) / size for _ in range(3)]
        theirs = copy.deepcopy(ours)
        torch.testing.assert_close((fused(*ours), ours), (function(*theirs), theirs))


def test_memory_is_freed_at_its_last_use(device):
    def function(x):
        for _ in range(5):
            x = watched(x * 0)
        return x + 1

    assert compiled(function)(torch.ones(1 << 20, device=device)).max() == 1
    assert braze.reports()[0].regions == 1


def test_a_result_may_lie_otherwise_than_its_fake_implementation_says(device):
    x = torch.randn(5, 7, device=device)
    torch.testing.assert_close(compiled(lambda x: watched(x * 2, True).cumsum(1))(x), (x * 2).cumsum(1))


@pytest.mark.parametrize("trouble", [ZeroDivisionError, torch.OutOfMemoryError, KeyboardInterrupt])
def test_a_callback_s_error_arrives_and_nothing_leaks(trouble, device):
    def function(x):
        kept = x.sin()
        return watched(torch.special.i0e(kept) * 2) + kept

    def tensors():
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects()), torch.cuda.memory_allocated()

    fused, x = compiled(function), torch.ones(1 << 20, device=device)
    expected = fused(x)
    before = tensors()
    TROUBLE.append(trouble("in the middle"))
    with pytest.raises(trouble, match="in the middle"):
        fused(x)
    assert tensors() == before
    assert torch.equal(fused(x), expected)


@pytest.mark.gpu
def test_memory_running_out_in_mid_step_leaks_nothing():
    fused = compiled(lambda x: torch.special.i0e(torch.special.i0e(x * 2)[:, None] * x).sum())
    x = torch.ones(1 << 19, device="cuda")
    before = torch.cuda.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError):
        fused(x)
    gc.collect()
    assert torch.cuda.memory_allocated() == before


@pytest.mark.gpu
def test_draws_between_pytorch_s_own_are_eager_s():
    def function(x):
        return F.dropout(x, 0.3), torch.poisson(x), torch.rand_like(x), torch.poisson(x * 2) + torch.randn_like(x)

    x, results = torch.full((999,), 4.0, device="cuda"), []
    for call in (compiled(function), function):
        torch.manual_seed(3)
        results.append((call(x), torch.rand(3, device="cuda")))
    torch.testing.assert_close(*results)
    assert braze.reports()[0].regions == 1


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_products_in_every_layout(dtype):
    """Small whole numbers make every sum exact."""

    def operand(rows, columns, layout, batch):
        whole = torch.randint(-1, 2, (*batch, 2 * max(rows, columns) + 3, 2 * max(rows, columns) + 3), device="cuda")
        whole = whole.to(dtype)
        return [
            whole[..., :rows, :columns].contiguous(),
            whole[..., :columns, :rows].contiguous().mT,
            whole[..., 1 : rows + 1, 1 : columns + 1],
            whole[..., : 2 * rows : 2, : 2 * columns : 2],
            whole[..., :1, :columns].expand(*batch, rows, columns),
        ][layout]

    chance = random.Random(1)
    plain = braze.jit(lambda a, b: a @ b)
    adding = {
        (): braze.jit(lambda c, a, b, beta: c.addmm(a, b, beta=beta, alpha=2)),
        (3,): braze.jit(lambda c, a, b, beta: c.baddbmm(a, b, beta=beta, alpha=2)),
    }
    for batch, _ in itertools.product(adding, range(12)):
        rows, depth, columns = (chance.choice([1, 5, 17, 64, 67, 96]) for _ in range(3))
        a, b = operand(rows, depth, chance.randrange(5), batch), operand(depth, columns, chance.randrange(5), batch)
        c, beta = operand(rows, columns, chance.randrange(5), batch), chance.choice([0, 1, 1, -2])
        expected = a.double() @ b.double()
        assert torch.equal(plain(a, b).double(), expected)
        assert torch.equal(adding[batch](c, a, b, beta).double(), beta * c + 2 * expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "error"), [("highest", 0), ("high", 2**-15)])
def test_products_have_pytorch_s_precision(precision, error):
    a, b = torch.full((256, 256), 1 + 2**-15, device="cuda"), torch.eye(256, device="cuda")
    torch.set_float32_matmul_precision(precision)
    try:
        assert (compiled(lambda a, b: a @ b)(a, b) - a).abs().max() == error
    finally:
        torch.set_float32_matmul_precision("highest")
    assert braze.reports()[0].products["aten.mm.default"] == 1


@pytest.mark.gpu
def test_products_of_odd_sizes_are_padded():
    eager = torch.nn.Linear(203, 1001, device="cuda", dtype=torch.bfloat16)
    model, x = copy.deepcopy(eager), torch.randn(256, 203, device="cuda", dtype=torch.bfloat16)
    got, expected = compiled(lambda x: model(x))(x), eager(x)
    torch.autograd.backward([got, expected], [torch.randn_like(got)] * 2)
    torch.testing.assert_close(
        (got, model.weight.grad, model.bias.grad),
        (expected, eager.weight.grad, eager.bias.grad),
        rtol=2e-2,
        atol=0.1,
        check_stride=True,
    )
    assert all("1008" in report.plan for report in braze.reports())


def test_a_padded_operand_is_stored_once():
    function = braze.jit(lambda x, y: ((sine := x.sin()).sum(0), sine.t() @ y))
    plan = str(function.explain(*(Spec("bfloat16", (256, width), "cuda") for width in (1001, 256))))
    assert "1 of 1008x256 by 256x256" in plan
    assert f" {256 * 1008 * 2} bytes of temporaries" in plan


@pytest.mark.gpu
def test_repeated_calls_are_replayed():
    def function(x, w, scale):
        return ((x * scale) @ w).softmax(0).sum(1)

    fused = braze.jit(function, options="cudagraphs")
    x, w = torch.empty(64, 48, device="cuda"), torch.randn(48, 32, device="cuda")
    launched = []
    for scale in [1.0, 1.0, 1.0, 2.0, 1.0]:
        expected = function(x.normal_(), w, scale).cpu()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            got = fused(x, w, scale).cpu()
        torch.testing.assert_close(got, expected)
        launched.append(any("LaunchKernel" in event.name for event in profile.events()))
    assert launched[2:] == [False, True, False]


def test_a_scatter_s_zeros_wait_for_it():
    def temporaries(layers):
        def network(x, weights, places):
            for _ in range(layers):
                x = braze.zeros_like(x).index_add(0, places, x @ weights).relu()
            return x.sum()

        specs = (
            Spec("float32", (100_000, 128), "cuda"),
            Spec("float32", (128, 128), "cuda"),
            Spec("int64", (100_000,), "cuda"),
        )
        return int(str(braze.jit(network).explain(*specs)).split(" bytes of temporaries")[0].split()[-1])

    assert temporaries(6) < 1.5 * temporaries(2)


@pytest.mark.gpu
@pytest.mark.parametrize(("length", "left"), [(64, 0), (1024, 1)])
@torch.no_grad()
def test_a_broadcast_mask_does_not_make_attention_store_its_scores(length, left):
    def attend(q, k, v, rows):
        return F.scaled_dot_product_attention(q, k, v, (rows >= 0).view(1, 1, -1, 1).expand(1, 1, -1, length))

    inputs = *torch.randn(3, 1, 4, length, 64, device="cuda").half(), torch.arange(length, device="cuda")
    torch.testing.assert_close(compiled(attend)(*inputs), attend(*inputs), rtol=0, atol=3e-3)
    assert braze.reports()[0].left.total() == left
    assert not braze.reports()[0].products
