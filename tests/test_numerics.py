"""The rules of docs/numerics.md that no single op's test shows."""

import gc
import itertools

import op_page
import pytest
import torch

import braze

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
]


@pytest.mark.parametrize("dtype", op_page.DTYPES[:3])
def test_math_functions_keep_their_bounds(dtype, device):
    errors = op_page.errors(dtype, device, rounded=(device, dtype) == ("cuda", torch.float32))  # CUDA's own functions
    assert not {name: error for name, error in errors.items() if error > op_page.bound(name, dtype)}


def test_page_lists_the_table():
    assert op_page.PAGE.read_text().endswith(op_page.op_tables())


def test_promotion():
    add = braze.jit(lambda a, b: a + b, options="interpret")
    operands = [*(torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in ((), (2,))), 3, 2.5, 1j]
    for a, b in itertools.product(operands, operands):
        if torch.is_tensor(a) or torch.is_tensor(b):
            expected = torch.result_type(a, b)  # Braze, like PyTorch 2.11, has no pairs of bfloat16
            assert add(a, b).dtype == (torch.complex64 if "bcomplex" in str(expected) else expected), (a, b)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integer_range_with_fractional_bounds(dtype):
    for bounds, expected in {(0, 3.1, 1): [0, 1, 2, 3], (-0.9, 2.1, 2.0): [0, 2], (5, 4, -0.5): [5, 5]}.items():
        made = braze.jit(lambda x, bounds=bounds: x + braze.arange(*bounds, dtype=dtype))
        assert made(torch.zeros(1, dtype=dtype)).tolist() == expected


def test_bounds_beyond_an_integer_type(device):
    x = torch.arange(70, dtype=torch.uint8, device=device)
    got = braze.jit(lambda x, n: (x.clamp(-n, n), x.clamp_min(-1), x.clamp_max(256), x.hardtanh(-1.5, n / 1)))(x, 300)
    torch.testing.assert_close(got, (x,) * 4)
    torch.testing.assert_close(braze.jit(lambda x, n: x.hardtanh(-1, n))(x, 300), x)
    assert braze.jit(lambda x: x.hardtanh(-1, 2.9))(x)[:4].tolist() == [0, 1, 2, 2]
    for function in (lambda x: x.clamp_max(-1), lambda x: x.clamp(256), lambda x: x.hardtanh(-3, -1)):
        with pytest.raises(braze.Error, match="overflow"):
            braze.jit(function)(x)


def test_alpha(device):
    for dtype in DTYPES[1:]:
        x, y = (torch.randint(9, (2, 67), device=device) - 2).to(dtype)
        torch.testing.assert_close(
            braze.jit(lambda x, y: (x.add(y, alpha=3), x.sub(y, alpha=2)))(x, y), (x.add(y, alpha=3), x.sub(y, alpha=2))
        )
    with pytest.raises(braze.Error, match="alpha must not be a float"):
        braze.jit(lambda x: x.add(x, alpha=0.5))(torch.arange(3))
    with pytest.raises(braze.Error, match="not defined for bool"):
        braze.jit(lambda x: x - x)(torch.ones(3, dtype=torch.bool))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16])
def test_casts(dtype, device):
    x = torch.cat([op_page.sweep(torch.float16, 0).float(), torch.randn(9999) * 100])
    got = braze.jit(lambda x: (x.to(dtype), x.to(dtype).float()))(x.to(device))
    x = x.clamp(-448, 448) if dtype == torch.float8_e4m3fn else x  # which PyTorch 2.11 leaves out
    torch.testing.assert_close(
        [each.cpu().float() for each in got], [x.to(dtype).float()] * 2, rtol=0, atol=0, equal_nan=True
    )


