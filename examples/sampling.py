"""Draws each sequence's next token: temperature, top-k, top-p, and a draw. Times that in Braze and in eager PyTorch."""

import torch
from torch.utils.benchmark import Timer

import braze


def sample(logits, temperature, k, p):
    best = (logits.float() / temperature).topk(k)
    chances = best.values.softmax(-1)
    nucleus = chances.masked_fill(chances.cumsum(-1) - chances > p, 0)
    return best.indices.gather(-1, nucleus.multinomial(1))


device = "cuda" if torch.cuda.is_available() else "cpu"
fused = braze.jit(sample)
for batch in (1, 64):
    arguments = 3 * torch.randn(batch, 128256, device=device), 0.8, 50, 0.9
    tokens = fused(*arguments)
    assert (arguments[0].gather(-1, tokens) >= arguments[0].topk(50).values[:, -1:]).all()
    ours, eager = (
        Timer("call(*arguments)", globals={"call": call, "arguments": arguments}, num_threads=torch.get_num_threads())
        .blocked_autorange()
        .median
        for call in (fused, sample)
    )
    print(f"{batch:2} x 128,256 logits on the {device}: Braze {ours * 1e6:.0f} us, PyTorch {eager * 1e6:.0f} us")
