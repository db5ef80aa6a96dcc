"""Chooses what a forward pass saves for the backward one, which computes the rest again."""

import functools
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true

from .. import _ops
from .nodes import aten, example_of, insert, operands_of, value_of
from .private import decompositions_of, min_cut_partitioner


def _softmax_in_pieces(logarithm: bool, x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
    """In pieces, a float32 softmax lets the partitioner save its narrower input and two numbers for each row. It
    multiplies, as Braze's own does: a GPU is slow to divide the tiny numbers that a mask leaves."""
    if not (half_to_float or x.dtype == torch.float32) or not statically_known_true(x.numel() > 0):
        return NotImplemented
    x = x.contiguous().float()
    shifted = x - x.amax(dim, True)
    powers = shifted.exp()
    total = powers.sum(dim, True)
    return shifted - total.log() if logarithm else powers * total.reciprocal()


def decompositions() -> dict[Any, Any]:
    return {
        aten._softmax.default: functools.partial(_softmax_in_pieces, False),
        aten._log_softmax.default: functools.partial(_softmax_in_pieces, True),
        **decompositions_of([aten._safe_softmax, aten.threshold_backward]),
    }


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


def _norm_views(node: Node) -> tuple[list[Any], list[Any], list[Any]] | None:
    """For a batch or group norm, sizes that line up its input, its statistics and its parameters."""
    if node.target not in (aten._native_batch_norm_legit_functional.default, aten.native_group_norm.default):
        return None
    x, *_, switch, _, _ = operands = operands_of(node)
    sizes = [*value_of(x).shape]
    ones = [1] * (len(sizes) - 2)
    if node.target is not aten.native_group_norm.default:
        return (sizes, [-1, *ones], [-1, *ones]) if switch else None  # else it has no statistics
    groups = operands[6]
    return [sizes[0], groups, -1, *sizes[2:]], [-1, groups, 1, *ones], [groups, -1, *ones]


def _normalise_from_statistics(graph: Graph) -> None:
    """A norm's backward op needs its input and statistics anyway. Taken from those, its result need not be saved."""
    for node in list(graph.nodes):
        views = _norm_views(node)
        items = {user.args[1]: user for user in node.users} if views else {}
        if not (views and {0, 1, 2} <= items.keys() and value_of(items[1]).itemsize >= 4):
            continue
        (x, weight, bias, *_), (whole, statistic, parameter), old = node.args, views, value_of(items[0])
        is_grouped = len(whole) > old.dim()
        if (is_grouped and has_free_symbols(old)) or not statically_known_true(old.numel() > 0):
            continue
        for index in (0, 2, 1):
            node.append(items[index])
        with graph.inserting_before(items[0]):
            add = functools.partial(insert, graph)
            steps = [(aten.sub, items[1], statistic), (aten.mul, items[2], statistic)]
            steps += [(aten.mul, weight, parameter), (aten.add, bias, parameter)]
            y = add(aten.view.default, x, whole) if is_grouped else x
            for op, operand, sizes in steps:
                y = y if operand is None else add(op.Tensor, y, add(aten.view.default, operand, sizes))
            y = add(aten.view.default, y, [*old.shape]) if is_grouped else y
        made = items[2].next
        while made is not items[0]:
            made.meta, made = items[0].meta | made.meta, made.next
        if example_of(value_of(y).stride()) == example_of(old.stride()):
            items[0].target, items[0].args, items[0].kwargs = aten._to_copy.default, (y,), {"dtype": old.dtype}


def partition(own_draws: bool, module: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's min-cut, told that Braze fuses ops which Inductor would have decomposed."""
    if own_draws:
        _drop_through_masks(module.graph)
    _normalise_from_statistics(module.graph)
    views = [aten.detach, aten.transpose, aten._unsafe_view]
    with min_cut_partitioner() as (min_cut, kinds):
        kinds.view_ops.update(views)
        kinds.recomputable_ops.update([*views, aten.native_dropout_backward, aten.masked_fill, aten.all])
        gradients = [name for name in _ops.forms() if "_backward" in name and "convolution" not in name]
        kinds.fusible_ops.update([*kinds.recomputable_ops, *(getattr(aten, name) for name in gradients)])
        return min_cut(module, *arguments, **keywords)
