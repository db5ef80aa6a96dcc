"""Ops that tell, for each call, whether a reshape or a cast of a reversed or conjugate view would share its memory.

They work on a stand-in: a traced array that is never read, and whose axes merge just where the true view's do. All
that they compute comes from layouts, so they leave nothing in a kernel.
"""

from typing import Any

RESHAPES = {"reshape", "reshape_as", "flatten", "ravel"}
# A view cannot be given a negative stride, so this factor stands for the sign. A prime divides few real strides.
SIGN = 1_000_003
ROOM = 1 << 55  # elements under a stand-in; they are never allocated


def reversed_stand_in(array: Any, axis: int) -> Any:
    strides, stride = array.stride().list(), array.stride(axis)
    undone = (stride % SIGN == 0).Int() * (SIGN - 1)  # where the axis was reversed before
    strides._set_item(axis, (stride * (SIGN - undone)).floordiv(1 + undone))
    return array.new_empty([ROOM]).as_strided(array.shape, strides, 0)


def shares(op: str, operand: Any, result: Any) -> Any:
    """A traced bool, from the stand-in and what the op makes of it. A reshape's copy is always contiguous."""
    if op in RESHAPES:
        same = operand.is_contiguous() | (result.is_contiguous().Int() == 0)
    else:
        same = (operand.dtype == result.dtype) & (operand.stride() == result.stride())
    return same & (operand.numel() > 0)
