"""Whether Braze can take a node, and if not, why."""

import functools
import re
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import _core
from .._arrays import Spec, dtype_code
from .._errors import Error
from .._function import INFER, parse
from .._listing import Listing, build_program
from .._tracing import SCALAR_KINDS
from .listing import listing_of
from .nodes import (
    ATTENTION,
    PRODUCT,
    SIZED_BY_DATA,
    Scan,
    aten,
    device_of,
    example_of,
    foreign_reason,
    is_item,
    operands_of,
    tensors_of,
    value_of,
)
from .private import schema_of
from .tensors import place_of

# With operands of mixed types, PyTorch's tracer may predict another than its kernels, and Braze, give.
MISTYPED = {
    aten.binary_cross_entropy_with_logits.default,
    aten._native_batch_norm_legit_functional.default,
    aten.native_group_norm.default,
}
DOUBTED = "Braze would give another dtype or shape"
NO_LIBRARIES, BATCH_INVARIANT = "no_libraries", "batch_invariant"
LIBRARY_PRODUCTS = {aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default}
FUSED_ATTENTION = {aten._scaled_dot_product_flash_attention_for_cpu.default, aten.scaled_dot_product_attention.default}
FUSED_PRODUCTS = {
    *LIBRARY_PRODUCTS,
    *FUSED_ATTENTION,
    *(op.default for op in (aten.mv, aten.addmv, aten.dot, aten._weight_int8pack_mm)),
}
THIN_ROWS, BRIEF_TERMS = 16, 1 << 24
FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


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
def _infer(listing: Listing, options: str, examples: tuple[Any, ...], device: torch.device) -> Any:
    return _core.ask(_core.compile(build_program(listing), options), examples, place_of(device), None, INFER)


def _is_sized_by_data(node: Node) -> bool:
    if node.target is aten.index.Tensor:
        return any(value_of(index).dtype in (torch.bool, torch.uint8) for index in operands_of(node)[1] if index)
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


@functools.cache
def has_cublas(device: torch.device) -> bool:
    multiply = parse("graph(%a : Tensor):\n %b : Tensor = aten::mm(%a, %a)\n return (%b)")
    return "product: " in str(multiply.explain(Spec("float32", (1024, 1024), device)))


def is_thin(size: int | torch.SymInt) -> bool:
    return statically_known_true(size <= THIN_ROWS)


def is_brief_attention(node: Node) -> bool:
    """It has a few queries, or a GPU is done with it sooner than Python could call PyTorch."""
    query, key = map(value_of, operands_of(node)[:2])
    brief = query.is_cuda and statically_known_true(query.numel() * key.shape[-2] <= BRIEF_TERMS)
    return brief or is_thin(query.shape[-2])


def is_library_product(node: Node, options: str) -> bool:
    """Whether the library may make it a step of cuBLASLt's. It decides for each call's sizes."""
    if node.target not in LIBRARY_PRODUCTS or {NO_LIBRARIES, BATCH_INVARIANT} & {*options.split()}:
        return False
    dtypes = {tensor.dtype for each in (node, *node.all_input_nodes) for tensor in tensors_of(each)}
    device = device_of(node)
    return len(dtypes) == 1 and dtypes <= FLOATS and device.type == "cuda" and has_cublas(device)


def _is_fused_product(node: Node, options: str) -> bool:
    """Memory bounds one with a few rows or columns."""
    if node.target not in FUSED_PRODUCTS or tensors_of(node)[0].dtype not in FLOATS:
        return False
    if node.target in FUSED_ATTENTION:
        return is_brief_attention(node)
    sizes = tensors_of(node)[0].shape
    return len(sizes) < 2 or any(map(is_thin, sizes[-2:])) or BATCH_INVARIANT in options.split()


def _is_depthwise(node: Node) -> bool:
    images, weights = (example_of(value_of(source)).shape for source in operands_of(node)[:2])
    groups = operands_of(node)[-1]
    return bool(groups == images[1] and (groups != 1 or weights[0] * weights[1] == 1))


def refusal(node: Node, options: str) -> str | None:
    """Why Braze cannot take the node."""
    if not schema_of(node) and not isinstance(node.target, Scan):
        return "it is not an ATen op"
    if node.target is aten.bincount.default:  # Braze's has the length minlength
        return SIZED_BY_DATA
    foreign = foreign_reason(node)
    if foreign in (PRODUCT, ATTENTION) and not (is_library_product(node, options) or _is_fused_product(node, options)):
        return foreign
    if node.target is aten.convolution.default and not _is_depthwise(node):
        return foreign
    return binding_refusal(node, options)


def binding_refusal(node: Node, options: str) -> str | None:
    """The same for an ATen op that no other library could take."""
    foreign = foreign_reason(node)
    problem = _placement_problem(node) or _binding_problem(node, options)
    return problem and (SIZED_BY_DATA if _is_sized_by_data(node) else foreign or problem)


def _binding_problem(node: Node, options: str) -> str | None:
    """On the example's sizes, Braze must agree with PyTorch about the result."""
    sources = node.all_input_nodes
    try:
        found = _infer(
            listing_of([node], sources, [node]),
            options,
            tuple(example_of(value_of(source)) for source in sources),
            device_of(node),
        )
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
            return DOUBTED
    return None if len(found) == len(expected) else "Braze would give another number of results"
