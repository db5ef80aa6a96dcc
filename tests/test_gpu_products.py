"""A GPU's own kernels for products, run by the command on the emulator and on the card, against PyTorch."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import command, emulated
from test_products import assert_near, wide

import braze


@pytest.fixture(params=["emulator", pytest.param("card", marks=pytest.mark.gpu)])
def on_gpu(request, tmp_path):
    """Gives the results of a function, and its plan."""

    def call(function, *inputs, options="", shrink=1):
        (tmp_path / "program.ir").write_text(braze.jit(function).text(*inputs))
        for index, tensor in enumerate(inputs):
            np.save(tmp_path / f"{index}.npy", tensor.numpy())
        words = ["program.ir", *(f"{i}.npy" for i in range(len(inputs))), "--device=cuda", f"--options={options}"]
        env = (emulated() if request.param == "emulator" else {}) | {"BRAZE_SHRINK": str(shrink)}
        for old in tmp_path.glob("out*.npy"):
            old.unlink()
        command("run", *words, "--out=.", cwd=tmp_path, env=env)
        results = [np.load(tmp_path / f"out{i}.npy") for i in range(len([*tmp_path.glob("out*.npy")]))]
        return [*map(torch.from_numpy, results)], command("explain", *words, cwd=tmp_path, env=env).stdout

    return call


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
        (got,), _ = on_gpu(product, *inputs, shrink=chance.choice([1, 64, 1024]))
        assert torch.equal(got.double(), product(*map(wide, inputs)))


@pytest.mark.parametrize(
    ("left", "right"), [((700, 64), (64, 8)), ((90, 3, 24), (90, 24, 2)), ((2, 3000), (3000, 32)), ((70000,), (70000,))]
)
def test_tall_small_and_long_products(on_gpu, left, right):
    a, b = whole(*left), whole(*right)
    assert torch.equal(on_gpu(lambda a, b: a @ b, a, b, shrink=256)[0][0], a @ b)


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
        options="cublas",
    )
    assert torch.equal(got, formula(x.bfloat16(), packed, scales.bfloat16(), torch.stack).float())
    assert int(plan.split(" bytes of temporaries")[0].split()[-1]) < 2 * x.nbytes


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32], ids=str)
def test_fields_become_floats_exactly(on_gpu, dtype):
    def floats(x):
        top = 8 * dtype.itemsize - 3
        fields = x, x >> top, x >> 1, (x >> 2) & 7, (x >> top) & 15, x & 6, (x & 15) - 9, (x & 127) + 100, x - 1
        return [
            (each.to(to) - less).float() for each in fields for to, less in ((torch.float32, 0), (torch.bfloat16, 3))
        ]

    limits = torch.iinfo(dtype)
    x = torch.cat([torch.randint(limits.min, limits.max, [4094]), torch.tensor([limits.min, limits.max])]).to(dtype)
    got, _ = on_gpu(floats, x, shrink=1024)
    assert torch.equal(torch.stack(got), torch.stack(floats(x)))


def test_products_of_one_input_share_a_launch(on_gpu):
    x, weights = whole(2, 256), [whole(columns, 256) for columns in (96, 32, 32)]
    got, plan = on_gpu(lambda x, *weights: [x @ w.T for w in weights], x, *weights, options="cublas")
    assert all(torch.equal(each, x @ w.T) for each, w in zip(got, weights, strict=True))
    assert plan.startswith("1 kernel ")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_row_does_not_depend_on_its_batch(on_gpu, transposed):
    def parts(x, w):
        return [x[-rows:] @ (w.T if transposed else w) for rows in (40, 1, 3, 16)]

    x, w = torch.randn(40, 1032), torch.randn(*((72, 1032) if transposed else (1032, 72)))
    (all_rows, *others), _ = on_gpu(parts, x, w, options="batch_invariant cublas", shrink=64)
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


@pytest.mark.parametrize("channels", [3, 16])
def test_a_convolution_a_product_and_attention(on_gpu, channels):
    def block(x, filters, weights, ops=braze):
        tokens = (ops.conv2d(x, filters, None, 2, 1).flatten(2).mT @ weights).unsqueeze(1)
        return ops.scaled_dot_product_attention(tokens, tokens, tokens, None, 0.0, True)

    inputs = [torch.randn(1, channels, 9, 9), torch.randn(10, channels, 3, 3) / channels / 2, torch.randn(10, 12) / 3]
    assert_near(on_gpu(lambda *inputs: block(*inputs), *inputs)[0][0], block(*map(wide, inputs), F))
