"""Turns an ExportedProgram into an executable that holds its weights."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node, map_arg

from .. import _core, _ops
from .._arrays import dtype_code
from .._errors import UNSUPPORTED, Error
from .._interface import Interface, tree_of
from .._listing import build_program
from . import private
from .assumptions import Assumptions
from .dialect import dialect
from .listing import PYTHON_OPS, listing_of
from .nodes import SIZED_BY_DATA, Scan, aten, insert, memory_of, source_of, tensors_of, unwrap_scans, value_of
from .refusals import NO_LIBRARIES, binding_refusal
from .weights import Weights, fold, join_products, lay_out
from .writes import write_in_place

NEEDLESS = {aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default}
RESHAPES = {aten.view.default, aten._unsafe_view.default}


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _momentum: float, eps: float) -> Any:
    """As a scale and a shift, which are then computed once."""
    wide, shape = torch.promote_types(x.dtype, torch.float32), [-1, *[1] * (x.dim() - 2)]
    scale = (variance.to(wide) + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.view(shape), x, scale.view(shape)).to(x.dtype), x.new_empty(0), x.new_empty(0)


def _decompositions() -> Any:
    """PyTorch's, for the ops that Braze lacks."""
    table: Any = torch.export.default_decompositions()
    for op in [op for op in table.keys() if op.namespace == "aten" and _ops.forms_of(op.name().partition(".")[0])]:  # noqa: SIM118
        table.pop(op)
    table[aten.batch_norm.default] = aten.batch_norm.default.decompose
    table[aten._native_batch_norm_legit_no_training.default] = _batch_norm
    return table


def _problem(node: Node, options: str) -> str | None:
    if node.op != "call_function" or node.target in PYTHON_OPS:
        return None
    if not private.schema_of(node) and not isinstance(node.target, Scan):
        return "it is not an ATen op"
    if node.target in (aten.bincount.default, aten.item.default, aten._local_scalar_dense.default):
        return SIZED_BY_DATA
    if not tensors_of(node):
        return None if _ops.forms_of(private.schema_of(node).name) else "there is no such op"
    return binding_refusal(node, options)


def _refuse_problems(graph: Graph, options: str) -> None:
    found = [
        f"{node.target}: {problem}\n{''.join(source_of(node).splitlines(keepends=True)[-2:])}".rstrip()
        for node in graph.nodes
        if (problem := _problem(node, options))
    ]
    if found:
        raise Error("Braze cannot run these ops:\n" + "\n".join(dict.fromkeys(found)), UNSUPPORTED)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(value_of(value), torch.Tensor)


def _leaves(specs: list[Any]) -> list[Any]:
    """The tree of each: those that are no constants are numbered."""
    numbers = iter(range(len(specs)))
    return [("constant", spec.arg.value) if isinstance(spec.arg, ConstantArgument) else next(numbers) for spec in specs]


def _names_of(program: ExportedProgram, count: int) -> list[str]:
    """Of the positional arguments."""
    signature = program.module_call_graph[0].signature
    known = (signature and signature.forward_arg_names) or []
    return [known[index] if index < len(known) else f"args_{index}" for index in range(count)]


