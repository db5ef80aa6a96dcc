"""Runs the C test programs."""

import shutil

import pytest
from conftest import BUILD, emulated, run

ADDRESS = BUILD / "address"


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_programs_on_the_cpu_and_the_emulator(first):
    machines = {
        "BRAZE_CPU": ("avx512", "avx2", "portable")[first // 20 % 3],
        "EMULATED_CAPABILITY": "80" if first == 0 else "90",
    }
    run(ADDRESS / "tests/property", first, 20, "cpu", "cuda", env=emulated(ADDRESS, **machines))


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 800, 50))
def test_random_programs_on_the_card(first):
    run(BUILD / "tests/property", first, 50, "cuda")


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
        (".", "fork"),
        (".", "memory"),
    ],
)
def test_embedding(build, case):
    # The thread sanitizer needs the address layout that it expects.
    run(*["setarch", "-R"] * (build == "thread"), BUILD / build / "tests/embedding", case)
