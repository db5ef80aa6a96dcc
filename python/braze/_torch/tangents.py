"""Results that get no gradient, such as the logits that a language model gives beside its loss.

Autograd would fill as much memory with zeros, a CUDA graph would copy those, and a kernel would read them. Here the
backward pass is told of them instead, and takes one zero that is repeated.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from . import private
from .nodes import aten, example_of, value_of
from .private import Boxed

LARGE = 1 << 20  # elements, whose zeros take longer than the Python that spares them


def _is_large(tensor: torch.Tensor) -> bool:
    return bool(example_of(tensor.numel()) >= LARGE)


def may_lack_tangents(module: GraphModule) -> bool:
    """Of Dynamo's graph. The backward pass must be able to work out a result's sizes from those of the inputs."""
    results = [node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes]
    learned = [result for result in results if isinstance(result, torch.Tensor) and result.requires_grad]
    sized_by_data = any(node.meta.get("unbacked_bindings") for node in module.graph.nodes)
    return len(learned) > 1 and not sized_by_data and any(map(_is_large, learned))


@dataclass
class Tangent:
    """An input of a backward graph that is the gradient of a result."""

    place: int
    layout: str  # in Python: a function from the graph's inputs to its sizes and strides
    dtype: torch.dtype
    device: torch.device
    repeats: bool  # the graph takes it with any strides

    def zeros_maker(self) -> Callable[[list[Any]], torch.Tensor]:
        layout = private.function_from(self.layout)

        def zeros(inputs: list[Any]) -> torch.Tensor:
            sizes, strides = layout(inputs)
            if self.repeats:
                return torch.zeros((), dtype=self.dtype, device=self.device).expand(sizes)
            return torch.empty_strided(sizes, strides, dtype=self.dtype, device=self.device).zero_()

        return zeros


def _take_any_strides(graph: Graph, node: Node) -> bool:
    """The ops that follow were traced with one layout, so the tangent is given that. It costs a fused op nothing."""
    value = value_of(node)
    layout = private.suggested_format(value)
    if not _is_large(value) or not private.surely_has_format(value, layout):
        return False
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        laid_out = graph.call_function(aten.contiguous.default, (node,), {"memory_format": layout})
    laid_out.meta["val"] = value
    node.replace_all_uses_with(laid_out, lambda user: user is not laid_out)
    return True


def open_tangents(module: GraphModule) -> tuple[GraphModule, list[Tangent]]:
    """A backward graph whose large tangents may have any strides, and all of its tangents."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    inputs, tangents = graph.find_nodes(op="placeholder"), []
    symbols = {
        str(value.node.expr): f"inputs[{place}]"
        for place, value in enumerate(map(value_of, inputs))
        if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol
    }

    def listed(sizes: Any) -> str:
        return ", ".join(str(size) if isinstance(size, int) else private.as_python(size.node.expr) for size in sizes)

    for place, node in enumerate(inputs):
        if private.is_tangent(node) and isinstance(value := value_of(node), torch.Tensor):
            both = f"lambda {', '.join(symbols)}: ([{listed(value.shape)}], [{listed(value.stride())}])"
            layout = f"lambda inputs: ({both})({', '.join(symbols.values())})"
            tangents.append(Tangent(place, layout, value.dtype, value.device, _take_any_strides(graph, node)))
    return GraphModule(module, graph), tangents


def filling_tangents(tangents: list[Tangent], make: Callable[[], Boxed]) -> Boxed:
    """A CUDA graph keeps its inputs' strides, so `make` gives a function for each set of absent tangents."""
    makers = {tangent.place: tangent.zeros_maker() for tangent in tangents}
    function_for = functools.cache(lambda _absent: make())

    def run(inputs: list[Any]) -> Any:
        absent = tuple(place for place in makers if inputs[place] is None)
        for place in absent:
            inputs[place] = makers[place](inputs)
        return function_for(absent)(inputs)

    return run
