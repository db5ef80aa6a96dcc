"""Plans that only large tensors get, against PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F

import braze


def assert_close(got, expected):
    tolerance = 1e-2 if got.dtype == torch.bfloat16 else 2e-5
    torch.testing.assert_close(got.double(), expected, rtol=tolerance, atol=tolerance * expected.abs().mean().item())


def traffic(function, *arguments):
    return sum(kernel["bytes"] for kernel in function.explain(*arguments).kernels)


def by_hand(x, axes):
    return ((x - x.mean(axes, keepdim=True)) ** 2).mean(axes)


SPLIT = [((3_000_017,), [0]), ((20_011, 160), [0]), ((3, 4099, 32, 10), [1, 3]), ((5, 3, 200_003), [0, 2])]


@pytest.mark.parametrize(("shape", "axes"), SPLIT)
def test_a_split_variance_reads_once(shape, axes, device):
    named, hand = braze.jit(lambda x: x.var(axes, correction=0)), braze.jit(lambda x: by_hand(x, axes))
    x = torch.randn(shape, device=device)
    far_sample, far_first = x.clone(), x.clone()
    far_sample.narrow(axes[0], 0, -(-shape[axes[0]] // 16)).add_(1e4)
    far_first.view(-1)[0] = 1e6
    for data in (x, x + 1000, far_sample, far_first):
        expected = data.double().var(axes, correction=0)
        torch.testing.assert_close([named(data).double(), hand(data).double()], [expected] * 2, rtol=2e-5, atol=0)
    assert not named(torch.full_like(x, 1234.567)).any()
    for place, value in [(0, torch.inf), (-1, -torch.inf), (-1, torch.nan)]:
        data = x.clone()
        data.view(-1)[place] = value
        assert torch.equal(named(data).isnan(), data.double().var(axes).isnan())
    assert named(x * 1e20).isinf().all()
    if len(shape) == 1:
        assert traffic(named, x) < 1.1 * x.nbytes


@pytest.mark.parametrize(("shape", "axes"), SPLIT)
def test_the_mean_beside_a_split_variance(shape, axes, device):
    function, x = braze.jit(lambda x: x.var_mean(axes)), torch.randn(shape, device=device) + 3
    x.narrow(axes[0], 0, 1).add_(5)
    for got, expected in zip(function(x), torch.var_mean(x.double(), axes), strict=True):
        assert_close(got, expected)
    assert (function(torch.full_like(x, 1234.567))[1] == 1234.567).all()


def test_squares_about_another_tensor_s_mean(device):
    function = braze.jit(lambda x, y: ((x - y.mean(0)) ** 2).sum(0))
    x, y = torch.randn(2, 20_011, 160, device=device)
    x[0, 0] = torch.inf
    got, expected = function(x, y + 5), ((x.double() - (y + 5).double().mean(0)) ** 2).sum(0)
    torch.testing.assert_close(got.double(), expected, rtol=2e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [8593, 11_729, 50_257, 140_817, 192_129, 262_143, 262_144])
def test_long_rows(width, dtype, device):
    def function(x, w, b):
        return x.softmax(-1), braze.layer_norm(x, w.shape, w, b), x.sum(-1), x.argmax(-1)

    parts = [braze.jit(lambda x, w, b, i=i: function(x, w, b)[i]) for i in range(4)]
    rows = 140 if device == "cuda" else 9
    for start in (0, 1):  # the second is not aligned
        x, w, b = (torch.randn(count * width + start, device=device, dtype=dtype)[start:] for count in (rows, 1, 1))
        x = x.view(rows, width)
        x[1, 0] = x[2, -1] = 9
        wide = x.double()
        expected = wide.softmax(-1), F.layer_norm(wide, (width,), w.double(), b.double()), wide.sum(-1)
        for part, answer in zip(parts, expected, strict=False):
            assert_close(part(x, w, b), answer)
        assert torch.equal(parts[3](x, w, b), x.argmax(-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [9, 17, 33, 81, 255, 1023])
def test_rows_too_short_and_odd_for_vectors(width, dtype, device):
    x, gradient = torch.randn(2, 4_200_000 // width, width, device=device, dtype=dtype)
    w, b = torch.randn(2, width, device=device, dtype=dtype)
    assert_close(braze.jit(lambda x: x.softmax(-1))(x), x.double().softmax(-1))
    assert torch.equal(braze.jit(lambda x: x.argmax(-1))(x), x.argmax(-1))
    normed = braze.jit(lambda x, w, b: braze.layer_norm(x, w.shape, w, b))(x, w, b)
    assert_close(normed, F.layer_norm(x.double(), (width,), w.double(), b.double()))

    def backward(gradient, x, mean, rstd, w, b):
        return torch.ops.aten.native_layer_norm_backward(gradient, x, w.shape, mean, rstd, w, b, [True] * 3)

    inputs = gradient, x, *torch.native_layer_norm(x, (width,), w, b, 1e-5)[1:], w, b
    got = torch.compile(backward, backend="braze", options={"strict": True})(*inputs)
    for ours, theirs in zip(got, backward(*(each.double() for each in inputs)), strict=True):
        assert_close(ours, theirs)


def test_a_long_row_in_place_with_draws(device):
    def function(x):
        x += x.rand_like()
        x /= x.abs().amax(-1, keepdim=True)
        return x.sum(-1)

    x = torch.randn(7, 50_257, device=device)
    expected = x + braze.jit(lambda x: x.rand_like())(x, random=braze.Random((3, 0)))
    expected /= expected.abs().amax(-1, keepdim=True)
    assert_close(braze.jit(function)(x, random=braze.Random((3, 0))), expected.double().sum(-1))
    assert torch.equal(x, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(9, 5, 8191), (9, 21, 4096), (12, 96, 3136), (1, 300, 34_001)])
def test_passes_down_columns(shape, dtype, device):
    function, x = braze.jit(lambda x: x.softmax(1)), torch.randn(shape, device=device, dtype=dtype)
    assert_close(function(x), x.double().softmax(1))
    assert len(function.explain(braze.Spec(dtype, shape, "cuda")).kernels) == 1


def test_a_transposed_operand_of_a_reduction_is_tiled(device):
    x, y = torch.randn(1031, 4099, device=device), torch.randn(4099, 1031, device=device)
    function = braze.jit(lambda x: (copy := x.t().contiguous(), copy.softmax(-1)))
    assert all("tile" in kernel["schedule"] for kernel in function.explain(x).kernels[:1])
    copy, shares = function(x)
    assert torch.equal(copy, x.t())
    assert_close(shares, x.double().t().softmax(-1))
    assert_close(braze.jit(lambda x, y: (x * y.t()).sum(1))(x, y), (x.double() * y.t()).sum(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 208, 3137), (3, 256, 4099), (2, 1000, 1777)])
def test_transposes_that_outgrow_a_cpu_s_cache(shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    assert torch.equal(braze.jit(lambda x: x.relu().transpose(1, 2).contiguous())(x), x.relu().transpose(1, 2))


def test_norms_of_channels_last_images(device):
    x = torch.randn(5, 320, 40, 70, device=device).contiguous(memory_format=torch.channels_last) + 3
    w, b = torch.randn(2, 320, device=device)
    small = x[:, :, :14, :14].contiguous().repeat(8, 1, 1, 1)  # its planes are no whole number of vectors
    assert_close(braze.jit(lambda x: x.var([0, 2, 3]))(small), small.double().var([0, 2, 3]))
    grouped = braze.jit(lambda x, w, b: braze.group_norm(x, 32, w, b))(x, w, b)
    assert_close(grouped, F.group_norm(x.double(), 32, w.double(), b.double()))
    batched = braze.jit(lambda x, w, b: braze.batch_norm(x, w, b, None, None, True, 0.1, 1e-5, False))(x, w, b)
    assert_close(batched, F.batch_norm(x.double(), None, None, w.double(), b.double(), training=True))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(9, 64, 56, 56), (70, 640, 7, 7), (33, 96, 27, 27)])
@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        lambda x, w, b: F.group_norm(x, 32, w, b),
        lambda x, w, b: F.layer_norm(x.movedim(1, -1), w.shape, w, b).movedim(-1, 1),
    ],
    ids=["batch", "group", "layer"],
)
def test_gradients_of_norms(norm, shape, layout, device):
    x, gradient = (torch.randn(shape, device=device).contiguous(memory_format=layout) + mean for mean in (1, 0))
    inputs = [each.requires_grad_() for each in (x, *torch.randn(2, shape[1], device=device))]
    got = torch.autograd.grad(torch.compile(norm, backend="braze", options={"strict": True})(*inputs), inputs, gradient)
    wide = [each.double() for each in inputs]
    for ours, theirs in zip(got, torch.autograd.grad(norm(*wide), wide, gradient.double()), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(5003, 40), (2500, 1001), (600, 4096)])
def test_more_column_sums_than_shared_memory_holds(shape, device):
    x = torch.randint(-9, 9, shape, device=device).double()
    got = braze.jit(lambda x: [(x + k).sum(0) for k in range(60)])(x)
    assert torch.equal(torch.stack(got), torch.stack([(x + k).sum(0) for k in range(60)]))


@pytest.mark.parametrize(("shape", "axis"), [((6, 50, 9001), -1), ((6, 21, 30_000), 1)])
def test_a_total_after_a_softmax_reads_once(shape, axis, device):
    x, y = torch.rand(2, *shape, device=device)
    for total in (lambda z: z.sum(), lambda z: z.amin(), *[lambda z: z.mean([1, 2])] * (axis == -1)):
        function = braze.jit(lambda x, y, total=total: total(x.log_softmax(axis) * y))
        assert_close(function(x, y), total(x.double().log_softmax(axis) * y))
        assert traffic(function, x, y) < 1.1 * (x.nbytes + y.nbytes)


def test_distances_between_points_are_never_stored(device):
    def nearest(x, y):
        return ((x[:, None] - y) ** 2).sum(-1).amin(1), (x[:, None] - y).abs().amax(-1).sum(0)

    x, y = torch.randn(2001, 3, device=device), torch.randn(1003, 3, device=device)
    for got, expected in zip(braze.jit(nearest)(x, y), nearest(x.double(), y.double()), strict=True):
        assert_close(got, expected)
    assert traffic(braze.jit(nearest), x, y) < len(x) * len(y)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("width", [7, 17, 49, 1001])
def test_vectors_that_cross_the_ends_of_rows(width, dtype, device):
    x = torch.randint(50, (300_000 // width, 3, 5, width), device=device).to(dtype)
    for function in (
        lambda x: x + x[:1, :, :1, :1] - x[:, :1, :, :1],
        lambda x: x.roll([2, -3], [2, 3]) + x[:, :1, :1],
        lambda x: (x + x.flip(1)[..., :1]).amax([0, 2, 3], True) - x,
    ):
        assert torch.equal(braze.jit(function)(x), function(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [5 * 4 * 2048, 100_003])
def test_a_reduction_takes_eager_s_draws_block_by_block(count, dtype, device):
    def draws(x):
        return x.rand_like() < x, x.randn_like()

    def totals(x):
        hits, noise = draws(x)
        return hits.sum(), noise.amax()

    x, random = torch.rand(count, device=device, dtype=dtype), braze.Random((7, 0), layout=2048)
    hits, noise = braze.jit(draws)(x, random=random)
    torch.testing.assert_close(braze.jit(totals)(x, random=random), (hits.sum(), noise.amax()), rtol=0, atol=0)
    first = braze.jit(lambda x: x.rand_like().sum()).source(x, random=random).split("/* ==== kernel")[1]
    assert "= philox_lanes(" in first and "= philox_word(" not in first


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
def test_gathered_operands(dtype, device):
    x, table = (torch.randint(9, shape, device=device).to(dtype) for shape in [(1100, 4002), (4002, 3)])
    for function in (
        lambda x, table: x + table[:, 1],
        lambda x, table: x * table.flip(0)[:, 2] + table[:1100, :1],
        lambda x, table: (x[:, :3, None] + table.t())[:, 1],
        lambda x, table: x.view(1100, -1, 3).transpose(1, 2).contiguous(),
        lambda x, table: x[:, 1::5] + 1,
    ):
        assert torch.equal(braze.jit(function)(x, table), function(x, table))
    assert len(braze.jit(lambda x, table: x + table[:, 1]).explain(x, table).kernels) == 2


@pytest.mark.parametrize("length", [2, 3, 7])
def test_short_columns(length, device):
    x = torch.randn(length, 300_001, device=device)
    for data, axis in ((x, 0), (x.t().contiguous(), 1)):
        for function in (lambda x, axis=axis: x.softmax(axis), lambda x, axis=axis: x.sum(axis)):
            assert_close(braze.jit(function)(data), function(data.double()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(43, 1000, 48), (9, 257, 1040), (3001, 65, 16)])
def test_reductions_over_a_middle_axis(shape, dtype, device):
    x = torch.randn(shape, device=device, dtype=dtype)
    for function in (lambda x: x.sum(1), lambda x: x.var(1), lambda x: x.softmax(1)):
        assert_close(braze.jit(function)(x), function(x.double()))
    assert torch.equal(braze.jit(lambda x: x.argmax(1))(x), x.argmax(1))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float32, torch.float64])
def test_tables_of_a_few_elements(dtype, device):
    look_up, spread = braze.jit(lambda table, at: table[at]), braze.jit(lambda table, x: table.where(x, table.flip(0)))
    for length in (2, 3, 8, 9, 15, 16, 17, 31, 32, 33):
        table = torch.randint(-1, 2 if dtype == torch.bool else 99, (length + 1,), device=device).to(dtype)[1:]
        at = torch.randint(-length, length, (300_001,), device=device)
        assert torch.equal(look_up(table, at), table[at])
        x = torch.rand(300_000 // length, length, device=device) < 0.5
        assert torch.equal(spread(table, x), table.where(x, table.flip(0)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [12, 196, 1000, 1004, 20_004])
def test_rows_that_end_within_a_vector_share_their_draws(width, dtype, device):
    def noisy(x, w):
        return (x * w).to(x.dtype) + x.rand_like() + w[: width // 2, None].expand(-1, 2).reshape(-1)

    def normed(x, w):
        y = noisy(x, w)
        return y - y.amax(-1, keepdim=True)

    x, w = torch.randn(4_200_000 // width, width, device=device, dtype=dtype), torch.randn(width, device=device)
    random = braze.Random((5, 8))
    y = braze.jit(noisy)(x, w, random=random)
    assert torch.equal(braze.jit(normed)(x, w, random=random), y - y.amax(-1, keepdim=True))
    if width < 20_000:  # a GPU gives the ends of a longer row to single threads
        assert "= philox_word(" not in braze.jit(normed).source(x, w, random=random)