def test_float8_overflow_of_older_pytorch(device):
    x = torch.tensor([464, 464.1, -1e6, torch.inf, 3], device=device)
    got = braze.jit(lambda x: x.to(torch.float8_e4m3fn).float(), options="float8_nan")(x)
    assert got.nan_to_num(-1).tolist() == [448, -1, -1, -1, 3]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_ops_that_round_their_number(dtype, device):
    def function(x, n):
        return x % 0.3, x.fmod(n), n % x, 0.3 // x, 0.3**x, x.hardshrink(n), torch.ops.aten.softshrink(x, n)

    x = torch.cat([torch.tensor([0.3, 0.6, -0.3, 0.1, 0.15]), torch.randn(999)]).to(device, dtype)
    fused = braze.jit(lambda x, n: (x % 0.3, x.fmod(n), n % x, 0.3 // x, 0.3**x, x.hardshrink(n), x.softshrink(n)))
    torch.testing.assert_close(fused(x, 0.3), function(x, 0.3), rtol=torch.finfo(dtype).eps, atol=0)


def test_a_string_given_to_to():
    def text(string):
        return (
            f'graph(%x : Tensor):\n %s : str = prim::Constant[value="{string}"]()\n'
            " %y : Tensor = aten::to(%x, %s)\n return (%y)"
        )

    x = torch.ones(3)
    assert [braze.parse(text(each))(x).dtype for each in ("float16", "cpu", "cuda:0")] == [torch.half, x.dtype, x.dtype]
    with pytest.raises(braze.Error, match="'flaot16' is neither a dtype nor"):
        braze.parse(text("flaot16"))(x)


def test_a_dict_as_an_input():
    function = braze.parse(
        'graph(%d : Dict(str, Tensor)):\n %k : str = prim::Constant[value="w"]()\n'
        " %y : Tensor = aten::__getitem__(%d, %k)\n %z : Tensor = aten::neg(%y)\n return (%z)"
    )
    assert function(["v", torch.zeros(2), "w", torch.ones(1)]).tolist() == [-1]
    with pytest.raises(braze.Error, match="no key 'w'"):
        function(["v", torch.zeros(2)])


def test_logsumexp_near_zero(device):
    x = torch.tensor([[0, -8, -12, -12], [-30, 0, -25, -40], [3, 3, 3, -9], [-torch.inf] * 4, [0, torch.inf, 1, 2]])
    got = braze.jit(lambda x: x.logsumexp(1))(x.to(device))
    torch.testing.assert_close(got.cpu(), x.double().logsumexp(1).float(), rtol=1e-5, atol=0)


def means_of(x):
    """Of the rows, by each op that gives one beside a variance."""
    by_channel = braze.native_batch_norm(x[None], None, None, None, None, True, 0.1, 1e-5)[1]
    return x.var_mean(1)[1], braze.native_layer_norm(x, x[0].shape, None, None, 1e-5)[1][:, 0], by_channel


@pytest.mark.parametrize("shape", [(300, 64), (70, 4099), (4, 600_003)])
def test_the_mean_beside_a_variance(shape, device):
    function, x = braze.jit(means_of), torch.randn(shape, device=device)
    exact = x.double().mean(1)
    eagers = torch.native_layer_norm(x, shape[1:], None, None, 1e-5)[1][:, 0]
    for got in function(x):
        assert (got - exact).norm() < 2 * (eagers - exact).norm()
    for first in (1e8, 3e38, torch.inf):
        x[:, 0] = first
        for got in function(x):
            torch.testing.assert_close(got.double(), x.double().mean(1), rtol=1e-6, atol=0)
    for level in (1234.567, -3e38):
        assert all((got == level).all() for got in function(torch.full_like(x, level)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1e-36, 1e-25, 1e18, 1e30])
def test_deviations_whose_squares_are_out_of_range(size, dtype, device):
    x = (torch.randn(5, 3001, device=device) * size).to(dtype)
    got = braze.jit(lambda x: (x.std(1), x.var(1), x.std()))(x)
    expected = [each.to(dtype) for each in (x.double().std(1), x.double().var(1), x.double().std())]
    torch.testing.assert_close(list(got), expected, rtol=torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float8_e4m3fn, 464), (torch.float8_e5m2, 61440)])
