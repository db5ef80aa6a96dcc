"""Graphs as PyTorch prints them, through the command, against the results that eager PyTorch gave.

A folder has graph.ir, inN.npy, outN.npy, and afterN.npy for an input that changes. `random` marks a graph that
draws, and `refused` holds a word of the error for text that cannot run.
"""

import json

import numpy as np
import pytest
from conftest import BUILD, DATA, GPU, command, emulated, run

CASES = sorted(path.parent for path in DATA.glob("graphs/*/graph.ir"))
WAYS = {
    "cpu": (BUILD, ["--device=cpu"], {}),
    "avx2": (BUILD, ["--device=cpu"], {"BRAZE_CPU": "avx2"}),
    "portable": (BUILD, ["--device=cpu"], {"BRAZE_CPU": "portable"}),
    "interpreter": (BUILD, ["--device=cpu", "--options=interpret"], {}),
    "emulator": (BUILD / "address", ["--device=cuda"], emulated(BUILD / "address", ASAN_OPTIONS="detect_leaks=0")),
    "cuda": (BUILD, ["--device=cuda"], {}),
}


def inputs_of(case):
    return [case / "graph.ir", *sorted(case.glob("in*.npy"), key=lambda path: int(path.stem[2:]))]


def results(case, way, out, seed=1):
    build, flags, env = WAYS[way]
    run(build / "braze", "run", *inputs_of(case), "--out", out, "--seed", seed, *flags, env=env)
    return {path.name: np.load(path) for path in sorted(out.glob("*.npy"))}


def assert_close(case, got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    narrow = any(word in case.name for word in ("half", "bfloat16", "large_mean")) or expected.dtype == np.float16
    six_digits = "value={" in (case / "graph.ir").read_text() or np.finfo(expected.dtype).bits < 64
    tolerance = 2e-2 if narrow else 5e-5 if six_digits else 1e-10
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)]).astype(np.float64)
    np.testing.assert_allclose(
        got.astype(complex), expected.astype(complex), tolerance, tolerance * np.median(sizes) if sizes.size else 0
    )


@pytest.mark.parametrize("way", [*(way for way in WAYS if way != "cuda"), GPU])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_graph(case, way, tmp_path):
    if (case / "refused").exists():
        assert (case / "refused").read_text().strip() in command(
            "run", *inputs_of(case), "--out", tmp_path, status=1
        ).stderr
        return
    got = results(case, way, tmp_path / "ours")
    if (case / "random").exists():
        expected = results(case, "interpreter", tmp_path / "reference")
        others = [results(case, "interpreter", tmp_path / str(seed), seed) for seed in (2, 3, 4)]
        assert any((other[name] != expected[name]).any() for other in others for name in expected)
    else:
        expected = {path.name: np.load(path) for path in [*case.glob("out*.npy"), *case.glob("after*.npy")]}
    for name, array in expected.items():
        assert_close(case, got[name], array)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "name",
    [
        "layer_norm_by_hand",
        "masked_softmax",
        "dropout_add_layer_norm",
        "rope_cat_slice",
        "lstm_cell",
        "transpose_add",
        "bias_gelu_tanh",
    ],
)
def test_is_one_kernel(name, target):
    assert (
        len(
            json.loads(command("explain", *inputs_of(DATA / "graphs" / name), "--json", "--device", target).stdout)[
                "kernels"
            ]
        )
        == 1
    )


@pytest.mark.parametrize(
    ("statement", "items", "cause"),
    [
        ("prim::max(%list)", "", "the list is empty"),
        ("aten::pop(%list)", "", "out of range for 0 items"),
        ("aten::index(%list, %n)", "", "not in the list"),
        ("aten::mul(%list, %n)", "%n", "more than 1048576 items"),
        ("aten::sum(%list)", "%x", "expected real numbers"),
        ("aten::__contains__(%list, %n)", "%x", "only real numbers and strings"),
    ],
)
def test_lists_refuse(statement, items, cause, tmp_path):
    (tmp_path / "graph.ir").write_text(
        f"graph(%x : Tensor, %n : int):\n %list : int[] = prim::ListConstruct({items})\n"
        f" %result : int = {statement}\n return (%result)"
    )
    assert cause in command("explain", tmp_path / "graph.ir", "f32[4]", 1 << 40, status=1).stderr
