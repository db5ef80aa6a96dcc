"""The Python front end, and hand-written schedules."""

import numpy as np
import pytest
import torch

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
