"""Sorting, selection, searches and draws: ties, NaN, and the sizes that OpInfo's samples lack."""

import math

import pytest
import torch

import braze

DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8]


def awkward(shape, dtype, device):
    """With many ties, and every special value."""
    x = (torch.randn(shape) * 20).round() if dtype != torch.uint8 else torch.randint(256, shape)
    if dtype.is_floating_point:
        special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0])
        x = torch.where(torch.rand(shape) < 0.02, special[torch.randint(6, shape)], x)
    return x.to(device, dtype)


def assert_same(got, expected):
    torch.testing.assert_close([x.cpu() for x in got], list(expected), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("shape", "dim"), [((500, 7), 1), ((40, 200), 1), ((1100, 3), 0), ((2, 30011), 1)])
def test_a_sort_is_stable(shape, dim, dtype, device, small_machine):
    x = awkward(shape, dtype, device)
    got = braze.jit(lambda x: (*x.sort(dim), *x.sort(dim, True)))(x)
    expected = [*x.cpu().sort(stable=True, dim=dim), *x.cpu().sort(stable=True, dim=dim, descending=True)]
    assert_same(got, expected)
    assert torch.equal(got[0].cpu().nan_to_num().signbit(), expected[0].nan_to_num().signbit())


@pytest.mark.parametrize("dtype", DTYPES[:4], ids=str)
@pytest.mark.parametrize(("length", "k"), [(256, 8), (256, 100), (3000, 1), (50257, 50), (50257, 3), (9000, 9000)])
def test_the_first_of_equals_is_chosen(length, k, dtype, device):
    x = awkward((3, length), dtype, device)
    got = braze.jit(lambda x: (*x.topk(k), *x.topk(k, -1, False), *x.kthvalue(k, -1, True)))(x)
    down, up = (x.cpu().sort(stable=True, descending=descending) for descending in (True, False))
    assert_same(got, [*(y[:, :k] for y in (*down, *up)), *(y[:, k - 1 : k] for y in up)])


def test_a_choice_fuses_with_what_is_around_it(device):
    def route(logits):
        best = logits.softmax(-1).topk(8)
        return best.values / best.values.sum(-1, keepdim=True), best.indices, logits.max(1).indices

    x = torch.stack([torch.randperm(256, device=device) / 16 for _ in range(90)])
    torch.testing.assert_close(braze.jit(route)(x), route(x))


@pytest.mark.parametrize("edges", [0, 1, 31, 255, 5000])
@pytest.mark.parametrize("right", [False, True])
def test_searches(edges, right, device):
    x = awkward((7, 333), torch.float32, device)
    boundaries = (torch.randn(edges, device=device) * 20).round().sort().values
    got = braze.jit(lambda x, b: (braze.bucketize(x, b, False, right), braze.isin(x, b)))(x, boundaries)
    assert_same(got, [torch.bucketize(x.cpu(), boundaries.cpu(), right=right), torch.isin(x.cpu(), boundaries.cpu())])


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (2, True)])
def test_draws_follow_their_weights(count, replacement, device):
    weights = torch.tensor([0, 1, 0, 3, 4, 0], device=device).float().expand(40000, 6)
    drawn = braze.jit(lambda weights: weights.multinomial(count, replacement))(weights)
    shares = drawn[:, 0].bincount(minlength=6) / len(drawn)
    torch.testing.assert_close(shares, weights[0] / 8, rtol=0.05, atol=0)
    assert count == 1 or replacement == bool((drawn[:, 0] == drawn[:, 1]).any())


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "replacement"), [(1, False), (1, True), (5, False), (300, True)])
def test_draws_are_eager_s(count, replacement):
    def function(weights):
        return weights.multinomial(count, replacement), torch.rand(4, device="cuda")

    weights, found = torch.randint(9, (7, 1000), device="cuda").float(), []
    for each in (function, torch.compile(function, backend="braze", options={"strict": True})):
        torch.manual_seed(3)
        found.append(each(weights))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, math.nan], [1.0, math.inf]])
def test_weights_must_be_a_distribution(weights):
    with pytest.raises(braze.Error, match="multinomial"):
        braze.jit(lambda weights: weights.multinomial(1))(torch.tensor(weights))
