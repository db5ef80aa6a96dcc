"""The Python front end, and hand-written schedules."""

import dataclasses
import types

import numpy as np
import pytest
import torch
from numpy import asarray

import braze
from braze import Spec


@braze.jit
def normalise(x, scale=1.0, shift=None):
    centred = x - x.mean(-1, keepdim=True)
    y = centred * braze.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * scale
    return y if shift is None else y + shift


def test_returns_the_caller_s_kind(device):
    x = torch.randn(9, 1300, device=device)
    expected = torch.layer_norm(x, [1300]) * 2
    torch.testing.assert_close(normalise(x, 2), expected)
    arrays = np if device == "cpu" else pytest.importorskip("cupy")
    got = normalise(arrays.from_dlpack(x)[::-1], scale=2.0, shift=np.float32(1))
    assert isinstance(got, arrays.ndarray)
    torch.testing.assert_close(torch.from_dlpack(got).flip(0), expected + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0),
        lambda x: x.prod(1),
        lambda x: x.mean(0),
        lambda x: x.view(-1),
        lambda x: x.expand(2, 4, 6),
        lambda x: x.view(2, -1)[1, 3:],
        lambda x: x[None, ..., 2],
        lambda x: 2 - x.T / 3,
        lambda x: x[1] + x.shape[1],
        lambda x: x[(x[:, 0] > 0).long()],
        lambda x: x.max(1)[1],
        lambda x: x.double().to(x.dtype),
        lambda x: x @ x.mT,
        lambda x: x.where(x > 0, 2),
        lambda x: (x > 0).where(x < 1, x < -1),
    ],
)
def test_reads_like_pytorch(function):
    x = torch.randn(4, 6)
    torch.testing.assert_close(braze.jit(function)(x), function(x))


def test_scalars_lists_and_unpacking():
    @braze.jit
    def function(pair, n):
        rows, columns = pair[0].shape
        low, high = pair[1].chunk(2)
        return [rows * columns + n, braze.tensor([1.5, n * 1.0]), getattr(braze, "prims::fma")(low, high, n)]

    count, made, product = function([np.ones((2, 3)), np.arange(4.0)], 4)
    assert (count, made.tolist(), product.tolist()) == (10, [1.5, 4], [4, 7])
    with pytest.raises(braze.Error, match="3 values to unpack"):
        function([np.ones((1, 2, 3)), np.arange(4.0)], 4)


def test_writes_views_and_outputs():
    @braze.jit
    def function(x):
        x[1:] += x[:-1]
        return x[::2], x * 2

    x, out = np.arange(6.0), np.empty((2, 6))
    view, _ = function(x)
    assert x.tolist() == [0, 1, 3, 5, 7, 9]
    assert np.shares_memory(view, x)
    assert view.tolist() == [0, 3, 7]
    function(x, out=(out[0, :3], out[1]))
    assert out[1].tolist() == (2 * x).tolist()
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(x)


@pytest.mark.parametrize(
    "dtype", ["f8", "i8", "f2", "<i4", "u1", "?", "c8", "double", float, int, bool, complex, np.dtype("h")]
)
def test_astype_is_numpy_s(dtype):
    x = np.array([0, 1.5, 200.25], np.float32)
    np.testing.assert_array_equal(braze.jit(lambda x: x.astype(dtype))(x), x.astype(dtype), strict=True)


def test_astype_copies_and_knows_the_short_names():
    x = torch.ones(3)
    results = braze.jit(lambda x: (x.astype("f32").add_(1), x.astype("bf16"), x.astype("f16"), x.to("i8")))(x)
    assert [each.dtype for each in results] == [torch.float32, torch.bfloat16, torch.float16, torch.int8]
    assert (x.tolist(), results[0].tolist()) == ([1, 1, 1], [2, 2, 2])
    for dtype, cause in (("flot32", "no dtype 'flot32'"), ("U8", "lacks"), (">f4", ">f4"), (str, "lacks")):
        with pytest.raises(TypeError, match=cause):
            braze.jit(lambda x, dtype: x.astype(dtype))(x.numpy(), dtype)
    assert braze.jit(lambda x: x.astype("u8"))(x.numpy()).dtype == np.uint64
    results = braze.jit(lambda x: (x.astype("u8"), x.astype("i8")))(x)
    assert [each.dtype for each in results] == [torch.uint8, torch.int8]


