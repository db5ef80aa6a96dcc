"""What the generated kernels look like, and how many there are."""

import graphlib
import re

import numpy as np
import op_page
import pytest
import torch
from conftest import BUILD, ROOT, command, run
from torch._subclasses.fake_tensor import FakeTensorMode

import braze
from braze import Spec


def code_of(function, *arguments, **keywords):
    return re.sub(r"/\*.*?\*/", "", function.source(*arguments, **keywords), flags=re.DOTALL)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_constants_and_float_forms(target):
    @braze.jit
    def function(x):
        return [
            getattr(braze, name)(*[x * 1.282549830161864] * (1 + (name in op_page.BINARY)))
            for name in op_page.FUNCTIONS
        ]

    assert "F64(1.282549830161864)" in code_of(function, Spec("f64", [4096], target))
    single = code_of(function, Spec("f32", [4096], target))
    assert "F32(1.2825499f)" in single
    assert not re.findall(r"\b(?:double|f64|F64)\b", single)
    assert not re.findall(rf"(?:\b|__builtin_)(?:{'|'.join(op_page.FUNCTIONS)})\(", single)


def test_constant_arrives_bit_for_bit(device):
    assert (
        braze.jit(lambda x: x * 1.282549830161864)(torch.ones(9, dtype=torch.float64, device=device))[8].item()
        == 1.282549830161864
    )


