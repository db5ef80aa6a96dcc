"""Windows at sizes that fill vectors and blocks, in both memory orders, with their gradients."""

import random

import pytest
import torch
import torch.nn.functional as F

import braze

WINDOWS = {
    "max": lambda x, w: F.max_pool2d(x.relu(), 3, 2, 1),
    "average": lambda x, w: F.avg_pool2d(x, (2, 3), (2, 1), 1, ceil_mode=True, count_include_pad=False),
    "wide": lambda x, w: F.avg_pool2d(x, 9, 4) + F.max_pool2d(x, 9, 4),
    "adaptive": lambda x, w: F.adaptive_avg_pool2d(x, (7, 5)) + F.adaptive_max_pool2d(x, (7, 5)),
    "nearest": lambda x, w: F.interpolate(x, scale_factor=2.0),
    "linear": lambda x, w: F.interpolate(x, (50, 17), mode="bilinear"),
    "cubic": lambda x, w: F.interpolate(x, (30, 44), mode="bicubic", align_corners=True),
    "reflect": lambda x, w: F.pad(x, (3, 2, 1, 4), "reflect"),
    "grid": lambda x, w: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).detach().sin(), align_corners=False),
    "columns": lambda x, w: F.unfold(x, 3, 1, 1, 2),
    "depthwise": lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], padding=1, groups=24).tanh(),
    "strided": lambda x, w: F.conv2d(x, w, None, 2, 2, 2, groups=24),
}


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=["planes", "pixels"])
@pytest.mark.parametrize("name", WINDOWS)
def test_values_and_gradients(name, order, device, small_machine):
    x = torch.randn(3, 24, 20, 38, device=device).contiguous(memory_format=order).requires_grad_()
    w = torch.randn(24, 1, 3, 3, device=device, requires_grad=True)
    braze.reports(clear=True)
    got = torch.compile(WINDOWS[name], backend="braze")(x, w)
    expected, gradient = WINDOWS[name](x.double().cpu(), w.double().cpu()), torch.randn_like(got)
    torch.testing.assert_close(got, expected.to(got), rtol=1e-4, atol=1e-4)
    ours, theirs = (torch.autograd.grad(y, (x, w), gradient.to(y), allow_unused=True) for y in (got, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)
    assert not any(report.left or "index_put" in str(report.fused) for report in braze.reports())


def test_interpolation_of_many_channels(device):
    x = torch.randn(4, 64, 33, 40, device=device).contiguous(memory_format=torch.channels_last)
    got = torch.compile(WINDOWS["linear"], backend="braze", options={"strict": True})(x, None)
    torch.testing.assert_close(got, WINDOWS["linear"](x.double(), None).float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_rows_with_an_interior(seed, small_machine):
    """Pads, joins and writes to windows of every share of a row, one on another."""
    chooser = random.Random(seed)

    def window(size):
        start = chooser.choice([0, 1, 8, chooser.randrange(size)])
        return slice(start, chooser.choice([size, size - 1, min(start + 1, size), chooser.randint(start, size)]))

    def program(x, library):
        chooser.seed(seed)
        results = []
        for _ in range(4):
            y, (rows, width) = x * 2, shape
            for _ in range(chooser.randint(1, 3)):
                place, before, after = (window(rows), window(width)), chooser.randint(0, 9), chooser.randint(0, 9)
                match chooser.randrange(4):
                    case 0:
                        y = library.constant_pad_nd(y, [before, after, after % 2, 0], 3)
                        rows, width = rows + after % 2, width + before + after
                    case 1:
                        y = library.cat([y[:, place[1]] + 1, y, y[:, :before]], 1)
                        width += len(range(width)[place[1]]) + before
                    case 2:
                        y = y + library.constant_pad_nd(y, [before, -before, -1, 1], 0)
                    case _:
                        y = y.clone()
                        y[place] = y.flip(0)[place] - 5
            results.append(y)
        return results

    dtype = [torch.float32, torch.float64, torch.int16][seed % 3]
    shape = 23, chooser.choice([192, 203, 517])
    x = torch.randint(99, shape).to(dtype)
    torch.testing.assert_close(braze.jit(lambda x: program(x, braze))(x), program(x, torch), rtol=0, atol=0)
