"""Exported models against AOTInductor, and on the CPU against ONNX Runtime too: latency, and a process's first answer.

The weights are random, so that no network is needed.
"""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from report import ratio_notes
from timing import after_rest, on_host, race
from torch.export import Dim

import braze

BATCHES, CAPTURED = (1, 8), "captured aotinductor"
TOLERANCES = {"cpu": 1e-4, "cuda": 2e-3}  # of the largest result; a GPU's convolutions round to TensorFloat-32


class FirstResult(torch.nn.Module):
    def __init__(self, model, *names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model.eval(), names, settings

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)), **self.settings)[0]


def minilm():
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))
    return FirstResult(model, "input_ids", "attention_mask"), lambda batch: (
        torch.randint(30000, (batch, 64)),
        torch.ones(batch, 64, dtype=torch.int64),
    )


def distilgpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6))
    return FirstResult(model, "input_ids", use_cache=False), lambda batch: (torch.randint(30000, (batch, 32)),)


def resnet18():
    import timm

    return timm.create_model("resnet18").eval(), lambda batch: (torch.randn(batch, 3, 224, 224),)


def whisper():
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration(WhisperConfig())  # whisper-tiny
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


def opened_on_gpu(runtime, path):
    return braze.load(path) if runtime == "braze" else torch._inductor.aoti_load_package(path, run_single_threaded=True)


def captured(run, tensors):
    """A user can put AOTInductor's launches in a CUDA graph, for one set of addresses."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run(*tensors)
    return graph.replay


def gpu_clocks(runs, tensors):
    """From a call until its answer is there."""
    calls = {runtime: functools.partial(run, *tensors) for runtime, run in runs.items()}
    if "aotinductor" in runs:
        calls[CAPTURED] = captured(runs["aotinductor"], tensors)
    return {
        name: on_host(lambda call=call: (call(), torch.cuda.synchronize())[1], calls=5) for name, call in calls.items()
    }


@torch.no_grad()
def measure(name, folder, runtimes, device):
    gpu = device == "cuda"
    torch.manual_seed(0)
    with torch.device(device):
        model, make = MODELS[name]()
        example, *batches = map(make, (2, *BATCHES))
    program = torch.export.export(model, example, dynamic_shapes=[{0: Dim.DYNAMIC} for _ in example])
    paths, runs = {runtime: str(Path(folder, f"{name}.{SUFFIXES[runtime]}")) for runtime in runtimes}, {}
    for runtime, path in paths.items():
        write_file(runtime, program, example, path)
        if not gpu:
            exec(opening(runtime, path), scope := {})
        runs[runtime] = opened_on_gpu(runtime, path) if gpu else scope["run"]
    for batch, tensors in zip(BATCHES, batches, strict=True):
        arrays, expected = tensors if gpu else [tensor.numpy() for tensor in tensors], model(*tensors)
        for run in runs.values():
            tolerance = TOLERANCES[device] * expected.abs().max().item()
            torch.testing.assert_close(torch.as_tensor(run(*arrays)), expected, rtol=0, atol=tolerance)
        if gpu:
            times = race(gpu_clocks(runs, tensors), 7)
        else:
            times = race({runtime: after_rest(functools.partial(run, *arrays)) for runtime, run in runs.items()}, 3)
        row = {"model": name, "batch": batch} | {f"{runtime} ms": taken / 1e3 for runtime, taken in times.items()}
        if peers := [times[runtime] for runtime in runtimes if runtime != "braze"]:
            row["x best peer"] = min(peers) / times["braze"]
        if CAPTURED in times:
            row["x captured"] = times[CAPTURED] / times["braze"]
        if batch == 1 and not gpu:
            row |= {f"{runtime} start ms": first_answer(runtime, path, arrays) for runtime, path in paths.items()}
        yield row


def exported(device, with_peers, only):
    runtimes = ["braze"] if not with_peers else ["braze", "aotinductor"] if device == "cuda" else [*OPENERS]
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in only or MODELS for row in measure(name, folder, runtimes, device)]
    return rows, ratio_notes(rows)
