"""What is known of one node of an ATen graph."""

import operator
import re
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from .._arrays import Spec
from .private import fake_mode_of, schema_of, tree_leaves

aten = torch.ops.aten
SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
PRODUCT, ATTENTION, SIZED_BY_DATA = "a matrix product", "attention", "its size depends on its data"
# Strict mode lets these pass. Braze leaves the first two alone, and takes the forms of the others that it has.
FOREIGN = {
    PRODUCT: r"(add|b|baddb|addb|_int_|_scaled_|_grouped_|_scaled_grouped_)?mm|"
    r"(add)?mv|v?dot|matmul|linear|_addmm_activation|_weight_int8pack_mm",
    ATTENTION: r".*attention.*",
    "a convolution": r".*convolution.*|_?conv(_|\dd).*",
    "pooling": r".*pool\dd.*",
    "a scan": r"_?(log)?cum(sum|prod|max|min|sumexp).*",
    "an accumulating scatter": r"scatter_(add|reduce)|index_(add|reduce)|_?(unsafe_)?index_put.*|"
    r"embedding_dense_backward",
}


class Scan:
    """PyTorch's associative_scan as an op on its tensors alone."""

    def __init__(self, combiner: GraphModule) -> None:
        self.combiner, self.__name__ = combiner, "associative_scan"

    def __call__(self, *inputs: torch.Tensor) -> Any:
        return torch.ops.higher_order.associative_scan(self.combiner, inputs, ())

    def __str__(self) -> str:
        return self.__name__


def unwrap_scans(graph: Graph, module: GraphModule) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.associative_scan):
        combiner, inputs, captured = node.args
        if not captured:
            node.target, node.args = Scan(getattr(module, combiner.target)), tuple(inputs)


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def source_of(node: Node) -> str:
    """The user's lines that made the node, as in a traceback; empty if PyTorch has not kept them."""
    return node.meta.get("stack_trace") or ""


def insert(graph: Graph, op: Any, *args: Any, **kwargs: Any) -> Node:
    """Adds a node, with the example of its result."""
    examples: Any = map_arg((args, kwargs), value_of)
    node = graph.call_function(op, args, kwargs)
    with fake_mode_of(examples):
        node.meta["val"] = op(*examples[0], **examples[1])
    return node


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = value_of(node)
    return [
        leaf
        for leaf in (tree_leaves(value) if isinstance(value, list | tuple) else [value])
        if isinstance(leaf, torch.Tensor)
    ]


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_random(node: Node) -> bool:
    if node.target is aten.scaled_dot_product_attention.default:
        return bool(operands_of(node)[4])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) or "rng_state" in str(node.target)


def mutates(node: Node) -> bool:
    return bool(schema_of(node) and schema_of(node).is_mutable)


def written_by(node: Node) -> list[Node]:
    parameters = schema_of(node).arguments if mutates(node) else []
    pairs = zip(parameters, operands_of(node) if parameters else [], strict=True)
    return [leaf for each, operand in pairs if each.is_write for leaf in tree_leaves(operand) if leaf is not None]


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.all_input_nodes[0])
    if node.target in (aten._conj.default, aten._neg_view.default):  # Braze computes these
        return False
    return node.target is aten._unsafe_view.default or bool(getattr(node.target, "is_view", False))


def memory_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def is_detached(node: Node) -> bool:
    while is_view(node) and node.target is not aten.detach.default:
        node = node.all_input_nodes[0]
    return is_view(node)


def overlaps_itself(tensor: torch.Tensor, expanded: bool = True) -> bool:
    """A copy of it could not keep its strides."""
    example, reach = example_of(tensor), 0
    for stride, size in sorted(zip(example.strides, example.shape, strict=True)):
        if size > 1 and stride <= reach and (stride or expanded):
            return True
        reach += stride * (size - 1)
    return False


def foreign_reason(node: Node) -> str | None:
    name = schema_of(node).name.partition("::")[2] if schema_of(node) else ""
    return next((reason for reason, pattern in FOREIGN.items() if re.fullmatch(pattern, name)), None)


def operands_of(node: Node) -> list[Any]:
    """In the schema's order, with the defaults."""
    if not schema_of(node):
        return list(node.args)
    rest = schema_of(node).arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(parameter.name, parameter.default_value) for parameter in rest)]


def _hint(value: Any) -> Any:
    """The example's value, taken without adding a guard."""
    if type(value) not in SYMBOLIC:
        return value
    return SYMBOLIC[type(value)](2 if value.node.hint is None else value.node.hint)


def example_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(example_of, value))
    if not isinstance(value, torch.Tensor):
        return _hint(value)
    offset = _hint(value.storage_offset()) * value.itemsize % 16
    return Spec(value.dtype, example_of(value.shape), value.device, example_of(value.stride()), offset)


def device_of(node: Node) -> torch.device:
    return (tensors_of(node) or tensors_of(node.all_input_nodes[0]))[0].device
