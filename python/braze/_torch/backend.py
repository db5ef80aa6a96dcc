"""The entry point of `torch.compile(backend="braze")`."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from .. import _ops
from . import private
from .attention import pack_masks
from .compiler import Options, Passes, compile_graph
from .convolutions import CONVOLUTIONS
from .dialect import dialect
from .saving import decompositions, partition
from .tangents import may_lack_tangents

private.import_inductor()

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cudagraphs": True},
    "max-autotune": {"cudagraphs": True, "tune": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}


@functools.cache
def _build() -> str:
    """Tells this installation of Braze from any other, whose cached graphs must not be taken."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".so"))
    return "braze " + hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _options(options: Mapping[str, Any], mode: str) -> Options:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"Braze has no option {unknown[0]}; it has {', '.join(known)}")
    if mode not in MODES:
        raise ValueError(f"Braze has no mode {mode!r}; it has {', '.join(MODES)}")
    return Options(**MODES[mode] | dict(options))


def _interpolations(module: GraphModule) -> list[Any]:
    """Taken apart, their gradients would be scatters. Whole, PyTorch can trace them at fixed sizes alone."""
    examples = private.tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    if has_free_symbols([each for each in examples if isinstance(each, torch.Tensor | torch.SymInt | torch.SymFloat)]):
        return []
    names = [name for name in _ops.forms() if "upsample" in name and "backward" not in name]
    return [getattr(getattr(torch.ops.aten, name), overload) for name in names for overload in ("default", "vec")]


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    chosen = _options(options or {}, mode or "default")
    trains = torch.is_grad_enabled() and any(getattr(example, "requires_grad", False) for example in examples)
    words, passes = dialect(), Passes(lacks_tangents=trains and may_lack_tangents(module))
    pack_masks(module)
    with private.traced_whole(_interpolations(module) if trains else []):
        function = private.through_autograd(
            module,
            examples,
            f"{_build()} {chosen} {words} {trains} {passes}",
            lambda kind, graph: compile_graph(chosen, kind, graph, words, passes),
            partition_fn=functools.partial(partition, chosen.random != "eager"),
            decompositions=CONVOLUTIONS | (decompositions() if trains else {}),
        )
    return private.with_absent_tangents(function) if passes.lacks_tangents else function


backend.reset = private.forget_graph_trees  # type: ignore[attr-defined]
