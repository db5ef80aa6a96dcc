"""The command, and the files that it reads."""

import numpy as np
import pytest
from conftest import DATA, ROOT, command

TEXT = "graph(%x : Float(*, *), %s : float):\n  %y : Tensor = aten::mul(%x, %s)\n  return (%y)\n"
ANY = TEXT.replace("Float(*, *)", "Tensor").replace("float", "int")


@pytest.fixture
def run_with(tmp_path):
    def run(array, text=ANY, scalar="1", version=None, status=0):
        (tmp_path / "graph.ir").write_bytes(text.encode())
        with open(tmp_path / "x.npy", "wb") as file:
            file.write(array) if isinstance(array, bytes) else np.lib.format.write_array(file, array, version)
        done = command(
            "run",
            tmp_path / "graph.ir",
            tmp_path / "x.npy",
            scalar,
            "--out",
            tmp_path / "a/b",
            "--device=cpu",
            status=status,
        )
        return done.stderr if status else np.load(tmp_path / "a/b/out0.npy")

    return run


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        TEXT.replace("  ", "\t").rstrip(),
        "    " + TEXT.replace("\n", "  # \u00e9\n    "),
        TEXT.replace("%y", "%\u03b3"),
    ],
)
def test_text_as_people_save_it(text, run_with):
    assert run_with(np.ones((1, 2), np.float32), text, "-2.5").tolist() == [[-2.5, -2.5]]


@pytest.mark.parametrize(
    "code", ["?", "i1", "u1", "<i2", ">u2", ">i4", "u4", "i8", ">u8", "f2", ">f4", "f8", ">c8", "c16"]
)
def test_every_numeric_npy(code, run_with):
    base = np.arange(24).reshape(2, 3, 4).astype(code)
    for array, version in (
        (base, (1, 0)),
        (np.asfortranarray(base), (2, 0)),
        (base[:, :0], (3, 0)),
        (base[1, 1, 1, ...], None),
    ):
        np.testing.assert_array_equal(run_with(array, version=version), array, strict=False)


def test_bad_files_are_refused_by_cause_and_change_nothing(run_with, tmp_path):
    run_with(np.ones(50))
    good, result = (tmp_path / "x.npy").read_bytes(), (tmp_path / "a/b/out0.npy").read_bytes()
    huge = good.replace(b"(50,), }" + b" " * 22, b"(9999999999, 9999999999, 9), }")
    for bad, cause in (
        (np.array([None]), "objects"),
        (good[:-1], "cut short"),
        (huge, "overflow"),
        (b"text", "not a .npy"),
        (np.array(["a"]), "not numbers"),
    ):
        assert cause in run_with(bad, status=1)
    assert "declared Float(*, *)" in run_with(np.ones(2), TEXT, status=1)
    assert "division by zero" in run_with(np.arange(3), ANY.replace("mul", "remainder"), "0", status=1)
    assert [path.read_bytes() for path in (tmp_path / "a/b").iterdir()] == [result]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["frobnicate"],
        ["run"],
        ["run", "g.ir"],
        ["explain", "g.ir", "--fast"],
        ["emit", "g.ir", "--device", "tpu"],
        ["doctor", "x"],
    ],
)
def test_wrong_usage(words):
    assert command(*words, status=2).stderr


def test_binding_by_name(tmp_path):
    (tmp_path / "graph.ir").write_text(
        "graph():\n %w : Float(2) = prim::Constant[value=<Tensor>]()\n %y : Tensor = aten::neg(%w)\n return (%y)"
    )
    np.save(tmp_path / "w.npy", np.float32([1, 2]))
    assert "--bind w=FILE" in command("run", tmp_path / "graph.ir", "--out", tmp_path, status=1).stderr
    command("run", tmp_path / "graph.ir", f"--bind=w={tmp_path / 'w.npy'}", "--out", tmp_path)
    assert np.load(tmp_path / "out0.npy").tolist() == [-1, -2]


def test_emit_explain_and_bench(device):
    example = [ROOT / "examples/bias_gelu_dropout.ir", "bf16[64,4096]", "bf16[4096]"]
    assert "__global__" in command("emit", *example, "--device=cuda").stdout
    assert "digraph" in command("explain", *example, "--dot").stdout
    assert [line.split()[0] for line in command("bench", *example, "--device", device).stdout.splitlines()[2:]] == [
        "fused",
        "op",
        "copy",
    ]


def test_limits_are_named(tmp_path):
    (tmp_path / "deep.ir").write_text("graph(%x : " + "(" * 10**5)
    assert "100" in command("explain", tmp_path / "deep.ir", status=1).stderr.splitlines()[0]
    assert "16" in command("explain", DATA / "graphs/swish/graph.ir", f"f32[{'1,' * 17}]", status=2).stderr