def test_a_thousand_sizes_share_eight_kernels(device):
    function, sizes = braze.parse((ROOT / "examples/bias_gelu_dropout.ir").read_text()), np.random.default_rng(0)
    for rows, columns in sizes.integers(2, 1500, (1000, 2)).tolist():
        function(torch.zeros(rows // 8 + 2, columns, device=device), torch.zeros(columns, device=device))
    assert function.kernel_count <= 8


def test_names_stay_text():
    name = "x.\u00e9_1"
    function = braze.parse(
        f'graph(%{name} : Tensor):\n %s : str = prim::Constant[value="*/ #error"]()\n'
        f" %int : Tensor = aten::neg(%{name})\n return (%int)"
    )
    assert function(np.ones(3))[0] == -1
    assert "error" not in function.source(np.ones(3))


def assert_all_in_registers(name, text, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    for kernel in text.split("/* ==== kernel")[1:]:
        if architecture == "sm_80" and "__cluster_dims__" in kernel:  # test_deployment.py builds that card's own plan
            continue
        program = nvrtc.nvrtcCreateProgram(f"/*{kernel}".encode(), b"kernel.cu", 0, [], [])[1]
        options = [
            f"-arch={architecture}".encode(),
            b"--std=c++17",
            b"--fmad=false",
            b"--ptxas-options=-v",
            b"--no-cache",
        ]
        nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert b"0 bytes stack frame, 0 bytes spill stores" in log, f"{name}: {log.decode()}"


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_workloads_compile_without_spills(architecture):
    import latency
    import workloads

    for name, (_, make) in workloads.WORKLOADS.items():
        with FakeTensorMode():
            function, inputs = make(workloads.Maker("cuda"))
        text = braze.parse(latency.text_of(function, inputs)).source(
            *(Spec(each.dtype, each.shape, "cuda") for each in inputs)
        )
        assert_all_in_registers(name, text, architecture)


@pytest.mark.parametrize("weights", ["bf16", "f32", "f64"])
def test_a_shifted_vector_stays_in_registers(weights):
    function = braze.jit(lambda x, weight: (x * weight[1:]).to(x.dtype))
    text = function.source(Spec("bf16", [8192, 4096], "cuda"), Spec(weights, [4097], "cuda"))
    assert_all_in_registers(weights, text, "sm_90")


def test_planning_limits(tmp_path):
    """Wide, deep and tangled programs are cut, not refused."""
    many = [np.full(70, i, np.float32) for i in range(700)]
    assert braze.jit(lambda *xs: sum(xs))(*many)[69] == sum(range(700))

    @braze.jit
    def deep(x):
        for _ in range(5000):
            x = x.flip(0) + 1
        return x

    assert 1 < len(deep.explain(Spec("f32", [4096], "cuda")).kernels) < 2000
    (tmp_path / "graph.ir").write_text(
        "graph(%x : Tensor):\n %n : int = prim::Constant[value=99999999999]()\n %t : bool = prim::Constant[value=1]()\n"
        " = prim::Loop(%n, %t)\n  block0(%i : int):\n   -> (%t)\n return (%x)"
    )
    assert "more than" in command("explain", tmp_path / "graph.ir", "f32[4]", status=1).stderr


@pytest.mark.parametrize("steps", [5, 12])
def test_stencil_steps_on_a_crop(steps, device):
    def function(x):
        for _ in range(steps):
            x = (x.roll(1, 1) + x.roll(-1, 0)) * 0.5
        return x

    x = torch.randn(64, 256, device=device)[:, :200]
    assert torch.equal(braze.jit(function)(x), function(x))


def test_long_functions_are_not_copied_without_end(device):
    def function(x):
        for _ in range(1000):
            x = x.tanh()
        return x

    x, fused = torch.randn(10_000, device=device), braze.jit(function)
    torch.testing.assert_close(fused(x), function(x))
    for kernel in fused.source(x).split("/* ==== kernel"):
        assert kernel.count("tanh") < 300 and kernel.count("= tanh") < 100


def test_dependencies_point_one_way():
    rooms = re.findall(r"`src/(\w+)/`", (ROOT / "docs/architecture.md").read_text().partition("## Adding")[0])
    assert {*rooms} == {path.name for path in (ROOT / "src").iterdir()}
    for path in ROOT.glob("src/*/*"):
        used = set(re.findall(r'#include "(\w+)/', path.read_text()))
        assert used <= set(rooms[rooms.index(path.parent.name) :]), path


@pytest.mark.parametrize("gathers", [False, True])
def test_a_chained_product_loads_nothing_before_it_waits(gathers):
    @braze.jit
    def function(x, weights, chosen):
        return (x * x.square().mean().rsqrt()) @ (weights[chosen] if gathers else weights).T

    inputs = Spec("bf16", [1, 2048], "cuda"), Spec("bf16", [4096, 2048], "cuda"), Spec("i64", [4096], "cuda")
    kernels = [kernel.split("\n}")[0] for kernel in code_of(function, *inputs).split("__global__")[1:]]
    before, after = kernels[-1].split("wait_for_earlier_kernels();")
    assert all("let_next_kernel_start();" in kernel for kernel in kernels)
    assert ("prefetch(" in before) != gathers
    assert not re.search("load|gather", before) and "load" in after


@pytest.mark.parametrize("width", [16, 64, 2048])
def test_a_gpu_s_thin_layers_share_one_kernel(width):
    @braze.jit
    def function(x, *weights):
        for weight in weights:
            x = braze.gelu(x @ weight.T)
        return x

    code = code_of(function, Spec("f32", [4, width], "cuda"), *[Spec("f32", [width, width], "cuda")] * 4)
    bodies = [re.sub(r"\w*_v(\d)", r"v\1", kernel.split("\n}")[0]) for kernel in code.split("__global__")[1:]]
    assert len(set(bodies)) == 1


def test_no_files_call_each_other_in_a_circle():
    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("src/*/*.c")}
    owners, needs = {}, {}
    for source in sources:
        (compiled,) = BUILD.glob(f"CMakeFiles/*/{source}.o")
        symbols = [line.split()[-2:] for line in run("nm", "--extern-only", compiled).stdout.splitlines()]
        owners |= {name: source for kind, name in symbols if kind != "U"}
        needs[source] = [name for kind, name in symbols if kind == "U"]
    calls = {source: {owners[name] for name in names if name in owners} for source, names in needs.items()}
    assert {*graphlib.TopologicalSorter(calls).static_order()} == sources


@pytest.mark.parametrize("rounds", [16, 16.5])
def test_draws_in_eager_s_layout_are_reduced_without_being_stored(rounds):
    function, random = braze.jit(lambda x: (x.rand_like() < x.rand_like()).sum()), braze.Random((1, 0), 270336)
    kernels = function.explain(Spec("f32", [int(rounds * 4 * 270336)], "cuda"), random=random).kernels
    assert [kernel["family"] for kernel in kernels] == ["row", "row"]
