"""Layouts that need more than a flat walk: their values, and the plans that keep them near memory speed."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, command

import braze
from braze import Spec


def whole_numbers(*shape, device):
    return torch.randint(-99, 99, shape, device=device).float()


def gpu_kernels(function, *tensors):
    return function.explain(*(Spec(x.dtype, x.shape, "cuda", x.stride()) for x in tensors)).kernels


@pytest.mark.parametrize("order", [(2, 1, 0, 3), (3, 0, 1, 2), (0, 2, 3, 1), (1, 3, 2, 0)])
@pytest.mark.parametrize("axes", [[0], [3], [1, 2], [0, 2, 3]])
def test_a_reduction_walks_its_operand_s_memory(order, axes, device, small_machine):
    def function(x):
        y = x.permute(order).contiguous()
        return y.sum(axes), y.argmax(axes[0]), y.logsumexp(axes), y.var(axes)

    x = whole_numbers(9, 70, 16, 33, device=device)
    torch.testing.assert_close(braze.jit(function)(x), function(x))


@pytest.mark.parametrize("width", [2, 3, 7, 24])
def test_narrow_columns(width, device, small_machine):
    x = whole_numbers(3, 7200, width, device=device)
    function = braze.jit(lambda x: (x.sum(1), x.argmin(1)))
    torch.testing.assert_close(function(x), (x.sum(1), x.argmin(1)), rtol=0, atol=0)
    assert "vector" in gpu_kernels(function, x)[0]["schedule"]


@pytest.mark.parametrize("length", [20, 300, 5000])
def test_tuples_down_columns(length, device, small_machine):
    x = torch.randn(length, 200, device=device) + 100
    x[: length // 2, 3] = -torch.inf
    torch.testing.assert_close(braze.jit(lambda x: x.softmax(0))(x), x.double().softmax(0).float())
    x[:, 3] = 1234.567
    normed = braze.jit(lambda x: braze.batch_norm(x, None, None, None, None, True, 0.1, 1e-5, False))(x)
    torch.testing.assert_close(normed, F.batch_norm(x.double(), None, None, training=True).float(), rtol=0, atol=2e-4)


@pytest.mark.parametrize("length", [2, 3, 7])
def test_a_few_terms_fuse_with_a_user_in_another_order(length, device, small_machine):
    def function(x):
        return tuple(y.t().contiguous() for y in (x.sum(0), x.argmax(0), x.var(0), x.logsumexp(0)))

    x, fused = whole_numbers(length, 301, 256, device=device) // 30, braze.jit(function)
    x[1, 5] = torch.nan
    torch.testing.assert_close(fused(x), function(x), equal_nan=True)
    assert len(braze.jit(lambda x: x.argmax(0).t().contiguous()).explain(x).kernels) == 1


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_join_s_pieces_are_reduced_in_their_own_orders(axis, place, device, small_machine):
    def function(cat, a, b, x):
        joined = cat([*(a, b)[:place], x.permute(2, 1, 0), *(a, b)[place:]], axis)
        return joined.abs().sum(axis), joined.amax(axis), joined.sum((axis + 1) % 3)

    tensors = *whole_numbers(2, 40, 33, 48, device=device), whole_numbers(48, 33, 40, device=device)
    got = braze.jit(lambda a, b, x: function(braze.cat, a, b, x))(*tensors)
    torch.testing.assert_close(got, function(torch.cat, *tensors), rtol=0, atol=0)


def test_odd_runs_of_results_have_lanes(device):
    x = whole_numbers(23, 19, 2049, device=device).bfloat16()
    function = braze.jit(lambda x: (x.amax(1), x.argmin(1)))
    torch.testing.assert_close(function(x), (x.amax(1), x.argmin(1)), rtol=0, atol=0)
    assert "vector 8" in gpu_kernels(function, x)[0]["schedule"]


@pytest.mark.parametrize("shape", [(9, 21, 33, 33), (40, 150, 7, 7), (300, 3, 5, 5)])
def test_channels_of_odd_images(shape, device, small_machine):
    def function(x, divisors):
        return x.softmax(1), x - x.mean(1, True), x.var(1), x.argmax(1), (1000 // divisors).sum(1)

    tensors = whole_numbers(*shape, device=device) / 16, torch.randint(1, 9, shape, device=device)
    torch.testing.assert_close(braze.jit(function)(*tensors), function(*tensors))
    (kernel,) = braze.jit(lambda x: x.softmax(1)).explain(tensors[0].cpu()).kernels
    assert f"outer2 block {shape[0]}," in kernel["schedule"]


@pytest.mark.parametrize("heads", [3, 12])
def test_a_small_gathered_operand_is_stored_before_it_is_repeated(heads, device):
    def function(x, table, places):
        return (x + table[places].permute(2, 0, 1)).softmax(-1)

    tensors = torch.randn(768 // heads, heads, 49, 49), torch.randn(169, heads), torch.randint(169, (49, 49))
    tensors, fused = [x.to(device) for x in tensors], braze.jit(function)
    torch.testing.assert_close(fused(*tensors), function(*tensors))
    assert [len(kernel["reads"]) for kernel in gpu_kernels(fused, *tensors)] == [2, 2]


def test_phased_rows_side_by_side_each_reach_their_end():
    loops = "row phased staged: outer block, inner serial, outer unroll 2, inner vector 8"
    function = braze.jit(lambda x: (x - x.amax(1, True)).schedule(loops))
    for width in range(17, 34, 2):
        x = whole_numbers(16, width, device="cpu")
        assert torch.equal(function(x), x - x.amax(1, True))


def test_rows_are_reduced_in_their_reader_s_order(device):
    def function(x):
        rolled = (x - x.amax(-1, keepdim=True)).roll((-3, -3), (1, 2))
        return rolled.view(-1, 2, 7, 2, 7, 40).transpose(2, 3).reshape(-1, 49, 40)

    x, fused = whole_numbers(5, 14, 14, 40, device=device), braze.jit(function)
    assert torch.equal(fused(x), function(x))
    assert len(fused.explain(x).kernels) == 1


def test_a_narrower_result_shares_its_rows_kernel(device):
    def function(x):
        q = (x - x.amin(-1, keepdim=True)).to(torch.uint8) & 15
        return q[:, ::2] | q[:, 1::2] << 4

    x, fused = whole_numbers(1001, 32, device=device), braze.jit(function)
    assert torch.equal(fused(x), function(x))
    assert len(gpu_kernels(fused, x)) == 1


def test_a_reduction_tiles_a_transposed_operand(device):
    x, y = torch.randn(3, 200, 96, device=device), torch.randn(3, 96, 200, device=device)
    function = braze.jit(lambda x, y: (x.transpose(1, 2) + y).softmax(-1))
    torch.testing.assert_close(function(x, y), (x.transpose(1, 2) + y).softmax(-1))
    assert ["tiled" in kernel["schedule"] for kernel in function.explain(x, y).kernels] == [True]


def test_many_small_tensors_share_launches(device):
    def function(*tensors):
        scale = braze.stack([x.abs().sum() for x in tensors]).amax()
        return [x * scale for x in tensors]

    tensors, fused = [whole_numbers(40 + 53 * n, device=device) for n in range(150)], braze.jit(function)
    scale = max(x.abs().sum() for x in tensors)
    torch.testing.assert_close(list(fused(*tensors)), [x * scale for x in tensors], rtol=0, atol=0)
    kernels = fused.explain(*tensors).kernels
    assert len(kernels) < 20 and sum(kernel["groups"] for kernel in kernels) >= 300


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_a_padding_is_one_kernel(mode, dtype, device):
    x = whole_numbers(2, 5, 37, 61, device=device).to(dtype)
    function = braze.jit(lambda x: braze.pad(x, [3, 2, 1, 4], mode))
    assert torch.equal(function(x), F.pad(x, [3, 2, 1, 4], mode))
    assert len(function.explain(x).kernels) == 1


def joined(cat, a, b, c, scale):
    inner = cat([a.clamp(min=0), b * scale], 1)
    return cat([inner, c.clamp(max=1), inner[:, 3:]], 1), cat([b, a], 1)


@pytest.mark.parametrize("widths", [(301, 77, 513), (9, 7, 2), (30, 1, 6), (5, 6, 8)])
def test_vectors_cross_the_rows_and_pieces_of_a_join(widths, on_gpu):
    tensors = [whole_numbers(211, width, device="cpu").half() for width in (*widths, 1)]
    tensors[0][::3, ::2] = tensors[2][::5] = torch.nan
    function, expected = functools.partial(joined, braze.cat), joined(torch.cat, *tensors)
    got, plan = on_gpu(lambda a, b, c, scale: function(a, b, c, scale), *tensors, shrink=1024)
    assert "vector" in plan
    for results in got, braze.jit(function)(*tensors):
        torch.testing.assert_close(tuple(results), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("flags", ["", "reversed", "reversed prefetched"])
@pytest.mark.parametrize("loops", ["inner block, outer serial, outer thread 8", "outer serial, inner serial"])
def test_parts_of_columns_take_every_row_once(flags, loops, on_gpu):
    x = whole_numbers(2999, 72, device="cpu")
    schedule = f"column {flags}: part block, {loops}, outer unroll 2, inner thread 8, inner vector 4"
    (got,), plan = on_gpu(lambda x: (x * 2).schedule(schedule).sum(0), x, shrink=64)
    assert "part block" in plan
    assert torch.equal(got, 2 * x.sum(0))


def test_a_transposed_result_keeps_its_tile_beside_a_reduction():
    x = torch.empty(4096, 4096)
    kernels = gpu_kernels(braze.jit(lambda x: (x.t().contiguous(), x.sum(0))), x)
    assert "tile" in [kernel["family"] for kernel in kernels]


def test_a_piece_that_is_not_chosen_cannot_be_at_fault(device):
    function = braze.jit(lambda a, b: braze.cat([a // b, a], 1) + 1)
    a, b = torch.randint(1, 99, (2, 300, 37), device=device)
    assert torch.equal(function(a, b), torch.cat([a // b, a], 1) + 1)
    function.check()


def test_a_padded_value_of_each_row_serves_every_pass(device):
    def function(ops, x, scale):
        shifted = ops.constant_pad_nd(scale[:-1].exp(), [1, 0], 2.0)[:, None]
        return (x * shifted).softmax(-1) + shifted, shifted * 2

    x, scale = torch.randn(57, 64, device=device), torch.randn(57, device=device)
    got = braze.jit(lambda x, scale: function(braze, x, scale))(x, scale)
    torch.testing.assert_close(got, function(torch.ops.aten, x, scale))


def test_a_direction_leaves_other_kernels_as_they_were():
    text = (
        "graph(%x : Tensor, %y : Tensor):\n %dim : int = prim::Constant[value=0]()\n"
        " %a : Tensor = aten::softmax(%x, %dim)\n %b : Tensor = aten::neg(%y)\n return (%a, %b)"
    )
    inputs = Spec("f32", [4096, 512], "cuda", [1, 4096]), Spec("f32", [70_000], "cuda")
    plain, directed = (
        {kernel["schedule"] for kernel in braze.parse(text, schedules=given).explain(*inputs).kernels}
        for given in ({}, {"b": "pointwise: inner block, inner thread 64"})
    )
    assert directed - plain == {"pointwise: inner block 1094, inner thread 64"} and len(plain - directed) == 1


def test_every_stage_can_be_dumped(tmp_path, monkeypatch):
    arguments = ROOT / "examples/bias_gelu_dropout.ir", "f32[8,64]", "f32[64]"
    printed = command("emit", *arguments, "--passes").stdout
    places = [printed.index(title) for title in ("== graph", "== groups", "as lowered", "place instructions")]
    assert places == sorted(places)
    monkeypatch.setenv("BRAZE_DUMP", str(tmp_path))
    command("explain", *arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == [printed]
    monkeypatch.setenv("BRAZE_DUMP", str(tmp_path / "missing"))
    assert "BRAZE_DUMP: cannot write" in command("explain", *arguments, status=1).stderr


@pytest.mark.parametrize("width", [3, 17, 49, 96, 127, 150])
def test_many_short_rows(width):
    """A core keeps these in its registers. Rolled rows are not in sequence, and odd ones with draws are phased."""
    x = torch.randn(2**19 // width + 1, width)

    def function(x):
        return x.roll(3, 0).var(1), x.softmax(1), x.argmax(1), x.sum(1)

    torch.testing.assert_close(tuple(braze.jit(function)(x)), function(x), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        braze.jit(lambda x: x.layer_norm([width]))(x), F.layer_norm(x, [width]), rtol=1e-4, atol=1e-4
    )
    noise = braze.jit(lambda x: x.rand_like())(x, random=braze.Random((1, 0)))
    noisy = braze.jit(lambda x: (x + x.rand_like()).softmax(1))(x, random=braze.Random((1, 0)))
    torch.testing.assert_close(noisy, (x + noise).softmax(1))


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((6, 5, 7, 40), lambda x: x.softmax(-1).transpose(1, 2).contiguous()),
        ((6, 5, 32, 200), lambda x: x.amax(-1).relu().transpose(0, 1).contiguous()),
        ((50, 300, 3), lambda x: x.mT.contiguous().softmax(-1).mT.contiguous()),
    ],
)
def test_a_reduction_stores_its_values_in_another_order(shape, function, device):
    x = torch.randn(shape, device=device)
    torch.testing.assert_close(braze.jit(function)(x), function(x), check_stride=True)
    assert len(gpu_kernels(braze.jit(function), x)) == 1


def test_a_transposed_piece_of_a_join_is_laid_out_for_its_rows(device, small_machine):
    def function(x, y, ops=braze):
        return ops.stack([y, x.permute(2, 0, 1) * 2], 1).softmax(-1)

    x, y = torch.randn(40, 301, 32, device=device), torch.randn(32, 40, 301, device=device)
    fused = braze.jit(lambda x, y: function(x, y))
    torch.testing.assert_close(fused(x, y), function(x, y, torch))
    assert gpu_kernels(fused, x, y)[0]["schedule"].startswith("tile")


def down_columns(x):
    return x.softmax(1), x - x.amax(1, True), x.sum(1), x.argmin(1)


@pytest.mark.parametrize(
    ("length", "run"), [(17, 2), (40, 3), (100, 3), (61, 5), (33, 6), (250, 8), (16, 21), (19, 32)]
)
def test_a_warp_reaches_down_short_runs_of_results(length, run, on_gpu):
    x = whole_numbers(37, length, run, device="cpu") / 16
    got, plan = on_gpu(down_columns, x, shrink=16)
    torch.testing.assert_close(tuple(got), down_columns(x))
    assert plan.startswith("1 kernel") and "column: outer2 block" in plan


@pytest.mark.parametrize(
    ("length", "run"), [(8, 200), (21, 201), (39, 201), (100, 1101), (21, 202), (70, 100), (300, 1100)]
)
def test_columns_wait_in_registers_between_passes(length, run, on_gpu):
    x = whole_numbers(3, length, run, device="cpu") / 16
    got, plan = on_gpu(down_columns, x, shrink=16)
    torch.testing.assert_close(tuple(got), down_columns(x))
    assert plan.startswith("1 kernel") and "serial" not in plan


@pytest.mark.parametrize(("length", "rows"), [(96, 3), (539, 3), (900, 2)])
def test_interwoven_rows_share_a_block(length, rows, on_gpu):
    def function(x):
        return x.mT.contiguous().softmax(-1).mT.contiguous()

    x = torch.randn(131, length, rows)
    (got,), plan = on_gpu(function, x, shrink=4)
    torch.testing.assert_close(got, function(x))
    assert int(re.search(r"outer thread (\d+)", plan)[1]) % rows == 0


@pytest.mark.parametrize(
    ("width", "height"), [(9, 105), (25, 105), (14, 333), (49, 64), (97, 31), (300, 17), (301, 24)]
)
@pytest.mark.parametrize("pad", [0, 2])
def test_a_tile_takes_short_rows_or_columns_whole(width, height, pad, on_gpu):
    def function(x, ops=braze):
        return ops.pad(x.mT, [pad, 0, 0, pad]).contiguous()

    x = whole_numbers(19, width - pad, height - pad, device="cpu")
    (got,), plan = on_gpu(lambda x: function(x), x, shrink=16)
    assert torch.equal(got, function(x, F))
    assert "tile: " in plan and ("inner block" in plan) == (width > 128)


def test_a_tile_follows_an_operand_through_its_padding(on_gpu):
    def function(x, ops=braze):
        return ops.pad(x, [1, 0], "replicate").permute(1, 2, 0).contiguous()

    x = whole_numbers(500, 48, 3, device="cpu")
    (got,), plan = on_gpu(lambda x: function(x), x, shrink=16)
    assert torch.equal(got, function(x, F)) and "tile: " in plan
    assert torch.equal(braze.jit(lambda x: function(x))(x), got)


def test_a_third_order_takes_a_tile_of_its_own(device, small_machine):
    def function(x, y):
        return (x * y.mT).permute(1, 2, 0).contiguous()

    x, y = whole_numbers(43, 64, 57, device=device), whole_numbers(43, 57, 64, device=device)
    assert torch.equal(braze.jit(function)(x, y), function(x, y))
    assert [kernel["family"] for kernel in gpu_kernels(braze.jit(function), x, y)] == ["tile", "tile"]


def test_an_operand_that_is_used_twice_still_orients_its_reduction(device, small_machine):
    def function(x):
        return x.permute(0, 2, 1).roll(3, 1).argmax(0)

    x = whole_numbers(8, 87, 208, device=device).bfloat16()
    assert torch.equal(braze.jit(function)(x), function(x))
    assert [kernel["family"] for kernel in gpu_kernels(braze.jit(function), x)] == ["column", "tile"]


def test_a_transposed_operand_is_tiled_under_a_slice_and_laid_out_under_a_roll():
    def families(function, rows, length):
        inputs = Spec("f32", [length, rows], "cuda"), Spec("f32", [rows, length], "cuda")
        return [kernel["family"] for kernel in braze.jit(function).explain(*inputs).kernels]

    assert families(lambda x, y: (y + x.t())[:, :-8].softmax(-1), 65536, 768) == ["row"]
    assert families(lambda x, y: (y * x.t()).roll(5, 1).sum(1), 130, 102760)[:2] == ["tile", "row"]


@pytest.mark.parametrize("channels", [7, 32, 64])
def test_a_norm_over_channels_takes_its_users_along(channels, device, small_machine):
    def function(x, gain, skip):
        return (x.permute(0, 2, 1).layer_norm([channels]).permute(0, 2, 1) * gain + skip).contiguous()

    x, skip = torch.randn(2, 4, channels, 5000, device=device)
    gain = torch.randn(channels, 1, device=device)
    expected = F.layer_norm(x.mT, [channels]).mT * gain + skip
    torch.testing.assert_close(braze.jit(function)(x, gain, skip), expected, rtol=1e-4, atol=1e-4)
    assert [kernel["family"] for kernel in gpu_kernels(braze.jit(function), x, gain, skip)] == ["column"]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("widths", [[2, 3, 0, 0], [0, 0, 3, 1], [1, 2, 2, 1]])
def test_rows_are_tiled_through_a_padding(mode, widths, on_gpu):
    def function(x, ops=braze):
        return ops.pad(x.mT, widths, mode).contiguous().softmax(-1)

    x = torch.randn(1, 150, 1001)
    (got,), plan = on_gpu(lambda x: function(x), x, shrink=16)
    torch.testing.assert_close(got, function(x, F))
    torch.testing.assert_close(braze.jit(lambda x: function(x))(x), got)
    assert plan.startswith("1 kernel") and "row tiled" in plan
    assert "scratch" in braze.jit(lambda x: function(x)).source(Spec(x.dtype, x.shape, "cuda"))


def test_the_sums_of_a_variance_share_a_pass_over_small_pieces(device, small_machine):
    def function(*pieces, ops=braze):
        return ops.cat(pieces, 0).var(0)

    pieces = [torch.randn(rows, 300, device=device) + 5 for rows in (900, 1000, 700)]
    fused = braze.jit(lambda *pieces: function(*pieces))
    torch.testing.assert_close(fused(*pieces), function(*pieces, ops=torch))
    assert sum(kernel["bytes"] > pieces[1].nbytes for kernel in gpu_kernels(fused, *pieces)) == 1


def test_a_tile_keeps_a_digit_in_rows_that_would_be_ragged(on_gpu):
    def function(x):
        return x.permute(3, 0, 2, 1).contiguous()

    x = whole_numbers(11, 17, 50, 16, device="cpu")
    (got,), plan = on_gpu(function, x, shrink=16)
    assert torch.equal(got, function(x)) and torch.equal(braze.jit(function)(x), got)
    assert "tile: " in plan and "inner thread 17" not in plan


def test_a_row_loads_its_own_first_element(device, small_machine):
    x = torch.randn(300001, 8, device=device) + 5
    for function in (lambda x: x.var(1), lambda x: (x - x[:, :1]).abs().sum(1)):
        torch.testing.assert_close(braze.jit(function)(x), function(x))
        assert len(gpu_kernels(braze.jit(function), x)) == 1
