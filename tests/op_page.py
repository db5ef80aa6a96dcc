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


# What an op means where it is not ATen's op of that name: names, then the meaning.
MEANINGS = {
    "prim::abs prim::min prim::max": "Python's functions; `min` and `max` take two numbers or a list",
    "prim::NumToTensor": "a number as a tensor of rank 0: bool, int64, float64 or complex128",
    "prim::shape": "the same as `size`",
    "prim::dtype": "the dtype, as the int that other ops take",
    "prim::device prim::is_cuda prim::is_cpu": 'where the call runs; the device is the string "cpu" or "cuda"',
    "prim::requires_grad": "always false",
    "prim::data": "the tensor itself, as `detach` gives it",
    "prim::TupleIndex": "an item of a tuple or a list",
    "prim::ConstantChunk": "`chunk`, with `chunks` and `dim` as attributes in the text",
    "prims::fma": "`a * b + c`, rounded once",
    "prims::convert_element_type": "a cast, as by `to`",
    "braze::view": "`(self, size, stride, offset)`: `as_strided` with strides of any sign, from `self`'s first element",
    "braze::unpack": "`(a, count)` gives the list or tensor `a`, and fails unless it has that many items or rows",
    "braze::from_words": "the last step of `bz_generator_fill`: turns int32 `words` into values of a `bz_distribution`",
    "Int IntImplicit Float FloatImplicit Bool": "Python's `int`, `float` and `bool`, of a number or one element",
    "item ScalarImplicit _local_scalar_dense": "the one element: an operand, but no size, condition or result",
    "__range_length __derive_index": "the length of `range(start, end, step)`, and its item `start + index * step`",
    "__is__ __isnot__": "Python's `is` and `is not`, with equal numbers or strings taken for the same",
    "__getitem__": "Python's `a[index]`: an item of a list or a dict, or a tensor's rows at `index`",
    "_set_item Delete": "Python's `a[index] = item` and `del a[index]`",
    "conj _conj _neg_view": "a new tensor, where ATen gives a view; but see [`Value`](python.md#value)",
    "resolve_conj resolve_neg": "the tensor itself, since none has a flag",
    "mm bmm mv dot": "`matmul`, for any ranks that it takes",
    "addmm addmv baddbmm": "`beta * self + alpha * matmul(mat1, mat2)`, for any ranks",
    "copy": "a tensor like `self` with the values of `src`, which may be a number",
    "zero": "a tensor like `self`, filled with `value`",
    "prod aminmax": "as ATen's, but over any list of axes",
    "dropout feature_dropout": "as ATen's, with `train` true by default",
    "to _to_copy": "casts, but never moves a tensor: a call has one device",
    "bincount": "as ATen's, but `minlength` is the length, and a greater index is an error",
    "repeat_interleave": "as ATen's, but a tensor of repeats needs `output_size`",
    "one_hot": "as ATen's, but `num_classes` must be given",
}
OTHERS = """
## Where an op is not ATen's

An op means what ATen's op of that name does, with these differences.

- An `Operand` may be a number in any position, where ATen allows one only in some.
- `layout` must be strided, and `device` and `pin_memory` have no effect.
- `generator` must be `None`: draws come from the [call's source](random.md).
- The ops under Scalars that take a `Scalar` are Python's operators and `math` functions, on int64 and float64. `div`,
  `pow` and `round` give a float, and `floor` and `ceil` an int. `log(a, b)` has the base `b`.
- The ops under Lists and Dicts are Python's functions and methods of those names. `add` joins and `mul` repeats.
- Text may also have TorchScript's statements, such as `prim::Constant`, `prim::If` and `prim::Loop`, and
  `braze::schedule`, whose attribute `value` has [directions](schedules.md) for its operand.
- `braze::associative_scan(tensors, dim, reverse)` has one block, which takes an earlier and then a later element of
  each tensor, and gives one for each. [Python](python.md) has its rules.

| op | means |
|---|---|
"""


def meanings():
    explained = {name for names in MEANINGS for name in names.split()}
    foreign = {name for name in _ops.forms() if "::" in name}
    assert foreign <= explained <= _ops.forms().keys(), "MEANINGS must have each op outside ATen, and only ops"
    rows = (f"| {', '.join(f'`{name}`' for name in names.split())} | {text} |\n" for names, text in MEANINGS.items())
    return OTHERS + "".join(rows)


def op_tables():
    forms = list({id(form): form for forms in _ops.forms().values() for form in forms}.values())
    families = dict.fromkeys(form.family for form in forms)
    text = meanings()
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
| int | uint8, uint16, uint32, uint64, int8, int16, int32, int64 |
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
