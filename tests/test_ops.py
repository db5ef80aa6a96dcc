"""Every row of the op table, in every dtype that it claims, against PyTorch.

Operands have 4 x 19 elements, so ordinary and special values both fall in a vector's body and in its tail. An
element is right if it is near PyTorch's, or near what PyTorch gives in double precision.
"""

import math
import warnings

import numpy as np
import pytest
import torch
from conftest import COLLECTIVE_FAMILIES

import braze
from braze import _ops

CATEGORIES = {
    "bool": [torch.bool],
    "int": [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64],
    "float": [torch.float16, torch.bfloat16, torch.float32, torch.float64],
    "complex": [torch.complex32, torch.complex64, torch.complex128],
}
WIDEST = {
    dtype: dtypes[-1] for category, dtypes in CATEGORIES.items() for dtype in dtypes if category in ("float", "complex")
}
SHAPE = (4, 19)
BATCH = 12  # ops in one program, to save compiling
TESTED_ELSEWHERE = ("Scalars", "Lists", "Dicts", "Random numbers", "Attention", *COLLECTIVE_FAMILIES)
UNDEFINED = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}


class Like:
    """A tensor operand of the dtype under test."""

    def __init__(self, *shape, low=None, high=None):
        self.shape, self.low, self.high = shape, low, high


def indices(limit, *shape):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(1))


