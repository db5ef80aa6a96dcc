"""Python as people write it, under braze.numpy.jit."""

import collections
import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from numpy import zeros
from numpy_programs import PROGRAMS

import braze
from braze.numpy import jit

SCALE, TABLE, LOG, LAST = 2.0, np.arange(5.0), [], None
Pair = collections.namedtuple("Pair", "low high")


def assert_equal(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict | list | tuple):
        items = (got.items(), expected.items()) if isinstance(expected, dict) else (got, expected)
        for pair in zip(*items, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-9, strict=True)
    else:
        assert got == expected


def agrees(function, make=lambda: [np.linspace(-1, 2, 12).reshape(3, 4)], breaks=0):
    """Three times, with the arguments too. Gives the explanation."""
    jitted = jit(function)
    for _ in range(3):
        ours, theirs = make(), make()
        assert_equal([jitted(*ours), ours], [function(*theirs), theirs])
    explanation = jitted.explain(*make())
    assert len(explanation.breaks) == breaks, explanation
    return explanation


@pytest.mark.parametrize("name", PROGRAMS)
def test_ordinary_programs(name):
    function, make = PROGRAMS[name]
    assert agrees(function, lambda: make(np.random.default_rng(0), 20)).is_replayed


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_ordinary_programs_with_cupy(name):
    cupy, (function, make) = pytest.importorskip("cupy"), PROGRAMS[name]
    theirs = make(np.random.default_rng(0), 20)
    ours = [cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in theirs]
    got, expected = jit(function, strict=True)(*ours), function(*theirs)
    pairs = [(got[key], expected[key]) for key in expected] if isinstance(expected, dict) else [(got, expected)]
    for mine, other in [*pairs, (ours[0], theirs[0])]:
        if other is not None:
            np.testing.assert_allclose(mine.get(), other, rtol=1e-5, atol=1e-8)


def test_containers_numbers_and_helpers():
    def helper(x, power=2):
        return x**power

    inner = jit(lambda x: x - x.mean())

    def function(data, count, *, offsets=(1, 2.5)):
        total, (first, second) = 0, data["rows"]
        for step in range(count):
            total += math.sqrt(step) * len(first)
        peak = second.max()
        before, peak = peak, peak + 1
        peak *= 2
        assert isinstance(first, np.ndarray) and not isinstance(peak, np.ndarray) and first.shape == (4,)
        return {"all": [helper(first) + total, inner(second)], "ends": Pair(before, peak), "plain": offsets}

    agrees(function, lambda: [{"rows": [np.arange(4), np.arange(3.0)]}, 3])


def test_arrays_that_the_body_makes():
    def function(x):
        small, large, kernel = np.zeros((3, 4)), zeros((50, 4)), np.array([[0.0, 1], [2, 3]])
        alias = large[::2]
        small[1:] = x[:-1]
        alias += x[0]
        kernel[0, 0] = 5
        spread = np.linspace(0, 1, 4) ** 2
        sums = [x[row] * np.linalg.det(kernel) for row in np.arange(2) + 1 if kernel[0, 0] > 1]
        return small, large.sum(0), alias, spread, np.array(sums), np.eye(2)

    assert agrees(function).is_replayed
    jitted = jit(function)
    first, second = (jitted(np.ones((3, 4))) for _ in range(2))
    first[3][:] = first[5][:] = 9
    assert_equal(jitted(np.ones((3, 4))), second)


def test_a_changed_global_or_closure_is_never_stale(monkeypatch):
    shift, weights, settings = 1, np.ones(5), {"by": 1}
    plain = jit(lambda x: x * SCALE + (TABLE * 2)[1] + shift + weights)
    opaque = jit(lambda x: x * settings["by"])
    x = np.ones(5)
    for turn in range(4):
        assert_equal([plain(x), opaque(x)], [plain.__wrapped__(x), opaque.__wrapped__(x)])
        monkeypatch.setitem(globals(), *[("SCALE", 3.0), ("TABLE", TABLE + 1), ("SCALE", 3.0), ("SCALE", 4)][turn])
        shift, settings["by"] = shift + (turn == 2), turn + 2
        weights += 1
    assert plain.explain(x).is_replayed and not opaque.explain(x).is_replayed


def test_side_effects_happen_at_every_call(capsys):
    @jit
    def function(x, rows):
        global LAST
        LOG.append(LAST := x + len(LOG))
        rows.append(x * 2)
        print("called")
        return x + np.random.rand(3)

    LOG.clear()
    rows = []
    assert not np.array_equal(function(np.ones(3), rows), function(np.ones(3), rows))
    assert_equal([LOG, LAST, rows], [[np.ones(3), np.full(3, 2.0)], np.full(3, 2.0), [np.full(3, 2.0)] * 2])
    assert capsys.readouterr().out == "called\n" * 2


