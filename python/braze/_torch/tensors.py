"""PyTorch as one of the array libraries."""

import functools
import operator
from typing import Any

import torch

from .. import _core
from .._arrays import Lazy, Library, Place, Sizes, gpu_or_cpu


def _vet(tensor: torch.Tensor) -> torch.Tensor:
    """DLPack shows neither a pending conjugation nor that a gradient is wanted."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "a tensor requires a gradient; use torch.compile for that, or else detach it or use torch.no_grad()"
        )
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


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

    # These skip the dispatcher, as Inductor's code does. The one for CUDA uses the current device.
    guards: Any = torch._C._dynamo.guards
    quick = (
        guards._empty_strided_cpu
        if number < 0
        else guards._empty_strided_cuda
        if torch.cuda.device_count() == 1
        else empty
    )
    stream = int if number < 0 else functools.partial(torch._C._cuda_getCurrentRawStream, number)
    return Place(
        *gpu_or_cpu(number), dtypes, quick, torch.Tensor.data_ptr, _view, stream, torch.autograd.graph.increment_version
    )


_DOUBTS = (operator.attrgetter("requires_grad"), torch.Tensor.is_neg)
LIBRARY = Library(Lazy(_place), torch.Tensor.__dlpack_c_exchange_api__, _vet, _DOUBTS)


def place_of(device: torch.device) -> Place:
    return LIBRARY.places[-1 if device.type == "cpu" else device.index]
