"""Exports a sentence-transformers model for embed.c: python embed.py NAME FILE"""

import sys

import torch
from torch.export import Dim
from transformers import AutoModel

import braze


class Embedder(torch.nn.Module):
    """The mean of the tokens' vectors, at length 1."""

    def __init__(self, name):
        super().__init__()
        self.model = AutoModel.from_pretrained(name).eval()

    def forward(self, tokens):
        return torch.nn.functional.normalize(self.model(tokens).last_hidden_state.mean(1))


if __name__ == "__main__":
    name, path = sys.argv[1:]
    example = (torch.ones(1, 16, dtype=torch.int64),)
    program = torch.export.export(Embedder(name), example, dynamic_shapes=[{1: Dim.DYNAMIC}])
    braze.from_export(program).export(path, example)
