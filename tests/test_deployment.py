"""Exported files, the disk cache, broken surroundings, and installing."""

import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import BUILD, DATA, ROOT, command, emulated, examples_in, run

import braze

SWISH = DATA / "graphs/swish/graph.ir"
NO_COMPILERS = {"BRAZE_CC": "/nonexistent", "BRAZE_NVRTC": "/nonexistent"}


@pytest.fixture
def swish(tmp_path):
    """Runs the graph with a cache of its own, checks the result, and gives what it said."""

    def call(graph=SWISH, shape=(5, 33), device="cpu", out="out", status=0, **env):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.save(tmp_path / f"{out}.npy", x)
        done = command(
            "run",
            graph,
            tmp_path / f"{out}.npy",
            "--device",
            device,
            "--out",
            tmp_path / out,
            status=status,
            env={"BRAZE_CACHE_DIR": str(tmp_path / "cache"), **env},
        )
        if not status:
            np.testing.assert_allclose(np.load(tmp_path / out / "out0.npy"), x / (1 + np.exp(-x)), rtol=1e-5)
        return done.stderr

    return call


def test_export_runs_without_a_compiler(swish, device, tmp_path):
    command("export", SWISH, "f32[64,64]", "--device", device, "--out", file := tmp_path / "swish.braze")
    for shape in ((64, 64), (3, 7), (1, 300001)):
        assert swish(file, shape, device, **NO_COMPILERS) == ""
    assert swish(file, (), device, **NO_COMPILERS).count("interpreter") <= 1


def test_export_serves_newer_machines(swish, device, tmp_path):
    command(
        "export", SWISH, "f32[64]", "--target=portable", "--target=sm_80", "--out", file := tmp_path / "swish.braze"
    )
    assert swish(file, 64, device, **NO_COMPILERS) == ""


def test_export_checks_the_machine(swish, tmp_path):
    command("export", SWISH, "f32[64]", "--target=avx512", "--out", file := tmp_path / "swish.braze")
    assert "interpreter" in swish(file, 64, BRAZE_CPU="portable", **NO_COMPILERS)
    assert "interpreter" in swish(file, 64, "cuda", **emulated() | NO_COMPILERS)


def test_export_from_python(tmp_path):
    function = braze.jit(lambda x, n: x.softmax(-1) * n, options="relaxed")
    function.export(tmp_path / "f.braze", (braze.Spec("f32", [8, 40]), 2))
    braze.jit(lambda x: x.softmax(0)).export(
        tmp_path / "long.braze", (braze.Spec("f32", [1], "cuda"),), targets=["sm_80"]
    )
    x = torch.randn(3, 50)
    torch.testing.assert_close(braze.load(tmp_path / "f.braze")(x, 3), x.softmax(-1) * 3)
    whole = (tmp_path / "f.braze").read_bytes()
    for damaged in (
        whole[:-1],
        whole[:12],
        whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:],
        whole[:8] + b"\2" + whole[9:],
    ):
        (tmp_path / "f.braze").write_bytes(damaged)
        with pytest.raises(braze.Error, match="damaged"):
            braze.load(tmp_path / "f.braze")


def test_general_kernels_serve_every_size(device, tmp_path):
    function = braze.jit(lambda x, y: (x.sum(0), x.amax(1), (x + y).softmax(-1)))
    function.export(tmp_path / "f.braze", (braze.Spec("f32", [4, 4], device), braze.Spec("f32", [4], device)))
    for shape in ((1, 5000), (5000, 1), (1, 1), (777, 1024), (3, 100001), (40000, 7)):
        x, y = torch.randn(shape), torch.randn(shape[1])
        np.save(tmp_path / "x.npy", x.numpy())
        np.save(tmp_path / "y.npy", y.numpy())
        words = ("run", "f.braze", "x.npy", "y.npy", "--out=.", "--device", device)
        assert command(*words, cwd=tmp_path, env=NO_COMPILERS | {"BRAZE_CACHE_DIR": "/dev/full/none"}).stderr == ""
        for index, expected in enumerate((x.double().sum(0), x.amax(1), (x + y).softmax(-1))):
            np.testing.assert_allclose(
                np.load(tmp_path / f"out{index}.npy"), expected, rtol=1e-4, atol=1e-4 * (not index)
            )


def test_tuning_is_remembered_and_changes_no_input(device, tmp_path, monkeypatch):
    def function(x, y):
        return x.mul_(2), y.softmax(-1), y.sum(0), y.t() + x

    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    x, y = torch.randn(3000, 200, device=device), torch.randn(200, 3000, device=device)
    first, second, plain = (braze.jit(function, options=options) for options in ("tune", "tune", ""))
    for each in (first, second, plain):
        torch.testing.assert_close(each(x.clone(), y), function(x.clone(), y), rtol=1e-5, atol=1e-4)
    assert first.kernel_count > second.kernel_count == plain.kernel_count
    assert first.explain(x, y).kernels == second.explain(x, y).kernels


def test_format_1_still_opens(swish):
    swish(DATA / "swish-format-1.braze")


def test_cache_is_used_and_mended(swish, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: swish(out=f"out{i}"), range(8)))
    (entry,) = (tmp_path / "cache").iterdir()
    whole, written = entry.read_bytes(), entry.stat().st_ino
    swish()
    assert entry.stat().st_ino == written
    for damaged in (whole[:-9], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:], b""):
        entry.write_bytes(damaged)
        swish()
        assert len(entry.read_bytes()) == len(whole) and entry.read_bytes() != damaged
    settings = {"env": {"BRAZE_CACHE_DIR": str(tmp_path / "cache")}}
    assert "1 kernels" in command("cache", **settings).stdout
    assert "0 kernels" in command("cache", "--clear", **settings).stdout
    swish(BRAZE_CACHE_LIMIT="0")
    assert not any((tmp_path / "cache").iterdir())


