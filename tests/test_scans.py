"""Scans at the sizes and layouts that OpInfo's samples lack, and scans with the user's combiner."""

import math

import pytest
import torch
from torch._higher_order_ops import associative_scan

import braze

SHAPES = [((3, 40001), 1), ((20011, 3), 0), ((2, 1500, 37), 1), ((4099, 5), 1), ((70, 252), 1), ((1, 1), 0)]


def recurrence(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def recurred(a, b):
    h, steps = torch.zeros_like(b[0]), []
    for factor, term in zip(a, b, strict=True):
        steps.append(h := factor * h + term)
    return torch.stack(steps)


@pytest.mark.parametrize(("shape", "dim"), SHAPES)
def test_sums_and_extremes(shape, dim, device, small_machine):
    def function(x):
        return (x * 2).cumsum(dim) - x, x.int().flip(dim).cumsum(dim), *x.cummax(dim), *x.transpose(0, -1).cummin(0)

    x = torch.randint(-9, 10, shape, device=device).float()
    x.view(-1)[x.numel() * 3 // 4] = math.nan
    torch.testing.assert_close(
        braze.jit(function)(x)[::2], function(x)[::2], rtol=0, atol=0, equal_nan=True, check_stride=True
    )
    x = x.nan_to_num()
    torch.testing.assert_close(braze.jit(function)(x), function(x), rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "dim"), SHAPES[:5])
def test_log_sums_keep_their_range(shape, dim, device, small_machine):
    x = torch.randn(shape, device=device) * 200
    x.select(dim, 0).fill_(-math.inf)
    torch.testing.assert_close(braze.jit(lambda x: x.logcumsumexp(dim))(x), x.double().logcumsumexp(dim).float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_long_sum_does_not_stall(dtype, device):
    x = torch.full((1 << 20,), 0.1, dtype=dtype, device=device)
    exact = x.double().cumsum(0).to(dtype)
    torch.testing.assert_close(
        braze.jit(lambda x: x.cumsum(0))(x), exact, rtol=max(torch.finfo(dtype).eps, 2e-5), atol=0
    )


def test_a_scan_fuses_with_what_is_around_it(device):
    def weights(density, colour):
        alpha = 1 - (-density.relu()).exp()
        return (alpha * (1 - alpha).cumprod(-1) * colour).sum(-1)

    inputs = torch.randn(2, 300, 192, device=device)
    torch.testing.assert_close(braze.jit(weights)(*inputs), weights(*inputs))
    assert len(braze.jit(weights).explain(*inputs).kernels) == 1


@pytest.mark.parametrize("shape", [(1, 4), (33, 50), (9000, 2), (300,)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_linear_recurrence(shape, reverse, device, small_machine):
    a, b = torch.rand(shape, device=device), torch.randn(shape, device=device)
    got = braze.jit(lambda a, b: braze.associative_scan(recurrence, (a, b), 0, reverse)[1])(a, b)
    torch.testing.assert_close(got, recurred(a.flip(0), b.flip(0)).flip(0) if reverse else recurred(a, b))


def test_a_combiner_survives_as_text(device):
    a, b = torch.rand(2, 40, 7, device=device)
    text = braze.jit(lambda a, b: braze.associative_scan(recurrence, (a, b), 0)[1]).text(a, b)
    torch.testing.assert_close(braze.parse(text)(a, b), recurred(a, b))


def test_pytorch_s_associative_scan(device):
    def function(a, b):
        return associative_scan(recurrence, (a.sigmoid(), b), 0, combine_mode="pointwise")[1]

    a, b = torch.randn(2, 100, 24, device=device)
    got = torch.compile(function, backend="braze", fullgraph=True, options={"strict": True})(a, b)
    torch.testing.assert_close(got, recurred(a.sigmoid(), b))


@pytest.mark.parametrize(
    ("combiner", "words"),
    [
        (lambda p, q: (p + q).sum(), "pointwise"),
        (lambda p, q: p < q, "dtype"),
        (lambda p, q: (p, q), "a tensor for each"),
    ],
)
def test_a_combiner_that_cannot_be_is_refused(combiner, words):
    with pytest.raises(braze.Error, match=words):
        braze.jit(lambda x: braze.associative_scan(combiner, x, 0))(torch.ones(5, 3))
