"""Turns a segment into the library's program, and a Python generator of the callbacks that it makes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from .draws import layout_of
from .listing import Callback, listing_of
from .nodes import example_of, is_item, is_random, is_view, memory_of, source_of, tensors_of, value_of
from .script import PAUSE, Native, Script
from .segments import Segment

CopyNode = Callable[[Graph, Node, dict[Node, Any]], Node]


class Handover(NamedTuple):
    native: Native
    inputs: list[Node]
    others: list[Node]  # the callbacks' own inputs
    outputs: list[Node]  # the library's, and then the callbacks'


def unpacked(graph: Graph, sequence: Node, nodes: Iterable[Node]) -> dict[Node, Any]:
    return {node: graph.call_function(operator.getitem, (sequence, index)) for index, node in enumerate(nodes)}


def boxed(graph: Graph, values: Iterable[Any]) -> Node:
    """As a statement of its own, after which only the list holds what has no later use."""
    return graph.call_function(list, ([*values],))


def unboxed(graph: Graph, nodes: Iterable[Node]) -> dict[Node, Any]:
    """Starts a script."""
    box = graph.placeholder("inputs")
    copies = unpacked(graph, box, nodes)
    graph.call_method("clear", (box,))
    return copies


def _callbacks_of(segment: Segment, foreign: Sequence[Node], taken: set[Node]) -> dict[Node, Callback]:
    """An input that the segment writes to comes through the library, which can then order the two."""
    callbacks: dict[Node, Callback] = {}
    for node in foreign:
        if not is_item(node):
            operands = [
                source
                for source in node.all_input_nodes
                if tensors_of(source)
                and ((source in taken and source in segment.nodes) or memory_of(source) in segment.written)
            ]
            draws = is_random(node) or getattr(node.target, "namespace", "") != "aten"
            latest = callbacks[node] = Callback(operands, {}, draws)
        if node in segment.layouts:
            latest.results[node] = segment.layouts[node]
    return callbacks


def _generator_of(
    foreign: Sequence[Node],
    callbacks: dict[Node, Callback],
    others: list[Node],
    outputs: list[Node],
    copy_node: CopyNode,
) -> Script:
    graph = Graph()
    copies, results = unboxed(graph, others), list[Node]()

    def pause(given: Iterable[Node]) -> Node:
        return graph.call_method(PAUSE, (boxed(graph, (copies[node] for node in given)),))

    for node in foreign:
        if callback := callbacks.get(node):
            copies |= unpacked(graph, pause(results), callback.operands)
            results = [*callback.results]
        copies[node] = copy_node(graph, node, copies)
    pause(results)
    pause(outputs)
    graph.output(None)
    return Script.of(graph, {})


def hand_over(segment: Segment, escaping: list[Node], taken: set[Node], random: str, copy_node: CopyNode) -> Handover:
    foreign = [node for node in segment.nodes if node not in taken]
    callbacks = _callbacks_of(segment, foreign, taken)
    lines = [node for node in segment.nodes if node in taken or node in callbacks]
    needed = [
        source for node in lines for source in (callbacks[node].operands if node in callbacks else node.all_input_nodes)
    ]
    needed += [
        size for each in segment.layouts.values() for size in (*each.sizes, *each.strides) if isinstance(size, Node)
    ]
    inputs = [node for node in dict.fromkeys(needed) if node not in segment.nodes]
    direct = (
        source
        for node, callback in callbacks.items()
        for source in node.all_input_nodes
        if source not in callback.operands
    )
    others = [node for node in dict.fromkeys(direct) if node not in segment.nodes]
    ours, theirs = ([node for node in escaping if (node in taken) == own] for own in (True, False))
    ours.sort(key=is_view)  # the first result in a piece of memory is the base of the others
    native = Native(
        listing_of(lines, inputs, ours, callbacks),
        [*map(source_of, lines)],
        segment.device,
        tuple(example_of(value_of(node)) for node in inputs),
        layout_of(random, segment.device) if any(is_random(node) and node in taken for node in lines) else None,
        _generator_of(foreign, callbacks, others, theirs, copy_node) if foreign else None,
    )
    return Handover(native, inputs, others, [*ours, *theirs])