UNIT, POSITIVE, FEATURES, ROWS = (
    Like(*SHAPE, low=0.05, high=0.95),
    Like(19, low=0.5, high=2),
    Like(19),
    Like(4, 1, low=0.5, high=2),
)
MASK = indices(2, *SHAPE).bool()
SIGNS = 2 * MASK.long() - 1
BY_TYPE = {
    "Tensor": Like(*SHAPE),
    "Operand": Like(*SHAPE),
    "Mask": MASK,
    "Scalar": 2,
    "float": 0.25,
    "int": 1,
    "bool": False,
    "any": None,
    "int[]": [1],
    "Tensor[]": [Like(*SHAPE), Like(*SHAPE)],
    "list": [True] * 3,
    "str": "floor",
    "None": None,
}
BY_NAME = {
    "size": [19, 4],
    "shape": [2, 38],
    "dtype": None,
    "memory_format": None,
    "dim0": 0,
    "end": 9,
    "steps": 37,
    "n": 19,
    "m": 7,
    "normalized_shape": [19],
    "bias": FEATURES,
    "running_mean": FEATURES,
    "running_var": POSITIVE,
    "save_mean": FEATURES,
    "save_invstd": POSITIVE,
    "mean": ROWS,
    "rstd": ROWS,
    "training": True,
    "train": True,
    "min_val": 1,
    "max_val": 3,
    "input_dtype": torch.float32,
    "num_groups": 1,
    "ignore_index": 3,
    "device": None,
    "data": [[1, 2], [3, 4]],
}
GROUPS = {
    "N": 4,
    "C": 19,
    "HxW": 3,
    "group": 1,
    "input": Like(4, 19, 3),
    "grad_out": Like(4, 19, 3),
    "weight": FEATURES,
}
CLASSES = {
    "target": indices(19, 4),
    "weight": POSITIVE,
    "total_weight": Like(low=1, high=2),
    "grad_output": Like(),
    "ignore_index": 3,
}
# Each op's own operands, by the first of its names.
BY_OP = {
    "view_as": {"other": Like(19, 4)},
    "reshape_as": {"other": Like(76)},
    "unflatten": {"dim": 0, "sizes": [2, 2]},
    "view_as_complex": {"self": Like(38, 2)},
    "permute": {"dims": [1, 0]},
    "movedim": {"destination": [0]},
    "expand": {"size": [3, 4, 19]},
    "as_strided": {"stride": [2, 3]},
    "narrow": {"start": 2, "length": 9},
    "unfold": {"size": 5, "step": 2},
    "chunk": {"chunks": 3},
    "split": {"split_size": 3},
    "split_with_sizes": {"split_sizes": [1, 3]},
    "contiguous": {"memory_format": 0},
    "to": {"dtype": torch.float64, "other": MASK},
    "type_as": {"other": MASK},
    "_to_copy": {"dtype": torch.float64},
    "prims::convert_element_type": {"dtype": torch.float64},
    "fill": {"value": 1},
    "masked_fill": {"value": 1},
    "pixel_shuffle": {"self": Like(2, 18, 2, 5), "upscale_factor": 3},
    "pixel_unshuffle": {"self": Like(2, 6, 9), "downscale_factor": 3},
    "repeat": {"repeats": [2, 3]},
    "tile": {"dims": [2]},
    "repeat_interleave": {"repeats": 3},
    "pad": {"pad": [2, 3]},
    "constant_pad_nd": {"pad": [2, -3]},
    "reflection_pad1d": {"padding": [2, 3]},
    "replication_pad1d": {"padding": [2, 3]},
    "select_scatter": {"src": Like(4)},
    "diagonal_scatter": {"src": Like(4)},
    "as_strided_scatter": {"src": Like(4, 3), "size": [4, 3], "stride": [19, 2]},
    "slice_backward": {"input_sizes": [6, 19], "start": 1, "end": 5, "step": 1},
    "select_backward": {"input_sizes": [4, 3, 19]},
    "diagonal_backward": {"grad_output": FEATURES, "input_sizes": [19, 20], "dim2": 1},
    "gather": {"index": indices(19, 4, 21)},
    "index_select": {"index": indices(19, 21)},
    "embedding": {"indices": indices(4, 5)},
    "index": {"indices": [None, indices(19, 21)]},
    "take": {"index": indices(76, 21) - 38},
    "polygamma": {"n": 1, "self": Like(*SHAPE, low=0.1, high=9)},
    "digamma": {"self": Like(*SHAPE, low=0.1, high=9)},
    "empty_strided": {"stride": [1, 19]},
    "new_empty_strided": {"stride": [1, 19]},
    "one_hot": {"self": indices(19, 4), "num_classes": 19},
    "lerp": {"end": Like(*SHAPE)},
    "prelu": {"weight": FEATURES},
    "glu": {"dim": 0},
    "glu_backward": {"grad_output": Like(2, 19), "dim": 0},
    "log_sigmoid_backward": {},
    "clamp": {"min": 1, "max": 3},
    "var": {"dim": [1]},
    "linalg_vector_norm": {"dim": [1]},
    "amax": {"dim": [0]},
    "argmax": {"dim": 1},
    "aminmax": {"dim": 1},
    "prod": {"dim": 0},
    "any": {"dim": 1},
    "native_group_norm": GROUPS,
    "native_group_norm_backward": GROUPS,
    "batch_norm": {"cudnn_enabled": False},
    "instance_norm": GROUPS | {"cudnn_enabled": False},
    "_fused_rms_norm_backward": {"output_mask": [True] * 2},
    "nll_loss": CLASSES,
    "nll_loss_forward": CLASSES,
    "nll_loss_backward": CLASSES,
    "cross_entropy_loss": CLASSES,
    "binary_cross_entropy": {"self": UNIT, "target": UNIT},
    "binary_cross_entropy_backward": {"self": UNIT, "target": UNIT},
    "meshgrid": {"tensors": [Like(4), FEATURES, Like()], "indexing": "xy"},
    "hinge_embedding_loss": {"target": SIGNS, "reduction": 0},
    "margin_ranking_loss": {"target": SIGNS, "margin": 0.5, "reduction": 0},
    "poisson_nll_loss": {"target": Like(*SHAPE, low=0, high=3), "log_input": True, "full": True, "reduction": 0},
    "cosine_embedding_loss": {"target": SIGNS[0, :4], "margin": -0.5, "reduction": 0},
    "triplet_margin_loss": {"swap": True, "reduction": 0},
    "einsum": {"equation": "ij,kj->ki"},
    "take_along_dim": {"indices": indices(19, 1, 21), "dim": 1},
    "tensor_split": {"sections": 3, "indices": [1, -2, 9], "dim": 1},
    "diff": {"n": 2, "dim": 1, "prepend": Like(4, 2)},
    "nanmean": {"dim": [1]},
    "matmul": {"other": Like(19, 5)},
    "_weight_int8pack_mm": {"self": Like(4, 32), "mat2": indices(5, 16, 32).to(torch.int8) - 2, "scales": Like(16)},
    "outer": {"self": FEATURES, "vec2": Like(4)},
    "linear": {"weight": Like(19, 19)},
    "addmm": {"mat1": Like(4, 5), "mat2": Like(5, 19)},
}


