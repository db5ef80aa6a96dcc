"""The wide benchmark set: what real models run beside the workloads of workloads.py, in the same form.

The families are layouts, windows, scans, order, indexed writes, and products so thin that memory bounds them. Where a
gather reads rows again, or a sort or a product needs more work than a copy, only the peers are a fair yardstick.
"""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
import workloads

aten = torch.ops.aten
SURVEY: dict[str, tuple[str, Callable]] = {}
# Their second result orders the first input's last axis by rounded values, so near ties may fall either way.
RANKINGS = {"expert_router", "top_50_of_vocabulary", "nucleus_of_one_row"}

workload = functools.partial(workloads.workload, table=SURVEY)


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def below(m, top, *shape):
    """Random integers from 0 up to `top`."""
    return torch.randint(top, shape, device=m.device)


def rms(x, w):
    f = x.float()
    return w * (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@workload("layout")
def group_norm_channels_last(m):
    return lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), (
        channels_last(m.rows(32, 320, 64, 64)),
        m.fixed(320),
        m.fixed(320),
    )


@workload("layout")
def batch_norm_channels_last(m):
    def f(x, skip, w, b):
        return (F.batch_norm(x, None, None, w, b, training=True) + skip).relu()

    return f, (
        channels_last(m.rows(64, 256, 56, 56)),
        channels_last(m.rows(64, 256, 56, 56)),
        m.fixed(256),
        m.fixed(256),
    )


@workload("layout")
def batch_norm_backward_channels_last(m):
    def f(g, x, w, mean, rstd):
        return aten.native_batch_norm_backward(g, x, w, None, None, mean, rstd, True, 1e-5, [True] * 3)

    statistics = [m.fixed(512, dtype=torch.float32).abs() for _ in range(3)]
    return f, (channels_last(m.rows(64, 512, 28, 28)), channels_last(m.rows(64, 512, 28, 28)), *statistics)


@workload("layout")
def softmax_down_columns(m):
    return lambda x: x.softmax(0), (m.rows(4096, 8192),)


@workload("layout")
def softmax_over_channels(m):
    return lambda x: x.log_softmax(1), (m.rows(16, 21, 384, 384),)


@workload("layout")
def norm_of_transposed(m):
    return lambda x, y: F.layer_norm(x.transpose(1, 2) + y, (768,)), (m.rows(64, 768, 1024), m.rows(64, 1024, 768))


@workload("layout")
def window_softmax_of_49(m):
    return lambda x, bias: (x * 0.18 + bias).softmax(-1), (m.rows(4096, 3, 49, 49), m.fixed(3, 49, 49))


@workload("layout")
def shifted_windows(m):
    def f(x, w, b):
        y = torch.roll(F.layer_norm(x, (96,), w, b), (-3, -3), (1, 2))
        return y.view(-1, 8, 7, 8, 7, 96).transpose(2, 3).reshape(-1, 49, 96)

    return f, (m.rows(128, 56, 56, 96), m.fixed(96), m.fixed(96))


@workload("layout")
def odd_cat(m):
    return lambda a, b, c: torch.cat([a.relu(), b, c * 2], 1), (
        m.rows(65536, 301),
        m.rows(65536, 77),
        m.rows(65536, 513),
    )


@workload("layout")
def reflect_pad(m):
    return lambda x: F.pad(x.tanh(), (3, 3, 3, 3), mode="reflect"), (m.rows(16, 64, 224, 224),)


