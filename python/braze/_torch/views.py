"""Views between regions. PyTorch's dispatcher takes microseconds for each, so a chain becomes one call past it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from .nodes import is_item, is_view, memory_of, value_of
from .private import reinterpret, tree_leaves
from .script import Loadable, Loader, Op, loaded


def _layout(node: Node) -> tuple[Any, ...] | None:
    """Sizes, strides and offset; None unless they are the same at every call."""
    value = value_of(node)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    sizes, strides, offset = tuple(value.shape), value.stride(), value.storage_offset()
    return (sizes, strides, offset) if all(type(each) is int for each in (*sizes, *strides, offset)) else None


def watched_views(graph: Graph, visible: int | None) -> set[Node]:
    """Results in memory that the caller can write to: an input's, or that of the first so many results. Autograd must
    notice such a write, and can only if the dispatcher made the view."""
    results = tree_leaves(graph.output_node().args)
    reachable = {memory_of(node) for node in results[:visible] if isinstance(node, Node)}
    watched = set()
    for node in results:
        if isinstance(node, Node) and (memory_of(node) in reachable or memory_of(node).op != "call_function"):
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


@dataclass(eq=False)
class View(Loadable):
    """Makes a view from its base: at once if that has the layout that was traced, and else op by op."""

    before: tuple[Any, ...]
    after: tuple[Any, ...]
    steps: list[tuple[Any, Any, Any]]

    def load(self, loader: Loader) -> Callable[[torch.Tensor], torch.Tensor]:
        (sizes, strides, offset), layout = self.before, self.after
        layout = (*layout[:2], layout[2] - offset)

        def braze_view(tensor: torch.Tensor) -> Any:
            if tensor.shape == sizes and tensor.stride() == strides:
                return reinterpret(tensor, *layout)
            for op, arguments, keywords in self.steps:
                tensor = loaded(op, loader)(tensor, *arguments, **keywords)
            return tensor

        return braze_view


def shortcut(node: Node, chains: Mapping[Node, list[Node]]) -> tuple[View, Node] | None:
    """What makes this view from its base, and that base."""
    if not (chain := chains.get(node)):
        return None
    base = chain[0].all_input_nodes[0]
    before, after = _layout(base), _layout(node)
    if not (before and after) or value_of(base).dtype != value_of(node).dtype:
        return None
    steps = [(each.target if is_item(each) else Op(str(each.target)), each.args[1:], each.kwargs) for each in chain]
    return View(before, after, steps), base
