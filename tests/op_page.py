"""Measures the math functions' errors, and prints docs/ops.md.

The reference is PyTorch in float64 for the narrower types, and mpmath for float64. With no GPU, the GPU's columns are
kept from the page as it is.
"""

import functools
import itertools
import math
import re
from pathlib import Path

import mpmath
import torch

import braze
from braze import _ops

PAGE = Path(__file__).parents[1] / "docs/ops.md"
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
EXACT = {
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "pow": mpmath.power,
}
UNARY = (
    "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh sigmoid erf erfc erfinv lgamma"
)
LEVEL = ("tanh", "sigmoid", "erf", "erfc", "expm1")  # exactly their limits far out, where mpmath is slow
BINARY = ["pow", "atan2", "hypot"]
FUNCTIONS = [*UNARY.split(), *BINARY]
# The bounds above 2 ulp that CUDA documents for its float32 functions.
LOOSER = {
    "tan": 4,
    "sinh": 3,
    "asinh": 3,
    "acosh": 4,
    "atanh": 3,
    "erfc": 4,
    "lgamma": 6,
    "pow": 4,
    "atan2": 3,
    "hypot": 3,
}


def bound(name, dtype):
    return 1 if dtype.itemsize == 2 else LOOSER.get(name, 2)


@functools.cache
def sweep(dtype, count):
    """Every 16-bit value. Else the special ones, a stride through all bit patterns, and more near 0."""
    if dtype.itemsize == 2:
        return torch.arange(-(2**15), 2**15).short().view(dtype)
    bits, generator = 8 * dtype.itemsize, torch.Generator().manual_seed(0)
    patterns = (
        ((torch.arange(count) - count // 2) * (2**bits // count - 1)).to(getattr(torch, f"int{bits}")).view(dtype)
    )
    spread = [(torch.rand(count // 2, generator=generator, dtype=dtype) * 2 - 1) * reach for reach in (1, 4, 12, 100)]
    return torch.cat(
        [
            torch.tensor([0, -0.0, 1, -1, math.inf, -math.inf, math.nan, torch.finfo(dtype).tiny], dtype=dtype),
            patterns,
            *spread,
        ]
    )


def ulps(name, got, operands, rounded):
    info = torch.finfo(got.dtype)
    expected = getattr(torch, name)(*(each.double() for each in operands))
    expected = expected.to(got.dtype).double() if rounded else expected
    error = (got.double() - expected).abs()
    if got.dtype == torch.float64:
        ordinary = torch.stack(operands).isfinite() & (torch.stack(operands) != 0)  # mpmath has no signed zero
        with mpmath.workprec(120):
            for i in (expected.isfinite() & (expected != 0) & ordinary.all(0)).nonzero().flatten().tolist():
                exact = (
                    (EXACT.get(name) or getattr(mpmath, name))(*(mpmath.mpf(each[i].item()) for each in operands))
                    if abs(operands[0][i]) < 1e9 or name not in LEVEL
                    else expected[i].item()
                )
                error[i] = float(abs(got[i].item() - exact))
    unit = info.eps * torch.ldexp(
        torch.ones_like(expected), expected.abs().clamp(info.tiny, info.max).frexp().exponent - 1
    )
    error = (error / unit).nan_to_num(math.inf, math.inf)
    if name == "lgamma":  # its zeros among the negative numbers have no relative accuracy anywhere
        error[(operands[0] > -10.001) & (operands[0] < -2.264)] = 0
    return (
        torch.where((got == expected.to(got.dtype)) & ~got.isfinite() | got.isnan() & expected.isnan(), 0, error)
        .max()
        .item()
    )


def errors(dtype, device, count=1 << 18, rounded=False):
    """`rounded` counts from the correctly rounded result, as CUDA's bounds do."""
    x = sweep(dtype, count >> 9 if dtype == torch.float64 else count)
    y = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(1))]
    results = braze.jit(lambda x, y: [getattr(braze, name)(*(x, y)[: 1 + (name in BINARY)]) for name in FUNCTIONS])(
        x.to(device), y.to(device)
    )
    return {
        name: ulps(name, got.cpu(), (x, y)[: 1 + (name in BINARY)], rounded)
        for name, got in zip(FUNCTIONS, results, strict=True)
    }


def op_tables():
    forms = list({id(form): form for forms in _ops.forms().values() for form in forms}.values())
    families = dict.fromkeys(form.family for form in forms)
    text = ""
    for family in sorted(families):
        text += f"\n## {family}\n\n| op | operands | dtypes |\n|---|---|---|\n"
        text += "".join(
            f"| {', '.join(f'`{name}`' for name in form.names.split())} | `{form.operands}` | {form.dtypes} |\n"
            for form in forms
            if form.family == family and "braze::" not in form.names
        )
    return text


def accuracy_table():
    old = dict(re.findall(r"^\| (\w+) (?:\| [\d.]+ ){4}\| (.*) \|$", PAGE.read_text(), re.MULTILINE))
    measured = [
        errors(dtype, device, 1 << 22)
        for device, dtype in itertools.product(["cpu", "cuda"][: 1 + torch.cuda.is_available()], DTYPES)
    ]
    rows = [
        [name, *(f"{each[name]:.2f}" for each in measured), *[old.get(name, "")] * (len(measured) == 4)]
        for name in FUNCTIONS
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


HEAD = """# Ops

`make docs` makes this page from the op table. Operands are in TorchScript's order. `Operand` is a tensor or a
number, `Mask` a bool tensor, and `?` allows `None`. A trailing `_` gives an op's in-place form, and `_foreach_` its
form for lists.

| dtypes | means |
|---|---|
| bool | bool |
| int | uint8, int8, int16, int32, int64 |
| float | float16, bfloat16, float32, float64; both float8 types for views, copies and casts |
| complex | complex32, complex64, complex128 |

## Greatest errors

In ulps of the result, against PyTorch in float64 (against mpmath, for float64). The 16-bit types take all 65,536
inputs, float32 12 million and float64 24,000, with the special values. lgamma is left out near its negative zeros, from
-10 to -2.26. The CPU has AVX-512 and glibc; the GPU is an H100 with CUDA 13. CUDA's own bounds count from the
correctly rounded result, and so can be half an ulp below these figures.

| function | CPU float16 | bfloat16 | float32 | float64 | GPU float16 | bfloat16 | float32 | float64 |
|---|---|---|---|---|---|---|---|---|
"""

if __name__ == "__main__":
    PAGE.write_text(HEAD + accuracy_table() + op_tables())