def test_every_float8_and_its_overflow(dtype, limit, device):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    got = braze.jit(lambda x: x.float())(codes.to(device))
    torch.testing.assert_close(got.cpu(), codes.float(), rtol=0, atol=0, equal_nan=True)
    edge = torch.tensor([limit], dtype=torch.float32)
    x = torch.cat([op_page.sweep(torch.bfloat16, 0).float(), edge.nextafter(edge * 0), edge, edge.nextafter(edge * 2)])
    x = torch.cat([x, -x])
    got, expected = (
        braze.jit(lambda x: x.to(dtype), options=options)(x.to(place)).cpu().float()
        for options, place in (("", device), ("interpret", "cpu"))
    )
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_division_by_a_row_s_number_is_exact(device):
    x = torch.randn(4096, 2048) * 2.0 ** torch.randint(-100, 100, (4096, 1))
    x[::3, ::5], x[1::3, ::7] = 0.0, -0.0
    x[:300] = torch.randint(-(2**31), 2**31, (300, 2048), dtype=torch.int32).view(torch.float32)
    y = torch.randn(4096, 1).abs() * 2.0 ** torch.randint(-45, 45, (4096, 1))
    y[::4] = (y[::4].view(torch.int32) | 0x7FFFFF).view(torch.float32)  # the hardest to invert
    y[1::64], y[2::64], y[3::64], y[5::64], y[6::64] = 0, torch.inf, torch.nan, 1e-40, -3
    got, expected = braze.jit(lambda x, y: x / y)(x.to(device), y.to(device)).cpu(), x / y
    assert ((got.view(torch.int32) == expected.view(torch.int32)) | (got.isnan() & expected.isnan())).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_each_op_rounds_unless_relaxed(dtype, device):
    def function(x, y):
        return (x * y + x) * 0.3 - y

    x = op_page.sweep(dtype, 0).to(device)
    y = x[torch.randperm(len(x))]
    torch.testing.assert_close(braze.jit(function)(x, y), function(x, y), rtol=0, atol=0, equal_nan=True)
    x, y = torch.rand(2, 9999, device=device).to(dtype)
    exact = function(x.double(), y.double())
    assert (braze.jit(function, options="relaxed")(x, y) - exact).abs().mean() < 0.8 * (
        function(x, y) - exact
    ).abs().mean()


ROW_FORMULAS = {
    "plain": lambda x, _w: (x.sum(-1), x.softmax(-1), x.var(-1)),
    "norm": lambda x, w: (braze.layer_norm(x, w.shape, w, w, 1e-5),),
    "bare norm": lambda x, w: (braze.layer_norm(x, w.shape, None, None, 1e-5),),
    "weighted": lambda x, w: ((x * w.exp().sin() + w * w).mean(-1), (x + w).cumsum(-1)),
    "residual": lambda x, w: (braze.rms_norm(x + x.tanh() * w, w.shape, w, 1e-5).log_softmax(-1),),
}


@pytest.mark.parametrize("width", [7, 1001, 70001])
@pytest.mark.parametrize("formula", ROW_FORMULAS)
def test_batch_invariant(formula, width, device):
    function = braze.jit(ROW_FORMULAS[formula], options="batch_invariant")
    x, w = torch.randn(300, width, device=device), torch.randn(width, device=device)
    whole = function(x, w)
    for rows in (slice(0, 1), slice(299, 300), slice(3, 5), slice(101, 300)):
        torch.testing.assert_close(function(x[rows], w), tuple(each[rows] for each in whole), rtol=0, atol=0)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.int32, torch.float16, torch.bfloat16, torch.float32, torch.float64]
)
@pytest.mark.parametrize("width", [300, 70001])
def test_ties_and_nan_in_argmax(dtype, width, device):
    x = (torch.randint(-3, 4, (6, width)) * 20).to(dtype)
    if dtype.is_floating_point:
        x[0], x[1, -1], x[2, 9], x[2, 200] = -0.0, torch.inf, -torch.nan, torch.nan
        x[0, 5] = 0
    got = braze.jit(lambda x: (x.argmax(1), x.argmin(1), x.argmax(0)))(x.to(device))
    torch.testing.assert_close(got, (x.argmax(1), x.argmin(1), x.argmax(0)), check_device=False)


