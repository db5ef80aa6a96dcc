"""Does once what depends on an exported graph's weights alone, and lays them out for the kernels that read them."""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from .nodes import aten, insert, is_item, is_random, is_view, mutates, tensors_of, value_of
from .private import schema_of

Weights = dict[Node, torch.Tensor]  # by placeholder

PANEL = 16  # columns of float32 in a cache line, and so in a tile of the CPU's products
SMALL_BYTES = 1 << 16
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
CONVOLUTIONS = {aten.convolution, aten.conv1d, aten.conv2d, aten.conv3d}
RIGHT_FACTORS = {aten.linear: 1, aten.mm: 1, aten.matmul: 1, aten.addmm: 2} | dict.fromkeys(CONVOLUTIONS, 1)


def _packet_of(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _add_weight(graph: Graph, weights: Weights, like: Node, tensor: torch.Tensor) -> Node:
    with graph.inserting_before(next(iter(graph.nodes))):
        node = graph.placeholder(f"{like.name}_ready")
    node.meta["val"], weights[node] = value_of(like).new_empty(tensor.shape, dtype=tensor.dtype), tensor
    return node


def _sources(graph: Graph, weights: Weights) -> dict[Node, frozenset[Node]]:
    """For each node that is the same in every call, the weights that it comes from."""
    sources = {node: frozenset([node]) for node in weights}
    for node in graph.nodes:
        is_pure = is_item(node) or (schema_of(node) and not is_random(node) and not mutates(node))
        if is_pure and tensors_of(node) and all(each in sources for each in node.all_input_nodes):
            sources[node] = frozenset().union(*(sources[each] for each in node.all_input_nodes))
    return sources


def _evaluate(node: Node, known: dict[Node, Any]) -> Any:
    pending = [node]
    while pending:
        missing = [each for each in pending[-1].all_input_nodes if each not in known]
        if missing:
            pending += missing
        elif (top := pending.pop()) not in known:
            op: Any = top.target
            known[top] = op(*map_arg(top.args, known.__getitem__), **map_arg(top.kwargs, known.__getitem__))
    return known[node]


def _is_kept(node: Node, sources: frozenset[Node]) -> bool:
    """A view stays one. So does a formula that gives more than it reads, as unpacking does: it fuses into the loads."""
    if not sources or is_view(node) or not isinstance(value := value_of(node), torch.Tensor):
        return False
    return value.nbytes <= max(SMALL_BYTES, *(value_of(source).nbytes for source in sources)) or (
        _packet_of(node) in (aten.cat, aten.stack) and value.nbytes <= sum(value_of(each).nbytes for each in sources)
    )


def fold(graph: Graph, weights: Weights) -> None:
    sources = _sources(graph, weights)
    for node in reversed([node for node in sources if node not in weights]):
        if not node.users:
            graph.erase_node(node)
        elif _is_kept(node, sources[node]):
            node.replace_all_uses_with(_add_weight(graph, weights, node, _evaluate(node, {**weights})))
            graph.erase_node(node)


def _can_move(node: Node, weights: Weights) -> bool:
    """Whether it is a weight, or a transposed one, that nothing else reads. A tied embedding can look its rows up in
    any layout."""
    if node in weights:
        return sum(_packet_of(user) is not aten.embedding for user in node.users) == 1
    while len(node.users) == 1 and _packet_of(node) in (aten.t, aten.transpose, aten.permute):
        node = node.all_input_nodes[0]
    return len(node.users) == 1 and node in weights


def join_products(graph: Graph, weights: Weights) -> None:
    """A GPU's layers that read one input, as attention's three do, become one wider layer."""
    layers: dict[Any, list[Node]] = {}
    for node in graph.find_nodes(op="call_function", target=aten.linear.default):
        x, *held = node.all_input_nodes
        if value_of(x).is_cuda and held and all(each in weights and len(each.users) == 1 for each in held):
            layers.setdefault((x, *(value_of(each).dim() for each in held)), []).append(node)
    for (x, *ranks), nodes in layers.items():
        if len(nodes) < 2 or ranks not in ([2], [2, 1]):
            continue
        parts = [*zip(*(node.all_input_nodes[1:] for node in nodes), strict=True)]
        if any(len({len(weights[each]) for each in node.all_input_nodes[1:]}) > 1 for node in nodes):
            continue
        joined = [_add_weight(graph, weights, each[0], torch.cat([weights[part] for part in each])) for each in parts]
        with graph.inserting_before(nodes[0]):
            whole, start = graph.call_function(aten.linear.default, (x, *joined)), 0
            whole.meta["val"] = value_of(nodes[0]).new_empty([*value_of(x).shape[:-1], len(weights[joined[0]])])
            for node, weight in zip(nodes, parts[0], strict=True):
                part = insert(graph, aten.slice.Tensor, whole, -1, start, start := start + len(weights[weight]))
                node.replace_all_uses_with(insert(graph, aten.clone.default, part))


def _in_panels(graph: Graph, weights: Weights, node: Node, order: list[int]) -> Node:
    """The same values, from memory where a few results' weights lie together. `order` puts the results' axis last."""
    tensor = _evaluate(node, {**weights}).permute(order)
    matrix = torch.nn.functional.pad(tensor.flatten(0, -2), (0, -tensor.shape[-1] % PANEL))
    panels = _add_weight(graph, weights, node, matrix.reshape(len(matrix), -1, PANEL).transpose(0, 1).contiguous())
    whole = insert(graph, aten.reshape.default, insert(graph, aten.transpose.int, panels, 0, 1), [*matrix.shape])
    whole = insert(graph, aten.slice.Tensor, whole, 1, 0, tensor.shape[-1])
    whole = insert(graph, aten.reshape.default, whole, [*tensor.shape])
    return insert(graph, aten.permute.default, whole, [order.index(axis) for axis in range(len(order))])


def _panel_order(node: Node, factor: torch.Tensor) -> list[int] | None:
    if _packet_of(node) in CONVOLUTIONS:
        is_dense = value_of(node.all_input_nodes[0]).shape[-factor.dim() + 1] == factor.shape[1]
        is_transposed = _packet_of(node) is aten.convolution and node.args[6]
        return [*range(2, factor.dim()), 1, 0] if is_dense and not is_transposed else None
    return None if factor.dim() != 2 else [1, 0] if _packet_of(node) is aten.linear else [0, 1]


def lay_out(graph: Graph, weights: Weights) -> None:
    """Images and a GPU's filters become channels-last, and a CPU's weights panels. No op may depend on strides."""
    for node in list(graph.nodes):
        if _packet_of(node) not in RIGHT_FACTORS:
            continue
        position = RIGHT_FACTORS[_packet_of(node)]
        first, factor = node.args[0], node.args[position]
        value = value_of(factor)
        with graph.inserting_before(node):
            if (
                _packet_of(node) in CONVOLUTIONS
                and value.dim() == value_of(first).dim()
                and value.dim() in CHANNELS_LAST
            ):
                order = CHANNELS_LAST[value.dim()]
                node.update_arg(0, insert(graph, aten.contiguous.default, first, memory_format=order))
        if value.is_cuda and _packet_of(node) in CONVOLUTIONS and factor in weights and len(factor.users) == 1:
            moved = _add_weight(graph, weights, factor, weights[factor].movedim(1, -1).contiguous())
            with graph.inserting_before(node):
                node.update_arg(position, insert(graph, aten.movedim.int, moved, -1, 1))
        axes = _panel_order(node, value) if value.device.type == "cpu" and value.is_floating_point() else None
        if axes and value.shape[axes[-1]] >= PANEL and value.numel() and _can_move(factor, weights):
            with graph.inserting_before(min(factor.users)):
                moved = _in_panels(graph, weights, factor, axes)
            factor.replace_all_uses_with(moved)
