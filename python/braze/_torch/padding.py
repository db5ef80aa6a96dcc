"""Pads the operands of 16-bit matrix products to 16 bytes a row, without which cuBLAS is several times slower.

The padding fuses into whatever makes the operand, and the cut back to size into whatever reads the result.
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .nodes import aten, insert, value_of

GRAIN = 8
SMALLEST = 128  # a product with a shorter side gains too little


def _excess(size: Any) -> int:
    return -size % GRAIN if isinstance(size, int) else 0


def _is_transposed(node: Node) -> bool:
    return node.target is aten.t.default


class _Padder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.padded: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def pad(self, node: Node, *extra: int) -> Node:
        """By so many elements along each axis. An operand and its transpose share one copy."""
        if not any(extra):
            return node
        transposed = False
        while _is_transposed(node):
            node, extra, transposed = node.all_input_nodes[0], extra[::-1], not transposed
        if (node, extra) not in self.padded:
            ends = [end for more in reversed(extra) for end in (0, more)]
            self.padded[node, extra] = insert(self.graph, aten.constant_pad_nd.default, node, ends)
        padded = self.padded[node, extra]
        return insert(self.graph, aten.t.default, padded) if transposed else padded

    def replace(self, node: Node) -> None:
        operands: Any = node.args
        *bias, left, right = operands
        (rows, depth), columns = value_of(left).shape, value_of(right).shape[1]
        more_rows, more_depth, more_columns = _excess(rows) * _is_transposed(left), _excess(depth), _excess(columns)
        small = any(isinstance(size, int) and size < SMALLEST for size in (rows, depth, columns))
        odd_bias = any(
            value_of(each).dim() != 1 or not statically_known_true(value_of(each).shape[0] == columns) for each in bias
        )
        if not (more_rows or more_depth or more_columns) or small or odd_bias:
            return
        with self.graph.inserting_before(node):
            padded = [
                *(self.pad(each, more_columns) for each in bias),
                self.pad(left, more_rows, more_depth),
                self.pad(right, more_depth, more_columns),
            ]
            result = insert(self.graph, node.target, *padded, **node.kwargs)
            if more_rows or more_columns:
                result = insert(self.graph, aten.constant_pad_nd.default, result, [0, -more_columns, 0, -more_rows])
        node.replace_all_uses_with(result)
        self.graph.erase_node(node)

    def share_with_sum(self, total: Node) -> None:
        """A bias's gradient sums the rows of an operand. From the padded copy, the operand need not be stored twice."""
        source, axes, *rest = total.args
        copies = [(extra, copy) for (node, extra), copy in self.padded.items() if node is source and len(extra) == 2]
        if not copies or axes != [0]:
            return
        extra, padded = copies[0]
        if total < padded:
            total.prepend(padded)
        with self.graph.inserting_before(total):
            result = insert(self.graph, total.target, padded, axes, *rest, **total.kwargs)
            result = insert(self.graph, aten.constant_pad_nd.default, result, [0, -extra[1]])
        total.replace_all_uses_with(result)
        self.graph.erase_node(total)


def pad_products(graph: Graph) -> None:
    padder = _Padder(graph)
    for node in [node for node in graph.nodes if node.target in (aten.mm.default, aten.addmm.default)]:
        if value_of(node).is_cuda and value_of(node).dtype in (torch.float16, torch.bfloat16):
            padder.replace(node)
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        padder.share_with_sum(node)
    for node in reversed(graph.nodes):  # an idle transpose would make a region store its operand unpadded as well
        if _is_transposed(node) and not node.users:
            graph.erase_node(node)
