"""Indexed writes: repeated and skewed indices, their bits from run to run, their cost, and bad indices."""

import math
import sys

import pytest
import torch
from conftest import run

import braze
from braze import Spec

INDICES = {
    "spread": lambda places, count: torch.randint(places, (count,)),
    "skewed": lambda places, count: (places ** torch.rand(count)).long() - 1,
    "alike": lambda places, count: torch.full((count,), places - 1),
}


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize(
    ("places", "count", "width"), [(50, 30011, 1), (9001, 7000, 1), (300, 5003, 37), (7000, 90, 64)]
)
def test_every_way_of_joining(kind, places, count, width, device, small_machine):
    def function(base, index, values):
        everywhere = index[:, None].expand_as(values)
        return (
            base.index_add(0, index, values * 2) + 1,
            base.long().scatter_add(0, everywhere, values.long()),
            base.scatter_reduce(0, everywhere, values, "amax", include_self=False),
            base.scatter_reduce(0, everywhere, values, "mean"),
            base.index_copy(0, index, values),
        )

    inputs = [torch.randint(-9, 9, (places, width)).float(), INDICES[kind](places, count)]
    inputs.append(torch.randint(-9, 9, (count, width)).float())
    got = braze.jit(function)(*(x.to(device) for x in inputs))
    last = torch.zeros(places, dtype=torch.int64).scatter_reduce(0, inputs[1], torch.arange(count) + 1, "amax")
    copied = torch.where(last[:, None] > 0, inputs[2][last - 1], inputs[0])  # the last of repeated indices wins
    torch.testing.assert_close([x.cpu() for x in got], [*function(*inputs)[:4], copied])


@pytest.mark.parametrize("width", [1, 48])
def test_the_same_call_gives_the_same_bits(width, device):
    add = braze.jit(lambda base, index, values: base.index_add(0, index, values))
    inputs = torch.zeros(100, width), INDICES["skewed"](100, 200000), torch.randn(200000, width)
    results = [add(*(x.to(device) for x in inputs)).cpu() for _ in range(3)]
    assert all(torch.equal(results[0], other) for other in results)
    torch.testing.assert_close(
        results[0], inputs[0].double().index_add(0, inputs[1], inputs[2].double()).float(), rtol=1e-4, atol=1e-2
    )


def test_each_place_keeps_its_own_scale_and_its_infinities(device):
    terms = [
        [1e-44, 3e-45, -1e-45, 0],
        [1e-30, 1e-31, 7e-36, 1e-30],
        [3e38, -1e38, 1e31, 0],
        [3e38, 3e38, 0, 0],
        [math.inf, 1, math.inf, -3e38],
        [-math.inf, 1, 2, 3],
        [math.inf, -math.inf, 0, 0],
        [math.nan, 1, 2, math.inf],
    ]
    x, index = torch.tensor(terms).t().flatten(), torch.arange(8).repeat(4)
    got = braze.jit(lambda x, index: x.new_zeros([9]).index_add(0, index, x))(x.to(device), index.to(device))
    torch.testing.assert_close(got.cpu(), torch.zeros(9).index_add(0, index, x), atol=0, rtol=3e-7, equal_nan=True)


def test_the_bits_do_not_depend_on_the_cores():
    script = """
import braze, numpy, zlib
generator = numpy.random.default_rng(0)
x, index = generator.normal(size=(400000, 1)).astype("f"), generator.integers(99, size=400000)
def scatters(x, index):
    rows = x.view(-1, 80)
    return x[:99].index_add(0, index, x), rows[:99].index_add(0, index[:5000], rows), x.cumsum(0)
print([zlib.crc32(result.tobytes()) for result in braze.jit(scatters)(x, index)])
"""
    assert len({run(sys.executable, "-c", script, env={"OMP_NUM_THREADS": n}).stdout for n in "137"}) == 1


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_a_write_in_place_costs_what_it_writes(where):
    def update(cache, position, new, table, rows):
        cache.index_copy_(1, position, new)
        table[rows] = new[0]
        table.index_add_(0, rows, new[1])

    shapes = [(8, 1 << 16, 128), (2,), (8, 2, 128), (1 << 20, 128), (2,)]
    specs = [Spec(torch.int64 if len(shape) == 1 else torch.float32, shape, where) for shape in shapes]
    assert sum(kernel["bytes"] for kernel in braze.jit(update).explain(*specs).kernels) < 1 << 20


def test_a_write_in_place_sees_the_old_values(device):
    def update(x, index):
        before = x.sum(0)
        x[index] = x[index.flip(0)] + before
        x.index_add_(0, index, x[:3] * 2)
        return before

    x, index = torch.randint(9, (40, 20), device=device).float(), torch.tensor([1, 39, 2], device=device)
    eager = x.clone()
    torch.testing.assert_close((braze.jit(update)(x, index), x), (update(eager, index), eager))


@pytest.mark.parametrize("bad", [-41, 40, 1 << 40])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, i, v: x.index_add_(0, i, v),
        lambda x, i, v: x.index_put_([i], v),
        lambda x, i, v: x.scatter_(0, i[:, None].expand_as(v), v),
        lambda x, i, v: x.index_fill_(0, i, 1),
    ],
)
def test_a_bad_index_touches_no_other_memory(write, bad, device):
    memory, function = torch.zeros(120, 8, device=device), braze.jit(write)
    with pytest.raises(braze.Error, match=f"index {bad} is out of range"):
        function(memory[40:80], torch.tensor([3, bad], device=device), torch.ones(2, 8, device=device))
        torch.get_device_module(device).synchronize()
        function.check()
    assert not memory[:40].any()
    assert not memory[80:].any()


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_messages_are_never_stored(where):
    def gather_and_add(x, source, target):
        return (x * 0).index_add(0, target, x[source].tanh())

    nodes, edges = Spec(torch.float32, (10000, 128), where), Spec(torch.int64, (2000000,), where)
    assert braze.jit(gather_and_add).explain(nodes, edges, edges).temporary_bytes < 2000000 * 128 * 4 / 8