@workload("layout")
def patchify_bytes(m):
    def f(x, mean):
        y = (x.float() / 255 - mean).to(mean.dtype)
        return y.view(-1, 16, 14, 16, 14, 3).permute(0, 1, 3, 5, 2, 4).reshape(-1, 256, 588)

    return f, (below(m, 256, 512 // m.scale, 224, 224, 3).to(torch.uint8), m.fixed(3))


@workload("layout")
def block_quantise_fp8(m):
    def f(x):
        blocks = x.float().view(x.shape[0], -1, 128)
        scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
        return (blocks / scale).to(torch.float8_e4m3fn).view(x.shape), scale

    return f, (m.rows(16384, 7168),)


@workload("layout")
def pack_int4(m):
    def f(x):
        blocks = x.float().view(-1, 32)
        scale = blocks.abs().amax(-1, keepdim=True) / 7
        q = (blocks / scale + 8).round().to(torch.uint8)
        return q[:, ::2] | (q[:, 1::2] << 4), scale

    return f, (m.rows(16384, 4096),)


@workload("layout")
def many_small_tensors(m):
    def f(*gradients):
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        return torch._foreach_mul(gradients, (1 / (norm + 1e-6)).clamp(max=1))

    return f, tuple(m.fixed(64 + 4099 * n * n // (64 * m.scale), dtype=torch.float32) for n in range(120))


@workload("window")
def relu_max_pool(m):
    return lambda x, s, b: F.max_pool2d((x * s + b).relu(), 3, 2, 1), (
        channels_last(m.rows(64, 64, 112, 112)),
        m.fixed(64, 1, 1),
        m.fixed(64, 1, 1),
    )


@workload("window")
def max_pool_backward(m):
    x = channels_last(m.rows(64, 64, 112, 112))
    y, chosen = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    return lambda g, i: aten.max_pool2d_with_indices_backward(g, x, [3, 3], [2, 2], [1, 1], [1, 1], False, i), (
        y,
        chosen,
    )


@workload("window")
def average_pool(m):
    return lambda x: F.avg_pool2d(F.silu(x), 2), (m.rows(64, 128, 96, 96),)


@workload("window")
def bilinear_upsample(m):
    return lambda x, skip: F.interpolate(x, scale_factor=2.0, mode="bilinear") + skip, (
        channels_last(m.rows(32, 256, 32, 32)),
        channels_last(m.rows(32, 256, 64, 64)),
    )


@workload("window")
def nearest_upsample_backward(m):
    g = channels_last(m.rows(32, 256, 64, 64))
    return lambda g: aten.upsample_nearest2d_backward(g, [64, 64], [len(g), 256, 32, 32], 2.0, 2.0), (g,)


@workload("window")
def depthwise_3x3(m):
    return lambda x, w, b: F.hardswish(F.conv2d(x, w, b, padding=1, groups=240)), (
        channels_last(m.rows(256, 240, 28, 28)),
        m.fixed(240, 1, 3, 3),
        m.fixed(240),
    )


@workload("window")
def causal_conv1d(m):
    return lambda x, w: F.silu(F.conv1d(x, w, padding=3, groups=4096)[..., :2048]), (
        m.rows(16, 4096, 2048),
        m.fixed(4096, 1, 4),
    )


@workload("window")
def heat_stencil(m):
    def f(u):
        return u[1:-1, 1:-1] + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])

    return f, (m.rows(8192, 8192, dtype=torch.float32),)


@workload("scan")
def long_cumsum(m):
    return lambda x: (x * x).cumsum(0), (m.rows(1 << 26, dtype=torch.float32),)


@workload("scan")
def price_paths(m):
    return lambda z: (0.01 * z + 1e-4).cumsum(1).exp(), (m.rows(200000, 252, dtype=torch.float32),)


@workload("scan")
def cumsum_down_columns(m):
    return lambda x: x.cumsum(1), (m.rows(16, 4096, 768, dtype=torch.float32),)


@workload("scan")
def ray_weights(m):
    def f(density, colour):
        alpha = 1 - (-density.relu() * 0.01).exp()
        return (alpha * (1 - alpha + 1e-10).cumprod(-1) * colour).sum(-1)

    return f, (m.rows(262144, 192, dtype=torch.float32), m.rows(262144, 192, dtype=torch.float32))


@workload("scan")
def log_cumsum_exp(m):
    return lambda x: x.logcumsumexp(-1), (m.rows(8192, 4096, dtype=torch.float32),)


@workload("order")
def expert_router(m):
    def f(logits):
        weights, experts = logits.softmax(-1).topk(8)
        return weights / weights.sum(-1, keepdim=True), experts

    return f, (m.rows(131072, 256, dtype=torch.float32),)


@workload("order")
def top_50_of_vocabulary(m):
    return lambda x: (x / 0.7).topk(50), (m.rows(256, 128256, dtype=torch.float32),)


@workload("order")
def nucleus_of_one_row(m):
    def f(x):
        p, order = x.softmax(-1).sort(descending=True, stable=True)
        return p.masked_fill(p.cumsum(-1) - p > 0.9, 0), order

    return f, (m.fixed(1, 128256, dtype=torch.float32),)


@workload("order")
def sort_short_rows(m):
    return lambda x: x.abs().sort(stable=True), (m.rows(65536, 200, dtype=torch.float32),)


@workload("order")
def sort_one_array(m):
    return lambda x: x.sort(stable=True), (m.rows(1 << 24, dtype=torch.float32),)


@workload("order")
def bucketise(m):
    return lambda x, edges: torch.bucketize(x.tanh(), edges), (
        m.rows(1 << 25, dtype=torch.float32),
        torch.linspace(-1, 1, 255, device=m.device),
    )


@workload("indexed")
def message_passing(m):
    def f(x, source, target, weight):
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])

    nodes, edges = 170000 // m.scale, 1200000 // m.scale
    return f, (
        m.fixed(nodes, 128, dtype=torch.float32),
        below(m, nodes, edges),
        below(m, nodes, edges),
        m.fixed(edges, dtype=torch.float32),
    )


