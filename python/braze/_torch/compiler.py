"""Turns an ATen graph into one flat Python function: a native call for each region, and PyTorch's ops between."""

import contextlib
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .. import _core
from .._errors import UNSUPPORTED, Error
from .._function import PREPARE, Compiled
from .._random import NO_SHARD
from .._report import RECENT, Report
from .draws import drawing_region, layout_of
from .nodes import (
    FOREIGN,
    SIZED_BY_DATA,
    aten,
    build_program,
    device_of,
    example_of,
    insert,
    is_item,
    is_random,
    is_view,
    refusal,
    source_of,
    tensors_of,
    unwrap_scans,
    value_of,
)
from .padding import pad_products
from .private import Boxed, boxed
from .regions import Region, cut_graph
from .replay import after_replay, obstacle_in, recipe_for, replayed
from .saving import VISIBLE
from .tensors import place_of
from .views import shortcut, view_chains, watched_views

LEFT_ON_REQUEST = 'the option random="eager"'
# Wrappers that run a draw under a saved state, with the position of the op among their arguments.
STATEFUL = {"run_and_save_rng_state": 0, "run_with_rng_state": 1, "graphsafe_run_with_rng_state": 0}
# The commonest of PyTorch's ops between regions. A method is called in a third of the time of an overload.
METHODS: dict[Any, str] = {
    **{
        getattr(aten, name).default: name
        for name in ("view", "t", "permute", "expand", "unsqueeze", "mm", "addmm", "bmm")
    },
    aten._unsafe_view.default: "view",
    aten.transpose.int: "transpose",
}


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
class Step:
    """What a backward graph must know of its forward one."""

    captured_on: int | None = None  # which GPU


class _Compiler:
    def __init__(self, options: Options, dialect: str, kind: str) -> None:
        self.options, self.report = options, Report(kind)
        self.dialect = dialect  # the library's options that make its ops this PyTorch's
        self.executables: dict[str, _core.Handle] = {}  # identical regions share one
        self.first_calls: dict[Any, tuple[Any, ...]] = {}

    def takes(self, node: Node, name: str) -> bool:
        on_request = is_random(node) and self.options.random == "eager"
        reason = LEFT_ON_REQUEST if on_request else refusal(node, self.dialect)
        if is_view(node) or not tensors_of(node):
            return reason is None
        if reason is None:
            self.report.fused[name] += 1
        elif self.options.strict and reason not in (*FOREIGN, SIZED_BY_DATA, LEFT_ON_REQUEST):
            raise Error(f"Braze cannot take {name}: {reason}\n{source_of(node)}".strip(), UNSUPPORTED)
        else:
            self.report.left[name, reason] += 1
        return reason is None

    def callable_for(self, region: Region) -> Callable[..., tuple[Any, ...]]:
        program = build_program(region.nodes, region.inputs, region.outputs)
        text = _core.program_text(program)
        if text not in self.executables:
            words = [word for word in ("relaxed", "batch_invariant", "tune") if getattr(self.options, word)]
            self.executables[text] = _core.compile(program, " ".join([*words, self.dialect]))
        executable, device, run = self.executables[text], region.device, _core.run
        compiled = Compiled(executable, places=[*map(source_of, region.nodes)])
        place = place_of(device)._replace(functional=True)
        draws = any(map(is_random, region.nodes))
        layout = layout_of(self.options.random, device) if draws else 0
        examples = tuple(example_of(value_of(node)) for node in region.inputs)
        self.first_calls[text, examples] = (executable, examples, place, (None, layout, NO_SHARD), PREPARE)
        self.report.regions += 1

        def braze_region(*inputs: Any) -> tuple[Any, ...]:
            try:
                return run(executable, inputs, place, None, None)
            except Error as error:
                raise compiled.locate(error) from None

        return drawing_region(compiled, place, device, layout) if draws else braze_region

    def fuse_wrapped_draw(self, node: Node, wrapper: str) -> None:
        """A checkpointed draw is a region of its own, which PyTorch's wrapper calls with the state restored."""
        position = STATEFUL[wrapper]
        op: Any = node.args[position]
        own = {key: value for key, value in node.kwargs.items() if key != "rng_state"}
        draw = insert(node.graph, op, *node.args[position + 1 :], **own)
        node.meta["val"] = (None, value_of(draw)) if wrapper == "run_and_save_rng_state" else value_of(draw)
        if self.takes(draw, str(op)):
            region = self.callable_for(Region([draw], draw.all_input_nodes, [draw], device_of(draw)))
            several = isinstance(value_of(draw), list | tuple)

            def braze_draw(*inputs: Any, device: torch.device) -> Any:
                return region(*inputs) if several else region(*inputs)[0]

            node.args = (*node.args[:position], braze_draw, *draw.all_input_nodes)  # type: ignore[arg-type]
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
            elif (name := getattr(node.target, "__name__", "")) in STATEFUL:
                self.fuse_wrapped_draw(node, name)
            elif node.op == "call_function" and (
                node.args[0] in taken if is_item(node) else self.takes(node, str(node.target))
            ):
                taken.add(node)
        return taken

    def prepare(self) -> None:
        """Compiles the example's kernels side by side. An error that the real inputs share comes again at the call."""

        def compile_one(question: tuple[Any, ...]) -> None:
            with contextlib.suppress(Error):
                _core.ask(*question)

        with ThreadPoolExecutor(1 if self.options.tune else len(os.sched_getaffinity(0))) as pool:
            list(pool.map(compile_one, self.first_calls.values()))


