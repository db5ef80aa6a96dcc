"""Small programs of the kinds that other fusers were reported to get wrong, each with its report.

Eager PyTorch gives the right answer. Cases that share a function run in order, through one compiled copy of it.
"""

from collections import namedtuple

import torch
import torch.nn.functional as F

Case = namedtuple("Case", "name kind url make")
CASES = []
EXACT = {
    "signed-zero",
    "float-rewrite",
    "denormal",
    "scalar-rounding",
    "lowp-cast",
    "int-overflow",
    "int-div",
    "float-divmod",
    "bool",
    "argmax",
    "rng",
}


def case(kind, url):
    def register(make):
        CASES.append(Case(make.__name__, kind, url, make))
        return make

    return register


INF, NAN = float("inf"), float("nan")
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
u8, i8, i32, i64, c64 = torch.uint8, torch.int8, torch.int32, torch.int64, torch.complex64


def normal(*shape, dtype=f32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def tiled(values, dtype=f32, n=67):
    """Repeat values to an odd length, so both a vector body and a scalar tail see them."""
    return torch.tensor((values * n)[:n], dtype=dtype)


# ---- algebraic rewrites, signed zero, denormals


@case("signed-zero", "https://github.com/pytorch/pytorch/issues/189799")
def adding_zero_clears_sign():
    return (lambda x: 1 / (x.trunc() + torch.zeros_like(x))), (tiled([-0.25, -0.75, 0.25, -3.5]),)


@case("float-rewrite", "https://github.com/pytorch/pytorch/pull/186281")
def times_zero_keeps_nan():
    return (lambda x: (x * 0).isnan()), (tiled([NAN, INF, -INF, 3.0]),)


@case("float-rewrite", "https://github.com/openxla/xla/issues/41579")
def products_cancel_without_fma():
    a = normal(67) * 1e15
    return (lambda a, b, x: a * x + b * x), (a, -a, normal(67, seed=1) * 1e9)


@case("float-rewrite", "https://github.com/pytorch/pytorch/pull/158231")
def divide_by_constant():
    # Eager CUDA is believed to use the reciprocal itself, so exactness is a CPU expectation.
    return (lambda x: x / 41), (torch.arange(1, 68, dtype=f32) * 41,)


@case("softmax", "https://github.com/pytorch/pytorch/issues/161150")
def softmax_of_overflowed_logits():
    return (lambda x, s: (x * s).softmax(-1)), (normal(3, 12), torch.tensor([INF]))


@case("denormal", "https://github.com/pytorch/pytorch/issues/126848")
def subnormal_results_survive():
    return (lambda x: x * 2.0**-120), (tiled([2.0**-10, 3 * 2.0**-20, 1.0]),)


# ---- promotion, scalars, constants


@case("promotion", "https://github.com/pytorch/pytorch/issues/197091")
def ldexp_mixed_dtypes():
    def fn(n, h, w):
        return torch.ldexp(n, h), torch.ldexp(h, w)

    return fn, (tiled([1, 2, 5], i32), tiled([0.0, 1.0, -2.0], f16), tiled([3.0, -1.0]))


@case("promotion", "https://github.com/cupy/cupy/issues/9400")
def python_scalar_arithmetic_stays_weak():
    return (lambda x, s: x / (s * s + 0.5)), (normal(19), 1.5)


@case("scalar-rounding", "https://github.com/pytorch/pytorch/issues/173987")
def bf16_compared_with_scalar():
    return (lambda x: (x == 0.3, x > 0.3)), (tiled([0.3, 0.25, 0.5], bf16),)


@case("constant-precision", "https://github.com/pytorch/pytorch/pull/170289")
def runtime_scalar_is_double():
    return (lambda x, s: x * s - x), (tiled([1.0, 2.0, -4.0], f64), 1 + 2.0**-40)


def _bounded(x, bound):
    return (x * bound).clamp(-bound, bound)


@case("stale-scalar", "https://github.com/pytorch/pytorch/issues/194976")
def changing_bound_call_1():
    return _bounded, (normal(4, 9) * 3, 0.5)


@case("stale-scalar", "https://github.com/pytorch/pytorch/issues/194976")
def changing_bound_call_2():
    return _bounded, (normal(4, 9) * 3, 1.25)


@case("stale-scalar", "https://github.com/pytorch/pytorch/issues/194976")
def changing_bound_call_3():
    return _bounded, (normal(4, 9) * 3, 4.5)


# ---- half and bfloat16 rounding


@case("lowp-cast", "https://github.com/pytorch/pytorch/issues/176565")
def bf16_round_trip_residual():
    return (lambda x: x - x.bfloat16().float()), (normal(67),)


@case("lowp-intermediate", "https://github.com/pytorch/pytorch/issues/115260")
def half_intermediate_hidden():
    return (lambda a, b: (a * b).tan()), (normal(67, dtype=f16) * 7, normal(67, dtype=f16, seed=1) * 7)


@case("lowp-intermediate", "https://github.com/pytorch/pytorch/issues/115260")
def half_intermediate_returned():
    def fn(a, b):
        product = a * b
        return product.tan(), product

    return fn, (normal(67, dtype=f16) * 7, normal(67, dtype=f16, seed=1) * 7)


# ---- integer, bool, NaN and complex semantics


@case("int-overflow", "https://github.com/pytorch/pytorch/issues/105264")
def uint8_wraps_before_widening():
    return (lambda a, b: (a + b).int()), (tiled([250, 130, 3], u8), tiled([10, 140], u8))


@case("int-overflow", "https://github.com/pytorch/pytorch/issues/143566")
def shift_by_width_or_more():
    return (lambda x, n: (x << n, x >> n)), (tiled([77, -77, 1], i64), tiled([0, 63, 64, 70], i64))


@case("int-div", "https://github.com/pytorch/pytorch/issues/184406")
def int_min_over_minus_one():
    return (lambda a, b: a // b), (tiled([-(2**31), -7, 7, -7], i32), tiled([-1, 2, -2, -2], i32))


@case("raises", "https://github.com/pytorch/pytorch/issues/183610")
def int_modulo_zero():
    return (lambda a, b: (a + 1) % b), (tiled([9, -4, 6], i64), tiled([5, 3, 2, 0], i64))


@case("float-divmod", "https://github.com/pytorch/pytorch/issues/197895")
def float_floor_division_near_integer():
    return (lambda a, b: a // b), (tiled([2.0, 3.0, 7.0, -2.0], f64), tiled([0.2, 0.1, 0.1, 0.2], f64))


@case("nan-inf", "https://github.com/pytorch/pytorch/pull/43590")
def min_max_propagate_nan():
    def fn(a, b):
        return torch.maximum(a, b) + 1, torch.minimum(a, b) + 1, a.relu()

    return fn, (tiled([NAN, 1.0, -3.0]), tiled([2.0, NAN, -INF, 0.5]))


@case("math-accuracy", "https://github.com/pytorch/pytorch/issues/198183")
def odd_functions_near_zero():
    return (lambda x: (x.erf(), x.atanh())), (tiled([3e-9, -4e-8, 6e-6, 2e-4]),)


@case("bool", "https://github.com/pytorch/pytorch/issues/100466")
def mask_as_number():
    return (lambda x: x * (x > -0.5).float()), (normal(67),)


@case("bool", "https://github.com/pytorch/pytorch/issues/13384")
def comparison_ends_the_group():
    return (lambda a, b: a * 2 < b - 1), (normal(5, 7), normal(5, 7, seed=1))


@case("complex", "https://github.com/pytorch/pytorch/issues/174891")
def complex_broadcast_add():
    z = torch.complex(normal(3, 2), normal(3, 2, seed=1))
    return (lambda z: z + torch.full((3, 1), 2, dtype=c64, device=z.device)), (z,)


# ---- shapes and layouts


@case("zero-size", "https://github.com/NVIDIA/Fuser/issues/264")
def reduce_beside_empty_axis():
    return (lambda x: ((x + 1).sum(0), (x + 1).sum(1))), (torch.zeros(2, 0, 7),)


@case("zero-size", "https://github.com/NVIDIA/Fuser/issues/603")
def size_one_broadcasts_to_zero():
    return (lambda x: x.expand(0, 0) * 2), (torch.zeros(1, 0),)


@case("0-dim", "https://github.com/pytorch/pytorch/issues/8560")
def all_operands_0dim():
    return (lambda a, n: a * n.to(a.dtype) - a), (torch.tensor(2.5), torch.tensor(3))


@case("0-dim", "https://github.com/pytorch/pytorch/issues/102546")
def reduce_0dim_along_axis():
    return (lambda x: (x.mean(-1), x.sum(0), x.softmax(0))), (torch.tensor(-1.5),)


def _rows(a, b):
    return a.view(-1, 3) - b.view(-1, 3)


@case("size-1", "https://github.com/pytorch/pytorch/issues/136640")
def derived_extent_call_1_equal():
    return _rows, (normal(12), normal(12, seed=1))


@case("size-1", "https://github.com/pytorch/pytorch/issues/136640")
def derived_extent_call_2_broadcast():
    return _rows, (normal(3), normal(15, seed=1))


@case("size-1", "https://github.com/pydata/numexpr/issues/79")
def reduce_length_one_axis():
    return (lambda x: (x.sum(1), x.prod(1))), (torch.tensor([[4], [-3], [9]]),)


@case("strides", "https://github.com/NVIDIA/Fuser/issues/1393")
def zero_stride_inputs_then_expand():
    def fn(a, b):
        return (a * b).reshape(2, 6, 1).expand(2, 6, 3)

    return fn, (normal(2, 1).expand(2, 6), normal(1, 6, seed=1).expand(2, 6))


@case("strides", "https://github.com/pydata/numexpr/issues/63")
def reversed_rows():
    # PyTorch has no negative strides; flip stands in. The real input needs the C API.
    return (lambda x: x.flip(0)[..., 1] * 3), (normal(7, 9, 2),)


def _wave(x):
    return x.cos() * x


@case("alignment", "https://github.com/pytorch/pytorch/issues/141891")
def offset_call_1_aligned():
    return _wave, (normal(260)[:256],)


@case("alignment", "https://github.com/pytorch/pytorch/issues/141891")
def offset_call_2_misaligned():
    return _wave, (normal(260)[3:259],)


@case("layout", "https://github.com/pytorch/pytorch/issues/198364")
def output_follows_first_operand():
    return (lambda a, b: (a.copysign(b), a // b)), (normal(7, 4).t(), normal(4, 7, seed=1))


@case("many-args", "https://github.com/pytorch/pytorch/pull/18063")
def three_hundred_inputs():
    def fn(*xs):
        total = xs[0]
        for x in xs[1:]:
            total = total + x
        return total

    return fn, tuple(normal(2, 3, seed=i) for i in range(300))


# ---- aliasing and mutation


@case("mutation", "https://github.com/pytorch/pytorch/issues/101950")
def reverse_in_place():
    return (lambda x: x.copy_(x.flip(0))), (torch.arange(4099.0),)


@case("mutation", "https://github.com/pytorch/pytorch/issues/198101")
def read_dtype_view_before_write():
    def fn(x):
        halves = x.view(i32) + 5
        halves.mul_(3)
        x[1:3] = -1
        return halves.view(i64)

    return fn, (torch.arange(20).view(5, 4),)


@case("mutation", "https://github.com/NVIDIA/Fuser/issues/2664")
def update_value_that_is_broadcast():
    def fn(step, x):
        step.add_(1)
        return x * step

    return fn, (torch.tensor([2.0]), normal(64, 257))


@case("mutation", "https://github.com/pytorch/pytorch/issues/93497")
def same_storage_passed_twice():
    # Extends the report, where the overlap is between a kernel's own input and output.
    def fn(a, b):
        a.add_(1)
        return a * b

    x = normal(67)
    return fn, (x, x.view(67))


@case("alias-output", "https://github.com/pytorch/pytorch/issues/197893")
def neutral_op_returns_fresh_tensor():
    return (lambda x: (x * 1.0, x - 0, x / 1)), (normal(3, 5),)


# ---- reductions


@case("argmax", "https://github.com/pytorch/pytorch/issues/118266")
def nan_wins_argmax_and_argmin():
    x = normal(3, 37)
    x[0, 0] = x[1, 20] = x[1, 30] = x[2, 36] = NAN
    return (lambda x: ((x * 2).argmax(1), (x * 2).argmin(1))), (x,)


@case("argmax", "https://github.com/pytorch/pytorch/issues/99879")
def ties_take_first_index():
    x = torch.ones(2, 300)
    x[0, [41, 130, 299]] = -1
    return (lambda x: (x.argmin(1), x.min(1).indices, x.argmax(1))), (x,)


@case("argmax", "https://github.com/pytorch/pytorch/issues/178964")
def indices_with_mixed_layouts():
    return (lambda a, b: tuple((a - b).max(1))), (normal(8, 8).t(), normal(8, 8, seed=1))


@case("variance", "https://github.com/pytorch/pytorch/pull/55044")
def variance_with_large_mean():
    # float32 spacing at 4096 is 5e-4: allow about 1e-2 here. The faulty formula is off by more than 1.
    return (lambda x: (x.var(1), F.layer_norm(x, (96,)))), (normal(4, 96) + 4096,)


@case("variance", "https://github.com/pytorch/pytorch/issues/173793")
def variance_of_huge_constant_rows():
    # The report's layer_norm was on CUDA. var isolates the overflow in the mean.
    return (lambda x: x.var(1)), (torch.full((2, 64), 2.0**125),)


@case("accumulation", "https://github.com/pytorch/pytorch/pull/156296")
def long_float_sum():
    # Stride 0 keeps the input small. One running float32 total is about 0.5 percent off.
    return (lambda x: (x * 1.1).sum()), (torch.tensor([0.1]).expand(1 << 20),)


@case("empty-reduction", "https://github.com/pytorch/pytorch/issues/197108")
def statistics_of_nothing():
    return (lambda x: (*torch.var_mean(x, 0), x.sum(0), x.prod(0))), (torch.zeros(0, 3),)


@case("softmax", "https://github.com/pytorch/pytorch/issues/55056")
def softmax_with_masked_rows():
    # Row 0 is all masked (eager: NaN). Row 1 has a long masked prefix and must stay finite.
    keep = torch.ones(3, 300, dtype=torch.bool)
    keep[0] = False
    keep[1, :290] = False

    def fn(x, keep):
        x = x.masked_fill(~keep, -INF)
        return x.softmax(1), x.log_softmax(1), x.logsumexp(1)

    return fn, (normal(3, 300), keep)


# ---- random numbers


@case("rng", "https://github.com/pytorch/pytorch/issues/14674")
def broadcast_draw_is_shared():
    def fn(row, grid):
        out = grid + torch.rand_like(row)
        return (out == out[:1]).all()

    return fn, (torch.zeros(33), torch.zeros(6, 33))


@case("rng", "https://github.com/pytorch/pytorch/pull/14776")
def two_draws_differ():
    return (lambda x: (torch.rand_like(x) == torch.rand_like(x)).sum() < 4), (torch.zeros(257),)


@case("rng", "https://github.com/pytorch/pytorch/issues/198333")
def neighbours_independent_after_transpose():
    def fn(x):
        kept = F.dropout(x.transpose(1, 2).contiguous(), 0.5) > 0
        along_last = (kept[..., 1:] == kept[..., :-1]).float().mean()
        along_middle = (kept[:, 1:] == kept[:, :-1]).float().mean()
        return (along_last - 0.5).abs() < 0.05, (along_middle - 0.5).abs() < 0.05

    return fn, (torch.ones(2, 32, 128),)


@case("rng", "https://github.com/NVIDIA/Fuser/issues/1653")
def uniform_stays_below_one():
    def fn(h, b):
        return (torch.rand_like(h) < 1).all(), (torch.rand_like(b) < 1).all()

    return fn, (torch.zeros(1 << 16, dtype=f16), torch.zeros(1 << 13, dtype=bf16))


@case("rng", "https://github.com/pytorch/pytorch/issues/100025")
def dropout_at_both_extremes():
    return (lambda x: ((F.dropout(x, 1.0) == 0).all(), (F.dropout(x, 0.0) == x).all())), (normal(4, 9),)


@case("rng-stream", "https://github.com/pytorch/pytorch/issues/118735")
def same_seed_same_numbers():
    return (lambda x: x + torch.rand_like(x)), (torch.zeros(37),)


@case("rng-stream", "https://github.com/pytorch/pytorch/issues/174078")
def mask_after_layout_change():
    return (lambda x: F.dropout(x.t().contiguous(), 0.3)), (normal(5, 8),)


# ---- found in Braze itself


@case("split", None)
def shuffle_block():
    def fn(x, w):
        kept, mixed = x.chunk(2, 1)
        joined = torch.cat([kept, F.conv2d(mixed, w).relu()], 1)
        return joined.unflatten(1, (2, 3)).transpose(1, 2).flatten(1, 2)

    return fn, (normal(2, 6, 4, 4), normal(3, 3, 1, 1, seed=1))


@case("zero-tensor", None)
def zeros_without_memory():
    return (lambda x, zeros: (x[1:] + zeros[1:].exp(), zeros + 1)), (normal(7), torch._efficientzerotensor(7))


@case("layout", None)
def write_to_a_scatter_of_a_strided_column():
    def fn(x):
        column = x[:, 1].mul_(2)
        return column.slice_scatter(column[:2], 0, 3).copy_(x[:, 0])

    return fn, (normal(5, 3),)


# ---- compile time


@case("compile-time", "https://github.com/pytorch/pytorch/issues/75903")
def chain_of_diamonds():
    def fn(x):
        for _ in range(40):  # 2**40 paths if the graph is walked as a tree
            x = x.tanh() * 0.5 + x.sigmoid()
        return x

    return fn, (normal(17),)
