"""PyTorch's own OpInfo samples, through the backend in strict mode, for every op whose ATen ops Braze has.

A seeded slice runs by default; `pytest tests/test_opinfo.py --whole` runs every sample in every dtype.
"""

import random
import warnings

import pytest
import torch
from conftest import COLLECTIVE_FAMILIES
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

import braze
from braze import _ops
from braze._torch.compiler import Options, compile_graph
from braze._torch.nodes import ATTENTION, PRODUCT, foreign_reason, is_random, is_view, tensors_of
from braze._torch.private import schema_of
from braze._torch.refusals import refusal

op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
common_utils = pytest.importorskip("torch.testing._internal.common_utils")
DTYPES = [
    torch.float32,
    torch.bfloat16,
    torch.int64,
    torch.bool,
    torch.complex64,
    torch.float64,
    torch.float16,
    torch.uint8,
    torch.int32,
]
PARTS = 2
SLICE = 2  # samples of each op, each in one dtype

# Samples that cannot agree, by the name of their OpInfo.
EXCEPTIONS = {
    **dict.fromkeys(
        ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"), "the contents are undefined"
    ),
    **{op.full_name: "it draws its windows" for op in op_db if "fractional" in op.name},
    **{op.full_name: "its own kernel runs on the tracer's null pointers" for op in op_db if "jiterator" in op.name},
}
# Forms of a claimed op that Braze refuses by name, and so leaves to PyTorch outside strict mode.
REFUSALS = (
    "not defined for complex",  # docs/ops.md claims no complex form of these
    "Braze cannot take aten.linspace.Tensor",  # an end is a tensor
    "Braze cannot take aten.linspace.Scalar_Tensor",
    "aten.polygamma.default: n must be 0 or 1",
    "aten._embedding_bag_backward.default: Braze lacks a tensor's layout",  # a sparse gradient
    "2d.default: not defined for uint8",  # PyTorch resamples bytes in fixed point
    "2d_aa.default: not defined for uint8",
    "it moves data between devices",  # a program runs on one
)


# PyTorch does not say which of equal elements these choose. test_order.py has Braze's rule.
ANY_OF_EQUALS = ("topk", "kthvalue", "median", "nanmedian", "sort")


def is_claimed(node):
    """A convolution is Braze's own only if it is depthwise, and a product or attention if it is thin."""
    foreign = foreign_reason(node)
    if foreign in (PRODUCT, ATTENTION, "a convolution") and refusal(node, ""):
        return False
    return is_view(node) or (_ops.forms_of(schema_of(node).name) and not is_random(node))


def is_collective(node):
    return any(form.family in COLLECTIVE_FAMILIES for form in _ops.forms_of(schema_of(node).name) or ())


def gradients(results, tensors):
    """Of a weighted sum, whose weights are exact in every dtype."""
    results = [result for result in results if result.requires_grad]
    weights = [(torch.arange(x.numel(), device=x.device) % 5 - 2).view(x.shape).to(x.dtype) for x in results]
    found = torch.autograd.grad(results, [x for x in tensors if x.requires_grad], weights, allow_unused=True)
    return [gradient for gradient in found if gradient is not None]


def traced(op, sample, backward=False):
    """The sample as a functional ATen graph; None if it has ops that Braze does not claim, or none at all."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
    ties = op.name in ANY_OF_EQUALS and sample.input.float().unique().numel() < sample.input.numel()

    def function(*given, widen=False):
        given = [widened(x) if widen else x for x in given]
        if backward:
            given = [x.detach().requires_grad_(x.is_floating_point()) for x in given]
        stand_ins = iter(given)
        filled = [next(stand_ins) if torch.is_tensor(leaf) else widened(leaf) if widen else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        results = [leaf for leaf in pytree.tree_leaves(op(first, *args, **kwargs)) if torch.is_tensor(leaf)]
        return gradients(results, given) if backward else results[:1] if ties else results

    try:
        module = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors) if backward else function
        module = make_fx(torch.func.functionalize(module), tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)
    except Exception:  # it depends on the data, or PyTorch cannot trace it
        return None
    nodes = [node for node in module.graph.nodes if schema_of(node)]
    works = any(tensors_of(node) and not is_view(node) for node in nodes) and not (ties and backward)
    dense = all(tensor.layout == torch.strided for tensor in tensors)
    return (function, module, tensors) if works and dense and all(map(is_claimed, nodes)) else None


def widened(leaf):
    if isinstance(leaf, torch.dtype):
        return torch.complex128 if leaf.is_complex else torch.float64 if leaf.is_floating_point else leaf
    return leaf.to(widened(leaf.dtype)) if torch.is_tensor(leaf) else leaf


def copies(tensors):
    return [tensor.clone() if tensor._base is None else tensor for tensor in tensors]


def compare(function, module, tensors):
    got = compile_graph(Options(strict=True), "inference", module).load()(copies(tensors))
    expected = function(*copies(tensors))
    for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        # The tracer can mistake a result for an equal one of another type. The graph then says what Braze must give.
        theirs = theirs if ours.dtype == theirs.dtype else module(*copies(tensors))[index]
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        layout = [
            (size, mine, eager)
            for size, mine, eager in zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
            if size > 1
        ]
        assert not ours.numel() or all(mine == eager for _, mine, eager in layout), (
            f"strides {ours.stride()}, not {theirs.stride()}"
        )
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError:
            if not (ours.is_floating_point() or ours.is_complex()):
                raise
            # Braze may differ from eager by being nearer the truth, or as far from it.
            with common_utils.set_default_dtype(torch.float64):  # which integers promote to
                exact = function(*copies(tensors), widen=True)[index]
            error = (theirs - exact).abs().nan_to_num(0, 0).max().item()
            epsilon = torch.finfo(ours.dtype).eps
            torch.testing.assert_close(
                ours, exact.to(ours.dtype), equal_nan=True, rtol=8 * epsilon, atol=4 * error + epsilon
            )


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: str(dtype).removeprefix("torch."))
def test_samples(dtype, part, device, request):
    warnings.simplefilter("ignore")
    whole, problems, count = request.config.getoption("whole"), [], 0
    for op in op_db[part::PARTS]:
        chooser = random.Random(op.full_name)
        dtypes = [each for each in DTYPES if each in op.supported_dtypes(device)]
        if op.full_name in EXCEPTIONS or dtype not in dtypes or not (whole or dtype == chooser.choice(dtypes)):
            continue
        if op.name == "__rmod__" and device == "cuda" and not dtype.is_floating_point:
            continue  # it divides by zero, which Braze reports and a CPU refuses
        samples, unclaimed = list(op.sample_inputs(device, dtype)), 0
        for sample in samples if whole else chooser.sample(samples, min(SLICE, len(samples))):
            if not (case := traced(op, sample)):
                if (unclaimed := unclaimed + 1) > 3:  # its other samples will be no different
                    break
                continue
            collective = any(is_collective(node) for node in case[1].graph.nodes if schema_of(node))
            try:
                compare(*case)
                if collective and dtype.is_floating_point and (case := traced(op, sample, backward=True)):
                    compare(*case)
                count, unclaimed = count + 1, -len(samples)
            except (AssertionError, RuntimeError) as error:
                if not (isinstance(error, braze.Error) and any(words in str(error) for words in REFUSALS)):
                    problems.append(f"{op.full_name}: {' '.join(str(error).split())[:200]} <- {sample.summary()[:300]}")
    assert not problems, "\n".join(problems)
    assert count
