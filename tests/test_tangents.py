"""A backward pass in which some results have no gradient."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo import compiled_autograd


def logits(x, w):
    scores = x.flatten(1) @ w
    return scores.logsumexp(1).mean(), scores


def channels_last(x, w):
    y = (x * w[0, :8, None, None]).repeat(1, 1, 32, 16).contiguous(memory_format=torch.channels_last)
    return y.square().mean(), y.permute(0, 2, 3, 1).view(-1, 8).tanh().view(len(x), -1, 32, 8).permute(0, 3, 1, 2)


def transposed(x, w):
    scores = x.flatten(1) @ w
    return scores.sum(), scores.t().sin()


def called_back(x, w):
    y = F.conv2d(x.repeat(1, 1, 32, 16), w[:8, :8, None, None])
    return x.sum() * w.mean(), y


def operands(rows, device):
    torch.manual_seed(rows)
    x, w = torch.randn(rows, 8, 2, 2, device=device), torch.randn(32, 1 << 14, device=device) / 8
    return x.requires_grad_(), w.requires_grad_()


def gradients(function, inputs, used):
    results = function(*inputs)
    loss = sum((results[index] * 0.5).sin().mean() for index in used)
    return [each.clone() for each in torch.autograd.grad(loss, inputs)]


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("function", [logits, channels_last, transposed, called_back])
def test_any_results_may_be_unused(function, mode, device):
    if mode != "default" and device == "cpu":
        pytest.skip("a CPU replays nothing")
    fused = torch.compile(function, backend="braze", mode=mode, fullgraph=True)
    for rows, used in [(64, [0]), (64, [0, 1]), (64, [1])] * 3 + [(70, [0]), (81, [0]), (81, [1])]:
        inputs = operands(rows, device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            torch.testing.assert_close(
                gradients(fused, inputs, used), gradients(function, inputs, used), rtol=1e-3, atol=1e-4
            )


def test_an_unused_result_takes_no_zeros():
    fused, inputs = torch.compile(logits, backend="braze"), operands(64, "cpu")
    gradients(fused, inputs, [0])
    with torch.profiler.profile(record_shapes=True) as profile:
        gradients(fused, inputs, [0])
    filled = [event.input_shapes[0] for event in profile.events() if event.name == "aten::zero_"]
    assert [] in filled
    assert [64, 1 << 14] not in filled


def test_compiled_autograd_keeps_its_zeros():
    inputs = operands(64, "cpu")
    loss, _ = torch.compile(logits, backend="braze")(*inputs)
    with compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    expected = torch.autograd.grad(logits(*inputs)[0], inputs)
    torch.testing.assert_close(tuple(each.grad for each in inputs), expected)
