"""Lists a graph's nodes as the library's program."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._arrays import Spec, dtype_code
from .._listing import Listing
from .._tracing import SCALAR_KINDS, TENSOR
from .nodes import Scan, example_of, is_item, operands_of, value_of
from .private import schema_of, tree_leaves

MEMORY_FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d]

# The library's names for what a graph does to sequences and to sizes.
PYTHON_OPS: dict[Any, str] = {
    **{getattr(operator, name): name for name in "add sub mul neg floordiv eq ne lt le gt ge".split()},  # noqa: SIM905
    operator.getitem: "__getitem__",
    operator.truediv: "div",
    operator.mod: "remainder",
    operator.pow: "pow",
    operator.and_: "__and__",
    operator.or_: "__or__",
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "Int",
    torch.sym_int: "Int",
    torch.sym_float: "Float",
    torch.sym_min: "prim::min",
    torch.sym_max: "prim::max",
    torch.sym_not: "__not__",
}


class Layout(NamedTuple):
    sizes: list[Node | int]
    strides: list[Node | int]
    dtype: torch.dtype


class Callback(NamedTuple):
    """What passes between the library and one of PyTorch's ops."""

    operands: list[Node]
    results: dict[Node, Layout]
    draws: bool


def _combiner_of(scan: Scan) -> Listing:
    *nodes, output = scan.combiner.graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    if not all(schema_of(node) or is_item(node) for node in nodes[len(inputs) :]):
        raise TypeError("its combiner has more than ATen ops")
    return listing_of(nodes[len(inputs) :], inputs, tree_leaves(output.args[0]))


def listing_of(
    nodes: Iterable[Node],
    inputs: Sequence[Node],
    outputs: Sequence[Any],
    callbacks: Mapping[Node, Callback] = MappingProxyType({}),
) -> Listing:
    """The nodes are its lines, from 1."""
    entries: list[tuple[Any, ...]] = []

    def add(*entry: Any) -> int:
        entries.append(entry)
        return len(entries) - 1

    def place_of(operand: Any) -> int:
        if isinstance(operand, Node):
            return places[operand]
        if isinstance(operand, list | tuple):
            return add("op", None, tuple(map(place_of, operand)), 0)
        if isinstance(operand, torch.dtype):
            return add("dtype", dtype_code(operand))
        if isinstance(operand, torch.memory_format):
            operand = MEMORY_FORMATS.index(operand)
        operand = None if isinstance(operand, torch.layout | torch.device) else operand
        return add("constant", operand, repr(operand))  # or 1, 1.0 and True would be equal, and so would the zeros

    examples = (example_of(value_of(node)) for node in inputs)
    kinds = [TENSOR if isinstance(example, Spec) else SCALAR_KINDS[type(example)] for example in examples]
    places = {node: add("input", None, kind) for node, kind in zip(inputs, kinds, strict=True)}
    for line, node in enumerate(nodes, 1):
        if callback := callbacks.get(node):
            like = [add("op", "empty_strided", tuple(map(place_of, each)), line) for each in callback.results.values()]
            given = add("extern", place_of(callback.operands), add("op", None, tuple(like), 0), callback.draws, line)
            for index, result in enumerate(callback.results):
                places[result] = add("op", "__getitem__", (given, place_of(index)), line)
        elif isinstance(node.target, Scan):
            places[node] = add("scan", _combiner_of(node.target), tuple(map(place_of, (node.args, 0, False))), line)
        else:
            name = schema_of(node).name if schema_of(node) else PYTHON_OPS[node.target]
            places[node] = add("op", name, tuple(map(place_of, operands_of(node))), line)
    results = [("output", place_of(output)) for output in outputs]
    return (*entries, *results)
