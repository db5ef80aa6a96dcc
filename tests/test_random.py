"""Random numbers against answers recorded from cuRAND and PyTorch, and on a GPU against both live."""

import functools
import hashlib
import json
import pickle
import re
import struct

import numpy as np
import pytest
import torch
from conftest import DATA
from scipy import special, stats

import braze

SEED, H100_THREADS = 0x1234_5678_9ABC, 132 * 2048
SIZES = [16, 1024, 10001, 10002, 10003, 100000, 10000001]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def recorded(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text().splitlines()]


def philox(seed, offset, subsequences):
    """The block at a word offset of each subsequence, in NumPy."""
    low = np.uint64(0xFFFFFFFF)
    words = [
        np.uint64(offset // 4) & low,
        np.uint64(offset // 4 >> 32),
        subsequences & low,
        subsequences >> np.uint64(32),
    ]
    for step in range(10):
        keys = [
            np.uint64((part + step * weyl) & 0xFFFFFFFF)
            for part, weyl in ((seed, 0x9E3779B9), (seed >> 32, 0xBB67AE85))
        ]
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [
            second >> np.uint64(32) ^ words[1] ^ keys[0],
            second & low,
            first >> np.uint64(32) ^ words[3] ^ keys[1],
            first & low,
        ]
    return np.stack(words, -1)


def curand(count, dtype, device, offset=0):
    """cuRAND's uniforms in the portable layout, with 1 turned to 0: live on a GPU, else from the words."""
    each = 16 // dtype.itemsize
    if device == "cuda":
        cupy = pytest.importorskip("cupy")
        kind, call = ("float4", "curand_uniform4") if each == 4 else ("double2", "curand_uniform2_double")
        source = f"""#include <curand_kernel.h>
        extern "C" __global__ void draw({kind} *out) {{ curandStatePhilox4_32_10_t state;
        int i = blockIdx.x * 256 + threadIdx.x;
        curand_init({SEED}ULL, i, {offset}, &state); out[i] = {call}(&state); }}"""
        blocks = count // each // 256 + 1
        values = torch.empty(blocks * 256 * each, dtype=dtype, device="cuda")
        cupy.RawKernel(source, "draw")((blocks,), (256,), (values.data_ptr(),))
    else:
        words = philox(SEED, offset, np.arange(-(-count // each), dtype=np.uint64)).ravel()
        wide = (
            words.astype(np.float32).astype(float) * 2.0**-32 + 2.0**-33
            if each == 4
            else (words[::2] ^ words[1::2] << np.uint64(21)) * 2.0**-53 + 2.0**-54
        )
        values = torch.from_numpy(wide).to(dtype)
    return torch.where(values == 1, 0, values)[:count]


def draw(function, *arguments, device, source=(SEED, 0), options="", **more):
    return jitted(function, options)(
        *arguments, random=braze.Random(source, **more), like=torch.empty(0, device=device)
    )


@functools.cache
def jitted(function, options):
    return braze.jit(function, options=options)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def four_kinds(_):
    return braze.rand([4]), braze.rand([2], torch.float64), braze.randn([4]), braze.randn([2], torch.float64)


def test_recorded_curand(device):
    for row in recorded("curand_philox"):
        if row["offset"] % 4 == 0:
            assert (
                philox(row["seed"], row["offset"], np.array([row["subsequence"]], np.uint64))[0].tolist()
                == row["curand4"]
            )
        if row["offset"] % 4 or row["subsequence"] > 1 << 40:  # no tensor has these
            continue
        for index, name in enumerate(("uniform4", "uniform2_double", "normal4", "normal2_double")):
            size = len(row[name])
            shard = braze.Shard(0, size * row["subsequence"], size, size * (row["subsequence"] + 1))
            got = draw(four_kinds, 0, device=device, source=(row["seed"], row["offset"] - 4 * index), shard=shard)[
                index
            ].cpu()
            tolerance = (0, 0, 5e-6, 1e-14)[index]
            torch.testing.assert_close(got, torch.tensor(row[name], dtype=got.dtype), rtol=tolerance, atol=tolerance)


def recorded_op(x, name, a, b):
    ops = {
        "rand": x.rand_like,
        "randn": x.randn_like,
        "randint": lambda: braze.randint(0, 1000, x.shape),
        "dropout_mask": lambda: x.native_dropout(0.1, True)[1],
    }
    return (
        ops[name]()
        if name in ops
        else getattr(x, f"{name}_")(*(a, b)[: 1 + (name not in ("exponential", "bernoulli"))])
    )


@pytest.mark.parametrize("op", sorted({row["op"] for row in recorded("torch_cuda")}))
def test_recorded_pytorch(op, device):
    name, *parameters = re.findall(r"[a-z_]+|[-.\d]+", op)
    for row in (row for row in recorded("torch_cuda") if row["op"] == op):
        generator, x = (
            braze.Generator(row["seed"]),
            torch.zeros(row["n"], dtype=getattr(torch, row["dtype"]), device=device),
        )
        generator.offset = row["offset"]
        got = draw(
            recorded_op,
            x,
            name,
            *[*map(float, parameters), 0.0, 0.0][:2],
            device=device,
            source=generator,
            layout=H100_THREADS,
        ).cpu()
        assert generator.offset == row["offset_after"]
        if row.get("sha256"):
            assert hashlib.sha256(got.view(torch.uint8).numpy().tobytes()).hexdigest() == row["sha256"], row["dtype"]
        else:
            tolerance = max(
                torch.finfo(got.dtype).eps, 1e-12 if got.dtype == torch.float64 else 1e-4 if name == "cauchy" else 5e-6
            )
            torch.testing.assert_close(
                got[row["at"]], torch.tensor(row["values"], dtype=got.dtype), rtol=tolerance, atol=tolerance
            )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_live_pytorch(dtype):
    calls = [
        ("uniform_", -3.0, 5.0),
        ("normal_", 2.0, 0.5),
        ("exponential_", 1.5),
        ("cauchy_", 1.0, 2.0),
        ("log_normal_", 0.0, 0.25),
        ("bernoulli_", 0.3),
        ("random_", 3, 50),
    ]
    base = torch.randn(1203, 1001, device="cuda", dtype=dtype)
    for x in (base, base[1:], base[3:].t()):
        for name, *parameters in [*calls, ("dropout", 0.1, True)]:
            torch.manual_seed(SEED)
            expected, generator = (
                torch.dropout(x, *parameters) if name == "dropout" else getattr(x.clone(), name)(*parameters),
                braze.Generator(SEED),
            )
            got = draw(
                any_op,
                x if name == "dropout" else x.clone(),
                name,
                *parameters,
                device="cuda",
                source=generator,
                layout="torch",
            )
            assert generator.get_state() == bytes(torch.cuda.get_rng_state()), name
            expected = expected.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)  # no draw may be infinite
            # cuRAND has sincospi, and Braze sin and cos.
            loose = dtype == torch.float64 and name in ("normal_", "log_normal_")
            torch.testing.assert_close(
                got, expected, rtol=1e-13 * loose, atol=1e-13 * loose, msg=lambda text, name=name: f"{name}: {text}"
            )


def any_op(x, name, *parameters):
    return getattr(x, name)(*parameters)


def two_draws(n):
    return braze.rand([n]), braze.rand([n], torch.float64)


def two_uniforms(n, low, high):
    return braze.empty([n]).uniform_(low, high), braze.empty([n], torch.float64).uniform_(low, high)


def one_added(x):
    return x + braze.rand([1])


@pytest.mark.parametrize("n", SIZES)
def test_sizes_from_run_time_ints(n, device):
    expected = curand(n, torch.float32, device), curand(n, torch.float64, device, offset=4)
    same(draw(two_draws, n, device=device), expected)
    same(draw(two_uniforms, n, -1.0, 1.0, device=device), tuple(2 * each - 1 for each in expected))
    same(draw(one_added, torch.zeros(n, device=device), device=device), expected[0][:1].expand(n))


def test_hand_schedule(device):
    def function(x):
        return (x + x.rand_like().schedule("compute_at 0")).schedule("pointwise: inner thread; split 0 8")

    same(draw(function, torch.zeros(128, device=device), device=device), curand(128, torch.float32, device))


def test_shape_does_not_matter(device):
    same(
        draw(lambda *sizes: braze.rand(sizes), 10, 10, 10, 10, device=device).flatten(),
        curand(10000, torch.float32, device),
    )


@pytest.mark.parametrize("schedule", ["pointwise", "tile", "tile 8 4"])
@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_broadcast_draw(schedule, dtype, device):
    def function(x):
        return (x + braze.rand([5, 1], dtype).schedule("stage")).schedule(schedule)

    same(
        draw(function, torch.zeros(5, 5, dtype=dtype, device=device), device=device),
        curand(5, dtype, device)[:, None].expand(5, 5),
    )


def test_draw_like_a_reduction(device):
    same(
        draw(lambda x: x.sum(0) + x.sum(0).rand_like(), torch.zeros(2, 3, device=device), device=device),
        curand(3, torch.float32, device),
    )


@pytest.mark.parametrize(
    "directions", ["", "cut", "inline", "tile 16 16", "pointwise: inner block, inner thread 3, inner vector 2"]
)
@pytest.mark.parametrize("options", ["", "unfused"])
def test_cuts_and_schedules_change_no_draw(directions, options, device):
    def function(x):
        noise = x.rand_like()
        return (
            noise.t().contiguous().schedule(directions),
            noise.schedule("cut" * (directions == "cut"))[1:].amax(1),
            x.rand_like(),
        )

    expected = curand(520 * 517, torch.float32, device).view(520, 517)
    threads = torch.get_num_threads()
    torch.set_num_threads(3 if options else 1)
    transposed, peaks, second = draw(function, torch.empty_like(expected), device=device, options=options)
    torch.set_num_threads(threads)
    same((transposed, peaks), (expected.t(), expected[1:].amax(1)))
    assert (second != expected).float().mean() > 0.99
    assert (draw(function, expected, device=device, source=(SEED + 1, 0))[0] != transposed).float().mean() > 0.99


DISTRIBUTIONS = {
    ("uniform_", -3.0, 5.0): stats.uniform(-3, 8),
    ("normal_", 2.0, 0.5): stats.norm(2, 0.5),
    ("exponential_", 1.5): stats.expon(0, 1 / 1.5),
    ("cauchy_", 1.0, 2.0): stats.cauchy(1, 2),
    ("log_normal_", 0.0, 0.25): stats.lognorm(0.25),
    ("randn_like",): stats.norm(),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_goodness_of_fit(dtype, device):
    x = torch.empty(2000 if dtype.itemsize == 2 else 100000, dtype=dtype, device=device)
    for call, distribution in DISTRIBUTIONS.items():
        assert stats.kstest(draw(any_op, x, *call, device=device).double().cpu(), distribution.cdf).pvalue > 1e-3, call
    for call in (("bernoulli_", 0.3), ("bernoulli_", torch.full_like(x, 0.3))):
        assert stats.binomtest(int(draw(any_op, x, *call, device=device).double().sum()), len(x), 0.3).pvalue > 1e-3
    assert stats.chisquare(draw(any_op, x, "random_", 0, 7, device=device).long().bincount().cpu()).pvalue > 1e-3


@functools.cache
def extreme_subsequences():
    """Those whose first block has the least and the greatest word in each place. A float takes the greatest for 1."""
    words = philox(SEED, 0, np.arange(1 << 24, dtype=np.uint64)).astype(np.uint32)
    assert words.max() >= 2**32 - 128
    return [*words.argmin(0), *words.argmax(0)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_extreme_words_give_finite_values(dtype, device):
    size = 2 if dtype == torch.float64 else 4
    for subsequence in map(int, extreme_subsequences()):
        for call in DISTRIBUTIONS:
            shard = braze.Shard(0, size * subsequence, size, size << 24)
            values = draw(any_op, torch.empty(size, dtype=dtype, device=device), *call, device=device, shard=shard)
            assert values.isfinite().all()
            assert call[0] != "uniform_" or values.max() < 5


@pytest.mark.parametrize("layout", ["portable", 1024])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_shards(axis, layout, device):
    x = torch.empty(6, 35, 27, device=device)
    whole = draw(any_op, x, "rand_like", device=device, layout=layout)
    for start, size in ((0, 2), (2, 3)):
        part = draw(
            any_op,
            x.narrow(axis, start, size),
            "rand_like",
            device=device,
            layout=layout,
            shard=braze.Shard(axis, start, size, x.shape[axis]),
        )
        same(part, whole.narrow(axis, start, size))


def test_state_in_device_memory(device):
    state = torch.tensor([SEED, 0], device=device)
    for offset in (0, 8):
        same(draw(two_draws, 99, device=device, source=state)[0], curand(99, torch.float32, device, offset))
    assert state.tolist() == [SEED, 16]


def test_generator_state():
    generator = braze.Generator(SEED)
    with pytest.raises(braze.Error, match="parameter"):
        draw(two_uniforms, 5, 1.0, 0.0, device="cpu", source=generator)
    draw(two_draws, 5, device="cpu", source=generator)
    assert generator.get_state() == pickle.loads(pickle.dumps(generator)).get_state() == struct.pack("<QQ", SEED, 8)
    for state in (bytes(15), struct.pack("<QQ", 1, 3)):
        with pytest.raises(braze.Error):
            generator.set_state(state)
    assert (generator.seed, generator.offset) == (SEED, 8)


def test_recorded_mtgp32(device):
    for row in recorded("curand_mtgp32"):
        values = torch.empty(6, 200, 256, dtype=torch.float64, device=device)
        braze.Generator(row["seed"], "mtgp32").fill(values)
        assert (values[row["call"], row["block"], row["threads"]] * 2**32 - 1).tolist() == row["curand"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_mtgp32_distributions(dtype, device):
    def filled(dtype, *call):
        braze.Generator(7, "mtgp32").fill(values := torch.empty(301, 200, dtype=dtype, device=device).t(), *call)
        return values.cpu()

    words = filled(torch.float64) * 2**32 - 1
    u = (words + 1) / 2**32 if dtype == torch.float64 else (words.float().double() / 2**32 + 2.0**-33).float().double()
    low = torch.where(u.to(dtype) == 1, 0, u.to(dtype)) * 8 - 3
    same(filled(dtype, "uniform", -3, 5), torch.where(low == 5, -3, low))
    answers = {
        ("normal", 2, 0.5): 2 + 0.5 * special.ndtri((words + 0.5) / 2**32),
        ("exponential", 1.5): -u.log() / 1.5,
        ("cauchy", 1, 2): 1 + 2 * (np.pi * (u - 0.5)).tan(),
    }
    for call, expected in answers.items():
        torch.testing.assert_close(
            filled(dtype, *call), expected.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)
        )


def test_mtgp32_state(device):
    generator, parts, whole = (
        braze.Generator(3, "mtgp32"),
        torch.empty(2, 300, device=device),
        torch.empty(2, 200, 256, device=device),
    )
    start = generator.get_state()
    assert len(start) == 200 * 4112 + 16
    generator.fill(parts[0])
    generator.fill(parts[1])
    generator.offset = 12
    later = generator.get_state()
    for bad in (start[:-1], start[:16], start[:4096] + struct.pack("<i", 1024) + start[4100:]):
        with pytest.raises(braze.Error):
            generator.set_state(bad)
        assert generator.get_state() == later
    generator.set_state(start[:4104] + b"pointer!" + start[4112:-8])
    assert generator.get_state() == start
    generator.fill(whole)
    same(parts, whole.flatten(1)[:, :300])  # the second state gave 44 words, and moved on by 256


@pytest.mark.gpu
def test_more_than_2_31_elements():
    x = torch.ones(2**19 + 1, 4097, dtype=torch.bfloat16, device="cuda")
    x[-1, -1] = 3
    doubled, peaks = braze.jit(lambda x: x + x)(x), braze.jit(lambda x: x.amax(1))(x)
    assert (
        doubled[-1, -1].item(),
        doubled.sum(dtype=torch.float64).item(),
        peaks[-1].item(),
        peaks[:-1].max().item(),
    ) == (6, 2 * x.numel() + 4, 3, 1)
    del doubled
    blocks = np.arange(x.numel() // 4 - 250, x.numel() // 4, dtype=np.uint64)
    uniform = torch.from_numpy((philox(SEED, 0, blocks).ravel().astype(np.float32) + 0.5) * 2.0**-32).bfloat16()
    tail = draw(any_op, x.view(-1), "rand_like", device="cuda")[4 * int(blocks[0]) :][:1000]
    same(tail.cpu(), torch.where(uniform == 1, 0, uniform))
    torch.manual_seed(SEED)
    assert torch.equal(draw(any_op, x, "rand_like", device="cuda", layout="torch"), torch.rand_like(x))
