"""Hands a graph to the library whole: Braze's ops, with PyTorch's between them as callbacks.

One native call can have only one device, and must know every size when it starts. So a graph is cut into segments where
it changes device, where a size or a number depends on data, and at an op of PyTorch's that writes. Most graphs are one
segment. What stays in Python runs before the segments that are still open, unless it needs them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from .listing import Layout
from .nodes import (
    aten,
    device_of,
    is_item,
    is_random,
    is_view,
    memory_of,
    mutates,
    overlaps_itself,
    tensors_of,
    value_of,
    written_by,
)
from .private import schema_of
from .sizes import Sizes
from .writes import is_indexed_write

CPU = torch.device("cpu")


@dataclass(eq=False)
class Segment:
    device: torch.device
    nodes: dict[Node, None] = field(default_factory=dict)  # in order
    layouts: dict[Node, Layout] = field(default_factory=dict)  # of the callbacks' results that Braze's ops read
    read: set[Node] = field(default_factory=set)  # memory
    written: set[Node] = field(default_factory=set)
    indexed: set[Node] = field(default_factory=set)  # written where an index says


def _program_order(graph: Graph) -> list[Node]:
    """Items follow their lists. The writes that end a graph are independent, and those on a GPU go first."""
    order = (each for node in graph.nodes if not is_item(node) for each in _with_items(node))
    *body, output = order
    end = len(body)
    while end and body[end - 1].target is aten.copy_.default:
        end -= 1
    return [*body[:end], *sorted(body[end:], key=lambda node: device_of(node) == CPU), output]


def _with_items(node: Node) -> list[Node]:
    found = [node]
    for each in found:
        found += filter(is_item, each.users)
    return found


def numbers_for_gpu(graph: Graph, taken: set[Node]) -> set[Node]:
    """A CPU's tensors of one number that only Braze's ops on a GPU need. Those ops' own call can compute them."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        tensors = [
            tensor for each in (node, *(() if is_item(node) else node.all_input_nodes)) for tensor in tensors_of(each)
        ]
        is_number = tensors and all(tensor.device == CPU and not tensor.dim() for tensor in tensors)
        is_plain = node.op == "placeholder" or (node in taken and not mutates(node) and not is_random(node))
        if (
            is_number
            and is_plain
            and all(user in found or (user in taken and device_of(user) != CPU) for user in node.users)
        ):
            found.add(node)
    return found


class _Cutter:
    def __init__(self, graph: Graph, taken: set[Node], apart: set[Node]) -> None:
        self.graph, self.taken, self.apart = graph, taken, apart
        self.steps: list[Node | Segment] = []
        self.open: dict[torch.device, Segment] = {}
        self.homes: dict[Node, Segment] = {}  # while it is open
        self.sizes = Sizes(graph, self.steps.append)
        self.written = {memory_of(target) for node in graph.nodes for target in written_by(node)}
        gpus = {device_of(node) for node in taken} - {CPU}
        self.guests = dict.fromkeys(numbers_for_gpu(graph, taken), *gpus) if len(gpus) == 1 else {}

    def device_for(self, node: Node) -> torch.device | None:
        """Of its segment; None if it stays in Python."""
        if node.op != "call_function" or node in self.apart:
            return None
        if is_item(node):
            home = self.homes.get(node.all_input_nodes[0])
            return home.device if home else None
        if node in self.taken:
            return self.guests.get(node) or device_of(node)
        is_check = value_of(node) is None and node.all_input_nodes and tensors_of(node.all_input_nodes[0])
        if not (tensors_of(node) or is_check) or mutates(node) or (is_view(node) and memory_of(node) in self.written):
            return None
        return device_of(node) if device_of(node).type in ("cpu", "cuda") else None

    def close(self, segments: Iterable[Segment]) -> None:
        """The CPU's goes first, since a GPU's may read its results."""
        devices = [segment.device for segment in segments]
        for device in [CPU, *devices] if devices else []:
            if segment := self.open.pop(device, None):
                self.steps.append(segment)
                for node in segment.nodes:
                    del self.homes[node]
                    self.sizes.know(node)

    def adopt(self, segment: Segment, result: Node) -> bool:
        """Tells the library how a callback's result will lie, if that is known now."""
        value = value_of(result)
        if result not in segment.layouts and isinstance(value, torch.Tensor) and value.device == segment.device:
            sizes, strides = value.shape, value.stride()
            if all(map(self.sizes.can_give, (*sizes, *strides))) and not overlaps_itself(value):
                segment.layouts[result] = Layout(
                    [*map(self.sizes.give, sizes)], [*map(self.sizes.give, strides)], value.dtype
                )
        return result in segment.layouts

    def awaited(self, node: Node, device: torch.device | None) -> Iterable[Segment]:
        """The open segments that must run before the node."""
        acts = mutates(node) or is_random(node) or not (node.users or getattr(node.target, "namespace", "") == "aten")
        if device is None and (node.op == "output" or (acts and (schema_of(node) or tensors_of(node)))):
            yield from self.open.values()
        read, written = {*map(memory_of, node.all_input_nodes)}, {*map(memory_of, written_by(node))}
        for segment in self.open.values():
            sources = [source for source in node.all_input_nodes if self.homes.get(source) is segment]
            if segment.device == device:
                foreign = [source for source in sources if node in self.taken and source not in self.taken]
                # The library updates an input where it lies only if an indexed write is the one write to it.
                again = written & (segment.written if is_indexed_write(node) else segment.indexed)
                waits = bool(again) or not all(self.adopt(segment, source) for source in foreign)
            else:
                follows = device is not None and segment.device == CPU
                waits = not follows and bool(sources or read & segment.written or written & segment.read)
            if waits:
                yield segment

    def is_replaced(self, node: Node) -> bool:
        """A size need not wait for the tensor that it is read from."""
        value = value_of(node)
        is_size = node.target in (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)
        if not (is_size and node.all_input_nodes[0] in self.homes and self.sizes.can_give(value)):
            return False
        size = self.sizes.give(value)
        for user in [*node.users]:
            user.args, user.kwargs = torch.fx.map_arg(
                (user.args, user.kwargs), lambda each: size if each is node else each
            )
        self.graph.erase_node(node)
        return True

    def cut(self) -> list[Node | Segment]:
        for node in _program_order(self.graph):
            if self.is_replaced(node):
                continue
            device = self.device_for(node)
            self.close([*self.awaited(node, device)])
            if device is None:
                self.steps.append(node)
                self.sizes.know(node)
                continue
            segment = self.homes[node] = self.open.setdefault(device, Segment(device))
            segment.nodes[node] = None
            segment.read.update(map(memory_of, node.all_input_nodes))
            segment.written.update(written := [*map(memory_of, written_by(node))])
            segment.indexed.update(written if is_indexed_write(node) else ())
        return self.steps


def cut_graph(graph: Graph, taken: set[Node], apart: set[Node]) -> list[Node | Segment]:
    """The graph's steps in the order to run them. Braze can compute the nodes in `taken`; those in `apart` must stay in
    Python."""
    return _Cutter(graph, taken, apart).cut()
