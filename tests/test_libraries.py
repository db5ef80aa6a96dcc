"""Large products, convolutions and attention through libraries, against PyTorch."""

import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import command, emulated
from test_gpu_products import whole
from test_products import assert_near, wide

import braze

SHRINK = 1024  # so that these sizes count as large
PRODUCTS = {
    "linear": (lambda ops, x, w, bias: ops.linear(x, w, bias), (3, 30, 70), (67, 70), (67,)),
    "a batch by a matrix": (lambda ops, x, w: x.transpose(0, 1) @ w, (20, 5, 64), (64, 72)),
    "a matrix by a batch": (lambda ops, x, w: x @ w.mT, (70, 64), (2, 3, 66, 64)),
    "batches that broadcast": (lambda ops, x, w: x[..., 1:] @ w, (2, 1, 65, 65), (1, 3, 64, 67)),
    "einsum": (lambda ops, a, b: ops.einsum("ibkj,jbkln->nibl", [a, b]), (64, 2, 8, 9), (9, 2, 8, 8, 9)),
    "baddbmm": (lambda ops, c, a, b: c.baddbmm(a, b, beta=2, alpha=-1), (2, 1, 64), (2, 66, 64), (2, 64, 64)),
}
CONVOLUTIONS = [
    ("conv2d", (2, 3, 13, 11), (16, 3, 3, 5), ([2, 1], [1, 2], [1, 2], 1)),
    ("conv2d", (1, 16, 9, 9), (24, 8, 3, 3), (1, "same", 1, 2)),
    ("conv1d", (2, 10, 40), (12, 10, 3), (2, 1, 1, 1)),
]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_large_products(on_gpu, name, dtype):
    product, *sizes = PRODUCTS[name]
    inputs = [whole(*each, dtype=dtype) for each in sizes]
    (got,), plan = on_gpu(lambda *inputs: product(braze, *inputs), *inputs, shrink=SHRINK)
    assert torch.equal(got.double(), product(F if name == "linear" else torch, *map(wide, inputs)))
    assert plan.count("product: ") == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("name", "images", "filters", "settings"), CONVOLUTIONS)
def test_dense_convolutions(on_gpu, name, images, filters, settings, dtype):
    def convolve(ops, x, w, bias):
        return getattr(ops, name)(x[..., 1:], w, bias, *settings)

    inputs = [whole(*each, dtype=dtype) for each in (images, filters, filters[:1])]
    (got,), plan = on_gpu(lambda *inputs: convolve(braze, *inputs), *inputs, shrink=SHRINK)
    assert torch.equal(got.double(), convolve(F, *map(wide, inputs)))
    assert "convolution: " in plan


def test_padding_on_one_side_is_no_work_for_cudnn(on_gpu):
    x, w = whole(2, 8, 12, 12), whole(24, 8, 2, 4)
    (got,), _ = on_gpu(lambda x, w: braze.conv2d(x, w, None, 1, "same"), x, w, shrink=SHRINK)
    assert torch.equal(got, F.conv2d(F.pad(x, (1, 2, 0, 1)), w))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.float32, 1e-5)], ids=str)
def test_attention_with_many_queries(on_gpu, dtype, tolerance):
    def attend(ops, *inputs):
        return ops.scaled_dot_product_attention(*(x.transpose(1, 2) for x in inputs), None, 0.0, True)

    inputs = [torch.randn(2, 33, 2, 64).to(dtype) for _ in range(3)]
    (got,), plan = on_gpu(lambda *inputs: attend(braze, *inputs), *inputs, shrink=SHRINK)
    torch.testing.assert_close(got.double(), attend(F, *map(wide, inputs)), rtol=0, atol=tolerance)
    assert plan.count("product: ") == 2


def block(ops, x, filters, weights):
    return ops.conv2d(x, filters, None, 1, 1).flatten(2).mT @ weights


