"""uint16, uint32 and uint64, against NumPy: PyTorch has few ops for them."""

import numpy as np
import pytest
import torch
from conftest import command, emulated

import braze

SHAPE = (5, 1203)
INDEX = np.random.default_rng(2).integers(3, size=SHAPE[0])


def joined_at(ufunc, a, b):
    ufunc.at(a := a.copy(), INDEX, b)
    return a


# Braze's formula, and NumPy's if that is written otherwise.
CASES = [
    (lambda a, b, _: a * b + (a - b) * 3 + (~a ^ b), None),
    (lambda a, b, _: -a + abs(b), None),
    (lambda a, b, _: a // (b | 1) + a % (b | 1) + a // 7, None),
    (lambda a, b, _: (a >> (b & 127)) + (a << (b & 127)) + (a >> 3), None),
    (lambda a, b, _: (a < b) ^ (a >= 300) ^ (a <= b + 1) ^ (a == b), None),
    (lambda a, b, _: a.maximum(b) - a.minimum(b), lambda a, b, _: np.where(a > b, a - b, b - a)),
    (lambda a, _, __: a.amax(1) ^ a.amin(0)[:5], lambda a, _, __: a.max(1) ^ a.min(0)[:5]),
    (lambda a, _, __: a.argmax(1) * 2000 + a.argmin(1), None),
    (lambda a, _, __: a.sum([1], False, a.dtype), lambda a, _, __: a.sum(1, a.dtype)),
    (lambda a, _, __: a.cumsum(1, a.dtype), None),
    (lambda a, _, __: a.cummax(1)[0], lambda a, _, __: np.maximum.accumulate(a, 1)),
    (lambda a, _, __: a.sort(1)[0], lambda a, _, __: np.sort(a, 1)),
    (lambda a, _, __: a.topk(3, 1)[0], lambda a, _, __: np.sort(a, 1)[:, :-4:-1]),
    (lambda a, b, _: braze.searchsorted(a[0].sort(0)[0], b), lambda a, b, _: np.searchsorted(np.sort(a[0]), b)),
    (lambda a, b, _: a @ b.T, None),
    (lambda a, b, i: a.index_add(0, i, b), lambda a, b, _: joined_at(np.add, a, b)),
    (lambda a, b, i: a.index_reduce(0, i, b, "amin"), lambda a, b, _: joined_at(np.minimum, a, b)),
    (lambda a, b, i: a[i][:, ::2] + b[:, ::2], None),
    *[
        (lambda a, _, __, to=to: a.astype(to), None)
        for to in ("?", "i1", "u2", "i4", "u4", "int64", "uint64", "f4", "f8")
    ],
    *[
        (lambda a, _, __, by=by: ((a >> 3).astype(by) * 7).astype(a.dtype), None)
        for by in ("float32", "float64", "int64")
    ],
]


def operands_of(dtype):
    generator, bits = np.random.default_rng(0), 8 * np.dtype(dtype).itemsize
    a, b = generator.integers(1 << bits, size=(2, *SHAPE), dtype=dtype)
    b >>= generator.integers(bits, size=SHAPE, dtype=dtype)
    a[0, :4] = b[0, 2:6] = np.array([0, (1 << bits) - 1, 1 << bits - 1, (1 << bits - 1) - 1], dtype)
    return a, b, INDEX


def every_case(*operands):
    return [ours(*operands) for ours, _ in CASES]


def check(results, operands):
    for number, ((ours, theirs), got) in enumerate(zip(CASES, results, strict=True)):
        np.testing.assert_array_equal(got, (theirs or ours)(*operands), f"case {number}", strict=True)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_against_numpy(dtype, device):
    operands = operands_of(dtype)
    results = braze.jit(every_case)(*(torch.from_numpy(each).to(device) for each in operands))
    check([each.cpu().numpy() for each in results], operands)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_on_the_emulator(dtype, tmp_path):
    """The command reads them as signed, and writes them as they are."""
    operands = operands_of(dtype)
    signed = [each.astype(np.int64) for each in operands]
    function = braze.jit(lambda a, b, i: every_case(a.astype(dtype), b.astype(dtype), i))
    (tmp_path / "all.ir").write_text(function.text(*signed))
    for number, array in enumerate(signed):
        np.save(tmp_path / f"{number}.npy", array)
    command("run", "all.ir", "0.npy", "1.npy", "2.npy", "--device=cuda", "--out=.", cwd=tmp_path, env=emulated())
    check([np.load(tmp_path / f"out{number}.npy") for number in range(len(CASES))], operands)


def test_other_integers_do_not_promote():
    with pytest.raises(braze.Error, match="uint32 and int8 do not promote"):
        braze.jit(lambda a, b: a + b)(np.ones(3, "u4"), np.ones(3, "i1"))


def test_under_torch_compile(device):
    def function(tokens, table):
        return table[tokens.to(torch.int64)].view(torch.uint32).to(torch.float64) + 1

    operands = torch.tensor([2, 0, 1], dtype=torch.uint16).to(device), -torch.rand(3, 8, device=device)
    compiled = torch.compile(function, backend="braze", options={"strict": True})
    assert torch.equal(compiled(*operands), function(*operands))
