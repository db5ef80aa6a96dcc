"""Matrix products, quantised weights, attention and dense convolutions, against PyTorch in float64."""

import random

import pytest
import torch
import torch.nn.functional as F

import braze


def wide(x):
    return x.double() if torch.is_tensor(x) and x.is_floating_point() else x


def assert_near(got, exact, eps=1e-5):
    """Within a share of the largest value, since the terms of a sum cancel."""
    assert got.shape == exact.shape
    torch.testing.assert_close(got.double(), exact, rtol=0, atol=eps * exact.abs().max().item() if exact.numel() else 0)


def matrix(chooser, device, *sizes):
    """Row by row, column by column, or a part of a wider one."""
    layout = chooser.choice(["rows", "columns", "part"])
    if layout == "columns":
        return torch.randn(*sizes[:-2], sizes[-1], sizes[-2], device=device).mT
    return torch.randn(*sizes[:-1], sizes[-1] + 3 * (layout == "part"), device=device)[..., -sizes[-1] :]


@pytest.fixture(params=[("1", ""), ("16", ""), ("64", "portable")], ids=["usual", "small", "portable"])
def machine(request, monkeypatch):
    monkeypatch.setenv("BRAZE_SHRINK", request.param[0])
    monkeypatch.setenv("BRAZE_CPU", request.param[1])
    return random.Random(request.param[0])


def test_products_of_any_size_and_layout(machine, device):
    forms = [
        lambda x, w, bias: (x @ w + bias).relu(),
        lambda x, w, bias: (x * (x * x).mean(-1, keepdim=True).rsqrt()) @ w * (x @ w.flip(-1)) - bias,
        lambda x, w, bias: (x @ w).softmax(-1) + bias,
    ]
    functions = [braze.jit(form) for form in forms]
    for turn in range(36):
        rows, depth, columns = (
            machine.choice(sizes)
            for sizes in ([1, 1, 2, 3, 5, 8, 16, 17, 50], [1, 5, 16, 67, 256, 1101], [1, 3, 8, 21, 64, 203])
        )
        batch = machine.choice([(), (), (3,)])
        x, w = matrix(machine, device, *batch, rows, depth), matrix(machine, device, *batch[: turn % 2], depth, columns)
        inputs = x, w / depth**0.5, torch.randn(columns, device=device)
        assert_near(functions[turn % 3](*inputs), forms[turn % 3](*map(wide, inputs)))


def interleaved(x, packed, scales, table):
    codes = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), scales.shape[1], -1)
    return F.linear(x, ((codes.to(x.dtype) - 8) * scales).flatten(1))


def halves_of_groups(x, packed, scales, table):
    groups = packed.view(len(packed), scales.shape[1], -1)
    return F.linear(x, (torch.cat([groups & 15, groups >> 4], -1).to(x.dtype) * scales - scales * 7).flatten(1))


def halves_of_rows(x, packed, scales, table):
    return F.linear(x, torch.cat([packed >> 4, packed & 15], -1).to(x.dtype)) * scales[:, 0, 0]


def looked_up(x, packed, scales, table):
    return F.linear(x, table[torch.stack([packed >> 4, packed & 15], -1).flatten(1).long()])


def words_down_columns(x, packed, scales, table):
    words = packed.view(torch.int32).T.contiguous()
    codes = (words[:, None] >> torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)[:, None]) & 15
    return x @ codes.flatten(0, 1).to(x.dtype)


def signed_bytes(x, packed, scales, table):
    return F.linear(x[:, : packed.shape[1]], packed.view(torch.int8).to(x.dtype)) * scales[:, 0, 0]


def eight_bit_floats(x, packed, scales, table):
    return x[:, : len(packed)] @ (packed & 0xF7).view(torch.float8_e4m3fn).to(x.dtype)


FORMATS = [interleaved, halves_of_groups, halves_of_rows, looked_up, words_down_columns, signed_bytes, eight_bit_floats]


