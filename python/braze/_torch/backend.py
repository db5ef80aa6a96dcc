"""The entry point of `torch.compile(backend="braze")`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule

from .._function import DEFAULT_FLOAT64
from .compiler import Options, compile_graph
from .saving import decompositions, partition


def _dialect() -> str:
    """Read before the forward pass is traced, since the backward one may be compiled under another default dtype."""
    with unset_fake_temporarily():
        overflowed = torch.tensor(1e4, dtype=torch.float32, device="cpu").to(torch.float8_e4m3fn)
        words = {"float8_nan": overflowed.float().isnan(), DEFAULT_FLOAT64: torch.get_default_dtype() == torch.float64}
        return " ".join(word for word, holds in words.items() if holds)


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options or {} if name not in known] + [f"mode={mode!r}"] * (
        mode not in (None, "default")
    ):
        raise ValueError(f"Braze has no option {unknown[0]}; it has {', '.join(known)}")
    chosen = Options(**options or {})
    compiler = functools.partial(compile_graph, chosen, dialect=_dialect())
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
