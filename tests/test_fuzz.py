"""libFuzzer on each reader: a short seeded run, or with `--whole` ten minutes."""

import shutil

import pytest
from conftest import BUILD, DATA, ROOT, command, run

FLAGS = [
    "-std=c11",
    "-g",
    "-O1",
    "-D_GNU_SOURCE",
    f"-I{ROOT}/include",
    f"-I{ROOT}/src",
    "-fsanitize=fuzzer,address,undefined",
    "-fno-sanitize-recover=all",
]


def test_readers(tmp_path, request):
    if not shutil.which("clang"):
        pytest.skip("libFuzzer comes with clang")
    sources = [
        *ROOT.glob("src/*/*.c"),
        BUILD / "embedded.c",
        ROOT / "cli/npy.c",
        ROOT / "cli/support.c",
        ROOT / "tests/fuzz/targets.c",
    ]
    # With no -fopenmp the one parallel region is serial, and GCC's runtime answers the rest.
    shutil.copy(run("gcc", "-print-file-name=include/omp.h").stdout.strip(), tmp_path)
    openmp = [
        f"-isystem{tmp_path}",
        "-D__malloc__(...)=",
        run("gcc", "-print-file-name=libgomp.so").stdout.strip(),
    ]
    run("clang", *FLAGS, *sources, *openmp, "-lm", "-o", tmp_path / "fuzz")
    command(
        "export",
        ROOT / "examples/bias_gelu_dropout.ir",
        "f32[1]",
        "f32[1]",
        "--device=cpu",
        "--out",
        tmp_path / "small.braze",
    )
    seeds = {
        "text": DATA.glob("graphs/*/graph.ir"),
        "npy": DATA.glob("graphs/*/in0.npy"),
        "state": [],
        "export": [tmp_path / "small.braze"],
    }
    for target, files in seeds.items():
        (corpus := tmp_path / target).mkdir()
        for number, path in enumerate(sorted(files)):
            shutil.copy(path, corpus / str(number))
        length = "-max_total_time=600" if request.config.getoption("whole") else "-runs=3000"
        run(
            tmp_path / "fuzz",
            corpus,
            "-seed=1",
            length,
            "-timeout=60",
            "-rss_limit_mb=8000",
            env={"FUZZ_TARGET": target},
            cwd=tmp_path,
        )