def test_a_variable_that_another_function_assigns():
    count, last = 0, np.zeros(3)

    def note(x):
        nonlocal count, last
        count, last = count + 1, x * 2

    @jit
    def function(x):
        before = last + count
        note(x)
        return before, last + count

    assert_equal([function(np.ones(3)), last], [(np.zeros(3), np.full(3, 3.0)), np.full(3, 2.0)])
    assert_equal(function(np.zeros(3)), (np.full(3, 3.0), np.full(3, 2.0)))


def test_functions_as_arguments():
    apply = jit(lambda function, x: function(x))
    assert [apply(lambda x, k=k: x + k, np.zeros(1))[0] for k in range(4)] == [0, 1, 2, 3]


class Particles:
    def __init__(self):
        self.position, self.energy = np.arange(4.0), None

    @jit
    def step(self, velocity):
        velocity *= 2
        seen = self.position.sum()  # which may be the same array
        self.position += 1
        self.energy = (velocity**2).sum()
        return seen + velocity


@pytest.mark.parametrize("is_shared", [False, True])
def test_methods(is_shared):
    ours, theirs = Particles(), Particles()
    for _ in range(2):
        got = ours.step(ours.position if is_shared else np.ones(4))
        assert_equal(got, Particles.step.__wrapped__(theirs, theirs.position if is_shared else np.ones(4)))
        assert_equal(vars(ours), vars(theirs))


def test_arguments_that_overlap():
    def function(a, b, c):
        a += 1
        return b * 2, a is c

    def make():
        x = np.arange(9.0)
        return [x, x[::-2], x]

    agrees(function, make)
    agrees(function, lambda: [np.ones(3), np.ones(3), np.ones(3)])


def test_what_cannot_be_traced_runs_in_numpy():
    def function(x):
        y = x @ x.T + np.eye(3)
        if y.sum() > 0:
            y = np.linalg.solve(y, x) * 2
        z = scipy.linalg.expm(y[:, :3])
        return np.exp(y[y > 0]) + z.sum(), x.tobytes(), f"{x.max():.1f}"

    explanation = agrees(function, breaks=6)
    first = explanation.breaks[0]
    assert (first.file, first.line) == (__file__, function.__code__.co_firstlineno + 2) and "branch" in first.reason
    assert "solve" in str(explanation) and len(explanation.plans) > 2
    with pytest.raises(braze.Error, match="branch on data"):
        jit(function, strict=True)(np.ones((3, 4)))


def test_an_array_that_other_code_holds_stays_current():
    def function(x):
        y = x + 1
        theirs = np.ma.asarray(y)[1:]
        y *= 2
        before = y.sum()
        theirs[0] = 0
        return float(theirs.sum()), before, y + 0

    agrees(function, breaks=1)


def test_errors_leave_the_writes_before_them():
    def function(x, index):
        x += 1
        try:
            found = x[index]
        except IndexError:
            found = None
        return found, x.reshape(5)

    x = np.zeros(4)
    with pytest.raises(ValueError, match="reshape"):
        jit(function)(x, np.array([9]))
    assert_equal(x, np.ones(4))
    agrees(function, lambda: [np.zeros(5), np.array([9])])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jit(function)(x, np.array([0]))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jit(lambda x: 1 / x)(np.zeros(3))


def test_other_kinds_of_array_keep_their_meaning():
    double = jit(lambda x, y: (x * 2 + y).sum())
    for x in (np.ma.array([1.0, 2], mask=[0, 1]), np.array([1, 2], ">i4"), np.array([1, 2], np.longdouble)):
        assert_equal(double(x, np.ones(2)), (x * 2 + np.ones(2)).sum())


def test_a_time_loop_compiles_its_body_once():
    def function(u, steps):
        for step in range(steps):
            u[1:-1] = 0.5 * (u[2:] + u[:-2]) + 1e-3 * step

    assert len(agrees(function, lambda: [np.linspace(0, 1, 2000) ** 2, 1000]).plans) <= 3


def test_a_loop_over_single_elements_goes_back_to_numpy():
    def function(x):
        for index in range(1, len(x)):
            x[index] = x[index - 1] * 0.5 + x[index]

    assert "NumPy does quicker" in agrees(function, lambda: [np.ones(1500)], breaks=1).breaks[0].reason


def test_complex_arithmetic_fuses():
    function, make = PROGRAMS["mandelbrot"]
    assert sum(len(plan.kernels) for plan in jit(function).explain(*make(None, 20)).plans) <= 2


@jit
def squares(x):
    return (x * x).sum()


def test_pickling_and_threads():
    assert pickle.loads(pickle.dumps(squares)) is squares
    arrays = [np.full(size, 2.0) for size in range(1, 9)]
    with multiprocessing.get_context("fork").Pool(2) as processes, ThreadPoolExecutor(4) as threads:
        assert processes.map(squares, arrays) == [*threads.map(squares, arrays)] == [4.0 * n for n in range(1, 9)]