class _Converter:
    def __init__(self, program: ExportedProgram, options: str) -> None:
        self.program, self.options, self.graph = program, options, Graph()
        self.results: list[Any] = [*self.graph.graph_copy(program.graph, {})]  # type: ignore[misc]
        self.output = self.graph.output(())
        signature = program.graph_signature
        self.placeholders = [*zip(signature.input_specs, self.graph.find_nodes(op="placeholder"), strict=True)]
        self.given = [(spec, node) for spec, node in self.placeholders if spec.kind == InputKind.USER_INPUT]
        self.inputs = [node for spec, node in self.given if not isinstance(spec.arg, ConstantArgument)]
        self.weights: Weights = {}
        self.state: Weights = {}

    def take_weights(self) -> None:
        """One that has several names is held once."""
        tensors, first = self.program.state_dict | self.program.constants, dict[Any, Node]()
        written = {spec.target for spec in self.program.graph_signature.output_specs}
        for spec, node in self.placeholders:
            if spec.kind == InputKind.USER_INPUT:
                continue
            if not isinstance(tensor := tensors.get(spec.target or ""), torch.Tensor):
                raise Error(f"Braze cannot take a program with an input of the kind {spec.kind.name}", UNSUPPORTED)
            key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
            if spec.target in written or first.setdefault(key, node) is node:
                (self.state if spec.target in written else self.weights)[node] = tensor.detach()
            else:
                node.replace_all_uses_with(first[key])

    def finish_results(self) -> None:
        """Writes go back to their tensors, after any result that is an old value has been copied."""
        targets = {spec.target or spec.arg.name: node for spec, node in self.placeholders}
        pairs = [*zip(self.program.graph_signature.output_specs, self.output.args[0], strict=True)]
        writes = {targets[spec.target]: value for spec, value in pairs if spec.kind != OutputKind.USER_OUTPUT}

        with self.graph.inserting_before(self.output):
            kept = {value: self.copied(value) for _, value in pairs if _is_tensor(value) and memory_of(value) in writes}
            results = [
                self.copied(value) if value in writes.values() else kept.get(value, value)
                for spec, value in pairs
                if spec.kind == OutputKind.USER_OUTPUT and not isinstance(spec.arg, ConstantArgument)
            ]
            for target, value in writes.items():
                insert(self.graph, aten.copy_.default, target, kept.get(value, value))
        self.output.args = (results,)

    def copied(self, node: Node) -> Node:
        return insert(self.graph, aten.clone.default, node)

    def as_result(self, node: Node) -> Node:
        """It may not lie in a held tensor, nor keep the order that images were given."""
        if not _is_tensor(node):
            return node
        node = self.copied(node) if memory_of(node) in self.weights or memory_of(node) in self.state else node
        is_plain = private.suggested_format(value_of(node)) == torch.contiguous_format and value_of(node).dim() > 3
        return insert(self.graph, aten.contiguous.default, node) if is_plain else node

    def simplify(self) -> None:
        self.output.args = (self.results,)
        self.take_weights()
        for node in list(self.graph.nodes):
            if node.target in NEEDLESS:
                self.graph.erase_node(node)
        unwrap_scans(self.graph, self.program.graph_module)
        self.finish_results()
        self.graph.eliminate_dead_code()
        with torch.no_grad():
            fold(self.graph, self.weights)
            _refuse_problems(self.graph, self.options)
            if not any("as_strided" in str(node.target) for node in self.graph.nodes):
                for node in self.graph.nodes:
                    node.target = aten.reshape.default if node.target in RESHAPES else node.target
                join_products(self.graph, self.weights)
                lay_out(self.graph, self.weights)
        self.graph.eliminate_dead_code()
        write_in_place(self.graph, lambda _node: True)
        with self.graph.inserting_before(self.output):
            self.output.args = map_arg(self.output.args, self.as_result)

    def parameters(self) -> dict[str, Any]:
        """By name, with the position of each leaf."""
        spec: Any = self.program.call_spec.in_spec
        arguments, keywords = spec.unflatten(range(spec.num_leaves))
        return dict(zip(_names_of(self.program, len(arguments)), arguments, strict=True)) | dict(keywords)

    def interface(self) -> Interface:
        out_of: Any = self.program.call_spec.out_spec
        results = [spec for spec in self.program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        return Interface(
            tree_of(self.parameters(), _leaves([spec for spec, _ in self.given]))[1],
            tree_of(out_of.unflatten(range(out_of.num_leaves)), _leaves(results)),
        )

    def check_sizes(self, original: ExportedProgram) -> None:
        leaves = [spec.arg.value if isinstance(spec.arg, ConstantArgument) else node for spec, node in self.given]
        names, flat = (
            {f"L{path}": leaf for path, leaf in zip(private.paths_in(structure), leaves, strict=True)}
            for structure in (self.parameters(), {"flat_args": [*range(len(leaves))]})  # a strict export has the second
        )
        with self.graph.inserting_before(next(node for node in self.graph.nodes if node.op != "placeholder")):
            assumptions = Assumptions(self.graph, flat | names)
            assumptions.require_sizes(names, self.program.range_constraints)
            for guard in dict.fromkeys(private.guards_of(original) + private.guards_of(self.program)):
                assumptions.require(guard)

    def compile(self) -> tuple[_core.Handle, list[str]]:
        held = {node: tensor for node, tensor in (self.weights | self.state).items() if node.users}
        inputs, lines = [*self.inputs, *held], [node for node in self.graph.nodes if node.op == "call_function"]
        listing = listing_of(lines, inputs, self.output.args[0])
        declared = [
            ("input", node.name, entry[-1], *_declaration(node)) for node, entry in zip(inputs, listing, strict=False)
        ]
        executable = _core.compile(build_program((*declared, *listing[len(inputs) :])), self.options)
        for node in reversed(held):
            _core.hold(executable, (held[node].cpu().resolve_conj().contiguous(),), node in self.state)
        _core.notes(executable, self.interface().notes())
        return executable, [*map(source_of, lines)]


def _declaration(node: Node) -> tuple[Any, ...]:
    if not isinstance(value := value_of(node), torch.Tensor):
        return ()
    return dtype_code(value.dtype), tuple(size if isinstance(size, int) else -1 for size in value.shape)


def convert(program: Any, options: str) -> tuple[_core.Handle, list[str]]:
    """Gives the user's source for each line too."""
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"from_export takes what torch.export.export gives, not a {type(program).__name__}")
    words = ["cudagraphs", *(word for word in dialect().split() if word != NO_LIBRARIES)]
    on_gpu = any(tensor.is_cuda for node in program.graph.nodes for tensor in tensors_of(node))
    if on_gpu and torch.backends.cudnn.conv.fp32_precision == "tf32":  # type: ignore[attr-defined]
        words.append("tf32_convolutions")
    try:
        functional = program.run_decompositions(_decompositions())
    except (AssertionError, RuntimeError) as error:
        advice = "what it writes to must be a buffer, which an export with strict=True may see better"
        raise Error(f"PyTorch cannot decompose this program ({error}); {advice}", UNSUPPORTED) from error
    converter = _Converter(functional, " ".join([options, *words]))
    converter.simplify()
    converter.check_sizes(program)
    return converter.compile()