# Second opinions in float64, where PyTorch's CPU kernel loses accuracy or differs from its CUDA one.
FORMULAS = {
    "angle": lambda x: torch.where(x.isnan(), x, math.pi * (x < 0).double()),  # as documented; versions differ at -0
    "ldexp": lambda x, n: torch.where(((x == 0) | x.isinf()) & n.isfinite(), x, x * 2**n),
    "fmod": lambda x, y: torch.from_numpy(np.fmod(x.numpy(), y.numpy())),
    "remainder": lambda x, y: torch.from_numpy(np.remainder(x.numpy(), y.numpy())),
    "polygamma": lambda _, x: torch.special.zeta(2, x),
    "special_ndtr": lambda x: torch.erfc(-x * math.sqrt(0.5)) / 2,
    "hardsigmoid_backward": lambda g, x: torch.where(x.abs() < 3, g / 6, 0),
    "logit_backward": lambda g, x: g / (x * (1 - x)),
    "soft_margin_loss_backward": lambda g, x, y, _: -y * torch.sigmoid(-x * y) / x.numel() * g,
}
# In the other families the greatest floats overflow in the middle of a formula, wherever its terms are grouped.
ONE_STEP = ("Arithmetic", "Comparisons and bits", "Math functions")


def values(like, dtype, seed, special, greatest):
    generator = torch.Generator().manual_seed(seed)
    low, high = (-4, 4) if like.low is None else (like.low, like.high)
    parts = torch.rand(2, math.prod(like.shape), generator=generator, dtype=torch.float64) * (high - low) + low
    if dtype.is_complex:
        return torch.complex(*parts).to(dtype).reshape(like.shape)
    flat = (
        parts[0].to(dtype)
        if dtype.is_floating_point
        else parts[0] > 0
        if dtype == torch.bool
        else (parts[0] * 3).long().to(dtype)
    )
    if special and like.low is None and dtype != torch.bool and len(flat) > 70:
        info = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
        extremes = [0, 1, *((info.min, info.max) if greatest or not dtype.is_floating_point else (-500, 500))]
        extremes += (
            [-0.0, -1, 0.5, -2.5, math.inf, -math.inf, math.nan, info.tiny, info.tiny / 4, 30, -30]
            if dtype.is_floating_point
            else [-1 if info.min else 2]
        )
        picks = torch.randint(len(extremes), (40,), generator=generator)
        flat[-15:], flat[:40] = (
            torch.tensor(extremes, dtype=dtype)[part]
            for part in ((torch.arange(15) * (seed + 1) + seed) % len(extremes), picks)
        )
    return flat.reshape(like.shape)


def operands(name, form, dtype, special):
    """Those with a default are left out, unless the op's own list has them."""
    own = BY_OP.get(name, {})
    parameters = form.parameters
    count = max(
        (i + 1 for i, (_, key, default) in enumerate(parameters) if default is _ops.REQUIRED or key in own), default=0
    )
    own = {"dtype": torch.uint8} if (name, parameters[-1][1]) == ("view", "dtype") else own
    if form.family.startswith("Softmax") and "norm" in name:
        own = {"weight": FEATURES} | own

    def make(item, seed):
        if isinstance(item, list):
            return [make(each, seed + 10 * i) for i, each in enumerate(item)]
        item = values(item, dtype, seed, special, form.family in ONE_STEP) if isinstance(item, Like) else item
        divides = name in ("div", "floor_divide", "remainder", "fmod") and seed == 1 and not dtype.is_floating_point
        return item.masked_fill(item <= 0, 3) if divides and not dtype.is_complex else item

    chosen = [
        own[key]
        if key in own
        else default
        if default is not _ops.REQUIRED
        else BY_NAME.get(key, BY_TYPE.get(kind.rstrip("?")))
        for kind, key, default in parameters[:count]
    ]
    return [make(item, seed) for seed, item in enumerate(chosen)]


def tree(function, items):
    return [
        tree(function, item) if isinstance(item, list) else function(item) if torch.is_tensor(item) else item
        for item in items
    ]


def rms_norm_backward(gradient, x, _shape, rstd, weight, _mask):
    unit, weighted = x.double() * rstd.double(), gradient.double() * weight.double()
    by_input = (weighted - unit * (weighted * unit).mean(-1, keepdim=True)) * rstd.double()
    return [each.to(x.dtype) for each in (by_input, (gradient.double() * unit).sum(0))]


