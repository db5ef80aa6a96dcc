"""What Braze makes of one node of an ATen graph."""

import functools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from .. import _core
from .._arrays import Spec, dtype_code
from .._errors import Error
from .._function import INFER
from .._tracing import SCALAR_KINDS, TENSOR
from .private import fake_mode_of, schema_of, tree_leaves
from .tensors import place_of

aten = torch.ops.aten
MEMORY_FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d]
SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
# With operands of mixed types, PyTorch's tracer may predict another than its kernels, and Braze, give.
MISTYPED = {aten.binary_cross_entropy_with_logits.default, aten._native_batch_norm_legit_functional.default}

PRODUCT, ATTENTION, SIZED_BY_DATA = "a matrix product", "attention", "its size depends on its data"
# Strict mode lets these pass. Braze leaves the first two alone, and takes the forms of the others that it has.
FOREIGN = {
    PRODUCT: r"(add|b|baddb|addb|_int_|_scaled_|_grouped_|_scaled_grouped_)?mm|"
    r"(add)?mv|v?dot|matmul|linear|_addmm_activation",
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

    def program(self) -> _core.Handle:
        *nodes, output = self.combiner.graph.nodes
        inputs = [node for node in nodes if node.op == "placeholder"]
        if not all(schema_of(node) or is_item(node) for node in nodes[len(inputs) :]):
            raise TypeError("its combiner has more than ATen ops")
        return build_program(nodes[len(inputs) :], inputs, tree_leaves(output.args[0]))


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
    return [leaf for leaf in tree_leaves(value_of(node)) if isinstance(leaf, torch.Tensor)]


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_random(node: Node) -> bool:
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


def foreign_reason(node: Node) -> str | None:
    name = schema_of(node).name.partition("::")[2] if schema_of(node) else ""
    return next((reason for reason, pattern in FOREIGN.items() if re.fullmatch(pattern, name)), None)


def operands_of(node: Node) -> list[Any]:
    """In the schema's order, with the defaults."""
    if is_item(node):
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


def build_program(nodes: Iterable[Node], inputs: Sequence[Node], outputs: Sequence[Node]) -> _core.Handle:
    """The nodes are its lines, from 1."""
    program = _core.create(None)
    numbers = {}
    for node in inputs:
        example = example_of(value_of(node))
        numbers[node] = _core.add_input(
            program, None, TENSOR if isinstance(example, Spec) else SCALAR_KINDS[type(example)]
        )

    def number_of(operand: Any) -> int:
        if isinstance(operand, Node):
            return numbers[operand]
        if isinstance(operand, list | tuple):
            return _core.add_op(program, None, [number_of(item) for item in operand], 0)
        if isinstance(operand, torch.dtype):
            return _core.scalar_type(program, dtype_code(operand))
        if isinstance(operand, torch.memory_format):
            return _core.constant(program, MEMORY_FORMATS.index(operand))
        return _core.constant(program, None if isinstance(operand, torch.layout | torch.device) else operand)

    for line, node in enumerate(nodes, 1):
        if isinstance(node.target, Scan):
            combiner = node.target.program()
            numbers[node] = _core.add_scan(
                program, combiner, number_of(node.args), number_of(0), number_of(False), line
            )
            continue
        name = "__getitem__" if is_item(node) else schema_of(node).name
        numbers[node] = _core.add_op(program, name, [number_of(operand) for operand in operands_of(node)], line)
    for node in outputs:
        _core.add_output(program, numbers[node])
    return program


def device_of(node: Node) -> torch.device:
    return (tensors_of(node) or tensors_of(node.all_input_nodes[0]))[0].device


def _placement_problem(node: Node) -> str | None:
    results, operands = tensors_of(node), [tensor for source in node.all_input_nodes for tensor in tensors_of(source)]
    if not results or any(
        type(example_of(value_of(source))) not in (Spec, *SCALAR_KINDS) for source in node.all_input_nodes
    ):
        return "it takes or gives something other than tensors and numbers"
    device = results[0].device
    if device.type not in ("cpu", "cuda") or node.kwargs.get("pin_memory"):
        return "Braze runs on CPU and CUDA memory alone"
    if any(tensor.layout != torch.strided or not dtype_code(tensor.dtype) for tensor in results + operands):
        return "Braze lacks a tensor's layout or dtype"
    if any(tensor.device != device and (tensor.dim() or tensor.device.type != "cpu") for tensor in results + operands):
        return "it moves data between devices"
    return None


@functools.lru_cache(maxsize=4096)
def _infer(text: str, options: str, examples: tuple[Any, ...], device: torch.device) -> Any:
    return _core.ask(_core.compile(_core.create(text), options), examples, place_of(device), None, INFER)


def _is_sized_by_data(node: Node) -> bool:
    if node.target is aten.index.Tensor:
        return any(value_of(index).dtype in (torch.bool, torch.uint8) for index in operands_of(node)[1] if index)
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def refusal(node: Node, options: str) -> str | None:
    """Why Braze cannot take the node."""
    if not schema_of(node) and not isinstance(node.target, Scan):
        return "it is not an ATen op"
    if node.target is aten.bincount.default:  # Braze's has the length minlength
        return SIZED_BY_DATA
    foreign = foreign_reason(node)
    if foreign in (PRODUCT, ATTENTION):
        return foreign
    problem = _placement_problem(node) or _binding_problem(node, options)
    return problem and (SIZED_BY_DATA if _is_sized_by_data(node) else foreign or problem)


def _binding_problem(node: Node, options: str) -> str | None:
    """On the example's sizes, Braze must agree with PyTorch about the result."""
    sources = node.all_input_nodes
    try:
        text = _core.program_text(build_program([node], sources, [node]))
        found = _infer(text, options, tuple(example_of(value_of(source)) for source in sources), device_of(node))
    except (Error, TypeError, OverflowError) as error:
        return re.sub(r"^(line \d+, column \d+: )?\w+::\w+: ", "", str(error).splitlines()[0])
    expected, own_dtype = example_of(value_of(node)), node.target in MISTYPED
    expected = expected if isinstance(expected, tuple) else (expected,)
    used = {user.args[1] for user in node.users} if all(map(is_item, node.users)) else range(len(expected))
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=False)):
        if (
            index in used
            and isinstance(theirs, Spec)
            and (ours is None or ours[1] != theirs.shape or not (own_dtype or ours[0] == dtype_code(theirs.dtype)))
        ):
            return "Braze would give another dtype or shape"
    return None if len(found) == len(expected) else "Braze would give another number of results"
