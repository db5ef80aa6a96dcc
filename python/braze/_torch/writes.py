"""Puts writes to a part of an input back in place.

PyTorch's tracer turns `cache[:, i] = v` into a changed copy of the whole cache, which is copied back at the end.
"""

from collections.abc import Callable, Mapping
from typing import Any

from torch.fx import Graph, Node

from .nodes import aten, insert, is_view, memory_of

# Each op that replaces a view of its first operand by its second, with that view.
VIEWS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
INDEXED = {
    "index_put",
    "index_copy",
    "index_add",
    "index_fill",
    "index_reduce",
    "scatter",
    "scatter_add",
    "scatter_reduce",
}


def _in_place_form(node: Node) -> Any:
    name, _, overload = getattr(node.target, "__name__", "").partition(".")
    return (
        getattr(getattr(aten, name + "_"), overload)
        if node.op == "call_function" and name in INDEXED and str(node.target).startswith("aten.")
        else None
    )


def is_indexed_write(node: Node) -> bool:
    return getattr(node.target, "__name__", "").partition("_.")[0] in INDEXED


def _changes_a_part(node: Node) -> bool:
    return node.target in VIEWS or _in_place_form(node) is not None


def _readers(node: Node) -> list[Node]:
    """Its users, and those of its views."""
    found = list(node.users)
    for user in found:
        found += user.users if is_view(user) and memory_of(user) is memory_of(node) else ()
    return found


def _write(graph: Graph, target: Node, change: Node) -> list[Node]:
    """Does to `target` what `change` does to a copy of it. Gives the nodes that this replaces, outermost first."""
    if change.target not in VIEWS:
        insert(graph, _in_place_form(change), target, *change.args[1:], **change.kwargs)
        return [change]
    source: Any = change.args[1]
    view = insert(graph, VIEWS[change.target], target, *change.args[2:], **change.kwargs)
    before: Any = source.args[0] if _changes_a_part(source) and len(source.users) == 1 else None
    if before and (before.target, before.args, before.kwargs) == (
        view.target,
        (change.args[0], *view.args[1:]),
        view.kwargs,
    ):
        return [change, *_write(graph, view, source)]
    copies = source.target is aten.copy.default and len(source.users) == 1
    insert(graph, aten.copy_.default, view, source.args[1] if copies else source)
    return [change, source] if copies else [change]


def _is_safe(chain: list[Node], back: Node, position: Mapping[Node, int], takes: Callable[[Node], bool]) -> bool:
    """Whether no version is needed once the next is made, and the last stays within the graph."""
    late = any(
        position[reader] > position[change] and reader is not back
        for change in chain
        for reader in _readers(change.all_input_nodes[0])
    )
    return not late and all(map(takes, chain)) and all(reader.op != "output" for reader in _readers(chain[-1]))


def write_in_place(graph: Graph, takes: Callable[[Node], bool]) -> None:
    position = {node: index for index, node in enumerate(graph.nodes)}
    for back in graph.find_nodes(op="call_function", target=aten.copy_.default):
        chain: list[Any] = [back.args[1]]
        while isinstance(chain[-1], Node) and _changes_a_part(chain[-1]):
            chain.append(chain[-1].args[0])
        target, chain = chain[-1], chain[-2::-1]
        if target is not back.args[0] or target.op != "placeholder" or not chain:
            continue
        if not _is_safe(chain, back, position, takes):
            continue
        back.replace_all_uses_with(target)
        graph.erase_node(back)
        for change in chain:
            earlier = change.prev
            with graph.inserting_before(change):
                replaced = _write(graph, target, change)
            while (earlier := earlier.next) is not change:
                position[earlier] = position[change]
            change.replace_all_uses_with(target)
            for node in replaced:
                graph.erase_node(node)