def eager(form, arguments):
    """By the first overload that takes the arguments; None if PyTorch has none for these dtypes."""
    space, _, name = form.names.split()[0].rpartition("::")
    keys = [key for _, key, _ in form.parameters]
    if name == "log_sigmoid_backward":  # a CPU needs what the forward op left
        arguments = [*arguments, (-arguments[1].abs()).exp() if arguments[1].is_cpu else arguments[1]]
    if name == "_fused_rms_norm_backward" and arguments[0].is_cpu:  # which has no kernel for it
        return rms_norm_backward(*arguments)
    packet = getattr(getattr(torch.ops, space or "aten"), name)
    for overload in (getattr(packet, each) for each in packet.overloads()):
        parameters = overload._schema.arguments
        if len(parameters) < len(arguments) or any(parameter.is_out for parameter in parameters):
            continue
        if any(
            parameter.name != key and "dtype" in (parameter.name, key)
            for parameter, key in zip(parameters, keys[: len(arguments)], strict=False)
        ):
            continue
        if any(
            torch.is_tensor(argument) != (str(parameter.type) in ("Tensor", "Optional[Tensor]"))
            for parameter, argument in zip(parameters, arguments, strict=False)
            if argument is not None
        ):
            continue
        pairs = list(
            zip(
                parameters,
                tree(lambda tensor: tensor.clone() if tensor.is_contiguous() else tensor, arguments),
                strict=False,
            )
        )
        try:
            results = overload(
                *(value for parameter, value in pairs if not parameter.kwarg_only),
                **{parameter.name: value for parameter, value in pairs if parameter.kwarg_only},
            )
        except (RuntimeError, TypeError, ValueError):
            continue
        return [result.cpu().resolve_conj() for result in (results if isinstance(results, tuple | list) else [results])]
    return None


def wrong_elements(got, answers, scale):
    if not (got.is_floating_point() or got.is_complex()):
        return torch.stack([got != answer for answer in answers]).all(0)
    info = torch.finfo(got.dtype)
    ulps = 2 if info.bits == 16 else 16
    wide = got.to(WIDEST[got.dtype])
    near = [
        torch.isclose(
            wide,
            answer.to(got.dtype).to(wide.dtype),
            ulps * info.eps,
            ulps * info.eps * scale + 2 * info.tiny * info.eps,
            True,
        )
        for answer in answers
    ]
    return ~torch.stack(near).any(0)


NOT_ATEN = {"prim::ConstantChunk", "__getitem__", "prims::fma", "tensor", "braze::view"}  # other files have these
ROWS_OF_TABLE = [
    (name, form)
    for name, forms in _ops.forms().items()
    for form in forms
    if name == form.names.split()[0] and form.family not in TESTED_ELSEWHERE and name not in NOT_ATEN
]
BATCHES = [ROWS_OF_TABLE[start : start + BATCH] for start in range(0, len(ROWS_OF_TABLE), BATCH)]


def problems_of(name, form, arguments, got, expected, device):
    dtype = next((item.dtype for item in arguments if torch.is_tensor(item)), None)
    others = [eager(form, tree(lambda tensor: tensor.to(WIDEST.get(tensor.dtype, tensor.dtype)), arguments))]
    if form.family in (*ONE_STEP, "Activations"):  # its vector code and its scalar code differ on NaN
        others.append(eager(form, tree(lambda tensor: torch.stack([tensor, tensor], -1)[..., 0], arguments)))
    if name in FORMULAS and not dtype.is_complex:
        others.append([FORMULAS[name](*tree(torch.Tensor.double, arguments))])
    if device == "cuda":
        others.append(eager(form, tree(torch.Tensor.cuda, arguments)))
        expected, others = others[-1] or expected, [expected, *others]
    # Where terms cancel, an error is measured against their size and not the result's.
    scale = (
        0
        if form.family == "Math functions"
        and dtype
        and not dtype.is_complex
        and "add" not in name
        and name not in ("logit", "sinc", "lgamma", "digamma", "special_ndtr")
        else 2
    )
    for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        ours = ours.cpu()
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            yield f"{name} {dtype}: result {index} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
            continue
        answers = [theirs, *(other[index] for other in others if other and other[index].shape == theirs.shape)]
        if "norm" in name:  # whether an infinite statistic is NaN depends on the order of summation
            ours, *answers = (each.nan_to_num(math.nan, math.nan, math.nan) for each in (ours, *answers))
        if name not in UNDEFINED and (wrong := wrong_elements(ours, answers, scale)).any():
            at = tuple(wrong.nonzero()[0].tolist())
            inputs = [item[at].item() for item in arguments if torch.is_tensor(item) and item.shape == ours.shape]
            yield f"{name} {dtype}: result {index} at {at} of {inputs} is {ours[at].item()}, not {theirs[at].item()}"