def _bound(target: Callable[..., Any], position: int, op: Callable[..., Any]) -> Callable[..., Any]:
    def braze_checkpointed(*arguments: Any, **keywords: Any) -> Any:
        return target(*arguments[:position], op, *arguments[position:], **keywords)

    return braze_checkpointed


def _copy_node(flat: Graph, node: Node, copies: dict[Node, Node]) -> Node:
    copy = flat.node_copy(node, copies.__getitem__)
    if node.target in METHODS:
        copy.op, copy.target = "call_method", METHODS[node.target]
    position = STATEFUL.get(getattr(node.target, "__name__", ""))
    if position is not None:  # generated code cannot name a closure as an argument
        copy.target = _bound(node.target, position, node.args[position])  # type: ignore[arg-type]
        copy.args = copy.args[:position] + copy.args[position + 1 :]
    return copy


def _uncaptured(compiler: _Compiler, module: GraphModule) -> Boxed:
    source, flat = Graph(), Graph()
    source.output(source.graph_copy(module.graph, {}))
    unwrap_scans(source, module)
    pad_products(source)
    steps = cut_graph(source, compiler.choose(source))
    # The inputs come in a list that is emptied, so that each is freed at its last use.
    box = flat.placeholder("inputs")
    copies = {
        node: flat.call_function(operator.getitem, (box, index))
        for index, node in enumerate(source.find_nodes(op="placeholder"))
    }
    flat.call_method("clear", (box,))
    chains = view_chains(step for step in steps if isinstance(step, Node))
    watched = watched_views(source, module.meta.get(VISIBLE))
    for step in steps:
        if isinstance(step, Region):
            results = flat.call_function(compiler.callable_for(step), tuple(copies[node] for node in step.inputs))
            copies |= {
                node: flat.call_function(operator.getitem, (results, index)) for index, node in enumerate(step.outputs)
            }
        elif step not in watched and (short := shortcut(step, chains)):
            copies[step] = flat.call_function(short[0], (copies[short[1]],))
        elif step.op != "placeholder":
            copies[step] = _copy_node(flat, step, copies)
    for step in reversed(steps):
        if isinstance(step, Node) and is_view(step) and not copies[step].users:
            flat.erase_node(copies[step])
    compiler.prepare()
    compiler.report._executables = list(compiler.executables.values())
    RECENT.append(compiler.report)
    forward = GraphModule(module, flat).forward

    def run(inputs: list[Any]) -> Any:
        with torch.no_grad():
            return forward(inputs)

    return run


def compile_graph(
    options: Options, kind: str, module: GraphModule, _examples: Any, dialect: str = "", step: Step | None = None
) -> Boxed:
    compiler, step = _Compiler(options, dialect, kind), step or Step()
    run, report = _uncaptured(compiler, module), compiler.report
    if not options.cudagraphs:
        return boxed(run)
    follows = kind != "backward" or step.captured_on is not None
    report.uncaptured = obstacle_in(module) if follows else "its forward pass is not captured"
    if report.uncaptured:
        return boxed(run if step.captured_on is None else after_replay(run, step.captured_on))

    def check() -> None:
        for executable in report._executables:
            _core.check(executable)

    recipe = recipe_for(module, kind == "backward")
    step.captured_on = recipe.device
    return boxed(replayed(run, recipe, kind, check))