@pytest.mark.parametrize("shapes", [[(3, 3), (3,)], [(3,), (3,)], [(2, 3), (3, 4)], [(2, 5, 3), (2, 3, 4)]])
def test_numpy_s_dot(shapes):
    def function(a, b):
        return np.dot(np.dot(a, b), 2.0)

    a, b = (np.random.default_rng(0).random(shape) for shape in shapes)
    np.testing.assert_allclose(braze.jit(function)(a, b), np.asarray(function(a, b)), strict=True)


def test_other_numpy_functions_work_or_are_refused():
    def function(x):
        return np.squeeze(np.swapaxes(np.real(x) - np.imag(x), 0, 2), 1) * np.ndim(x) + np.shape(x)[2]

    x = np.arange(6).reshape(2, 1, 3) * (3 + 1j)
    np.testing.assert_array_equal(braze.jit(function)(x), function(x))
    for name in ("sort", "trim_zeros", "ravel", "cumsum"):
        with pytest.raises(TypeError, match=f"numpy.{name} cannot take a traced value"):
            braze.jit(lambda x, name: getattr(np, name)(x))(x, name)
    for swallowing in (lambda x: np.ascontiguousarray(x) * 2, lambda x: np.sum([x, 1]), lambda x: np.ones(3).dot(x)):
        with pytest.raises(TypeError, match="cannot become a NumPy array"):
            braze.jit(swallowing)(x)
    with pytest.raises(braze.Error, match=r"(?s)iscomplexobj.*complex value.*test_jit\.py"):
        braze.jit(lambda x: x.conj() if np.iscomplexobj(x) else x)(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.sum(x), np.sum(x, 0), np.mean(x, axis=1, keepdims=True), np.prod(x, (0, 1), np.float32)),
        lambda x: (np.max(x, axis=1), np.min(x), np.argmax(x), np.argmin(x, 0), np.any(x > 8, 1), np.all(x > 0)),
        lambda x: (np.var(x), np.std(x, 1, ddof=1), np.diff(x, 0), np.diff(x, 2, 0), np.nan_to_num(x / (x - 1))),
        lambda x: (np.inner(x, x), np.inner(x, x[0]), np.inner(x, 2), np.kron(3, x), np.copy(x) * 2),
        lambda x: (np.asarray(x) * 2, np.asarray(x).sum(0), np.array(x, np.float32), np.asanyarray(x).T),
        lambda x: (np.sum([x, x * x], axis=0), np.mean([x, x * x]), np.array([x, -x])[1], asarray(x).sum()),
        lambda x: (x * 2 if np.isrealobj(x) else x, x if np.iscomplexobj(x) else -x),
    ],
)
def test_numpy_s_functions_have_its_meanings(function):
    x = np.arange(12.0).reshape(3, 4)
    with np.errstate(divide="ignore"):
        for ours, theirs in zip(braze.jit(function)(x), function(x), strict=True):
            np.testing.assert_allclose(ours, theirs, strict=True)
    assert isinstance(np.asarray, types.BuiltinFunctionType)
    assert asarray is np.asarray


@pytest.mark.parametrize(
    "statements",
    [
        "r = x[::-1]; r += y",
        "x[::-1] = y",
        "x[:, ::-1] += x",
        "x[::-1][0] = 7; r = x * 2",
        "r = x[::-1].T[1:]; r *= 3",
        "r = x[::-1]; x[0] = -1",
        "r = x[1:, ::-1][::-1][0]; x += y; r -= 5; x *= 2",
        "r, s = x[::-1], x[:, ::-1]; r[0] = 1; s[:, 0] = 2; r += s",
        "a, b, c = x[::-1]; a += c; r = x[2] + a",
        "r = x[::-1].ravel(); r += 1; x *= 2",
        "r = x[::-1].astype(x.dtype); r += 1",
        "r = x[::-1].reshape(-1); y += 1",
        "r = (x * 2)[::-1]; r[::-1][0] += 1",
        "r = x[::-1].reshape(-1); x += 1",
        "r = x[:, ::-1].reshape(2, 6); r += 1; r = r.sum() + x",
        "r = x[::-1].T.reshape(6, 2); x *= 2",
        "r = (x * 2)[::-1].reshape(3, 2, 2); r += 1",
        "r = np.asarray(x); r += 1; s = np.array(x); s += 1",
    ],
)
def test_reversed_views_are_numpy_s(statements):
    def function(x, y):
        exec(statements, {"np": np}, names := {"x": x, "y": y, "r": x})
        return names["r"]

    ours, theirs = ([np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4) ** 2] for _ in range(2))
    np.testing.assert_array_equal(braze.jit(function)(*ours), function(*theirs))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "statements",
    [
        "r = x[::-1].reshape(3, 2, 2); r += 1",
        "r = x[0, ::-1].reshape(2, 2); x += 1",
        "r = x[::-1, ::-1].reshape(-1); r += 1",
        "r = x[::-1][::-1].reshape(-1); r += 1",
        "r = x * 2; s = r[::-1].reshape(3, 4); s += 1",
        "t = x * 2; r, s = t[::-1].reshape(3, 4), t[::-1].reshape(3, 2, 2); s += 1",
    ],
)
def test_a_write_that_a_reshaped_reversed_view_would_hide_is_refused(statements):
    def function(x):
        exec(statements, {}, names := {"x": x})
        return names["r"]

    with pytest.raises(braze.Error, match=r"reshape .* shares its base's memory"):
        braze.jit(function)(np.arange(12.0).reshape(3, 4))


