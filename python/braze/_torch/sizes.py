"""Sizes that change from call to call, worked out from a graph's inputs and not from the tensors that have them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from . import private
from .nodes import aten, value_of
from .script import Loadable, Loader


@dataclass(eq=False)
class Formula(Loadable):
    source: str

    def load(self, loader: Loader) -> Callable[..., int]:
        return private.function_from(self.source)


class Sizes:
    """`emit` is given each new node, all of whose inputs are known."""

    def __init__(self, graph: Graph, emit: Callable[[Node], None]) -> None:
        self.graph, self.emit = graph, emit
        self.nodes: dict[Any, Node] = {}  # by expression
        self.axes: dict[Any, tuple[Any, Node, int]] = {}  # by symbol: an op that gives it, with its operands

    def know(self, node: Node) -> None:
        """Its value is at hand."""
        value = value_of(node)
        if isinstance(value, torch.SymInt):
            self.nodes.setdefault(value.node.expr, node)
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for op, sizes in ((aten.sym_size.int, value.shape), (aten.sym_stride.int, value.stride())):
                for axis, size in enumerate(sizes):
                    if isinstance(size, torch.SymInt):
                        self.axes.setdefault(size.node.expr, (op, node, axis))

    def can_give(self, size: Any) -> bool:
        return isinstance(size, int) or self._can_give(size.node.expr)

    def _can_give(self, expression: Any) -> bool:
        known = expression in self.nodes or expression in self.axes
        return known or (not expression.is_Symbol and all(map(self._can_give, expression.free_symbols)))

    def give(self, size: Any) -> Node | int:
        return size if isinstance(size, int) else self._give(size.node.expr, size)

    def _give(self, expression: Any, example: Any = None) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self.nodes:
            operands: list[Any]
            if expression in self.axes:
                target, *operands = self.axes[expression]
            else:
                symbols = sorted(expression.free_symbols, key=str)
                target = Formula(f"lambda {', '.join(map(str, symbols))}: {private.as_python(expression)}")
                operands = [*map(self._give, symbols)]
            with self.graph.inserting_before(self.graph.output_node()):
                self.emit(node := self.graph.call_function(target, tuple(operands)))
            self.nodes[expression] = node
        if example is not None:
            self.nodes[expression].meta.setdefault("val", example)
        return self.nodes[expression]
