"""Every name of PyTorch's that is not public. tests/test_backend.py holds the other modules to that.

Dynamo and Inductor take a second to import, which a user of `braze.jit` should not pay, so they are imported on use.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

__all__ = ["tree_leaves", "unset_fake_temporarily"]

Boxed = Callable[[list[Any]], Any]  # takes its inputs in a list, and empties that

_guards: Any = torch._C._dynamo.guards
# These skip the dispatcher. The one for CUDA uses the current device.
empty_on_cpu, empty_on_gpu = _guards._empty_strided_cpu, _guards._empty_strided_cuda
reinterpret = _guards._reinterpret_tensor
is_zeros_without_memory = torch.Tensor._is_zerotensor

_PARTITIONING = threading.Lock()


def stream_getter(device: int) -> Callable[[], int]:
    return functools.partial(torch._C._cuda_getCurrentRawStream, device)


def schema_of(node: Node) -> Any:
    return node.target._schema if isinstance(node.target, torch._ops.OpOverload) else None


def fake_mode_of(examples: Any) -> Any:
    return detect_fake_mode(examples) or FakeTensorMode()


def boxed(function: Boxed) -> Boxed:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


# ---- Autograd ----


def decompositions_of(ops: Sequence[Any]) -> dict[Any, Any]:
    from torch._decomp import get_decompositions

    return get_decompositions(ops)


def through_autograd(module: GraphModule, examples: Sequence[Any], **compilers: Any) -> Callable[..., Any]:
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch import config

    # Checkpointed draws then come from the default generator, as eager's do.
    with config.patch(graphsafe_rng_functionalization=False):
        return aot_autograd(keep_inference_input_mutations=True, **compilers)(module, examples)


@contextlib.contextmanager
def min_cut_partitioner() -> Iterator[tuple[Callable[..., Any], Any]]:
    """Gives it with its kinds of op, which the caller may add to. It has no argument for them."""
    from torch._functorch import partitioners

    with _PARTITIONING:
        original = partitioners.get_default_op_list
        kinds = original()
        partitioners.get_default_op_list = lambda: kinds
        try:
            yield partitioners.min_cut_rematerialization_partition, kinds
        finally:
            partitioners.get_default_op_list = original


# ---- CUDA graphs ----


def static_inputs(module: GraphModule, backward: bool) -> list[int]:
    """Those that stay at one address: parameters and buffers, or all that a captured forward pass has saved."""
    from torch._inductor.utils import count_tangents

    if backward:
        return list(range(count_tangents(module)))
    context = torch._guards.TracingContext.try_get()
    return list(context.fw_metadata.static_input_indices) if context and context.fw_metadata else []


def first_uncapturable(module: GraphModule) -> Node | None:
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    return get_first_incompatible_cudagraph_node(module)


def placeholders_of(graph: Graph) -> tuple[Any, ...]:
    from torch._inductor.cudagraph_utils import get_placeholder_info

    return tuple(get_placeholder_info(graph))


def graph_tree(function: Boxed, inputs: list[Any], static: Sequence[int], **about: Any) -> Boxed:
    """Records a CUDA graph for each set of sizes. A step's graphs share one pool of memory."""
    from torch._inductor.cudagraph_trees import cudagraphify_impl

    tree: Boxed = cudagraphify_impl(function, inputs, static, **about)
    return tree


def note_uncaptured_backward(device: int) -> None:
    from torch._inductor.cudagraph_trees import get_manager

    if manager := get_manager(device, create_if_none_exists=False):
        manager.set_to_running_backward()


def forget_graph_trees() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()
