"""Exports a language model for generate.c, with a cache, int8 weights and sampling: python generate.py NAME FILE"""

import sys

import torch
from torch.export import Dim
from transformers import AutoModelForCausalLM
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache
from transformers.pytorch_utils import Conv1D

import braze

POSITIONS = 256


class Int8Linear(torch.nn.Module):
    """The format is a formula like any other. Braze fuses it into the product's loads."""

    def __init__(self, weight, bias):
        super().__init__()
        self.scales = torch.nn.Buffer(weight.abs().amax(1).clamp(min=1e-30) / 127)
        self.codes = torch.nn.Buffer((weight / self.scales[:, None]).round().to(torch.int8).contiguous())
        self.bias = bias

    def forward(self, x):
        y = torch.nn.functional.linear(x, self.codes.to(x.dtype)) * self.scales
        return y if self.bias is None else y + self.bias


def quantised(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval().requires_grad_(False)
    for place, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            model.set_submodule(place, Int8Linear(weight, layer.bias))
    return model


class Step(torch.nn.Module):
    """Takes the tokens at these positions into the cache, and draws the next."""

    def __init__(self, model):
        super().__init__()
        model.generation_config.update(use_cache=True, cache_implementation="static")
        self.model = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=POSITIONS)

    def forward(self, tokens, positions, temperature):
        logits = self.model(input_ids=tokens, cache_position=positions)[0, -1]
        noise = -(-torch.rand_like(logits).clamp(min=1e-10).log()).log()
        return (logits + temperature * noise).argmax()


if __name__ == "__main__":
    name, path = sys.argv[1:]
    example = torch.ones(1, 4, dtype=torch.int64), torch.arange(4), torch.tensor(1.0)
    count = Dim("count", max=POSITIONS - 1)
    sizes = [{1: count}, {0: count}, None]
    program = torch.export.export(Step(quantised(name)), example, dynamic_shapes=sizes, strict=True)
    braze.from_export(program).export(path, example)