@pytest.mark.parametrize("formula", FORMATS)
@pytest.mark.parametrize(("rows", "columns", "groups", "group"), [(1, 70, 4, 128), (5, 33, 9, 24), (16, 64, 16, 32)])
def test_weights_are_unpacked_in_the_loads(formula, rows, columns, groups, group, small_machine, device):
    packed = torch.randint(256, (columns, groups * group // 2), dtype=torch.uint8)
    inputs = torch.randn(rows, groups * group), packed, torch.randn(columns, groups, 1), torch.randn(16)
    inputs = [tensor.to(device) for tensor in inputs]
    assert_near(torch.compile(formula, backend="braze")(*inputs), formula(*map(wide, inputs)))
    report = braze.reports()[-1]
    assert not report.left
    if formula is not words_down_columns:  # which transposes them first
        assert int(report.plan.split(" bytes of temporaries")[0].split()[-1]) < 4 * packed.numel() + inputs[0].nbytes


def test_an_index_that_may_be_out_of_range_is_still_checked():
    function, table = braze.jit(lambda table, codes: table[((codes >> 3) & 31).long()]), torch.randn(31)
    with pytest.raises(braze.Error, match="31"):
        function(table, torch.arange(256, dtype=torch.uint8))
    with pytest.raises(braze.Error, match="index"):
        braze.jit(lambda table, codes: table[(codes >> 2).long()])(table, torch.full([9], -128, dtype=torch.int8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorchs_int8_product(dtype, device):
    x, scales = torch.randn(3, 96, dtype=dtype, device=device), torch.rand(40, dtype=dtype, device=device)
    weight = torch.randint(-128, 128, (40, 96), dtype=torch.int8, device=device)
    got = torch.compile(lambda *inputs: torch._weight_int8pack_mm(*inputs), backend="braze")(x, weight, scales)
    assert got.dtype == dtype and not braze.reports()[-1].left
    assert_near(got, x.double() @ weight.double().T * scales, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_row_does_not_depend_on_its_batch(transposed, device):
    def layer(x, w):
        return F.gelu(F.layer_norm(x, x.shape[-1:]) @ w)

    x, w = torch.randn(40, 1027), torch.randn(300, 1027).T if transposed else torch.randn(1027, 300)
    x, w = x.to(device), w.to(device)
    function = torch.compile(layer, backend="braze", options={"batch_invariant": True})
    whole = function(x, w)
    assert_near(whole, layer(x.double(), w.double()))
    for rows in (1, 2, 7, 17):
        assert torch.equal(function(x[-rows:], w), whole[-rows:])


def test_thick_products_stay_with_pytorch():
    torch.compile(lambda x, w: (x @ w, x[:16] @ w), backend="braze")(torch.randn(17, 64), torch.randn(64, 32))
    report = braze.reports()[-1]
    assert report.fused["aten.mm.default"] == report.left.total() == 1


def test_attention(machine, device):
    function = braze.jit(
        lambda q, k, v, mask, causal, scale: braze.scaled_dot_product_attention(q, k, v, mask, 0.0, causal, scale, True)
    )
    for _ in range(8):
        queries, keys, width = machine.choice([1, 1, 3, 21]), machine.choice([1, 9, 64, 1100]), machine.choice([8, 20])
        q = torch.randn(2, queries, 4, width, device=device).transpose(1, 2)
        k, v = torch.randn(2, 2, machine.choice([1, 2, 4]), keys + 5, width, device=device)[..., :keys, :]
        masks = [torch.rand(2, 1, queries, keys, device=device) > 0.5, torch.randn(keys, device=device).view(1, -1)]
        mask, scale = machine.choice([None, None, *masks]), machine.choice([None, 0.3])
        causal = mask is None and machine.random() < 0.5
        exact = F.scaled_dot_product_attention(*map(wide, (q, k, v, mask)), 0, causal, scale=scale, enable_gqa=True)
        assert_near(function(q, k, v, mask, causal, scale), exact)


def test_attention_with_few_queries_and_its_gradient():
    def step(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask)

    inputs = [torch.randn(2, 3, length, 16, requires_grad=True) for length in (2, 40, 40)]
    mask = torch.rand(2, 40) > torch.tensor([[0.5], [2]])  # the second query sees nothing
    got, expected = torch.compile(step, backend="braze")(*inputs, mask), step(*inputs, mask)
    assert not [report for report in braze.reports() if report.kind == "forward"][-1].left
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (got, expected)))


@pytest.mark.parametrize("kernel", ["efficient", "cudnn", "flash"])
def test_a_few_queries_are_taken_back_from_the_gpu_kernels(kernel):
    """None of those could run on a CPU."""

    def step(q, k, v, bias):
        operands = () if kernel == "flash" else (bias, False)
        mixed = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")(q, k, v, *operands, scale=0.3)[0]
        return mixed, mixed.transpose(1, 2).reshape(2, 3, -1)

    q, (k, v), bias = torch.randn(2, 4, 3, 16), torch.randn(2, 2, 4, 40, 16), torch.randn(2, 4, 3, 40)
    exact = F.scaled_dot_product_attention(*map(wide, (q, k, v, None if kernel == "flash" else bias)), scale=0.3)
    mixed, merged = torch.compile(step, backend="braze")(q, k, v, bias)
    assert_near(mixed, exact)
    assert_near(merged, exact.transpose(1, 2).flatten(2))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_few_queries_fuse_on_the_card(dtype):
    q, (k, v) = torch.randn(2, 4, 1, 64).to("cuda", dtype), torch.randn(2, 2, 4, 1000, 64).to("cuda", dtype)
    attend = torch.compile(lambda *inputs: F.scaled_dot_product_attention(*inputs), backend="braze")
    for mask in (None, torch.rand(1, 1, 1, 1000, device="cuda") > 0.5):
        exact = F.scaled_dot_product_attention(*map(wide, (q, k, v, mask)))
        assert_near(attend(q, k, v, mask), exact, max(1e-5, torch.finfo(dtype).eps))
        assert not braze.reports()[-1].left


def test_dense_convolutions(machine, device):
    function = braze.jit(lambda x, w, bias, *settings: braze.convolution(x, w, bias, *settings).relu())
    for _ in range(10):
        rank, groups, transposed = machine.choice([1, 2, 2, 3]), machine.choice([1, 1, 2]), machine.random() < 0.3
        taken, made = machine.choice([2, 3, 8, 16]), machine.choice([1, 5, 16])
        taps, stride, padding, dilation = ([machine.randint(*ends) for _ in range(rank)] for ends in RANGES)
        x = torch.randn(machine.randint(1, 2), groups * taken, *(machine.randint(7, 10) for _ in taps), device=device)
        x = x.contiguous(memory_format=torch.channels_last) if rank == 2 and machine.random() < 0.5 else x
        w = torch.randn(*((groups * taken, made) if transposed else (groups * made, taken)), *taps, device=device)
        bias = machine.choice([None, torch.randn(groups * made, device=device)])
        settings = stride, padding, dilation, transposed, [(each - 1) * transposed for each in stride], groups
        got = function(x, w, bias, *settings)
        assert_near(got, torch.convolution(*map(wide, (x, w, bias)), *settings).relu())
        assert got.is_contiguous() == torch.convolution(x, w, bias, *settings).is_contiguous()


RANGES = (1, 3), (1, 3), (0, 2), (1, 2)


@pytest.mark.parametrize("first", [1, 37])
def test_a_growing_context_compiles_nothing_after_its_third_call(first, device):
    def attend(q, k, v):
        return braze.scaled_dot_product_attention(q, k, v, None, 0.0, False, None, True)

    function, counts = braze.jit(attend), []
    q, (k, v) = torch.randn(1, 8, 1, 64, device=device), torch.randn(2, 1, 2, 2048, 64, device=device)
    for length in [first, first + 1, *range(first + 2, 140), *range(140, 2049, 13), 1024, 2048]:
        operands = q, k[:, :, :length], v[:, :, :length]
        result = function(*operands)
        counts.append(function.kernel_count)
        if length in (79, 1024):
            assert torch.equal(result, braze.jit(attend)(*operands))
    assert counts[2] == counts[-1]


def test_a_growing_loop_is_not_unrolled_ahead():
    function = braze.jit(lambda x: braze.stack(x.unbind(0)).sum())
    for rows in range(2, 6):
        assert function(torch.ones(rows, 3)) == 3 * rows
    assert function.kernel_count <= 8


@pytest.mark.parametrize(
    ("batch", "heads", "shared", "queries", "keys", "mask"),
    [
        (1, 6, 3, 701, 701, "causal"),
        (2, 4, 1, 500, 1203, "rows"),
        (9, 8, 1, 200, 180, "keys"),
        (1, 8, 2, 900, 333, "causal"),
    ],
)
def test_long_attention_goes_in_blocks(batch, heads, shared, queries, keys, mask):
    q = torch.randn(batch, queries, heads, 24).transpose(1, 2)
    k, v = torch.randn(batch, heads // shared, keys, 24), torch.randn(batch, heads // shared, keys, 40)
    given = {"rows": torch.randn(queries, keys), "keys": torch.rand(batch, 1, 1, keys) > 0.2}.get(mask)
    function = braze.jit(lambda *all: braze.scaled_dot_product_attention(*all, 0.0, mask == "causal", None, True))
    exact = F.scaled_dot_product_attention(
        *map(wide, (q, k, v)), given.double() if mask == "rows" else given, 0.0, mask == "causal", enable_gqa=True
    )
    assert_near(function(q, k, v, given), exact)
    assert len(function.explain(q, k, v, given).kernels) > 6


def test_long_attention_never_holds_all_its_scores():
    q = torch.empty(1, 4096, 12, 64).transpose(1, 2)
    function = braze.jit(lambda q, k: braze.scaled_dot_product_attention(q, k, k, None, 0.0, True, None, True))
    assert function.explain(q, q[:, :4]).temporary_bytes < 12 * 4096 * 4096 * 4 / 8


def test_a_factor_that_is_all_padding(device):
    x, w = torch.randn(3, 64, device=device), torch.randn(64, 40, device=device)
    got = braze.jit(lambda x, w: braze.pad(x, (0, 64), "constant", 2.0)[:, 64:] @ w)(x, w)
    assert_near(got, torch.full_like(x, 2).double() @ w.double())