@pytest.mark.parametrize(("missing", "products"), [(["CUDNN"], 2), (["CUDNN", "CUBLAS"], 0)])
def test_without_a_library_the_answer_is_the_same_and_it_is_said(on_gpu, missing, products):
    inputs = [torch.randn(2, 8, 9, 9), torch.randn(32, 8, 3, 3) / 8, torch.randn(32, 40) / 6]
    hidden = {f"BRAZE_{name}": "absent.so" for name in missing}
    (got,), plan = on_gpu(lambda *inputs: block(braze, *inputs), *inputs, shrink=SHRINK, **hidden)
    assert_near(got, block(F, *map(wide, inputs)))
    assert plan.count("product: ") == products
    assert on_gpu.warnings.count("was not found") == 1
    assert f"BRAZE_{missing[-1]}" in on_gpu.warnings


@pytest.mark.parametrize("missing", [[], ["CUDNN"], ["CUDNN", "CUBLAS"]])
def test_a_file_has_the_kernels_for_whichever_libraries_are_found(tmp_path, missing):
    inputs = [whole(2, 8, 9, 9), whole(32, 8, 3, 3), whole(32, 40)]
    (tmp_path / "block.ir").write_text(
        """graph(%x : Float(2, 8, 9, 9), %f : Float(32, 8, 3, 3), %w : Float(32, 40)):
  %y : Tensor = aten::conv2d(%x, %f)
  %two : int = prim::Constant[value=2]()
  %flat : Tensor = aten::flatten(%y, %two)
  %rows : Tensor = aten::mT(%flat)
  %z : Tensor = aten::matmul(%rows, %w)
  return (%z)"""
    )
    files = [f"{index}.npy" for index in range(len(inputs))]
    for file, tensor in zip(files, inputs, strict=True):
        np.save(tmp_path / file, tensor.numpy())
    env = emulated(BRAZE_SHRINK=str(SHRINK))
    command("export", "block.ir", *files, "--target=sm_90", "--out=block.braze", cwd=tmp_path, env=env)
    env |= {f"BRAZE_{name}": "absent.so" for name in ["NVRTC", *missing]} | {"BRAZE_CACHE_DIR": str(tmp_path / "cache")}
    done = command("run", "block.braze", *files, "--device=cuda", "--out=.", cwd=tmp_path, env=env)
    assert "interpreter" not in done.stderr
    assert np.array_equal(np.load(tmp_path / "out0.npy"), F.conv2d(*inputs[:2]).flatten(2).mT @ inputs[2])


needs_onednn = pytest.mark.skipif(platform.machine() != "x86_64", reason="pip has no oneDNN for this CPU")


@needs_onednn
@pytest.mark.parametrize("turned", [(False, False), (True, False), (False, True)])
def test_a_cpu_s_large_products(turned):
    def products(a, b, c):
        return braze.linear(a[0], b[0].T, c[0, 0]), c.baddbmm(a, b, beta=-2, alpha=3), a[..., 1:] @ b[:, 1:]

    a, b, c = whole(2, 531, 131), whole(2, 131, 601), whole(2, 531, 601)
    a, b = (x.mT.contiguous().mT if turn else x for x, turn in zip((a, b), turned, strict=True))
    function, expected = braze.jit(products), (a[0] @ b[0] + c[0, 0], 3 * a @ b - 2 * c, a[..., 1:] @ b[:, 1:])
    torch.testing.assert_close(function(a, b, c), expected, rtol=0, atol=0)
    assert str(function.explain(a, b, c)).count("product: ") == 3


@needs_onednn
def test_a_cpu_s_product_has_the_same_bits_on_any_cores_and_says_if_the_library_is_missing(tmp_path):
    (tmp_path / "mm.ir").write_text("graph(%a : Tensor):\n %b : Tensor = aten::mm(%a, %a)\n return (%b)")
    np.save(tmp_path / "a.npy", a := torch.randn(700, 700).numpy())
    results = []
    for env in {"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "3"}, {"BRAZE_ONEDNN": "absent.so"}:
        done = command("run", "mm.ir", "a.npy", "--device=cpu", "--out=.", cwd=tmp_path, env=env)
        assert ("libdnnl was not found" in done.stderr) == ("BRAZE_ONEDNN" in env)
        results.append(np.load(tmp_path / "out0.npy"))
        np.testing.assert_allclose(results[-1], a.astype(float) @ a, atol=1e-3)
    assert np.array_equal(*results[:2])