def test_copies_of_a_conjugate_view_are_refused_only_where_they_are_views(device):
    for copy in (lambda z: z.contiguous(), lambda z: z.reshape(-1), lambda z: z.to(torch.complex128)):

        def function(z, copy=copy):
            return copy(z.conj()).add_(1j) * 2, copy(z.conj()), z.mul_(3)

        ours, theirs = ((torch.arange(6, device=device) * (1 + 2j)).view(2, 3).t() for _ in range(2))
        jitted = braze.jit(function)
        torch.testing.assert_close(jitted(ours), function(theirs))
        with pytest.raises(braze.Error, match="shares its base's memory"):
            jitted(ours.contiguous().to(torch.complex128))


def test_foreach_writes_to_reversed_views():
    x, y = np.arange(4.0), np.arange(4.0)
    braze.jit(lambda x, y: braze._foreach_add_([x[::-1][:2], x[:2], y[::-1]], [y[:2], y[2:], x]))(x, y)
    assert (x.tolist(), y.tolist()) == ([2, 4, 3, 3], [3, 4, 6, 5])


@pytest.mark.parametrize(
    "function",
    [
        lambda z: z.mul_(2 + 1j),
        lambda z: z.imag.add_(1),
        lambda z: z.conj()[1:].add_(1j),
        lambda z: z.conj() + z.mul_(3j),
        lambda z: z.conj().clone().add_(1j) * z.conj().imag.mul_(2),
    ],
)
def test_writes_to_conjugate_views(function, device):
    for view in (lambda z: z, torch.conj):
        ours, theirs = (torch.arange(5, device=device) * (1 + 2j) for _ in range(2))
        expected = function(view(theirs))
        torch.testing.assert_close((braze.jit(function)(view(ours)), ours), (expected, theirs))


def test_writes_to_negative_views(device):
    z = torch.arange(4, device=device) * (1 + 2j)
    negative = z.conj().imag
    assert braze.jit(lambda x: x.add_(1))(negative) is negative
    assert z.imag.tolist() == [-1, 1, 3, 5]
    braze.jit(lambda x: x * 2)(torch.ones(4, device=device), out=negative)
    assert z.imag.tolist() == [-2] * 4
    with pytest.raises(ValueError, match="input 0, which overlaps input 1"):
        braze.jit(lambda x, y: x.add_(1j) + y)(z, z.conj())


def test_numpy_s_conjugate_is_a_copy():
    z = np.array([1 + 2j])
    assert (braze.jit(lambda z: z.conj().add_(1))(z).tolist(), z.tolist()) == ([2 - 2j], [1 + 2j])


