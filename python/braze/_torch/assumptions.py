"""An exported graph holds only for the sizes that its tracer took for granted. This makes each of those a check."""

import ast
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from .._errors import UNSUPPORTED, Error
from .nodes import aten, value_of

SMALLEST_TRACED = 2  # PyTorch traces as if no size were below this, and runs those that are all the same
OPERATORS: dict[Any, Any] = {
    **{getattr(ast, name): getattr(operator, name.lower()) for name in ("Add", "Sub", "FloorDiv", "Mod", "Pow")},
    **{getattr(ast, name): getattr(operator, name.lower()) for name in ("Eq", "Lt", "Gt")},
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.NotEq: operator.ne,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "int": torch.sym_int,
    "float": torch.sym_float,
    "torch.sym_float": torch.sym_float,
    "math.trunc": torch.sym_int,
}


class Assumptions:
    """Adds nodes where the graph is inserting. `names` has the inputs, by their names in the tracer's guards."""

    def __init__(self, graph: Graph, names: Mapping[str, Any]) -> None:
        self.graph, self.names = graph, names

    def apply(self, function: Any, first: Any, *rest: Any) -> Any:
        for operand in rest[:-1]:
            first = self.graph.call_function(function, (first, operand))
        return self.graph.call_function(function, (first, *rest[-1:]))

    def value(self, tree: ast.expr) -> Any:
        if (text := ast.unparse(tree)) in self.names:
            return self.names[text]
        match tree:
            case ast.Constant(constant):
                return constant
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(axis)):
                return self.apply(aten.sym_size.int, self.value(tensor), axis)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.apply(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                parts = ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)
                return self.apply(operator.and_, *map(self.value, parts))
            case ast.UnaryOp(op, operand):
                return self.apply(OPERATORS[type(op)], self.value(operand))
            case ast.BoolOp(op, operands):
                return self.apply(OPERATORS[type(op)], *map(self.value, operands))
            case ast.Call(function, operands):
                return self.apply(OPERATORS[ast.unparse(function)], *map(self.value, operands))
        raise KeyError(text)

    def require(self, condition: str) -> None:
        if ".stride()" in condition or ".storage_offset()" in condition:  # Braze takes any
            return
        try:
            holds = self.value(ast.parse(condition, mode="eval").body)
        except KeyError:
            raise Error(f"Braze cannot check what the export assumes: {condition}", UNSUPPORTED) from None
        message = f"the model was exported for inputs with {condition}"
        self.graph.call_function(aten._assert_scalar.default, (holds, message))

    def require_sizes(self, inputs: Mapping[str, Any], ranges: Mapping[Any, Any]) -> None:
        """A dynamic size is a symbol in its range, or a multiple of one plus a number."""
        symbols: dict[Any, str] = {}
        for name, node in inputs.items():
            value = value_of(node) if isinstance(node, Node) else None
            sizes = {f"{name}.size()[{axis}]": size for axis, size in enumerate(getattr(value, "shape", ()))}
            for text, size in (sizes or {name: value}).items():
                if not isinstance(size, torch.SymInt):
                    continue
                expression = size.node.expr
                if len(expression.free_symbols) != 1:
                    self.require(f"{text} == {expression}")
                    continue
                (symbol,) = expression.free_symbols
                scale, shift = expression.coeff(symbol), expression.subs(symbol, 0)
                if symbol not in symbols:
                    symbols[symbol] = text if expression == symbol else f"(({text} - {shift}) // {scale})"
                    self.require_range(symbols[symbol], ranges.get(symbol))
                if symbols[symbol] != text:
                    self.require(f"{text} == {str(expression).replace(str(symbol), symbols[symbol])}")

    def require_range(self, size: str, bounds: Any) -> None:
        if bounds is not None and bounds.lower > SMALLEST_TRACED:
            self.require(f"{size} >= {bounds.lower}")
        if bounds is not None and bounds.upper.is_Integer:
            self.require(f"{size} <= {bounds.upper}")
