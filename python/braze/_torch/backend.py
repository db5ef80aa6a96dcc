"""The entry point of `torch.compile(backend="braze")`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config, partitioners
from torch.fx import GraphModule

from .. import _ops
from .compiler import Options, compile_graph
from .nodes import aten


def _in_training(op: Any) -> Callable[..., Any]:
    """In pieces, a float32 softmax lets the partitioner save its narrower input and a number for each row."""
    decompose = get_decompositions([op])[op]

    def decomposition(x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
        wide = half_to_float or x.dtype == torch.float32
        return decompose(x, dim, half_to_float) if wide and x.numel() else NotImplemented

    return decomposition


def _partition(module: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's min-cut, told that Braze fuses ops which Inductor would have decomposed."""
    kinds = partitioners.get_default_op_list()
    views = [aten.detach, aten.transpose, aten._unsafe_view]
    kinds.view_ops.update(views)
    kinds.recomputable_ops.update([*views, aten.native_dropout_backward, aten.masked_fill, aten.all])
    kinds.fusible_ops.update(
        [*kinds.recomputable_ops, *(getattr(aten, name) for name in _ops.forms() if "_backward" in name)]
    )
    with mock.patch.object(partitioners, "get_default_op_list", lambda: kinds):
        return partitioners.min_cut_rematerialization_partition(module, *arguments, **keywords)


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options or {} if name not in known] + [f"mode={mode!r}"] * (
        mode not in (None, "default")
    ):
        raise ValueError(f"Braze has no option {unknown[0]}; it has {', '.join(known)}")
    compiler = functools.partial(compile_graph, Options(**options or {}))
    trains = torch.is_grad_enabled() and any(getattr(example, "requires_grad", False) for example in examples)
    decompositions: dict[Any, Any] = {
        op: _in_training(op) for op in (aten._softmax.default, aten._log_softmax.default) if trains
    }
    decompositions |= get_decompositions([aten._safe_softmax]) if trains else {}
    through_autograd = aot_autograd(
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        inference_compiler=functools.partial(compiler, "inference"),
        partition_fn=_partition,
        decompositions=decompositions,
        keep_inference_input_mutations=True,
    )
    # Checkpointed draws then come from the default generator, as eager's do.
    with config.patch(graphsafe_rng_functionalization=False):
        return through_autograd(module, examples)
