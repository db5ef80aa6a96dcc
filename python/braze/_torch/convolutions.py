"""What PyTorch's dense convolutions do in kernels of their own is done outside them, where it fuses: putting the
operands in channels-last order, adding the bias, and summing its gradient."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from . import private
from .nodes import aten

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _in_one_order(x: torch.Tensor, weight: torch.Tensor, *more: torch.Tensor) -> list[torch.Tensor]:
    """PyTorch takes channels-last order if the input or the weight has it."""
    order = FORMATS.get(x.dim())
    if not order or order not in (private.suggested_format(x), private.suggested_format(weight)):
        return [x, weight, *more]
    return [each.contiguous(memory_format=order) for each in (x, weight, *more)]


def _is_dense(x: torch.Tensor, groups: int) -> bool:
    """Braze computes the depthwise ones itself."""
    return (
        x.is_floating_point() and statically_known_true(x.shape[1] != groups) and statically_known_true(x.numel() > 0)
    )


def _convolution(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *rest: Any) -> Any:
    if not _is_dense(x, rest[-1]):
        return NotImplemented
    ordered = _in_one_order(x, weight)
    apart = bias is not None and x.is_cuda  # a CPU's library adds it at no cost
    if not apart and ordered[0] is x and ordered[1] is weight:
        return NotImplemented
    result = aten.convolution(*ordered, None if apart else bias, *rest)
    return result + bias.view(-1, *[1] * (x.dim() - 2)) if bias is not None and apart else result


def _convolution_backward(gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> Any:
    *settings, wanted = rest
    if not _is_dense(x, settings[-1]):
        return NotImplemented
    *ordered, own = _in_one_order(x, weight, gradient)
    apart = wanted[2] and x.is_cuda
    if not apart and ordered[0] is x and ordered[1] is weight and own is gradient:
        return NotImplemented
    *others, bias = aten.convolution_backward(own, *ordered, *settings, [*wanted[:2], wanted[2] and not apart])
    return *others, own.sum([0, *range(2, x.dim())]) if apart else bias


CONVOLUTIONS = {aten.convolution.default: _convolution, aten.convolution_backward.default: _convolution_backward}
