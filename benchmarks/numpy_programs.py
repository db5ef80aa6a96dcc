"""Ordinary NumPy functions. Each maker takes a generator, and a number that divides the sizes."""

import math

import numpy as np

PROGRAMS = {}


def given(make):
    def register(function):
        PROGRAMS[function.__name__] = function, make
        return function

    return register


@given(lambda random, n: [random.uniform(-80, 80, 1_000_000 // n) for _ in range(4)])
def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(np.radians, (lat1, lon1, lat2, lon2))
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(a))


@given(lambda random, n: [random.standard_normal((20_000 // n, 252)), 100.0, 0.2, 1 / 252])
def asian_option(z, spot, sigma, dt):
    paths = spot * np.exp(np.cumsum(-0.5 * sigma**2 * dt + sigma * math.sqrt(dt) * z, axis=1))
    payoff = np.maximum(paths.mean(axis=1) - spot, 0)
    return {"price": payoff.mean(), "error": payoff.std(ddof=1) / np.sqrt(len(z))}


@given(lambda random, n: [random.random((1000 // n, 1000)), 10])
def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u[0], u[-1] = 1, 0


@given(lambda random, n: [random.random((1500 // n, 3)), random.random(1500 // n)])
def gravity(position, mass):
    d = position[None, :, :] - position[:, None, :]
    r2 = (d**2).sum(axis=-1) + 1e-3
    return np.einsum("ijk,ij->ik", d, mass * r2**-1.5)


@given(lambda random, n: [random.random((100_000 // n, 8), dtype=np.float32), random.random((16, 8), dtype=np.float32)])
def k_means_step(points, centres):
    nearest = np.argmin(np.linalg.norm(points[:, None] - centres, axis=2), axis=1)
    sums = np.zeros(centres.shape)
    np.add.at(sums, nearest, points)
    return sums / np.bincount(nearest, minlength=len(centres))[:, None]


@given(lambda random, n: [random.standard_normal(4_000_000 // n)])
def histogram_of_clipped(x):
    y = x.astype("f8")
    y -= y.mean()
    y[np.abs(y) > 3] = 0
    return np.histogram(y, bins=64, range=(-3, 3))[0]


@given(lambda random, n: [random.standard_normal(1_000_000 // n).cumsum(), 20])
def rolling_z_score(x, width):
    windows = np.lib.stride_tricks.sliding_window_view(x, width)
    return (x[width - 1 :] - windows.mean(axis=1)) / windows.std(axis=1)


@given(lambda random, n: [np.linspace(-2, 0.5, 600 // n)[None, :] + 1j * np.linspace(-1.2, 1.2, 500)[:, None], 12])
def mandelbrot(c, rounds):
    z, count = np.zeros_like(c), np.zeros(c.shape, dtype=np.uint16)
    for _ in range(rounds):
        alive = np.abs(z) <= 2
        z = np.where(alive, z * z + c, z)
        count += alive
    return count


@given(lambda random, n: [random.integers(0, 256, (1080 // n, 1920, 3), dtype=np.uint8)])
def edges(image):
    grey = np.pad(np.dot(image, [0.299, 0.587, 0.114]), 1, mode="edge")
    dy, dx = np.gradient(grey)
    return np.clip(np.hypot(dx, dy)[1:-1, 1:-1] * 2 + 0.123456, 0, 255).astype(np.uint8)[::-1]


@given(lambda random, n: [random.standard_normal((2000 // n, 501))])
def robust_scale(table):
    table = np.where(table > 2.5, np.nan, table)
    filled = np.nan_to_num(table - np.nanmean(table, axis=0, keepdims=True))
    low, high = np.percentile(filled, [25, 75], axis=1, keepdims=True)
    return (filled - np.median(filled, axis=1)[:, None]) / (high - low)
