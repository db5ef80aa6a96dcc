"""Replays graphs as CUDA graphs, so that the card never waits for the host."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import private
from .nodes import aten, is_random, memory_of, overlaps_itself, source_of, tensors_of, value_of, written_by
from .private import Boxed


class _Gradients:
    """Autograd may adopt a replay's result as a `.grad`. One that is kept, to be added to, must leave the graphs'
    memory before the next step overwrites that."""

    def __init__(self) -> None:
        self.leaves: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self.addresses: set[int] = set()

    def watch(self, inputs: list[Any], places: list[int]) -> None:
        for place in places:
            if id(leaf := inputs[place]) not in self.leaves and leaf.is_leaf:
                self.leaves[id(leaf)] = leaf

    def rescue(self) -> None:
        addresses, self.addresses = self.addresses, set()
        for leaf in self.leaves.values():
            if (gradient := leaf.grad) is not None and gradient.data_ptr() in addresses:
                gradient.data = gradient.clone()


_GRADIENTS = _Gradients()


@dataclass
class Recipe:
    """What capturing must know of a graph."""

    device: int
    static: list[int]
    written: tuple[int, ...]
    learned: list[int]  # the inputs that get a gradient
    placeholders: tuple[Any, ...]
    sources: list[str | None]  # of the results
    moved: list[int]  # the inputs that are numbers on the CPU, and that a replay must find on the GPU


def _is_constant(node: Node, constants: set[Node]) -> bool:
    """Whether a CPU's tensor is a number that never changes, and that kernels take as an argument."""
    fixed = node.op != "placeholder" and not is_random(node) and constants.issuperset(node.all_input_nodes)
    moved = any(
        user.op == "output" or user.target is aten.copy_.default or "device" in user.kwargs for user in node.users
    )
    return fixed and not moved and all(not tensor.dim() for tensor in tensors_of(node))


def _gpus_of(module: GraphModule) -> set[int]:
    return {tensor.device.index for node in module.graph.nodes for tensor in tensors_of(node) if tensor.is_cuda}


def obstacle_in(module: GraphModule, movable: set[str]) -> str | None:
    """Why the graph cannot be captured. `movable` names the CPU's tensors that may as well be on the GPU."""
    constants: set[Node] = set()
    for node in module.graph.nodes:
        if node.op == "get_attr" and not tensors_of(node):
            return "it branches or loops on its data"
        if "rng_state" in str(node.target):
            return "a checkpointed draw restores the generator's state"
        if node.op == "placeholder" and not isinstance(value_of(node), torch.Tensor | int | torch.SymInt):
            return f"its input {node.name} is neither a tensor nor a size"
        if node.op == "placeholder" and any(overlaps_itself(tensor, expanded=False) for tensor in tensors_of(node)):
            return f"the elements of its input {node.name} overlap"
        if node.name not in movable and any(not tensor.is_cuda for tensor in tensors_of(node)):
            if not _is_constant(node, constants):
                return f"{node.name} is not on a GPU"
            constants.add(node)
    if len(_gpus_of(module)) != 1:
        return "it does not run on just one GPU"
    waiting = private.first_uncapturable(module)
    return f"{waiting.target} makes the host wait for the GPU" if waiting else None


def recipe_for(module: GraphModule, backward: bool) -> Recipe:
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    written = {memory_of(target) for node in graph.nodes for target in written_by(node)}
    results: Any = graph.output_node().args[0]
    moved = [place for place, node in enumerate(inputs) if any(not tensor.is_cuda for tensor in tensors_of(node))]
    return Recipe(
        _gpus_of(module).pop(),
        [place for place in private.static_inputs(module, backward) if place not in moved],
        tuple(place for place, node in enumerate(inputs) if node in written),
        [place for place, node in enumerate(inputs) if any(x.is_floating_point() for x in tensors_of(node))],
        private.placeholders_of(graph),
        [source_of(node) if isinstance(node, Node) else None for node in results],
        moved,
    )


def replayed(function: Boxed, recipe: Recipe, kind: str, check: Callable[[], None]) -> Boxed:
    """`check` raises if an earlier replay met a fault."""
    tree: Boxed | None = None

    def as_list(inputs: list[Any]) -> list[Any]:
        return list(function(inputs))

    def run(inputs: list[Any]) -> Any:
        nonlocal tree
        check()
        if kind != "backward" and _GRADIENTS.addresses:
            _GRADIENTS.rescue()
        if kind == "forward":
            _GRADIENTS.watch(inputs, recipe.learned)
        for place in recipe.moved:
            inputs[place] = inputs[place].to(recipe.device, non_blocking=True)
        tree = tree or private.graph_tree(
            as_list,
            inputs,
            recipe.static,
            device_index=recipe.device,
            is_backward=kind == "backward",
            is_inference=kind == "inference",
            stack_traces=recipe.sources,
            placeholders=recipe.placeholders,
            mutated_input_idxs=recipe.written,
        )
        results = tree(inputs)
        if kind == "backward":
            _GRADIENTS.addresses.update(x.data_ptr() for x in results if isinstance(x, torch.Tensor))
        return results

    return run


def after_replay(function: Boxed, device: int) -> Boxed:
    """An uncaptured backward pass of a captured forward one."""

    def run(inputs: list[Any]) -> Any:
        private.note_uncaptured_backward(device)
        return function(inputs)

    return run
