"""The entry point of `torch.compile(backend="braze")`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch.fx import GraphModule

from .compiler import Options, compile_graph
from .saving import decompositions, partition


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options or {} if name not in known] + [f"mode={mode!r}"] * (
        mode not in (None, "default")
    ):
        raise ValueError(f"Braze has no option {unknown[0]}; it has {', '.join(known)}")
    chosen = Options(**options or {})
    compiler = functools.partial(compile_graph, chosen, torch.get_default_dtype())
    trains = torch.is_grad_enabled() and any(getattr(example, "requires_grad", False) for example in examples)
    through_autograd = aot_autograd(
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        inference_compiler=functools.partial(compiler, "inference"),
        partition_fn=functools.partial(partition, chosen.random != "eager"),
        decompositions=decompositions() if trains else {},
        keep_inference_input_mutations=True,
    )
    # Checkpointed draws then come from the default generator, as eager's do.
    with config.patch(graphsafe_rng_functionalization=False):
        return through_autograd(module, examples)