def test_an_object_s_attributes_are_followed():
    @dataclasses.dataclass
    class Inner:
        shifts: list

    class Settings:
        power = 1

        def __init__(self):
            self.scale, self.inner, self.table, self.gain = 2.0, Inner([0]), np.ones(2), torch.tensor(1.0)

    def function(x, settings, more):
        traces.append(type(x))
        gain = float(settings.table[1]) * settings.gain.item() * more["gain"].value
        return (x * settings.scale + settings.inner.shifts[0]) ** settings.power * gain

    traces, jitted, x = [], braze.jit(function), np.arange(3.0)
    settings, more = Settings(), {"gain": types.SimpleNamespace(value=1)}
    changes = [
        lambda: None,
        lambda: setattr(settings, "scale", 3.0),
        lambda: settings.inner.shifts.insert(0, 5),
        lambda: setattr(Settings, "power", 2),
        lambda: settings.table.fill(4),
        lambda: settings.gain.mul_(0.5),
        lambda: setattr(more["gain"], "value", -1),
    ]
    for change in changes:
        change()
        for _ in range(2):
            np.testing.assert_array_equal(jitted(x, settings, more), function(x, settings, more))
    assert traces.count(braze.Value) == len(changes)
    compiled, settings.unread = jitted.kernel_count, 1
    jitted(x, settings, more)
    assert jitted.kernel_count == compiled


def test_the_default_dtype_is_pytorch_s(device, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))

    def function(x):
        return x / 3, x.sin(), x * 0.1, x * 1j, x * 1.0 > 2**24

    x, jitted = torch.arange(3, device=device) + 2**24, braze.jit(function)
    ones = braze.jit(lambda n: braze.ones([n]))
    for dtype in (torch.float32, torch.float64, torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        torch.testing.assert_close(jitted(x), function(x))
        assert (ones(2, like=x).dtype, ones(2).dtype) == (dtype, np.float32)
    torch.set_default_dtype(torch.bfloat16)
    for refused in (lambda x: x / 3, lambda x: (x / 3).float()):
        with pytest.raises(braze.Error, match=r"default dtype, which is torch\.bfloat16"):
            braze.jit(refused)(x)
    y = torch.arange(3.0, device=device)
    torch.testing.assert_close(braze.jit(lambda y: y.exp() * 0.5)(y), y.exp() * 0.5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.split(9),
        lambda x: x.split([1]),
        lambda x: x.chunk(1),
        lambda x: x.tensor_split(1),
        lambda x: x.unbind(),
        lambda x: x.unbind(1)[:1],
        lambda x: x[0].shape,
        lambda x: x[0].stride(),
        lambda x: x.shape[1:] + x.shape[:0],
    ],
)
def test_a_list_of_one_is_a_tuple(function):
    x = torch.randn(1, 4)
    jitted = braze.jit(function)
    for _ in range(2):
        got = jitted(x)
        assert type(got) is tuple
        torch.testing.assert_close(got, tuple(function(x)))


def test_unaligned_array():
    x = np.frombuffer(b"\0" + np.arange(99, dtype=np.float32).tobytes(), np.float32, offset=1)
    assert braze.jit(lambda x: x + x[5])(x)[98] == 103


def test_errors_point_at_the_line():
    with pytest.raises(braze.Error, match=r"(?s)test_jit\.py.*y \+ shift"):
        normalise(np.ones((2, 3)), shift=np.ones(4))
    with pytest.raises(TypeError, match="no truth"):
        braze.jit(lambda x: x if x.sum() > 0 else -x)(np.ones(2))
    with pytest.raises(TypeError, match="gradient"):
        normalise(torch.ones(2, requires_grad=True))
    with pytest.raises(braze.Error, match=r"line 2, column 26: %z is not defined here\n.*\n {25}\^"):
        braze.parse("graph(%x : Tensor):\n %y : Tensor = aten::neg(%z)\n return (%y)")


def test_faults_point_at_the_line(device):
    def function(x, index):
        doubled = x * 2
        picked = doubled.gather(0, index)
        return picked + 1

    x, index = torch.ones(3, device=device), torch.tensor([0, 7], device=device)
    jitted, compiled = braze.jit(function), torch.compile(function, backend="braze")
    for call, look_again in ((jitted, jitted.check), (compiled, lambda: compiled(x, index))):
        with pytest.raises(braze.Error, match=r"(?s)test_jit\.py.*doubled\.gather"):
            call(x, index)  # on a GPU the fault is seen only later
            torch.cuda.synchronize()
            look_again()


