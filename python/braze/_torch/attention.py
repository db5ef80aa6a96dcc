"""PyTorch picks one of its GPU kernels for attention while it traces. Where it is brief, that choice is undone;
elsewhere PyTorch is helped to pick a fused one."""

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .nodes import aten, example_of, insert, is_item, operands_of, value_of
from .private import schema_of
from .refusals import is_brief_attention

KERNELS = [
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_flash_attention.default,
]


def _is_broadcast(mask: object) -> bool:
    return (
        isinstance(mask, torch.Tensor)
        and mask.is_cuda
        and mask.dim() > 0
        and statically_known_true(mask.stride(-1) == 0)
    )


def pack_masks(module: GraphModule) -> None:
    """In Dynamo's graph. Given a mask that is broadcast along the keys, PyTorch would store every score in float32.
    With dropout that choice stays, since each kernel draws in its own way."""
    graph, changed = module.graph, False
    for node in graph.find_nodes(op="call_function", target=torch.nn.functional.scaled_dot_product_attention):
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p"), node.args, strict=False)) | node.kwargs
        mask = given.get("attn_mask")
        if isinstance(mask, Node) and given.get("dropout_p", 0) == 0 and _is_broadcast(mask.meta.get("example_value")):
            with graph.inserting_before(node):
                node.replace_input_with(mask, graph.call_method("contiguous", (mask,)))
            changed = True
    if changed:
        module.recompile()


def _laid_out(node: Node) -> Node:
    """In the order of its example, which later views rely on."""
    strides = example_of(value_of(node)).strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    node = insert(node.graph, aten.permute.default, node, order)
    node = insert(node.graph, aten.clone.default, node, memory_format=torch.contiguous_format)
    return insert(node.graph, aten.permute.default, node, [order.index(axis) for axis in range(len(order))])


def restore_brief_attention(graph: Graph) -> None:
    """The kernels disagree on which keys a few causal queries see, and a gradient needs their other results."""
    for node in [node for target in KERNELS for node in graph.find_nodes(op="call_function", target=target)]:
        given = {each.name: operand for each, operand in zip(schema_of(node).arguments, operands_of(node), strict=True)}
        used = [user for user in node.users if user.users or not is_item(user)]
        if (
            given["dropout_p"] != 0
            or given["is_causal"]
            or not is_brief_attention(node)
            or not all(is_item(user) and user.args[1] == 0 for user in used)
        ):
            continue
        operands = (*node.args[:3], given.get("attn_bias"))
        with graph.inserting_before(node):
            whole = graph.call_function(
                aten.scaled_dot_product_attention.default, operands, {"scale": given["scale"], "enable_gqa": True}
            )
            whole.meta = node.meta | {"val": value_of(node)[0]}
            result = _laid_out(whole)
        for item in list(node.users):
            item.replace_all_uses_with(result)
            graph.erase_node(item)
        graph.erase_node(node)