def test_cache_that_others_can_write_is_not_used(swish, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    swish()
    assert not any((tmp_path / "cache").iterdir())
    assert "another user can write" in command("doctor", env={"BRAZE_CACHE_DIR": str(tmp_path / "cache")}).stdout


def test_cache_that_cannot_be_written(swish):
    for folder in ("/proc/self", "/dev/full/braze"):
        assert swish(BRAZE_CACHE_DIR=folder) == ""


def test_broken_compiler(swish, tmp_path):
    assert "BRAZE_CC" in swish(**NO_COMPILERS)
    for name, script, status, cause in (
        ("failing", "echo no luck; exit 1", 1, "no luck"),
        ("killing", 'kill -9 "$PPID"', -9, ""),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        assert cause in swish(BRAZE_CC=str(tmp_path / name), TMPDIR=str(tmp_path), status=status)
    assert swish() == ""


def test_broken_gpu(swish):
    assert "no CUDA driver" in swish(device="cuda", status=1, BRAZE_CUDA_DRIVER="/nonexistent")
    assert "NVRTC was not found" in swish(device="cuda", status=1, **emulated() | NO_COMPILERS)
    assert "out of memory" in swish(device="cuda", status=1, **emulated(EMULATED_MEMORY="100"))
    swish(device="cuda", **emulated())


@pytest.mark.gpu
def test_gpu_memory_exhausted():
    function = braze.jit(lambda x, n: x.expand([n]) + 1)
    with pytest.raises(torch.OutOfMemoryError):
        function(torch.ones(1, device="cuda"), 1 << 38)
    assert function(torch.ones(1, device="cuda"), 3).sum() == 6


def test_installed_tree_can_be_moved(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = shutil.move(tmp_path / "first", tmp_path / "moved")
    dlpack = Path(torch.__file__).parent / "include/ATen"
    run(
        "cmake",
        "-S",
        ROOT / "tests/install",
        "-B",
        tmp_path / "user",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DDLPACK={dlpack}",
    )
    run("cmake", "--build", tmp_path / "user")
    run(tmp_path / "user/from_cpp")
    (library,) = prefix.glob("lib*/**/libbraze.so.1")
    flags = run(
        "pkg-config", "--cflags", "--libs", "braze", env={"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    ).stdout.split()
    run("cc", ROOT / "examples/bias_gelu_dropout.c", *flags, "-lm", "-o", tmp_path / "user/by_hand")
    for program in ("from_c", "by_hand"):
        run(
            tmp_path / "user" / program,
            ROOT / "examples/bias_gelu_dropout.ir",
            env={"LD_LIBRARY_PATH": str(library.parent)},
        )
    assert all(
        line.split()[-1].startswith("bz_") for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()
    )
    assert (prefix / "share/man/man1/braze.1").read_text().startswith(".TH")
    check_licences(prefix / "share/doc/braze")


def check_licences(folder):
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    comment = (ROOT / "src/runtime/mtgp_parameters.c").read_text().partition("*/")[0]
    notice = comment[comment.index("Copyright") :].replace("*", "").split()
    assert (folder / "NOTICE").read_text().replace("*", "").split()[-len(notice) :] == notice


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip_install(way, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    if way == "wheel":
        run(sys.executable, "-m", "build", ROOT, "--outdir", tmp_path)
    run(
        tmp_path / "venv/bin/pip",
        "install",
        *(tmp_path.glob("*abi3*.whl") if way == "wheel" else [f"git+file://{ROOT}"]),
    )
    assert run(
        tmp_path / "venv/bin/python",
        "-c",
        examples_in(ROOT / "README.md", "python")[0],
        cwd=tmp_path,
        env={"PYTHONPATH": ""},
    ).stdout
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    check_licences(next(packages.glob("braze*.dist-info/licenses")))
    (packages / "nvidia").symlink_to(Path(torch.__file__).parents[1] / "nvidia")  # as the extra `cuda` would
    for words in ([tmp_path / "venv/bin/braze"], [tmp_path / "venv/bin/python", "-m", "braze"]):
        settings = {"cwd": tmp_path, "env": {"PYTHONPATH": "", "CUDA_HOME": "/nonexistent"}}
        assert "NVRTC: version" in run(*words, "doctor", **settings).stdout
        assert "no command 'fly'" in run(*words, "fly", status=2, **settings).stderr


def test_nvrtc_follows_the_driver(tmp_path):
    """With pip's packages for both CUDA 12 and 13, as the extra `cuda` installs them. These only tell their version."""
    names = re.findall(r"\bnvrtc[A-Z]\w+", (ROOT / "tests/emulator/nvrtc.c").read_text())
    others = "".join(f"void {name}(void) {{}}\n" for name in {*names} - {"nvrtcVersion"})
    for major, folder in ((12, "cuda_nvrtc"), (13, "cu13")):
        (library := tmp_path / f"nvidia/{folder}/lib/libnvrtc.so.{major}").parent.mkdir(parents=True)
        source = f"{others}int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = 77; return 0; }}"
        run("cc", "-xc", "-", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, input=source)
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import braze; print(braze.doctor())"
    for major in (12, 13):
        source = f"int cuDriverGetVersion(int *version) {{ *version = {major}000; return 0; }}"
        emulator, driver = emulated()["BRAZE_CUDA_DRIVER"], tmp_path / f"driver{major}.so"
        run("cc", "-shared", "-fPIC", "-Wl,--no-as-needed", emulator, "-xc", "-", "-o", driver, input=source)
        report = run(sys.executable, "-c", script, env={"BRAZE_CUDA_DRIVER": str(driver)}).stdout
        assert f"NVRTC: version {major}.77" in report
