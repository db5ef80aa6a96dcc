"""Exported models on the CPU, against ONNX Runtime and AOTInductor: latency, and a process's first answer."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from timing import after_rest, race
from torch.export import Dim

import braze

BATCHES = (1, 8)
TOLERANCE = 1e-4  # of the largest result


class FirstResult(torch.nn.Module):
    def __init__(self, model, *names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model.eval(), names, settings

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)), **self.settings)[0]


def minilm():
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return FirstResult(model, "input_ids", "attention_mask"), lambda batch: (
        torch.randint(30000, (batch, 64)),
        torch.ones(batch, 64, dtype=torch.int64),
    )


def distilgpt2():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return FirstResult(model, "input_ids", use_cache=False), lambda batch: (torch.randint(30000, (batch, 32)),)


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), lambda batch: (
        torch.randn(batch, 3, 224, 224),
    )


def whisper():
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return FirstResult(model, "input_features", "decoder_input_ids", use_cache=False), lambda batch: (
        torch.randn(batch, 80, 3000),
        torch.randint(30000, (batch, 8)),
    )


MODELS = {model.__name__: model for model in (minilm, distilgpt2, resnet18, whisper)}

# Each opens its file and gives a function of NumPy's arrays. The text also starts a process of its own.
OPENERS = {
    "braze": "import braze\nrun = braze.load(path)",
    "onnxruntime": """import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(path, options)
names = [each.name for each in session.get_inputs()]
run = lambda *arrays: session.run(None, dict(zip(names, arrays)))[0]""",
    "aotinductor": """import torch
model = torch._inductor.aoti_load_package(path)
run = lambda *arrays: model(*map(torch.from_numpy, arrays)).numpy()""",
}
SUFFIXES = {"braze": "braze", "onnxruntime": "onnx", "aotinductor": "pt2"}


def write_file(runtime, program, example, path):
    if runtime == "braze":
        braze.from_export(program).export(path, example)
    elif runtime == "onnxruntime":
        torch.onnx.export(program, example, path, verbose=False)
    else:
        torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs={"freezing": True})


def opening(runtime, path):
    return f"path, threads = {path!r}, {torch.get_num_threads()}\n{OPENERS[runtime]}\n"


def first_answer(runtime, path, arrays):
    """In milliseconds, from the start of a Python process."""
    np.savez(inputs := path + ".npz", *arrays)
    script = f"import numpy\n{opening(runtime, path)}run(*numpy.load({inputs!r}).values())"
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


@torch.no_grad()
def measure(name, folder, runtimes):
    model, make = MODELS[name]()
    example = make(2)
    program = torch.export.export(model, example, dynamic_shapes=[{0: Dim.DYNAMIC} for _ in example])
    paths, runs = {runtime: str(Path(folder, f"{name}.{SUFFIXES[runtime]}")) for runtime in runtimes}, {}
    for runtime, path in paths.items():
        write_file(runtime, program, example, path)
        exec(opening(runtime, path), scope := {})
        runs[runtime] = scope["run"]
    for batch in BATCHES:
        tensors = make(batch)
        arrays, expected = [tensor.numpy() for tensor in tensors], model(*tensors).numpy()
        for run in runs.values():
            np.testing.assert_allclose(run(*arrays), expected, rtol=0, atol=TOLERANCE * np.abs(expected).max())
        times = race(
            {runtime: after_rest(lambda run=run, arrays=arrays: run(*arrays)) for runtime, run in runs.items()}, 3
        )
        row = {"model": name, "batch": batch} | {f"{runtime} ms": taken / 1e3 for runtime, taken in times.items()}
        if peers := [taken for runtime, taken in times.items() if runtime != "braze"]:
            row["x best peer"] = min(peers) / times["braze"]
        if batch == 1:
            row |= {f"{runtime} start ms": first_answer(runtime, path, arrays) for runtime, path in paths.items()}
        yield row


def exported(with_peers, only):
    runtimes = [*OPENERS] if with_peers else ["braze"]
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in only or MODELS for row in measure(name, folder, runtimes)]
    ratios = [row["x best peer"] for row in rows if "x best peer" in row]
    return rows, [f"{statistics.geometric_mean(ratios):.2f}x the best peer, least {min(ratios):.2f}x"] if ratios else []