def test_a_dict_is_given_as_one():
    function = braze.parse(
        'graph(%d : Dict(str, Tensor)):\n %k : str = prim::Constant[value="w"]()\n'
        " %y : Tensor = aten::__getitem__(%d, %k)\n %z : Tensor = aten::neg_(%y)\n return (%y)"
    )
    w = np.ones(1)
    for sign in (-1, 1):
        assert function({"v": np.zeros(2), "w": w}) is w
        assert w.tolist() == [sign]
    with pytest.raises(braze.Error, match="no key 'w'"):
        function({})
    with pytest.raises(TypeError, match="dict"):
        function({"w": {}})


def test_a_repeated_call_checks_as_the_first_does():
    @braze.jit
    def function(x, y):
        return [x + y]

    x = torch.randn(3, dtype=torch.complex64)
    for operand in (x, x, x.conj(), x.conj().imag, x.real):
        torch.testing.assert_close(function(operand, operand), [operand + operand])
    with pytest.raises(braze.Error, match=r"(?s)broadcast.*test_jit\.py.*x \+ y"):
        function(x, x[1:])
    with pytest.raises(TypeError, match="gradient"):
        function(x, x.clone().requires_grad_())
    noise = braze.jit(lambda x: x.rand_like())
    braze.manual_seed(5)
    generator = braze.Generator(5)
    assert all(torch.equal(noise(x.real), noise(x.real, random=generator)) for _ in range(3))


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    function, x = braze.jit(lambda x: x + 1), torch.zeros(1000, device="cuda")
    function(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # which only records work on its own stream
        result = function(x)
    x.fill_(2)
    graph.replay()
    assert (result == 3).all()


def test_text_plan_and_picture():
    x = np.random.default_rng(0).random((3, 40))
    np.testing.assert_array_equal(braze.parse(normalise.text(x))(x), normalise(x))
    plan = normalise.explain(Spec("bf16", [4096, 4096], "cuda"))
    assert [kernel["bytes"] for kernel in plan.kernels] == [4 * 4096 * 4096]
    assert plan.dot.startswith("digraph")
    assert "aten::rsqrt" in repr(plan)


@pytest.mark.parametrize("length", [2, 4])
def test_an_output_mask_of_another_length_is_refused(length):
    def gradients(x, statistic):
        return braze.native_layer_norm_backward(x, x, [8], statistic, statistic, None, None, [True] * length)[0]

    with pytest.raises(braze.Error, match="output_mask"):
        braze.jit(gradients)(torch.ones(3, 8), torch.ones(3, 1))


def test_branch_on_data_is_refused():
    text = "graph(%x : Tensor):\n %c : bool = aten::Bool(%x)\n = prim::If(%c)\n"
    text += "  block0():\n   -> ()\n  block1():\n   -> ()\n return (%x)"
    with pytest.raises(braze.Error, match=r"prim::If.*tensor's data"):
        braze.parse(text)(np.ones(1))


def scheduled(directions, inner=""):
    return braze.jit(lambda x: (x.exp().schedule(inner) + 1).schedule(directions))


def test_a_single_row_takes_directions():
    x = torch.randn(64)
    assert torch.equal(braze.jit(lambda x: x.roll(5, 0).schedule("cut") + 1)(x), x.roll(5, 0) + 1)


def test_edits_start_from_the_heuristic(device):
    x = torch.randn(100003, device=device)
    edited = scheduled(
        "pointwise: inner block, inner thread 64, inner vector 4; "
        "split 0 6; bind 1 unroll; split 2 2; merge 2; reorder 0 2 1 3",
        "compute_at 1",
    )
    assert (
        edited.explain(x).kernels[0]["schedule"]
        == "pointwise staged: inner block 66, inner thread 64, inner unroll 6, inner vector 4"
    )
    assert torch.equal(edited(x), scheduled("")(x))
    assert [cut["reason"] for cut in scheduled("", "cut").explain(x).kernels[1]["cuts"]] == ["its schedule cuts there"]


@pytest.mark.parametrize(
    ("directions", "reason"),
    [
        ("row", "has no reduction"),
        ("pointwise: inner block, inner vector 3", "1, 2, 4, 8 or 16"),
        ("pointwise: inner thread 8", "do not cover"),
        ("pointwise: inner block, inner thread 2048", "1024 threads"),
        ("pointwise phased: inner vector", "1, 2, 4, 8 or 16"),
        ("split 9 2", "expected a loop"),
        ("faster", "expected a family"),
    ],
)
def test_illegal_schedule_is_refused(directions, reason):
    with pytest.raises(braze.Error, match=reason):
        scheduled(directions)(np.ones(5000))
