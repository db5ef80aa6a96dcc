"""Runs the C test programs."""

import os
import shutil
import sys

import pytest
from conftest import BUILD, DATA, command, emulated, run

ADDRESS = BUILD / "address"


@pytest.mark.parametrize("turn", range(6))
def test_random_programs_on_the_cpu_and_the_emulator(turn):
    """Half of them on machines so small that the choices for large sizes are made."""
    machines = {
        "BRAZE_CPU": ("avx512", "avx2", "portable")[turn % 3],
        "EMULATED_CAPABILITY": ("80", "89", "90")[turn // 2],
        "BRAZE_SHRINK": ("1", "64")[turn % 2],
    }
    run(ADDRESS / "tests/property", 20 * turn, 20, "cpu", "cuda", env=emulated(ADDRESS, **machines))


@pytest.mark.gpu
@pytest.mark.parametrize("turn", range(16))
def test_random_programs_on_the_card(turn):
    run(
        BUILD / "tests/property",
        50 * turn,
        50,
        "cuda",
        env=os.environ | {"BRAZE_SHRINK": ("1", "16", "1", "64")[turn % 4]},
    )


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_every_family_is_clean_on_the_card(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"]
    run(*sanitizer, BUILD / "tests/property", 0, 30, "cuda")
    run(*sanitizer, BUILD / "tests/families")


def test_every_family_is_clean_on_the_emulator():
    run(ADDRESS / "tests/families", env=emulated(ADDRESS))


@pytest.mark.parametrize(
    ("build", "case"),
    [
        ("thread", "threads"),
        ("address", "threads"),
        ("address", "builder"),
        ("address", "allocations"),
        ("address", "callbacks"),
        ("address", "held"),
        (".", "fork"),
        (".", "memory"),
    ],
)
def test_embedding(build, case):
    # The thread sanitizer needs the address layout that it expects.
    run(*["setarch", "-R"] * (build == "thread"), BUILD / build / "tests/embedding", case)


def test_a_child_that_first_loads_braze_after_its_parent_used_openmp():
    script = """
import os, signal, torch
x = torch.ones(1 << 23) * 2
if not os.fork():
    signal.alarm(60)
    import braze
    os._exit(int(braze.jit(lambda x: (x + 1).amax())(x.numpy())))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""
    run(sys.executable, "-c", script, env={"OMP_NUM_THREADS": "2"})


def test_a_compiler_that_links_no_vector_math(tmp_path):
    """As one does whose own C library is older than the system's."""
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/bash\nexec cc "${@/#-lm/-w}"\n')
    compiler.chmod(0o755)
    script = "import braze, numpy; print(braze.jit(lambda x: x.erfc())(numpy.ones(999))[0])"
    assert run(sys.executable, "-c", script, env={"BRAZE_CC": str(compiler)}).stdout.startswith("0.157299207")


def test_a_card_that_is_newer_than_nvrtc_and_a_new_nvrtc(tmp_path):
    case = DATA / "graphs/swish"
    for count, minor in ((1, "0"), (1, "0"), (2, "1")):
        env = emulated(EMULATED_CAPABILITY="130", EMULATED_NVRTC_MINOR=minor, BRAZE_CACHE_DIR=str(tmp_path / "cache"))
        command("run", case / "graph.ir", case / "in0.npy", "--device=cuda", "--out", tmp_path, env=env)
        assert len(list((tmp_path / "cache").iterdir())) == count
