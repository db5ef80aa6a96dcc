"""Turns an ATen graph into one flat Python function: mostly a single native call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.fx import Graph, GraphModule, Node

from .._errors import UNSUPPORTED, Error
from .._report import Report
from .attention import restore_brief_attention
from .handover import boxed, hand_over, unboxed, unpacked
from .nodes import (
    FOREIGN,
    SIZED_BY_DATA,
    aten,
    device_of,
    insert,
    is_detached,
    is_item,
    is_random,
    is_view,
    source_of,
    tensors_of,
    unwrap_scans,
    value_of,
)
from .refusals import DOUBTED, is_library_product, refusal
from .replay import obstacle_in, recipe_for
from .script import Body, Loadable, Loader, Native, Op, Script, Step, loaded
from .segments import Segment, cut_graph, numbers_for_gpu
from .tangents import open_tangents
from .writes import write_in_place

LEFT_ON_REQUEST = 'the option random="eager"'
# Wrappers that run a draw under a saved state, with the position of the op among their arguments.
STATEFUL = {"run_and_save_rng_state": 0, "run_with_rng_state": 1, "graphsafe_run_with_rng_state": 0}
# These run their bodies as any function.
CONTROL = {"cond", "while_loop", "while_loop_stack_output", "scan", "map_impl", "invoke_subgraph"}
# A CPU's commonest callbacks. A method is called in a third of the time of an overload.
METHODS: dict[Any, str] = {getattr(aten, name).default: name for name in ("mm", "addmm", "bmm")}


@dataclass(frozen=True)
class Options:
    strict: bool = False
    random: str = "torch"
    relaxed: bool = False
    batch_invariant: bool = False
    tune: bool = False
    cudagraphs: bool = False

    def __post_init__(self) -> None:
        if self.random not in ("torch", "portable", "eager"):
            raise ValueError(f"the option random must be 'torch', 'portable' or 'eager', not {self.random!r}")


@dataclass
class Passes:
    """What a backward graph must know of its forward one."""

    captured_on: int | None = None  # which GPU
    lacks_tangents: bool = False  # it may be given None for them


@dataclass(eq=False)
class Stateful(Loadable):
    """A wrapper with its op. Generated code could not name a segment as an argument."""

    wrapper: str
    op: Any
    single: bool = False  # the op is a segment, whose only result must stand alone

    def load(self, loader: Loader) -> Callable[..., Any]:
        wrapper, op = Op(f"higher_order.{self.wrapper}").load(loader), loaded(self.op, loader)
        position = STATEFUL[self.wrapper]

        def braze_draw(*inputs: Any, device: Any) -> Any:
            return op([*inputs])[0] if self.single else op([*inputs])

        def braze_checkpointed(*arguments: Any, **keywords: Any) -> Any:
            own = braze_draw if isinstance(self.op, Native) else op
            return wrapper(*arguments[:position], own, *arguments[position:], **keywords)

        return braze_checkpointed


def _name_of(node: Node) -> str:
    return getattr(node.target, "__name__", "")


def _is_control(node: Node) -> bool:
    return getattr(node.target, "namespace", None) == "higher_order" and _name_of(node) in CONTROL


def _is_absent(node: Node, copies: dict[Node, Any]) -> bool:
    """It is a result that its op was told not to give."""
    return node not in copies and value_of(node) is None


class _Compiler:
    def __init__(self, options: Options, dialect: str, kind: str) -> None:
        self.options, self.report = options, Report(kind)
        self.dialect = dialect  # the library's options, with those that make its ops this PyTorch's
        self.wrapped: dict[Node, Stateful] = {}
        self.doubted: set[Node] = set()  # the tracer may be wrong about their results, so no plan can rest on those
        self.movable: set[str] = set()  # the names of the CPU's numbers that only the GPU needs

    def takes(self, node: Node, name: str) -> bool:
        on_request = is_random(node) and self.options.random == "eager"
        reason = LEFT_ON_REQUEST if on_request else refusal(node, self.dialect)
        if reason == DOUBTED:
            self.doubted.add(node)
        if is_view(node) or not tensors_of(node):
            return reason is None
        if reason is None:
            (self.report.products if is_library_product(node, self.dialect) else self.report.fused)[name] += 1
        elif self.options.strict and reason not in (*FOREIGN, SIZED_BY_DATA, LEFT_ON_REQUEST):
            raise Error(f"Braze cannot take {name}: {reason}\n{source_of(node)}".strip(), UNSUPPORTED)
        else:
            self.report.left[name, reason] += 1
        return reason is None

    def fuse_wrapped_draw(self, node: Node, wrapper: str) -> None:
        """A checkpointed draw is a segment of its own, which PyTorch's wrapper calls with the state restored."""
        position = STATEFUL[wrapper]
        op: Any = node.args[position]
        own = {key: value for key, value in node.kwargs.items() if key != "rng_state"}
        draw = insert(node.graph, op, *node.args[position + 1 :], **own)
        node.meta["val"] = (None, value_of(draw)) if wrapper == "run_and_save_rng_state" else value_of(draw)
        self.wrapped[node] = Stateful(wrapper, Op(str(op)))
        if self.takes(draw, str(op)):
            segment = Segment(device_of(draw), {draw: None})
            handover = hand_over(segment, [draw], {draw}, self.options.random, self.copy_node)
            self.wrapped[node] = Stateful(wrapper, handover.native, not isinstance(value_of(draw), list | tuple))
            node.args = (*node.args[: position + 1], *handover.inputs)
            node.kwargs = {
                "device": device_of(draw),
                **{key: value for key, value in node.kwargs.items() if key not in own},
            }
        node.graph.erase_node(draw)

    def choose(self, graph: Graph) -> set[Node]:
        taken: set[Node] = set()
        for node in list(graph.nodes):
            if node.target is aten._assert_tensor_metadata.default:  # the guards have checked it
                graph.erase_node(node)
            elif _name_of(node) in STATEFUL:
                self.fuse_wrapped_draw(node, _name_of(node))
            elif (
                node.op == "call_function"
                and not _is_control(node)
                and (node.args[0] in taken if is_item(node) else self.takes(node, str(node.target)))
            ):
                taken.add(node)
        return taken

    def copy_node(self, flat: Graph, node: Node, copies: dict[Node, Any]) -> Node:
        copy = flat.node_copy(node, lambda source: None if _is_absent(source, copies) else copies[source])
        if node.target in METHODS:
            copy.op, copy.target = "call_method", METHODS[node.target]
        if wrapped := self.wrapped.get(node):
            position = STATEFUL[wrapped.wrapper]
            copy.target, copy.args = wrapped, copy.args[:position] + copy.args[position + 1 :]
        return copy

    def attributes_of(self, graph: Graph, module: GraphModule) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for node in graph.find_nodes(op="get_attr"):
            if node.users and node.target not in attributes:
                item = getattr(module, node.target)
                is_body = isinstance(item, GraphModule) and all(map(_is_control, node.users))
                attributes[node.target] = Body(self.script_for(item)) if is_body else item
        return attributes

    def call_segment(self, flat: Graph, segment: Segment, taken: set[Node], copies: dict[Node, Any]) -> dict[Node, Any]:
        self.report.regions += 1
        escaping = [node for node in segment.nodes if any(user not in segment.nodes for user in node.users)]
        native, inputs, others, outputs = hand_over(segment, escaping, taken, self.options.random, self.copy_node)
        boxes = tuple(boxed(flat, (copies[node] for node in nodes)) for nodes in (inputs, others))
        results = unpacked(flat, flat.call_function(native, boxes), outputs)
        # The library gives plain views, which autograd would tie to their base.
        return results | {node: flat.call_method("detach", (results[node],)) for node in outputs if is_detached(node)}

    def script_for(self, module: GraphModule) -> Script:
        source, flat = Graph(), Graph()
        source.output(source.graph_copy(module.graph, {}))
        unwrap_scans(source, module)
        restore_brief_attention(source)
        write_in_place(source, lambda node: not refusal(node, self.dialect))
        taken = self.choose(source)
        self.movable = {node.name for node in numbers_for_gpu(source, taken)}
        copies = unboxed(flat, source.find_nodes(op="placeholder"))
        for step in cut_graph(source, taken, self.doubted):
            if isinstance(step, Segment) and not taken.isdisjoint(step.nodes):
                copies |= self.call_segment(flat, step, taken, copies)
                continue
            for node in step.nodes if isinstance(step, Segment) else [step]:
                if node.op != "placeholder" and (node.users or node.op != "get_attr"):
                    copies[node] = self.copy_node(flat, node, copies)
        return Script.of(flat, self.attributes_of(source, module))


def compile_graph(
    options: Options, kind: str, module: GraphModule, dialect: str = "", passes: Passes | None = None
) -> Step:
    words = [word for word in ("relaxed", "batch_invariant", "tune") if getattr(options, word)]
    compiler, passes = _Compiler(options, " ".join(["piecemeal", *words, dialect]), kind), passes or Passes()
    opened, tangents = open_tangents(module) if kind == "backward" and passes.lacks_tangents else (module, [])
    step = Step(compiler.script_for(opened), compiler.dialect, compiler.report, tangents)
    if options.cudagraphs:
        follows = kind != "backward" or passes.captured_on is not None
        step.report.uncaptured = (
            obstacle_in(module, compiler.movable) if follows else "its forward pass is not captured"
        )
        step.follows_replay = passes.captured_on
        if not step.report.uncaptured:
            step.recipe = recipe_for(module, kind == "backward")
            passes.captured_on = step.recipe.device
    return step
