"""Views between regions. PyTorch's dispatcher takes microseconds for each, so a chain becomes one call past it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from .nodes import is_view, value_of
from .private import reinterpret, tree_leaves


def _layout(node: Node) -> tuple[Any, ...] | None:
    """Sizes, strides and offset; None unless they are the same at every call."""
    value = value_of(node)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    sizes, strides, offset = tuple(value.shape), value.stride(), value.storage_offset()
    return (sizes, strides, offset) if all(type(each) is int for each in (*sizes, *strides, offset)) else None


def _memory_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def watched_views(graph: Graph, visible: int | None) -> set[Node]:
    """Results in memory that the caller can write to: an input's, or that of the first so many results. Autograd must
    notice such a write, and can only if the dispatcher made the view."""
    results = tree_leaves(graph.output_node().args)
    reachable = {_memory_of(node) for node in results[:visible] if isinstance(node, Node)}
    watched = set()
    for node in results:
        if isinstance(node, Node) and (_memory_of(node) in reachable or _memory_of(node).op != "call_function"):
            while is_view(node):
                watched.add(node)
                node = node.all_input_nodes[0]
    return watched


def view_chains(left: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each view among the nodes that PyTorch runs, in order: the views that lead to it, with itself the last."""
    chains: dict[Node, list[Node]] = {}
    for node in left:
        if is_view(node) and len(node.all_input_nodes) == 1:
            chains[node] = [*chains.get(node.all_input_nodes[0], []), node]
    return chains


def shortcut(
    node: Node, chains: Mapping[Node, list[Node]]
) -> tuple[Callable[[torch.Tensor], torch.Tensor], Node] | None:
    """A function that makes this view from its base, and that base."""
    if not (chain := chains.get(node)):
        return None
    base = chain[0].all_input_nodes[0]
    before, after = _layout(base), _layout(node)
    if not (before and after) or value_of(base).dtype != value_of(node).dtype:
        return None
    steps: list[Any] = [(each.target, each.args[1:], each.kwargs) for each in chain]
    sizes, strides, layout = *before[:2], (*after[:2], after[2] - before[2])

    def braze_view(tensor: torch.Tensor) -> Any:
        if tensor.shape == sizes and tensor.stride() == strides:
            return reinterpret(tensor, *layout)
        for op, arguments, keywords in steps:
            tensor = op(tensor, *arguments, **keywords)
        return tensor

    return braze_view, base
