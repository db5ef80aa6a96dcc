"""Models from torch.export, and the files that hold them."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import BUILD, ROOT, command, emulated, run
from torch import nn
from torch.export import Dim, export

import braze

NO_COMPILER = {"BRAZE_CC": "/nonexistent", "BRAZE_CACHE_DIR": "/dev/full/none"}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.table = nn.Linear(6, 21), nn.Parameter(torch.randn(21))

    def forward(self, x, pair, *, extra, times=2):
        y = self.layer(x) * self.table.softmax(0) * times
        return {"sum": y + pair[0] + pair[1][:, None], "rest": (extra["z"].view(-1, 2), None, self.table, 3)}


def nested_inputs(rows, device="cpu"):
    x, first, second, z = (torch.randn(*sizes, device=device) for sizes in ((rows, 6), (21,), (rows,), (2 * rows,)))
    return (x, [first, second]), {"extra": {"z": z}, "times": 2}


def exported_nested(device="cpu"):
    rows, model = Dim("rows", min=3, max=50), Nested().to(device)
    sizes = {"x": {0: rows}, "pair": [None, {0: rows}], "extra": {"z": {0: 2 * rows}}, "times": None}
    return model, braze.from_export(export(model, *nested_inputs(4, device), dynamic_shapes=sizes))


def test_arguments_and_results_keep_their_names(device, tmp_path):
    model, function = exported_nested(device)
    (x, pair), keywords = nested_inputs(7, device)
    function.export(tmp_path / "m.braze", {"x": x, "pair": pair, **keywords})
    for each in (function, braze.load(tmp_path / "m.braze")):
        torch.testing.assert_close(each(x, pair, **keywords), model(x, pair, **keywords))
        torch.testing.assert_close(each(extra=keywords["extra"], pair=pair, x=x), model(x, pair, **keywords))
    assert "aten::softmax" not in function.text(x, pair, **keywords)


def test_what_the_export_assumed_is_checked():
    _, function = exported_nested()
    (x, pair), keywords = nested_inputs(7)
    for error, words, arguments, changes in [
        (braze.Error, "<= 50", *nested_inputs(51)),
        (braze.Error, ">= 3", *nested_inputs(2)),
        (braze.Error, "exported for", (x, [pair[0], pair[1][:1]]), {}),
        (braze.Error, "exported for", (x, pair), {"extra": {"z": torch.randn(12)}}),
        (braze.Error, "declared", (x.double(), pair), {}),
        (ValueError, "times = 2", (x, pair), {"times": 3}),
        (TypeError, "keys z", (x, pair), {"extra": {"y": x}}),
        (TypeError, "needs the argument pair", (x,), {}),
        (TypeError, "takes x, pair", (x, pair), {"x": x}),
    ]:
        with pytest.raises(error, match=words):
            function(*arguments, **keywords | changes)


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_a_size_is_checked(strict):
    class Even(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 == 0 else x - 1

    function = braze.from_export(export(Even(), (torch.zeros(6),), dynamic_shapes=[{0: Dim.AUTO}], strict=strict))
    assert function(torch.zeros(10)).tolist() == [1] * 10
    with pytest.raises(braze.Error, match="% 2"):
        function(torch.zeros(7))


def test_every_op_that_cannot_run_is_named_with_its_line():
    class Awkward(nn.Module):
        def forward(self, x):
            spectrum = torch.fft.rfft(x).abs()
            return spectrum, x.nonzero()

    with pytest.raises(braze.Error, match=r"(?s)fft.*torch\.fft\.rfft\(x\).*nonzero.*x\.nonzero\(\)"):
        braze.from_export(export(Awkward(), (torch.randn(8),)))
    with pytest.raises(TypeError, match="not a Awkward"):
        braze.from_export(Awkward())


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cache, self.count = (
            nn.Linear(4, 16),
            nn.Buffer(torch.ones(9, 16)),
            nn.Buffer(torch.tensor([0])),
        )

    def forward(self, x):
        before = self.count.clone()
        self.cache.index_copy_(0, self.count, self.layer(x))
        self.count += 1
        x *= 2
        return self.cache.sum(0), before, self.cache[0]


def test_state_is_each_copys_own(device, tmp_path):
    model, steps = Remembers().to(device), torch.randn(6, 1, 4, device=device)
    function = braze.from_export(export(model, (steps[0].clone(),)))
    expected = [[each.clone() for each in model(x.clone())] for x in steps]

    def take_steps(own):
        inputs = steps.clone()
        torch.testing.assert_close([list(own(x)) for x in inputs], expected)
        torch.testing.assert_close(inputs, steps * 2)

    take_steps(function)
    function.export(tmp_path / "m.braze", (steps[0],))
    function.reset()
    first = braze.load(tmp_path / "m.braze")
    models = [function, function.copy(), first.copy(), first.copy()]
    del first
    (tmp_path / "m.braze").unlink()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_steps, models))


def test_a_damaged_file_is_refused_and_a_failed_export_keeps_the_old_one(tmp_path):
    x, path = torch.randn(1, 4), tmp_path / "m.braze"
    function = braze.from_export(export(Remembers(), (x,)))
    function.export(path, (x,))
    whole = path.read_bytes()
    with pytest.raises(braze.Error, match="no target"):
        function.export(path, (x,), targets=["z80"])
    with pytest.raises(FileNotFoundError):
        function.export(tmp_path / "absent/m.braze", (x,))
    assert path.read_bytes() == whole and [*tmp_path.iterdir()] == [path]
    flips = (whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :] for at in range(9, len(whole), len(whole) // 97))
    for damaged in (whole[:-1], whole[:-256], whole[:20], whole + bytes(256), *flips):
        path.write_bytes(damaged)
        with pytest.raises(braze.Error, match="damaged"):
            braze.load(path)


def test_the_command_on_both_devices(tmp_path):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 16, 19)
    model, x = nn.Sequential(*layers), torch.randn(3, 3, 6, 6)
    model(x * 5)
    torch.export.save(export(model.eval(), (x[:2],), dynamic_shapes=[{0: Dim.DYNAMIC}]), tmp_path / "m.pt2")
    run(sys.executable, "-m", "braze", "export", "m.pt2", "--out", "m.braze", cwd=tmp_path)
    np.save(tmp_path / "x.npy", x.numpy())
    for device, env in (("cpu", NO_COMPILER), ("cuda", emulated())):
        assert not command("run", "m.braze", "x.npy", "--out=.", "--device", device, cwd=tmp_path, env=env).stderr
        np.testing.assert_allclose(np.load(tmp_path / "out0.npy"), model(x), atol=1e-5)
    assert "python -m braze" in command("export", "m.pt2", "--out=m.braze", cwd=tmp_path, status=1).stderr


def test_tied_weights_are_held_once(tmp_path):
    model, tokens = nn.Sequential(nn.Embedding(4001, 64), nn.Linear(64, 4001, bias=False)), torch.randint(4001, (20,))
    model[1].weight = model[0].weight
    braze.from_export(export(model, (tokens,))).export(tmp_path / "m.braze", (tokens,))
    torch.testing.assert_close(braze.load(tmp_path / "m.braze")(tokens), model(tokens), atol=1e-4, rtol=1e-5)
    assert (tmp_path / "m.braze").stat().st_size < 1.5 * model[0].weight.nbytes


def test_a_speech_model():
    from transformers import WhisperConfig, WhisperModel

    sizes = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    model = WhisperModel(WhisperConfig(d_model=32, max_source_positions=25, **sizes)).eval()

    def inputs(count):
        tokens = torch.randint(999, (2, count))
        return {"input_features": torch.randn(2, 80, 50), "decoder_input_ids": tokens, "use_cache": False}

    dynamic = {"input_features": None, "decoder_input_ids": {1: Dim.DYNAMIC}, "use_cache": None}
    function, other = braze.from_export(export(model, (), inputs(4), dynamic_shapes=dynamic)), inputs(19)
    torch.testing.assert_close(function(**other), dict(model(**other)), atol=1e-4, rtol=1e-4)


def test_sentence_embeddings_from_c(tmp_path):
    from transformers import AutoModel

    name, path = "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "m.braze"
    run(sys.executable, ROOT / "examples/embed.py", name, path)
    model = AutoModel.from_pretrained(name)
    for tokens in ([101, 7592, 2088, 102], [101, *range(2000, 2075), 102]):
        done = run(BUILD / "tests/embed", path, *tokens, env=NO_COMPILER)
        expected = nn.functional.normalize(model(torch.tensor([tokens])).last_hidden_state.mean(1))[0]
        assert not done.stderr
        np.testing.assert_allclose([*map(float, done.stdout.split())], expected, atol=1e-6)


def test_generation_from_c(tmp_path, monkeypatch):
    from transformers import GPT2Config, GPT2LMHeadModel

    monkeypatch.syspath_prepend(ROOT / "examples")
    from generate import quantised

    config = GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=301, initializer_range=0.5)
    GPT2LMHeadModel(config).save_pretrained(tmp_path)
    run(sys.executable, ROOT / "examples/generate.py", tmp_path, tmp_path / "m.braze")
    expected = quantised(tmp_path).generate(torch.tensor([[5, 7, 9]]), max_new_tokens=30, do_sample=False)[0, 3:]
    greedy, drawn = (
        run(BUILD / "tests/generate", tmp_path / "m.braze", 30, heat, 5, 7, 9, env=NO_COMPILER) for heat in (0, 9)
    )
    assert [*map(int, greedy.stdout.split())] == expected.tolist() and not greedy.stderr
    assert drawn.stdout != greedy.stdout


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv2d(16, 128, 3, padding=1)
        self.layers = nn.ModuleList(nn.Linear(128, 256, bias=bias) for bias in (True, False, True))

    def forward(self, x):
        tokens = self.filters(x).flatten(2).mT
        return nn.functional.scaled_dot_product_attention(
            *(layer(tokens).unflatten(2, (4, 64)).transpose(1, 2) for layer in self.layers)
        )


@pytest.mark.gpu
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_a_gpu_s_model_takes_the_libraries(tmp_path):
    model, x = Projections().cuda(), torch.randn(2, 16, 20, 20, device="cuda")
    braze.from_export(export(model, (x,), dynamic_shapes=[{0: Dim.DYNAMIC}])).export(tmp_path / "m.braze", (x,))
    loaded = braze.load(tmp_path / "m.braze")
    for batch in (1, 3, 3, 3, 3):  # the last are replayed
        x = torch.randn(batch, 16, 20, 20, device="cuda")
        torch.testing.assert_close(loaded(x), model(x), rtol=1e-4, atol=1e-5)
    plan = str(loaded.explain(x))
    assert (plan.count("convolution: "), plan.count("product: ")) == (1, 4)


@pytest.mark.gpu
def test_a_model_can_be_freed_during_a_capture():
    x, graph = torch.ones(32, 64, device="cuda"), torch.cuda.CUDAGraph()
    model = braze.from_export(export(nn.Sequential(nn.Linear(64, 64), nn.Softmax(0), nn.Linear(64, 8)).cuda(), (x,)))
    for _ in range(4):  # so that it has a recording
        model(x)
    gc.collect()
    with torch.cuda.graph(graph):
        del model
        gc.collect()
        doubled = 2 * x
    graph.replay()
    assert torch.equal(doubled, 2 * x)
