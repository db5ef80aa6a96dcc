"""Cuts a graph into regions for Braze, and the ops between them.

Braze's nodes wait until one of PyTorch's needs them. A region is then what that node needs, and whatever else can share
its trips through memory. Views, widening casts and constants belong to no region: each that needs one repeats it.
Draws keep their order, and nothing moves across a write.
"""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from .nodes import (
    PRODUCT,
    aten,
    device_of,
    example_of,
    foreign_reason,
    is_item,
    is_random,
    is_view,
    memory_of,
    mutates,
    tensors_of,
    value_of,
    written_by,
)

CONSTANTS = {aten.full, aten.zeros, aten.ones, aten.scalar_tensor, aten.arange}


@dataclass
class Region:
    nodes: list[Node]  # in program order
    inputs: list[Node]
    outputs: list[Node]
    device: torch.device


def _is_repeated(node: Node) -> bool:
    if node.target is aten._to_copy.default:
        return bool(value_of(node).itemsize > value_of(node.all_input_nodes[0]).itemsize)
    return is_view(node) or getattr(node.target, "overloadpacket", None) in CONSTANTS


def _program_order(graph: Graph) -> list[Node]:
    """The writes that end a graph are independent. Those on a GPU go first, to join the region that computes them."""
    *body, output = graph.nodes
    writes: list[Node] = []
    while body and body[-1].target is aten.copy_.default:
        writes.insert(0, body.pop())
    return [*body, *sorted(writes, key=lambda node: device_of(node).type == "cpu"), output]