def fused_batch(cases, device, options):
    """Runs the cases as one program, and gives each one's results."""
    tensors = []
    tree(tensors.append, [arguments for _, _, arguments, _ in cases])

    def program(*given):
        stand_ins = iter(given)
        results = [
            braze.__getattr__(name)(*tree(lambda _: next(stand_ins), arguments)) for name, _, arguments, _ in cases
        ]
        return tuple(results)

    flat = iter(
        braze.jit(program, options=options)(
            *(tensor.to(device, copy=True) for tensor in tensors), like=torch.empty(0, device=device)
        )
    )
    return [[next(flat) for _ in expected] for *_, expected in cases]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0][0])
def test_rows(batch, device):
    warnings.simplefilter("ignore")
    problems, checked = [], set()
    for category, dtypes in CATEGORIES.items():
        for dtype in dtypes:
            for special in (False, True)[: 1 + (category in ("int", "float"))]:
                cases, options = [], "batch_invariant" * special  # which gives lanes to rows as short as these
                for name, form in batch:
                    arguments = operands(name, form, dtype, special)
                    if category in form.dtypes.split() and (expected := eager(form, arguments)) is not None:
                        cases.append((name, form, arguments, expected))
                for (name, form, arguments, expected), got in zip(
                    cases, fused_batch(cases, device, options) if cases else [], strict=True
                ):
                    problems += problems_of(name, form, arguments, got, expected, device)
                    checked.add((name, form))
    problems += [
        f"PyTorch took {name}({form.operands}) in no dtype" for name, form in batch if (name, form) not in checked
    ]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x, y: ops.pairwise_distance(x, y[0], 1.0, 0.5, True),
        lambda ops, x, y: ops.cosine_similarity(x.t(), y.t()[:, :1], 0),
        lambda ops, x, y: ops.cosine_embedding_loss(x[0], y[0], x[0, 0].sign()),
        lambda ops, x, y: ops.triplet_margin_loss(x, y[:1], x * y, 2.0, 3.0),
        lambda ops, x, y: ops.hinge_embedding_loss(x, y.sign().double()),
        lambda ops, x, y: ops.margin_ranking_loss(x, y, y[0, 0].sign().double()),
        lambda ops, x, y: ops.mse_loss(x, y[0, 0].double(), 0),
        lambda ops, x, y: ops.poisson_nll_loss(x.abs(), y.abs(), False, False, 1e-3, 2),
        lambda ops, x, y: ops.meshgrid([x[0], y[:, 0], x[:, 1]])[1],
        lambda ops, x, y: ops.hstack([x[0], y[0, 0]]),
        lambda ops, x, y: ops.vstack([x[0], y]),
        lambda ops, x, y: ops.ravel(x[0, ::2]),
        lambda ops, x, y: ops.einsum("ii->i", [x[:, :4]]),
        lambda ops, x, y: ops.einsum("ii", [x[:, :4]]),
        lambda ops, x, y: ops.einsum("bA", [x]),
        lambda ops, x, y: ops.einsum("...j, ...j -> ...", [x.view(2, 2, 19), y[:2]]),
        lambda ops, x, y: ops.einsum("i,j", [x[0], y[:, 0]]),
        lambda ops, x, y: ops.einsum("ij,kj,kl->li", [x, y, x[:, :3]]),
        lambda ops, x, y: ops.einsum("bqd,bkd->qbk", [x.view(2, 2, 19), y.view(2, 2, 19)[:, :, :1]]).contiguous(),
        lambda ops, x, y: ops.take_along_dim(x, (y > 0).long()),
        lambda ops, x, y: ops.diff(x.t(), 1, 0),
        lambda ops, x, y: ops.diff(x > 0, 3, 0, None, y > 0),
        lambda ops, x, y: ops.diff(x, 9, 0),
        lambda ops, x, y: ops.dist(x, y[0], 1),
        lambda ops, x, y: ops.nanmean(x.log()),
        lambda ops, x, y: ops.copy(x[1:, 2:9], y[0, :7]),
        lambda ops, x, y: ops.copy(x[:, 3], y[:, 0]).as_strided([3, 4], [19, 1]),
        lambda ops, x, y: ops.slice_scatter(x[:, 3], y[1:, 0], 0, 1),
        lambda ops, x, y: ops.remainder(x[:0].long(), 0),
        lambda ops, x, y: ops.floor_divide(x[:0].int(), 0),
    ],
)
def test_other_forms(function):
    x, y = torch.randn(2, *SHAPE)
    got = braze.jit(lambda x, y: function(braze, x, y))(x, y)
    torch.testing.assert_close(got, function(torch.ops.aten, x, y), check_stride=True)
