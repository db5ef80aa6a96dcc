"""A GPU's own kernels for products, run by the command on the emulator and on the card, against PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F
from test_products import assert_near, wide

import braze


def whole(*sizes, dtype=torch.float32):
    """Small whole numbers make every sum exact."""
    return torch.randint(-2, 3, sizes).to(dtype)


@pytest.mark.parametrize("seed", range(4))
def test_any_size_and_layout(on_gpu, seed):
    chance = random.Random(seed)
    for _ in range(4):
        rows, depth, columns = (
            chance.choice(sizes)
            for sizes in ([1, 1, 2, 3, 5, 8, 16, 37], [9, 67, 256, 1100, 2048], [1, 3, 8, 24, 64, 203])
        )
        batch, dtype = chance.choice([(), (), (3,)]), chance.choice([torch.float32, torch.float16, torch.float64])
        transposed, shared, skipped = chance.random() < 0.5, chance.random() < 0.5, chance.choice([0, 0, 3])

        def product(x, w, bias, transposed=transposed, skipped=skipped):
            return (x[..., skipped:] @ (w.mT if transposed else w)[..., skipped:, :] + bias).relu()

        sizes = (columns, depth + skipped) if transposed else (depth + skipped, columns)
        inputs = [whole(*each, dtype=dtype) for each in ((*batch, rows, depth + skipped), batch[shared:] + sizes)]
        inputs.append(whole(columns, dtype=dtype))
        (got,), _ = on_gpu(product, *inputs, options="no_libraries", shrink=chance.choice([1, 64, 1024]))
        assert torch.equal(got.double(), product(*map(wide, inputs)))


@pytest.mark.parametrize(
    ("left", "right"), [((700, 64), (64, 8)), ((90, 3, 24), (90, 24, 2)), ((2, 3000), (3000, 32)), ((70000,), (70000,))]
)
def test_tall_small_and_long_products(on_gpu, left, right):
    a, b = whole(*left), whole(*right)
    assert torch.equal(on_gpu(lambda a, b: a @ b, a, b, options="no_libraries", shrink=256)[0][0], a @ b)


def signed(x, packed, scales, join):
    return x[:, :256] @ (packed.view(torch.int8).to(x.dtype) * scales[:, 0]).T


def nibbles(x, packed, scales, join):
    codes = join([packed & 15, packed >> 4], -1).view(24, 4, 128)
    return x @ ((codes.to(x.dtype) - 8) * scales).flatten(1).T


def words(x, packed, scales, join):
    codes = join([(packed.view(torch.int32) >> shift) & 15 for shift in range(0, 32, 4)], -1).view(24, 4, 128)
    return x @ ((codes - 7).to(x.dtype) * scales).flatten(1).T


def eight_bit_floats(x, packed, scales, join):
    return x[:, :256] @ (packed & 0xB7).view(torch.float8_e4m3fn).to(x.dtype).T


@pytest.mark.parametrize("formula", [signed, nibbles, words, eight_bit_floats])
def test_weights_are_unpacked_in_the_loads(on_gpu, formula):
    """They are rounded to bfloat16 as eager rounds them, which one-hot rows show."""
    x, scales = torch.eye(512)[[0, 77, 254]], torch.randn(24, 4, 1)
    packed = torch.randint(256, (24, 256), dtype=torch.uint8)
    (got,), plan = on_gpu(
        lambda x, packed, scales: formula(x.bfloat16(), packed, scales.bfloat16(), braze.stack),
        *(x, packed, scales),
    )
    assert torch.equal(got, formula(x.bfloat16(), packed, scales.bfloat16(), torch.stack).float())
    assert int(plan.split(" bytes of temporaries")[0].split()[-1]) < 2 * x.nbytes


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32], ids=str)
def test_fields_become_floats_exactly(on_gpu, dtype):
    def floats(x):
        top = 8 * dtype.itemsize - 3
        fields = x, x >> top, x >> 1, (x >> 2) & 7, (x >> top) & 15, x & 6, (x & 15) - 9, (x & 127) + 100, x - 1
        return [
            (each.to(to) - less).float()
            for each in fields
            for to, less in ((torch.float32, 0), (torch.bfloat16, 3), (torch.float16, 0.5))
        ]

    limits = torch.iinfo(dtype)
    x = torch.cat([torch.randint(limits.min, limits.max, [4094]), torch.tensor([limits.min, limits.max])]).to(dtype)
    got, _ = on_gpu(floats, x, shrink=1024)
    assert torch.equal(torch.stack(got), torch.stack(floats(x)))


@pytest.mark.parametrize("seed", range(3))
def test_tensor_cores_at_any_size(on_gpu, seed):
    """What lies beyond the operands is infinite, so a term too many would show."""
    chance, plans = random.Random(seed), ""
    for _ in range(3):
        rows, depth, columns = map(chance.choice, ([2, 3, 8, 9, 16, 21], [16, 48, 272, 1040], [8, 24, 70, 136]))
        narrow, transposed = chance.choice([torch.float16, torch.bfloat16]), chance.random() < 0.5

        def product(x, w, narrow=narrow, transposed=transposed, depth=depth):
            w = w.view(narrow).mT if transposed else w.view(narrow)
            return (x.view(narrow)[..., :depth] @ w[..., :depth, :]).float()

        x, w = whole(2, rows, depth + 16, dtype=narrow), whole(2, depth + 16, columns, dtype=narrow)
        x[..., depth:] = w[:, depth:] = torch.inf
        inputs = x.view(torch.int16), (w.mT.contiguous() if transposed else w).view(torch.int16)
        (got,), plan = on_gpu(product, *inputs, options="no_libraries", shrink=chance.choice([1, 256]))
        assert torch.equal(got, (x[..., :depth].double() @ w[:, :depth].double()).to(narrow).float())
        plans += plan
    assert "quad" in plans


def normalised(x):
    return x * (x * x).mean(-1, True).rsqrt()


@pytest.mark.parametrize(("rows", "width"), [(1, 256), (2, 100), (1, 1030)])
def test_a_norm_runs_in_the_kernel_of_its_products(on_gpu, rows, width):
    def gated(x, a, b):
        hidden = normalised(x)
        return hidden, (hidden @ a.T).relu() * (hidden @ b.T)

    inputs = torch.randn(rows, width), *torch.randn(2, 72, width) / width**0.5
    got, plan = on_gpu(gated, *inputs)
    for pair in zip(got, gated(*map(wide, inputs)), strict=True):
        assert_near(*pair)
    assert plan.startswith("1 kernel ")


def test_no_block_reads_what_another_has_written_over(on_gpu):
    def update(x, w):
        return x.add_(normalised(x) @ w.T) * 2

    x, w = torch.randn(1, 512), torch.randn(512, 512) / 20
    assert_near(on_gpu(update, x, w, shrink=64)[0][0], update(x.double(), w.double()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_rotation_follows_its_product(on_gpu, rows, interleaved, dtype):
    def rotated(x, w, cos, sin, ops=braze):
        heads = (x @ w.T).view(rows, 3, 16)
        if interleaved:
            return heads * cos + ops.stack([-heads[..., 1::2], heads[..., ::2]], -1).flatten(-2) * sin
        return heads * cos + ops.cat([-heads[..., 8:], heads[..., :8]], -1) * sin

    inputs = [whole(*sizes, dtype=dtype) for sizes in ((rows, 64), (48, 64), (16,), (16,))]
    (got,), plan = on_gpu(lambda *inputs: rotated(*inputs), *inputs)
    assert torch.equal(got.double(), rotated(*map(wide, inputs), torch))
    assert plan.startswith("1 kernel ")


def test_a_layer_of_a_language_model_takes_six_launches(on_gpu):
    def layer(x, query, key, value, out, gate, up, down, cos, sin, keys, values, position, mask, ops=braze):
        hidden = normalised(x)
        q, k, v = ((hidden @ w.T).view(1, 1, -1, 16).transpose(1, 2) for w in (query, key, value))
        q, k = (t * cos + ops.cat([-t[..., 8:], t[..., :8]], -1) * sin for t in (q, k))
        keys.index_copy_(2, position, k), values.index_copy_(2, position, v)
        attend = (F if ops is torch else ops).scaled_dot_product_attention
        x = x + attend(q, keys, values, mask, 0.0, False, scale=None, enable_gqa=True).reshape(1, -1) @ out.T
        hidden = normalised(x)
        return x + ((hidden @ gate.T).sigmoid() * (hidden @ up.T)) @ down.T, keys + values

    sizes = (128, 128), (32, 128), (32, 128), (128, 128), (256, 128), (256, 128), (128, 256)
    inputs = [torch.randn(1, 128), *(torch.randn(each) / 12 for each in sizes), *torch.randn(2, 16)]
    inputs += [*torch.randn(2, 1, 2, 40, 16), torch.tensor([20]), torch.arange(40)[None] <= 20]
    got, _ = on_gpu(lambda *inputs: layer(*inputs), *inputs)
    for pair in zip(got, layer(*(wide(each).clone() for each in inputs), torch), strict=True):
        assert_near(*pair)
    specs = [braze.Spec(each.dtype, each.shape, "cuda") for each in inputs]
    assert str(braze.jit(lambda *inputs: layer(*inputs)[0]).explain(*specs)).startswith("6 kernels ")


def test_products_of_one_input_share_a_launch(on_gpu):
    x, weights = whole(2, 256), [whole(columns, 256) for columns in (96, 32, 32)]
    got, plan = on_gpu(lambda x, *weights: [x @ w.T for w in weights], x, *weights)
    assert all(torch.equal(each, x @ w.T) for each, w in zip(got, weights, strict=True))
    assert plan.startswith("1 kernel ")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_row_does_not_depend_on_its_batch(on_gpu, transposed):
    def parts(x, w):
        return [x[-rows:] @ (w.T if transposed else w) for rows in (40, 1, 3, 16)]

    x, w = torch.randn(40, 1032), torch.randn(*((72, 1032) if transposed else (1032, 72)))
    (all_rows, *others), _ = on_gpu(parts, x, w, options="batch_invariant", shrink=64)
    assert_near(all_rows, parts(x.double(), w.double())[0])
    assert all(torch.equal(each, all_rows[-len(each) :]) for each in others)


@pytest.mark.parametrize(("keys", "shrink"), [(37, 1), (1024, 256)])
def test_attention_with_grouped_heads(on_gpu, keys, shrink):
    q, (k, v), mask = torch.randn(1, 8, 1, 32), torch.randn(2, 1, 2, keys, 32), torch.rand(1, 1, 1, keys) > 0.2
    (got,), _ = on_gpu(
        lambda *inputs: braze.scaled_dot_product_attention(*inputs, 0.0, False, None, True),
        q,
        k,
        v,
        mask,
        shrink=shrink,
    )
    assert_near(got, F.scaled_dot_product_attention(*map(wide, (q, k, v, mask)), enable_gqa=True))


@pytest.mark.parametrize(("heads", "shrink"), [(2, 1), (4, 1024), (16, 1)])
def test_attention_to_few_keys_or_none(on_gpu, heads, shrink):
    """Whole parts of the keys are hidden, and scores lie far apart."""
    q, (k, v) = 30 * torch.randn(3, heads, 1, 16), torch.randn(2, 3, 2, 600, 16)
    mask = torch.stack([torch.arange(600) >= 590, torch.arange(600) < 3, torch.arange(600) < 0]).view(3, 1, 1, 600)
    (got,), _ = on_gpu(
        lambda *inputs: braze.scaled_dot_product_attention(*inputs, enable_gqa=True), q, k, v, mask, shrink=shrink
    )
    expected = F.scaled_dot_product_attention(*map(wide, (q, k, v, mask)), enable_gqa=True)
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=1e-4)
    assert not got[2].any()


@pytest.mark.parametrize(("keys", "dtype"), [(4096, torch.float32), (5003, torch.float16)], ids=str)
def test_attention_to_many_keys_goes_in_parts(on_gpu, keys, dtype):
    q, (k, v) = 3 * torch.randn(1, 4, 1, 16).to(dtype), torch.randn(2, 1, 2, keys, 16).to(dtype)
    places = torch.arange(keys)
    mask = torch.stack([places >= 0, places > keys - 9, (places < 5) | (places > 3000), places < 0]).view(4, 1, keys)
    (got,), plan = on_gpu(
        lambda *inputs: braze.scaled_dot_product_attention(*inputs, enable_gqa=True), q, k, v, mask, shrink=16
    )
    expected = F.scaled_dot_product_attention(*map(wide, (q, k, v, mask)), enable_gqa=True)
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=max(2 * torch.finfo(dtype).eps, 1e-5))
    assert plan.startswith("4 kernels ")


@pytest.mark.parametrize("channels", [3, 16])
def test_a_convolution_a_product_and_attention(on_gpu, channels):
    def block(x, filters, weights, ops=braze):
        tokens = (ops.conv2d(x, filters, None, 2, 1).flatten(2).mT @ weights).unsqueeze(1)
        return ops.scaled_dot_product_attention(tokens, tokens, tokens, None, 0.0, True)

    inputs = [torch.randn(1, channels, 9, 9), torch.randn(10, channels, 3, 3) / channels / 2, torch.randn(10, 12) / 3]
    assert_near(on_gpu(lambda *inputs: block(*inputs), *inputs)[0][0], block(*map(wide, inputs), F))