@workload("indexed")
def embedding_gradient(m):
    tokens = (50257 ** torch.rand(32768 // m.scale, device=m.device)).long() - 1  # Zipf's law: a few rows get most
    return lambda g, ids: aten.embedding_dense_backward(g * 0.5, ids, 50257, -1, False), (
        m.rows(32768, 768, dtype=torch.float32),
        tokens,
    )


@workload("indexed")
def histogram(m):
    def f(x):
        bins = (x * 32 + 128).clamp(0, 255).long()
        return torch.zeros(256, dtype=torch.int64, device=x.device).scatter_add(0, bins, torch.ones_like(bins))

    return f, (m.rows(1 << 25, dtype=torch.float32),)


@workload("indexed")
def segment_max(m):
    def f(x, segment):
        return x.new_zeros(20000, 64).scatter_reduce(0, segment[:, None].expand_as(x), x, "amax", include_self=False)

    return f, (m.rows(1 << 20, 64, dtype=torch.float32), below(m, 20000, (1 << 20) // m.scale))


@workload("indexed")
def experts_combine(m):
    def f(y, weight, order):
        return torch.empty_like(y).index_copy(0, order, y * weight[:, None]).view(-1, 2, 2048).sum(1)

    return f, (m.rows(32768, 2048), m.rows(32768), torch.randperm(32768 // m.scale, device=m.device))


@workload("thin")
def norm_matvec(m):
    return lambda x, g, w: F.linear(rms(x, g), w), (m.fixed(1, 4096), m.fixed(4096), m.rows(6144, 4096) / 64)


@workload("thin")
def gated_matvec(m):
    return lambda x, a, b: F.silu(F.linear(x, a)) * F.linear(x, b), (
        m.fixed(1, 2048),
        m.rows(8192, 2048) / 45,
        m.rows(8192, 2048) / 45,
    )


@workload("thin")
def eight_rows_residual(m):
    return lambda x, w, r: r + F.linear(x, w), (
        m.fixed(8, 14336),
        m.fixed(4096 // m.scale, 14336) / 120,
        m.fixed(8, 4096 // m.scale),
    )


@workload("thin")
def int8_matvec(m):
    w = (below(m, 255, 14336 // m.scale, 4096) - 127).to(torch.int8)
    return lambda x, w, s: F.linear(x, w.to(x.dtype)) * s, (m.fixed(1, 4096) / 4096, w, m.rows(14336))


@workload("thin")
def int4_matvec(m):
    def f(x, packed, scale):
        q = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, 128)
        return F.linear(x, ((q.to(x.dtype) - 8) * scale).flatten(1))

    return f, (m.fixed(1, 8192) / 400, below(m, 256, 28672 // m.scale, 4096).to(torch.uint8), m.rows(28672, 64, 1))


@workload("thin")
def decode_attention(m):
    def f(q, k, v, allowed):
        return F.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True)

    length = 32768 // m.scale
    allowed = (torch.arange(length, device=m.device) < length - 5).view(1, 1, 1, -1)
    return f, (m.fixed(1, 32, 1, 128), m.fixed(1, 8, length, 128), m.fixed(1, 8, length, 128), allowed)