def test_faults_never_trap(device):
    cases = [
        (lambda x: x // (x - 2), "aten::floor_divide: division by zero"),
        (lambda x: x[(x == 33) * -1000000], "aten::__getitem__: index -1000000 is out of range .* of size 70"),
        (lambda x: x.gather(0, (x + 1) * (x > 0)), "aten::gather: index 70 is out of range .* of size 70"),
    ]
    for function, cause in cases:
        fused = braze.jit(function)
        with pytest.raises(braze.Error, match=cause):
            fused(torch.arange(70, device=device)).cpu()
            fused.check()
        assert fused(torch.zeros(70, dtype=torch.long, device=device)).sum() == 0
        assert fused(torch.zeros(0, dtype=torch.long, device=device)).shape == (0,)


@pytest.mark.parametrize("options", ["", "interpret"])
def test_a_fault_names_its_line(options):
    function = braze.parse(
        "graph(%x : Tensor, %i : Tensor):\n %y : Tensor = aten::neg(%x)\n"
        " %z : Tensor = aten::embedding(%y, %i)\n return (%z)",
        options=options,
    )
    with pytest.raises(braze.Error, match=r"line 3, .*aten::embedding: index 4294967297 is .* of size 5"):
        function(torch.ones(5, 2), torch.tensor([0, 2**32 + 1]))


@pytest.mark.gpu
def test_kernels_outlive_their_function():
    x, at = torch.arange(70.0, device="cuda"), torch.arange(70, device="cuda").flip(0)
    function = braze.jit(lambda x, at: x[at] * 1.7265625)
    function(x, at)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(x, at)
    del function
    gc.collect()
    at[0] = 99
    graph.replay()
    assert torch.equal(result[1:], x.flip(0)[1:] * 1.7265625)


@pytest.mark.gpu
def test_cpu_scalar_tensor_in_a_gpu_program():
    x, scalar = torch.randn(67, device="cuda"), torch.tensor(2.5, dtype=torch.float64)
    torch.testing.assert_close(braze.jit(lambda s, x: (s - x, x * s))(scalar, x), (scalar - x, x * scalar))


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh"])
def test_gates_stay_accurate_in_their_tails(name, device):
    """An argument that has been rounded costs about its own size in ulps; for GELU that is x^2 or more."""
    x = torch.linspace(-9, 9, 100001, dtype=torch.float64).float().double()
    argument = {"silu": x, "gelu": x * x / 2, "gelu_tanh": 1.5957691216057308 * (x + 0.044715 * x**3)}[name]
    expected = x * (torch.erfc(-x / 2**0.5) / 2 if name == "gelu" else argument.sigmoid())
    fused = braze.jit(lambda x: x.silu() if name == "silu" else x.gelu("tanh" if name == "gelu_tanh" else "none"))
    error = (fused(x.float().to(device)).cpu() - expected).abs()
    assert (error <= 2**-23 * (4 + 3 * argument.abs() * (x < 0)) * expected.abs()).all()


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("width", [1001, 1024])
def test_results_too_large_for_a_cache(width, offset):
    def function(x, y, row):
        return x + row, x * y.t(), x - x.amax(1, True), x.bfloat16() + 1

    x, y, row = torch.randn(4001, width), torch.randn(width, 4001), torch.randn(width)
    for index, expected in enumerate(function(x, y, row)):
        memory = torch.zeros(x.numel() + 32, dtype=expected.dtype)
        out = memory[offset:][: x.numel()].view(x.shape)
        braze.jit(lambda *inputs, index=index: function(*inputs)[index])(x, y, row, out=out)
        assert torch.equal(out, expected)
        assert not memory[:offset].any() and not memory[offset + x.numel() :].any()


@pytest.mark.parametrize("width", [48, 49, 63, 80, 1001, 16384 * 2 + 3])
def test_row_ends(width):
    """A CPU computes a row's last elements twice, unless that would read what it has just written."""

    def function(x, row):
        return (x + row).exp().erf()

    x, row = torch.randn(67, width), torch.randn(width)
    expected, memory = function(x, row), torch.zeros(67, width + 16)
    braze.jit(function)(x, row, out=memory[:, :width])
    torch.testing.assert_close(memory, torch.nn.functional.pad(expected, (0, 16)))
    in_place, as_output = x.clone(), x.clone()
    braze.jit(lambda x, row: x.copy_(function(x, row)))(in_place, row)
    braze.jit(function)(as_output, row, out=as_output)
    torch.testing.assert_close((in_place, as_output), (expected, expected))


def test_wide_values_that_are_the_same_along_a_row():
    """A CPU holds each in two registers, beside the lanes of float32."""

    def function(table, rows, limits):
        return table.index_select(0, rows) * (limits < 0.5) + limits.cos().float()

    arguments = torch.randn(1, 4096), torch.zeros(5, dtype=torch.long), torch.rand(5, 1, dtype=torch.float64)
    torch.testing.assert_close(braze.jit(function)(*arguments), function(*arguments))
    assert torch.equal(braze.jit(lambda x, i: x.index_select(0, i))(*arguments[:2]), arguments[0].expand(5, -1))


def test_one_widened_number_in_portable_vectors(monkeypatch):
    monkeypatch.setenv("BRAZE_CPU", "portable")
    function = braze.jit(lambda x: x.sin().maximum(x.to(torch.float64)).amin(0))
    x = torch.linspace(-1, 1, 1003)
    torch.testing.assert_close([function(x), function(x[:1])], [x[0].sin().double()] * 2, rtol=1e-6, atol=0)
