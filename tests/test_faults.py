"""The cases of fault_cases.py, through torch.compile."""

import itertools

import pytest
import torch
from fault_cases import CASES, EXACT

import braze

TOLERANCES = {"variance": {"rtol": 1e-2, "atol": 1e-2}}
GROUPS = [list(cases) for _, cases in itertools.groupby(CASES, lambda case: case.name.split("_call_")[0])]


def as_tuple(value):
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def moved(inputs, device):
    """Keeps strides, offsets and shared storage."""
    storages = {}

    def move(tensor):
        if tensor._is_zerotensor():
            return torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype, device=device)
        storage = storages.setdefault(tensor.untyped_storage().data_ptr(), tensor.untyped_storage().to(device=device))
        return torch.empty(0, dtype=tensor.dtype, device=device).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    return [move(item) if torch.is_tensor(item) and device != "cpu" else item for item in inputs]


def compare(case, got, expected):
    if not torch.is_tensor(expected):
        assert got == expected
        return
    options = {"rtol": 0, "atol": 0} if case.kind in EXACT else TOLERANCES.get(case.kind, {})
    if case.kind in ("math-accuracy", "constant-precision"):
        options = {"rtol": 8 * torch.finfo(expected.dtype).eps, "atol": 0}
    torch.testing.assert_close(
        got, expected, equal_nan=True, check_device=False, check_stride=case.kind == "layout", **options
    )
    if case.kind in EXACT and expected.is_floating_point():
        assert (got.cpu().signbit() == expected.cpu().signbit())[~expected.cpu().isnan()].all()


def check(case, device):
    # A CPU's draws can be eager's only if they are left to it. On a GPU Braze's own are.
    options = {"random": "eager"} if case.kind == "rng-stream" and device == "cpu" else {"strict": True}
    function, inputs = case.make()
    compiled, inputs = torch.compile(function, backend="braze", fullgraph=True, options=options), moved(inputs, device)
    if case.kind == "raises":
        with pytest.raises(braze.Error, match="zero"):
            for _ in range(2):  # a GPU's fault is reported by the next call
                compiled(*inputs)[0].item()
        return
    torch.manual_seed(0)
    got = as_tuple(compiled(*inputs))
    torch.manual_seed(0)
    references = moved(case.make()[1], device if case.kind == "rng-stream" else "cpu")
    for ours, theirs in zip((*got, *inputs), (*as_tuple(function(*references)), *references), strict=True):
        compare(case, ours, theirs)
    if case.kind == "alias-output":
        assert len({tensor.data_ptr() for tensor in (*got, *inputs)}) == len(got) + len(inputs)


@pytest.mark.parametrize("cases", GROUPS, ids=lambda cases: cases[0].name)
def test_case(cases, device):
    for case in cases:
        check(case, device)
