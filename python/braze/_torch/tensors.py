"""PyTorch as one of the array libraries."""

import itertools
from typing import Any, cast

import torch

from .. import _core
from .._arrays import LEGACY_STREAM, Lazy, Library, Place, Sizes, export_any, gpu_or_cpu
from . import private


def _vet(tensor: torch.Tensor) -> torch.Tensor:
    """DLPack shows neither a pending conjugation, nor zeros that have no memory, nor that a gradient is wanted."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "a tensor requires a gradient; use torch.compile for that, or else detach it or use torch.no_grad()"
        )
    if private.is_zeros_without_memory(tensor):
        return torch.zeros_like(tensor)
    return tensor.resolve_conj().resolve_neg() if _is_pending(tensor) else tensor


def _is_pending(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def _end(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.itemsize if tensor.numel() else 0


def _vet_writes(inputs: list[Any], changed: bytes) -> None:
    """A conjugate or negative view is copied for the call, and the copy would miss a write to the same memory."""
    leaves = [(i, leaf) for i, each in enumerate(inputs) for leaf in private.tree_leaves(each) if torch.is_tensor(leaf)]
    for (i, written), (k, other) in itertools.permutations(leaves, 2):
        pending = _is_pending(written) or _is_pending(other)
        if changed[i] and pending and written.data_ptr() < _end(other) and other.data_ptr() < _end(written):
            raise ValueError(
                f"the program writes to input {i}, which overlaps input {k}, and one of them is a conjugate or "
                "negative view; pass the tensor once and take the view inside, or pass a clone"
            )


def _changed(tensor: torch.Tensor, copy: torch.Tensor | None = None) -> None:
    if copy is None:
        torch.autograd.graph.increment_version(tensor)
    else:
        tensor.copy_(copy)


def _hand_over(tensor: torch.Tensor, stream: int) -> None:
    """What `__dlpack__` does with a stream; that refuses parameters, conjugate views and other than the current GPU."""
    device, cuda = tensor.device, cast(Any, torch.cuda)
    waiting = cuda.default_stream(device) if stream == LEGACY_STREAM else cuda.ExternalStream(stream, device)
    if waiting.cuda_stream != (own := cuda.current_stream(device)).cuda_stream:
        waiting.wait_stream(own)


def _view(base: torch.Tensor, sizes: Sizes, strides: Sizes, dtype: torch.dtype, offset: int) -> torch.Tensor:
    start = (int(base.storage_offset()) * base.itemsize + offset) // dtype.itemsize
    if dtype == base.dtype:
        return base.as_strided(sizes, strides, start)
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), start, sizes, strides)


def _place(number: int) -> Place:
    device = torch.device("cpu") if number < 0 else torch.device("cuda", number)
    dtypes: Lazy[int, Any] = Lazy(lambda code: getattr(torch, str(_core.dtype_name(code))))

    def empty(sizes: Sizes, strides: Sizes, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    quick = private.empty_on_cpu if number < 0 else private.empty_on_gpu if torch.cuda.device_count() == 1 else empty
    stream = int if number < 0 else private.stream_getter(number)
    capturing = torch.cuda.is_current_stream_capturing
    return Place("torch", *gpu_or_cpu(number), dtypes, quick, torch.Tensor.data_ptr, _view, stream, capturing=capturing)


LIBRARY = Library(
    "torch",
    Lazy(_place),
    export_any,
    exchange=torch.Tensor.__dlpack_c_exchange_api__,
    doubts=("requires_grad", torch.Tensor.is_neg),
    hollow=private.is_zeros_without_memory,
    vet=_vet,
    vet_writes=_vet_writes,
    changed=_changed,
    hand_over=_hand_over,
    default_dtype=torch.get_default_dtype,
)


def place_of(device: torch.device) -> Place:
    return LIBRARY.places[-1 if device.type == "cpu" else device.index]
