"""Forward and backward of whole models: 16 x 512 tokens, bfloat16 autocast, dropout on.

Each backend runs in a process of its own, with empty caches, so that its first step is a true first.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import torch
from timing import on_host, race
from tqdm import tqdm

MODELS = ("gpt2", "bert", "llama")


def build(name):
    import transformers as hf

    if name == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False))
    if name == "bert":
        return hf.BertForMaskedLM(hf.BertConfig())
    return hf.LlamaForCausalLM(
        hf.LlamaConfig(
            num_hidden_layers=8, hidden_size=1024, intermediate_size=2816, num_attention_heads=16, use_cache=False
        )
    )


def trainer(name, backend):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = build(name).train()
        tokens = torch.randint(model.config.vocab_size, (16, 512))
    forward = model if backend == "eager" else torch.compile(model, backend=backend)

    def step():
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        return loss.detach()

    return step


def measure(name, backend, ready=lambda: None):
    step = trainer(name, backend)
    start = time.perf_counter()
    loss = step().item()
    first = time.perf_counter() - start
    ready()
    torch.cuda.reset_peak_memory_stats()
    each = race({"step": on_host(step, lambda _: torch.cuda.synchronize(), 5)}, 5)["step"]
    return {
        "model": name,
        "backend": backend,
        "loss": loss,
        "first step s": first,
        "step ms": each / 1e3,
        "peak GiB": torch.cuda.max_memory_allocated() / 2**30,
    }


def models(backends, only):
    """One backend's models compile side by side, as all backends' do, and are then timed one at a time."""
    rows = []
    for backend in tqdm(backends, "models", disable=None):
        with tempfile.TemporaryDirectory() as folder:
            children = []
            for name in only or MODELS:
                caches = {
                    key: f"{folder}/{name}-{key}"
                    for key in ("BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
                }
                children.append(
                    subprocess.Popen(
                        [sys.executable, __file__, name, backend],
                        env=os.environ | caches,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                )
            for child in children:
                child.stdout.readline()
            for child in children:
                rows.append(json.loads(child.communicate("\n")[0]))
                tqdm.write(str(rows[-1]), sys.stderr)  # the whole takes minutes, and may be cut short
    for row in rows:
        reference = next(other["loss"] for other in rows if other["model"] == row["model"])
        assert abs(row["loss"] - reference) < 0.02 * reference, f"{row} has the wrong loss"
    return sorted(rows, key=lambda row: row["model"]), []


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:], ready=lambda: input("ready\n"))))
