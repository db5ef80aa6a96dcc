import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
DATA = ROOT / "tests/data"
GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# Of the op table. OpInfo's samples test these, with their gradients.
COLLECTIVE_FAMILIES = (
    "Scans",
    "Order",
    "Searches and sampling",
    "Indexed writes",
    "Embeddings",
    "Pooling",
    "Folding",
    "Resampling",
    "Grids",
    "Convolutions",
)

os.environ.setdefault("BRAZE_CACHE_DIR", str(BUILD / "test-cache"))
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(BUILD / "test-graph-cache"))
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores, and waiting threads must not spin
    os.environ["OMP_WAIT_POLICY"] = "passive"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="every OpInfo sample and long fuzzing, not a seeded slice")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture
def small_machine(monkeypatch):
    """On which a test's sizes count as large."""
    monkeypatch.setenv("BRAZE_SHRINK", "16")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch._dynamo.reset()


def emulated(build=BUILD, **settings):
    """The environment in which this build's programs see the emulator as their GPU."""
    library = str(build / "tests/libemulator.so")
    return dict.fromkeys(("BRAZE_CUDA_DRIVER", "BRAZE_NVRTC", "BRAZE_CUBLAS", "BRAZE_CUDNN"), library) | settings


def run(*words, status=0, env=None, **more):
    """Runs a command with these additions to the environment, and checks its exit status."""
    done = subprocess.run(
        [str(word) for word in words],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
        **more,
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done


def examples_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def command(*words, **more):
    return run(BUILD / "braze", *words, **more)


@pytest.fixture(params=["emulator", pytest.param("card", marks=pytest.mark.gpu)])
def on_gpu(request, tmp_path):
    """Gives the results of a function, as the command computes them, and its plan."""
    import braze

    def call(function, *inputs, options="", shrink=1, **settings):
        (tmp_path / "program.ir").write_text(braze.jit(function).text(*inputs))
        for index, tensor in enumerate(inputs):
            np.save(tmp_path / f"{index}.npy", tensor.numpy())
        words = ["program.ir", *(f"{i}.npy" for i in range(len(inputs))), "--device=cuda", f"--options={options}"]
        env = (emulated() if request.param == "emulator" else {}) | {"BRAZE_SHRINK": str(shrink)} | settings
        for old in tmp_path.glob("out*.npy"):
            old.unlink()
        call.warnings = command("run", *words, "--out=.", cwd=tmp_path, env=env).stderr
        results = [np.load(tmp_path / f"out{i}.npy") for i in range(len([*tmp_path.glob("out*.npy")]))]
        return [*map(torch.from_numpy, results)], command("explain", *words, cwd=tmp_path, env=env).stdout

    return call
