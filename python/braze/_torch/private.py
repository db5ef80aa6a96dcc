"""Every name of PyTorch's that is not public. tests/test_steps.py holds the other modules to that.

Dynamo and Inductor take a second to import, which a user of `braze.jit` should not pay, so they are imported on use.
"""

import contextlib
import functools
import importlib
import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._prims_common import suggest_memory_format as suggested_format
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

__all__ = ["suggested_format", "tree_leaves", "unset_fake_temporarily"]

Boxed = Callable[[list[Any]], Any]  # takes its inputs in a list, and empties that

_guards: Any = torch._C._dynamo.guards
# These skip the dispatcher. The one for CUDA uses the current device.
empty_on_cpu, empty_on_gpu = _guards._empty_strided_cpu, _guards._empty_strided_cuda
is_zeros_without_memory = torch.Tensor._is_zerotensor
profiler, IS_PROFILING, profiled = (
    torch.autograd.profiler,
    "_is_profiler_enabled",
    torch._C._profiler._RecordFunctionFast,
)

_PARTITIONING = threading.Lock()


def stream_getter(device: int) -> Callable[[], int]:
    return functools.partial(torch._C._cuda_getCurrentRawStream, device)


def schema_of(node: Node) -> Any:
    return node.target._schema if isinstance(node.target, torch._ops.OpOverload) else None


def fake_mode_of(examples: Any) -> Any:
    return detect_fake_mode(examples) or FakeTensorMode()


def as_python(expression: Any) -> str:
    """Of a size."""
    from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))


def function_from(source: str) -> Callable[..., Any]:
    """Of a lambda whose sizes are from `as_python`."""
    function: Callable[..., Any] = eval(source, {"math": math, "torch": torch})
    return function


def surely_has_format(tensor: torch.Tensor, layout: torch.memory_format) -> bool:
    """It adds no guard."""
    return torch._prims_common.is_contiguous_for_memory_format_or_false(tensor, memory_format=layout)


def log_code(code: Callable[[], str]) -> None:
    """For TORCH_LOGS=output_code."""
    from torch._logging._internal import getArtifactLogger

    log = getArtifactLogger("torch._inductor.codecache", "output_code")
    if log.isEnabledFor(logging.DEBUG):
        log.debug("Output code:\n%s", code())


# ---- Autograd ----


def import_inductor() -> None:
    """PyTorch's cache and its CUDA graphs need it. As with Inductor, `torch.compile` waits for it and no step does."""
    importlib.import_module("torch._inductor.compile_fx")


def decompositions_of(ops: Sequence[Any]) -> dict[Any, Any]:
    from torch._decomp import get_decompositions

    return get_decompositions(ops)


@functools.cache
def __getattr__(name: str) -> Any:
    """Makes the class that PyTorch's cache pickles, when it is first needed."""
    if name != "Cached":
        raise AttributeError(name)
    from torch._inductor.output_code import OutputCode

    class Cached(OutputCode):
        __qualname__ = name

        def __init__(self, step: Any) -> None:
            self.step, self.function, self._boxed_call = step, step.load(), True

        def __call__(self, inputs: Sequence[Any]) -> Any:
            return self.function(inputs)

        def prepare_for_serialization(self) -> None:
            self.function = None

        def post_compile(self, *_arguments: Any) -> None:
            self.function = self.step.load()

    return Cached


def through_autograd(
    module: GraphModule, examples: Sequence[Any], key: str, compiler: Callable[[str, GraphModule], Any], **more: Any
) -> Callable[..., Any]:
    """`compiler` takes a graph's kind, and gives what can be pickled and has `load`. Later processes find that again if
    they have the same `key`."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch import config
    from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler

    cached = __getattr__("Cached")
    # The cache keeps no guard on a float, so it would serve a graph that has one's old value built in.
    has_floats = any(
        isinstance(node.meta.get("example_value"), torch.SymFloat)
        for part in module.modules()
        if isinstance(part, GraphModule)
        for node in part.graph.nodes
    )

    def of_kind(kind: str) -> Any:
        def compile_one(graph: GraphModule, _examples: Any) -> Any:
            return cached(compiler(kind, graph))

        return compile_one if has_floats else SerializableAOTDispatchCompiler(cached, compile_one)

    compilers = {"fw_compiler": "forward", "bw_compiler": "backward", "inference_compiler": "inference"}
    more |= {name: of_kind(kind) for name, kind in compilers.items()}
    settings: Any = torch.compiler.config
    with (
        # Checkpointed draws then come from the default generator, as eager's do.
        config.patch(graphsafe_rng_functionalization=False),
        config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True),
        settings.patch(cache_key_tag=f"{settings.cache_key_tag} {key}"),
    ):
        return aot_autograd(keep_inference_input_mutations=True, **more)(module, examples)


@contextlib.contextmanager
def traced_whole(ops: Sequence[Any]) -> Iterator[None]:
    """Python's dispatcher takes some ops apart before autograd sees them. Dynamo's lock keeps other tracers out."""
    keys = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
    taken = [(op, key, op.py_kernels.pop(key)) for op in ops for key in keys if key in op.py_kernels]
    for op in ops:
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, key, kernel in taken:
            op.py_kernels[key] = kernel
            op._dispatch_cache.clear()


def is_tangent(node: Node) -> bool:
    return node.name.startswith("tangents_") and "token" not in node.name


def _keep_absent(_gradients: Any) -> None:
    # Compiled autograd traces this hook, and runs PyTorch's own backward graph, which needs the zeros.
    if not torch.compiler.is_compiling():
        node: Any = torch._C._current_autograd_node()
        if node is not None and getattr(node, "_braze_fills_tangents", False):
            node.set_materialize_grads(False)


def with_absent_tangents(function: Callable[..., Any]) -> Callable[..., Any]:
    """Of what `through_autograd` gave. Its backward graph then gets None for a result that has no gradient."""

    def run(*inputs: Any) -> Any:
        first = torch._C._autograd._get_sequence_nr()
        results = function(*inputs)
        for result in results:
            node: Any = getattr(result, "grad_fn", None)
            is_own = type(node).__name__ == "CompiledFunctionBackward" and node._sequence_nr() >= first
            if is_own and node._forward_cls.maybe_subclass_metadata is None:
                node._braze_fills_tangents = True
                node.register_prehook(_keep_absent)
                break
        return results

    return run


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


# ---- Exported programs ----


def guards_of(program: Any) -> list[str]:
    """What its tracer took for granted of the inputs' sizes, in Python. `L` has the arguments by name."""
    return list(program._guards_code)


def paths_in(structure: Any) -> list[str]:
    """What leads to each leaf, in Python."""
    return [keystr(path) for path, _ in tree_flatten_with_path(structure)[0]]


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
