"""Every function that braze.numpy.jit has, against NumPy: values, dtypes, scalars, views, writes and errors."""

import functools
import random
import re
import warnings

import numpy as np
import pytest

import braze.numpy
from braze import _core
from braze._function import Compiled
from braze._listing import build_program
from braze.numpy import _array, _tape, _ufuncs

DTYPES = sorted(_tape.DTYPES, key=str)
SHAPE = (4, 6)
# NumPy leaves open what these do with extremes: a float beyond an integer type, and a sum of integers that cancels.
OPEN = "astype", "] = b", "full_like", "np.array(a", "np.float32)", "mean", "average", "trapezoid", "cov", "corrcoef"

# `a` and `b` are arrays of SHAPE; `i` has 5 indices below 4, and `m` is a mask. Statements give `a`.
WRITTEN_OUT = """
a + 3 | 2.5 * a | a - 1j | a > 300 | a == -1 | a ** 2 | a ** 3 | a ** 0.5 | a ** -1 | a ** -1.5 | a ** 2.5
2 ** (a != 0) | a // 2 | a % -3 | a + np.float32(2) | a + True | a + [1, 2, 3, 4, 5, 6] | a << 3 | a >> 2 | a >> 70
-a[0, 0] | a[1, 2] * b | a + b[:3] | a += b | a *= 2 | a[1:] -= a[:-1] | a /= 2 | a[::-1] = a | a[0, 0] += 1
a.T[2] = 7 | a[...] = b | a[1] = b[None, 2] | np.add(a, b, out=a, where=m) | np.multiply(a, 2, dtype=float)
np.add(a[0], b[0], out=a) | np.add.outer(a[0], b) | np.add.reduce(a) | np.maximum.reduce(a, None, initial=1, where=m)
np.logical_or.reduce(a, 1) | np.add.reduce(a, ()) | np.add.accumulate(a, 1) | np.minimum.accumulate(a)
np.multiply.accumulate(a) | np.add.at(a, i, b[0]) | np.subtract.at(a, (i, i), 1) | np.maximum.at(a, i, b[0])
np.multiply.at(a, i - 2, 2) | np.minimum.at(a[0], i, 1) | a.sum() | a.sum(0, keepdims=True)
np.sum(a, (0, 1), np.float32) | a.sum(1, where=m) | a.prod(0) | a.max(1) | np.amin(a) | np.amax(a, 0) | a.min(2)
a.any(0) | a.all() | a.mean() | a.mean(0) | a.var(1, ddof=1) | a.std(keepdims=True) | a.mean(1, out=b[:, 0])
np.average(a, 1) | np.ptp(a, 1) | np.count_nonzero(a, 0) | a.argmax() | a.argmin(1, keepdims=True) | np.nansum(a)
np.nanprod(a, 0) | np.nanmean(a, 0) | np.nanvar(a, 1) | np.nanstd(a, ddof=1) | np.nanmax(a, 0) | np.nanmin(a)
a.cumsum() | np.cumprod(a, 0) | np.nancumsum(a, 1) | np.nancumprod(a, 0) | np.cumulative_sum(a, axis=-1) | a.trace(1)
np.sort(a) | np.sort(a, None) | a.argsort(0, kind="stable") | a.sort(0) | np.median(a)
np.median(a[1:], 0, keepdims=True) | np.percentile(a, 30, 1) | np.percentile(a, [0, 55, 100], keepdims=True)
np.quantile(a, 0.9, (0, 1)) | np.quantile(a, 2) | np.histogram(a, 7, (-3, 4))
np.histogram(a, [-2, 0, 1, 3], density=True) | np.histogram(a, 3, (0, 3), weights=1.0 * m)
np.bincount(m.argmax(1), minlength=6) | np.bincount(a.argmax(0), b[0].real, 4) | np.searchsorted(np.sort(a[0]), b)
np.sort(a[0]).searchsorted(b, "right") | np.interp(a.real, [-1, 0, 2.5], b[0, :3].real, right=9) | np.diff(a, 2)
np.diff(a, axis=0, prepend=0) | np.gradient(a) | np.gradient(a, 0.5, axis=1, edge_order=2) | np.trapezoid(a)
np.pad(a, 1) | np.pad(a, ((0, 2), (1, 0)), constant_values=3) | np.pad(a, 2, "edge") | np.pad(a, (3, 7), "reflect")
np.pad(a, 2, "symmetric") | np.pad(a, (1, 2), "wrap") | np.roll(a, 2, 1) | np.roll(a, -7) | np.tile(a, (2, 1))
a.repeat(2, 0) | np.concatenate([a, b]) | np.concatenate((a, b[:0], [[1] * 6]), None) | np.stack([a, b], -1)
np.hstack([a, b]) | np.vstack([a, b[0]]) | np.dstack([a, b]) | np.column_stack([a[0], b[0]]) | np.append(a, b)
np.split(a, 2) | np.array_split(a, 4, 1) | np.hsplit(a, 3) | np.vsplit(a, 2)
np.lib.stride_tricks.sliding_window_view(a, (2, 3)) | np.meshgrid(a[0], b[:, 0]) | np.atleast_1d(a[0, 0])
np.atleast_2d(a[0]) | np.atleast_3d(a) | a @ b.T | a[0] @ b.T | a[0].dot(b[1]) | np.dot(a, 2)
np.dot(a, np.stack([b.T] * 2)) | np.inner(a, b) | np.vdot(a, b) | np.outer(a[0], b[0]) | np.tensordot(a, b, (0, 0))
np.kron(a[:2], b[:, :2]) | np.einsum("ij,kj", a, b) | np.einsum("...j,...j->...", a, b) | np.einsum("ii", a[:, :4])
np.cross(a[:, :3], b[:, :3]) | np.linalg.norm(a) | np.linalg.norm(a, axis=1) | np.linalg.norm(a[0], 1)
np.linalg.norm(a, np.inf) | np.cov(a) | np.corrcoef(a) | a.T | a.transpose(1, 0) | np.swapaxes(a, 0, 1)
np.moveaxis(a, 0, -1) | np.rollaxis(a, 1) | np.matrix_transpose(a) | a[None].squeeze() | np.expand_dims(a, 1)
np.broadcast_to(a, (2, 4, 6)) | a.diagonal() | np.diag(a) | a.real | a.imag | np.flip(a) | np.fliplr(a)
np.flipud(a) * 2 | np.rot90(a) | a.reshape(3, -1) | np.reshape(a, (8, 3), order="F") | a.reshape(5, 5) | a.ravel()
a.flatten("F") | np.tril(a) | np.triu(a, 1) | a.astype(b.dtype) | a.copy() | np.copy(a) | np.array(a, b.dtype)
np.astype(a, "f4") | np.asarray(a) | np.asanyarray(a, complex) | np.ascontiguousarray(a)
np.array([a[0, 0], 2, b[1, 1]]) | np.zeros_like(a) | np.ones_like(a, float) | np.full_like(a, b[0])
np.empty_like(a).shape | np.zeros((9, 9), "u2") + a[0, 0] | np.ones(99, a.dtype) | np.full((70, 6), a[0])
np.empty(70).size | a.fill(3) | np.copyto(a, b, where=m) | np.where(m, a, b) | np.where(a, 1, 2.5) | np.clip(a, 1, 3)
a.clip(b, None) | a.round(1) | np.around(a) | np.nan_to_num(a) | np.isclose(a, b) | np.angle(a) | np.sinc(a)
np.polyval([1, 2, 3], a) | np.isneginf(a) | np.isposinf(a) | np.result_type(a, 1.0)
(np.shape(a), np.ndim(a), np.size(a), np.iscomplexobj(a), np.isrealobj(a), len(a)) | a[1] | a[-1, 2] | a[::-2, 1::3]
a[..., None, 0] | a[0, 0, ...] | a[4] | a[i] | a[:, i] | a[i, i - 4] | a[i[:, None], [0, 5]] | a[None, i, None, 2]
a[[True, False, True, False]] | a[i + 3] | a[[7]] | a.take(i) | np.take(a, i, 1) | np.take_along_axis(a, m * 2, 1)
a[i] = b[0] | a[i, 1:] = 5 | a[:, [1, 3]] += b[:, :2] | a[m] = 2 | a[m[:, 0]] = b[0]
"""
CASES = [
    *(f"np.{name}({'a, b' if getattr(np, name).nin == 2 else 'a'})" for name in _ufuncs.UFUNCS),
    *re.split(r" \| |\n", WRITTEN_OUT.strip()),
]
# These raise, or depend on data, even with float64.
BREAK = {
    *("2 ** (a != 0)", "a + b[:3]", "a.min(2)", "np.quantile(a, 2)", "a.reshape(5, 5)", "a[4]", "a[[7]]", "a[i + 3]"),
    *("a << 3", "a >> 2", "a >> 70", "np.invert(a)"),
    *(f"np.{name}(a, b)" for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")),
}


def function_of(case):
    try:
        body = f"return {case}" * bool(compile(case, "case", "eval"))
    except SyntaxError:
        body = f"{case}; return a"
    exec(f"def function(a, b, i, m): {body}", scope := {"np": np})
    return scope["function"]


def array_of(seed, dtype, layout, is_tame):
    """Floats have NaNs and infinities, and integers their extremes, unless it is tame."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    shape = (0, 6) if layout == "empty" else SHAPE
    values = generator.uniform(0 if is_tame or dtype.kind == "u" else -4, 5, shape)
    values = (
        values + 1j * generator.uniform(-2, 2, shape)
        if dtype.kind == "c"
        else values > 1
        if dtype.kind == "b"
        else values
    ).astype(dtype)
    if not is_tame and dtype.kind in "iuf" and values.size:
        ends = [np.nan, np.inf, -0.0] if dtype.kind == "f" else [np.iinfo(dtype).max, np.iinfo(dtype).min, 0]
        values.flat[generator.choice(values.size, 3, replace=False)] = ends
    if layout == "strided":
        whole = np.zeros((8, 7), dtype)
        whole[::-2, 1:] = values
        return whole[::-2, 1:]
    return np.asfortranarray(values) if layout == "columns" else values


def outcome(function, inputs):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*inputs)
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        return error


def assert_same(got, expected, ours, theirs, eps):
    assert type(got) is type(expected), (got, expected)
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, ours, theirs, eps)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert (np.shares_memory(got, ours), got is ours) == (np.shares_memory(expected, theirs), expected is theirs)
        if expected.dtype.kind not in "fc":
            return np.testing.assert_array_equal(got, expected)
        eps = 20 * max(eps, np.finfo(expected.dtype).eps)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        np.testing.assert_allclose(got, expected, rtol=eps, atol=eps * min(scale, 1e3))
    elif not isinstance(expected, Exception):
        assert got == expected


def check(case, seed, dtypes, layouts, is_tame, strict=False):
    def inputs():
        generator = np.random.default_rng(seed)
        arrays = [array_of(seed + k, dtypes[k], layouts[k], is_tame) for k in range(2)]
        return *arrays, generator.integers(4, size=5), generator.random(arrays[0].shape) < 0.6

    function = function_of(case)
    jitted, expected = braze.numpy.jit(function, strict=strict), outcome(function, theirs := inputs())
    eps = max(np.finfo(each).eps if np.dtype(each).kind in "fc" else 0 for each in dtypes)
    for _ in range(2):  # the second is replayed
        assert_same(outcome(jitted, ours := inputs()), expected, ours[0], theirs[0], eps)
        if not isinstance(expected, Exception):
            assert_same(ours[:2], theirs[:2], ours[0], theirs[0], eps)


def problems_in(cases, turns):
    problems = []
    for case in cases:
        chooser = random.Random(case)
        for seed in range(turns):
            dtypes = [chooser.choice(DTYPES)] * 2 if seed % 3 else chooser.choices(DTYPES, k=2)
            layouts = ["empty"] * 2 if seed == 7 else chooser.choices(["rows", "columns", "strided"], k=2)
            kinds = {each.kind for each in dtypes}
            is_open = "c" in kinds or (kinds != {"f"} and any(words in case for words in OPEN))
            settings = dtypes, layouts, seed % 2 == 0 or is_open
            try:
                check(case, seed, *settings)
            except (AssertionError, braze.Error) as error:
                problems.append(f"{case} {settings}: {' '.join(str(error).split())[:260]}")
    return problems


@pytest.mark.parametrize("part", range(4))
def test_compiled_and_with_no_break(part):
    for case in CASES[part::4]:
        check(case, 0, ["f8", "f8"], ["rows", "strided"], False, strict=case not in BREAK)


@pytest.mark.parametrize("part", range(4))
def test_over_dtypes_and_layouts(part, monkeypatch, request):
    """In the interpreter, since compiling each would take long."""
    interpreted = functools.cache(
        lambda listing, _options: Compiled(_core.compile(build_program(listing), "interpret"))
    )
    monkeypatch.setattr(_tape, "_compile", interpreted)
    problems = problems_in(CASES[part::4], 200 if request.config.getoption("whole") else 30)
    assert not problems, "\n".join(problems)


def test_every_function_has_a_case(monkeypatch):
    class Noting(dict):
        def get(self, key):
            unused.discard(key)
            return super().get(key)

        __getitem__ = lambda self, key: self.get(key)  # noqa: E731

    unused = {*_array.HANDLERS}
    monkeypatch.setattr(_array, "HANDLERS", Noting(_array.HANDLERS))
    for case in CASES:
        outcome(
            braze.numpy.jit(function_of(case)), [np.ones(SHAPE), np.ones(SHAPE), np.arange(5) % 4, np.ones(SHAPE, bool)]
        )
    assert not unused
