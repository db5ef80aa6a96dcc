"""Chooses what a forward pass saves for the backward one, which computes the rest again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import _ops
from .nodes import aten, example_of, operands_of, value_of
from .private import decompositions_of, min_cut_partitioner


def _softmax_in_pieces(op: Any) -> Callable[..., Any]:
    """In pieces, a float32 softmax lets the partitioner save its narrower input and a number for each row."""
    decompose = decompositions_of([op])[op]

    def decomposition(x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
        wide = half_to_float or x.dtype == torch.float32
        return decompose(x, dim, half_to_float) if wide and statically_known_true(x.numel() > 0) else NotImplemented

    return decomposition


def decompositions() -> dict[Any, Any]:
    softmaxes = {op: _softmax_in_pieces(op) for op in (aten._softmax.default, aten._log_softmax.default)}
    return {**softmaxes, **decompositions_of([aten._safe_softmax])}


def _drop_through_masks(graph: Graph) -> None:
    """A draw is never repeated, so its results must be saved. Taken from the mask, what dropout leaves need not be."""
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, probability, training = operands_of(node)
        if not (training and isinstance(probability, float) and 0 < probability < 1) or "recompute" in node.meta:
            continue
        kept = 1 - probability if value_of(x).dtype == torch.float64 else float(np.float32(1 - probability))
        items = {user.args[1]: user for user in node.users}
        if len(items) == 2 and example_of(value_of(x).stride()) == example_of(value_of(items[0]).stride()):
            node.append(items[1])
            items[0].target, items[0].args = aten.native_dropout_backward.default, (x, items[1], 1 / kept)


def partition(own_draws: bool, module: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's min-cut, told that Braze fuses ops which Inductor would have decomposed."""
    if own_draws:
        _drop_through_masks(module.graph)
    views = [aten.detach, aten.transpose, aten._unsafe_view]
    with min_cut_partitioner() as (min_cut, kinds):
        kinds.view_ops.update(views)
        kinds.recomputable_ops.update([*views, aten.native_dropout_backward, aten.masked_fill, aten.all])
        kinds.fusible_ops.update(
            [*kinds.recomputable_ops, *(getattr(aten, name) for name in _ops.forms() if "_backward" in name)]
        )
        return min_cut(module, *arguments, **keywords)