class _Cutter:
    def __init__(self, graph: Graph, taken: set[Node]) -> None:
        self.order = _program_order(graph)
        self.position = {node: index for index, node in enumerate(self.order)}
        self.taken, self.devices = taken, {device_of(node) for node in taken}
        self.done: set[Node] = set()  # computed, or at least placed in a region
        self.steps: list[Node | Region] = []
        draws = [node for node in self.order if is_random(node)]
        self.earlier_draw = dict(zip(draws[1:], draws, strict=False))
        self.writes = [*(self.position[node] for node in self.order if mutates(node)), len(self.order)]
        self.unfinished: list[Node] = []  # of those before `reached`
        self.reached = 0
        self.horizon = 0  # nodes from here on come after a write that has not been reached
        first_write = self.writes[0]
        self.repeated = {
            node
            for node in taken
            if _is_repeated(node)
            and (is_view(node) or all(self.position[user] <= first_write or mutates(user) for user in node.users))
        }

    def needs(self, node: Node) -> list[Node]:
        return [*node.all_input_nodes, *([self.earlier_draw[node]] if node in self.earlier_draw else [])]

    def missing(self, nodes: Iterable[Node], have: set[Node]) -> set[Node] | None:
        """These nodes and their ancestors, back to what is at hand; None if one of them cannot run now."""
        found, stack = set(), list(nodes)
        while stack:
            node = stack.pop()
            if node in found or node in have or node in self.done:
                continue
            if node not in self.taken or self.position[node] >= self.horizon:
                return None
            found.add(node)
            stack += self.needs(node)
        return found

    def readers(self, node: Node) -> Iterable[Node]:
        """Its users, seen through the nodes that are repeated."""
        stack = [*reversed(node.users)]
        while stack:
            if (user := stack.pop()) in self.repeated:
                stack += reversed(user.users)
            else:
                yield user

    def grow(self, members: set[Node], device: torch.device) -> None:
        """Adds the nodes that read a member's result, or the same large operand, if they can run now."""
        stack, seen = sorted(members, key=self.position.__getitem__), set()
        while stack:
            node = stack.pop()
            if node in self.repeated and not node.all_input_nodes:
                continue
            shared = [source for source in node.all_input_nodes if source in self.done and _as_large(source, node)]
            sources = [source for source in (node, *shared) if source not in seen]
            seen.update(sources)
            for reader in [reader for source in sources for reader in self.readers(source)]:
                extra = self.missing([reader], members)
                if extra and all(device_of(other) == device for other in extra):
                    members |= extra
                    stack += sorted(extra, key=self.position.__getitem__)

    def flush(self, wanted: Iterable[Node]) -> None:
        """Computes these nodes of Braze's."""
        wanted = [node for node in wanted if node not in self.done]
        while members := self.missing(wanted, set()):
            ordered = sorted(members, key=self.position.__getitem__)
            device = device_of(ordered[0])
            members = set()
            for node in ordered:  # those that wait for no other device
                if device_of(node) == device and all(
                    source in members or source in self.done for source in self.needs(node)
                ):
                    members.add(node)
            self.grow(members, device)
            self.close(members, set(wanted), device)

    def close(self, members: set[Node], wanted: set[Node], device: torch.device) -> None:
        members |= {user for node in members for user in node.users if is_item(user)}
        nodes = sorted(members, key=self.position.__getitem__)
        inputs = {source: None for node in nodes for source in node.all_input_nodes if source not in members}
        owned = {node for node in nodes if node not in self.repeated or node in wanted or self.crosses(node, device)}
        escaping: set[Node] = set()  # something outside reads them, perhaps through nodes that will be repeated there
        for node in reversed(nodes):
            if any(user not in members or (user not in owned and user in escaping) for user in node.users):
                escaping.add(node)
        outputs = [
            node for node in nodes if node in owned and node in escaping and isinstance(value_of(node), torch.Tensor)
        ]
        self.done |= owned
        self.steps.append(Region(nodes, list(inputs), outputs, device))

    def crosses(self, node: Node, device: torch.device) -> bool:
        return any(user in self.taken and device_of(user) != device for user in node.users)

    def provide(self, nodes: list[Node]) -> None:
        """Makes these values exist. PyTorch makes the views, which costs no kernel."""
        views, bases, stack = set(), [], list(nodes)
        while stack:
            node = stack.pop()
            if node not in self.done and is_view(node) and not self.only_viewed(node):
                views.update([node, *filter(is_item, node.users)])  # a region can read a piece, but not their list
                stack += node.all_input_nodes
            else:
                bases.append(node)
        self.flush(bases)
        self.steps += sorted(views - self.done, key=self.position.__getitem__)
        self.done |= views

    def only_viewed(self, node: Node) -> bool:
        """Whether a region can return this view in place of its base, which is new and has no other use."""
        while is_view(node):
            if is_item(node) or not isinstance(value_of(node), torch.Tensor):
                return False
            node = node.all_input_nodes[0]
            if node in self.done or len(node.users) > 1:
                return False
        return node not in self.repeated

    def waiting(self, end: int) -> list[Node]:
        self.unfinished = [
            node
            for node in (*self.unfinished, *self.order[self.reached : end])
            if node not in self.done and node not in self.repeated
        ]
        self.reached = end
        return self.unfinished

    def sooner(self, index: int) -> list[Node]:
        """The next matrix product, if it needs only a part of what this one does. What reads its result can then
        share a region with the rest."""
        node = self.order[index]
        later = next((self.order[i] for i in range(index + 1, self.horizon) if self.order[i] not in self.taken), node)
        if not foreign_reason(node) == foreign_reason(later) == PRODUCT:
            return []
        ours, theirs = (self.missing(self.needs(each), set()) for each in (node, later))
        return [later] if ours and theirs is not None and theirs - self.repeated < ours - self.repeated else []

    def before_write(self, index: int, written: set[Node]) -> None:
        """A region has one device, and keeps only its first write to a memory in place."""
        node = self.order[index]
        targets = {memory_of(target) for target in written_by(node)}
        if again := not targets.isdisjoint(written):
            written.clear()
        if again or len(self.devices) > 1:
            self.flush([other for other in self.waiting(index) if again or device_of(other) != device_of(node)])
        written |= targets

    def cut(self) -> list[Node | Region]:
        self.done = {node for node in self.order if node.op in ("placeholder", "get_attr")}
        self.steps = [node for node in self.order if node in self.done]
        written: set[Node] = set()  # the memory of the writes that are waiting
        for index, node in enumerate(self.order):
            if node in self.done:
                continue
            self.horizon = self.writes[bisect.bisect_left(self.writes, index)]
            if node in self.taken:
                if mutates(node):
                    self.before_write(index, written)
                continue
            if written or mutates(node) or node.op == "output":
                self.flush(self.waiting(index))
                written.clear()
            for foreign in [*self.sooner(index), node]:
                self.provide(self.needs(foreign))
                ready = [foreign, *filter(is_item, foreign.users)]
                self.steps += ready
                self.done.update(ready)
        return self.steps


def _as_large(source: Node, node: Node) -> bool:
    ours, theirs = tensors_of(node), tensors_of(source)
    return bool(ours and theirs) and theirs[0].dim() > 0 and _elements(theirs[0]) >= _elements(ours[0])


def _elements(tensor: torch.Tensor) -> int:
    return int(example_of(tensor.numel()))


def cut_graph(graph: Graph, taken: set[Node]) -> list[Node | Region]:
    """The graph's steps in the order to run them. `taken` has the nodes that Braze can compute."""
    return _Cutter(graph, taken).cut()
