"""numpy_programs.py as the users of other compilers would port it: parallel loops for numba, numexpr, and JAX."""

import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
from numba import prange

jax.config.update("jax_enable_x64", True)
PORTS = {"loops": {}, "numexpr": {}, "jax": {}}


def port(peer, name, **settings):
    compiler = {"loops": numba.njit(parallel=True), "jax": lambda function: jax.jit(function, **settings)}

    def register(function):
        PORTS[peer][name] = compiler.get(peer, lambda plain: plain)(function)
        return PORTS[peer][name]

    return register


@port("loops", "haversine")
def _(lat1, lon1, lat2, lon2):
    distance = np.empty_like(lat1)
    for i in prange(len(lat1)):
        p, q, turn = math.radians(lat1[i]), math.radians(lat2[i]), math.radians(lon2[i] - lon1[i])
        a = math.sin((q - p) / 2) ** 2 + math.cos(p) * math.cos(q) * math.sin(turn / 2) ** 2
        distance[i] = 2 * 6371 * math.asin(math.sqrt(a))
    return distance


@port("numexpr", "haversine")
def _(a, b, c, d, r=math.pi / 180):
    import numexpr  # a GPU's machine need not have it

    return numexpr.evaluate(
        "12742 * arcsin(sqrt(sin((c - a) * r / 2)**2 + cos(a * r) * cos(c * r) * sin((d - b) * r / 2)**2))"
    )


@port("jax", "haversine")
def _(*degrees):
    a, b, c, d = map(jnp.radians, degrees)
    return 12742 * jnp.arcsin(jnp.sqrt(jnp.sin((c - a) / 2) ** 2 + jnp.cos(a) * jnp.cos(c) * jnp.sin((d - b) / 2) ** 2))


@port("loops", "asian_option")
def _(z, spot, sigma, dt):
    payoff = np.empty(len(z))
    for i in prange(len(z)):
        level = total = 0.0
        for step in z[i]:
            level += -0.5 * sigma**2 * dt + sigma * math.sqrt(dt) * step
            total += spot * math.exp(level)
        payoff[i] = max(total / z.shape[1] - spot, 0)
    return payoff.mean(), payoff.std() / math.sqrt(len(z) - 1)


@port("jax", "asian_option")
def _(z, spot, sigma, dt):
    paths = spot * jnp.exp(jnp.cumsum(-0.5 * sigma**2 * dt + sigma * jnp.sqrt(dt) * z, axis=1))
    payoff = jnp.maximum(paths.mean(axis=1) - spot, 0)
    return payoff.mean(), payoff.std(ddof=1) / math.sqrt(len(z))


@port("loops", "heat")
def _(u, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(1, len(u) - 1):
            for k in range(1, u.shape[1] - 1):
                new[i, k] = old[i, k] + 0.1 * (
                    old[i + 1, k] + old[i - 1, k] + old[i, k + 1] + old[i, k - 1] - 4 * old[i, k]
                )
        new[0], new[-1] = 1, 0
        old, new = new, old
    if steps % 2:
        u[:] = old
    return u


@port("jax", "heat", static_argnums=1)
def _(u, steps):
    for _ in range(steps):
        u = u.at[1:-1, 1:-1].add(0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))
        u = u.at[0].set(1).at[-1].set(0)
    return u


@port("loops", "gravity")
def _(position, mass):
    force = np.empty_like(position)
    for i in prange(len(mass)):
        x = y = z = 0.0
        for j in range(len(mass)):
            a, b, c = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], position[j, 2] - position[i, 2]
            weight = mass[j] * (a * a + b * b + c * c + 1e-3) ** -1.5
            x, y, z = x + a * weight, y + b * weight, z + c * weight
        force[i, 0], force[i, 1], force[i, 2] = x, y, z
    return force


@port("jax", "gravity")
def _(position, mass):
    d = position[None] - position[:, None]
    return jnp.einsum("ijk,ij->ik", d, mass * ((d**2).sum(axis=-1) + 1e-3) ** -1.5)


@port("loops", "k_means_step")
def _(points, centres):
    nearest = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        least = np.float32(np.inf)
        for c in range(len(centres)):
            square = np.float32(0)
            for k in range(points.shape[1]):
                square += (points[i, k] - centres[c, k]) ** 2
            if square < least:
                least, nearest[i] = square, c
    sums, counts = np.zeros(centres.shape), np.zeros((len(centres), 1))
    for i in range(len(points)):
        counts[nearest[i], 0] += 1
        for k in range(points.shape[1]):
            sums[nearest[i], k] += points[i, k]
    return sums / counts


@port("jax", "k_means_step")
def _(points, centres):
    nearest = jnp.argmin(jnp.linalg.norm(points[:, None] - centres, axis=2), axis=1)
    return jnp.zeros(centres.shape).at[nearest].add(points) / jnp.bincount(nearest, length=len(centres))[:, None]


@port("loops", "histogram_of_clipped")
def _(x):
    mean, parts = x.mean(), np.zeros((16, 64), np.int64)
    for part in prange(16):
        for i in range(len(x) * part // 16, len(x) * (part + 1) // 16):
            y = x[i] - mean
            parts[part, min(int(((0 if abs(y) > 3 else y) + 3) * (64 / 6)), 63)] += 1
    return parts.sum(0)


@port("jax", "histogram_of_clipped")
def _(x):
    y = x - x.mean()
    return jnp.histogram(jnp.where(jnp.abs(y) > 3, 0, y), bins=64, range=(-3, 3))[0]


@port("loops", "rolling_z_score")
def _(x, width):
    scores = np.empty(len(x) - width + 1)
    for i in prange(len(scores)):
        total = squares = 0.0
        for k in range(width):
            total += x[i + k]
        for k in range(width):
            squares += (x[i + k] - total / width) ** 2
        scores[i] = (x[i + width - 1] - total / width) / math.sqrt(squares / width)
    return scores


@port("jax", "rolling_z_score", static_argnums=1)
def _(x, width):
    windows = jnp.stack([x[k : len(x) - width + 1 + k] for k in range(width)], 1)
    return (x[width - 1 :] - windows.mean(axis=1)) / windows.std(axis=1)


@port("loops", "mandelbrot")
def _(c, rounds):
    count = np.zeros(c.shape, np.uint16)
    for i in prange(len(c)):
        for k in range(c.shape[1]):
            z = 0j
            while count[i, k] < rounds and abs(z) <= 2:
                z = z * z + c[i, k]
                count[i, k] += 1
    return count


@port("jax", "mandelbrot", static_argnums=1)
def _(c, rounds):
    z, count = jnp.zeros_like(c), jnp.zeros(c.shape, jnp.uint16)
    for _ in range(rounds):
        alive = jnp.abs(z) <= 2
        z, count = jnp.where(alive, z * z + c, z), count + alive
    return count


@port("loops", "edges")
def _(image):
    (height, width), grey = image.shape[:2], np.empty(image.shape[:2])
    for i in prange(height):
        for k in range(width):
            grey[i, k] = image[i, k, 0] * 0.299 + image[i, k, 1] * 0.587 + image[i, k, 2] * 0.114
    strength = np.empty(grey.shape, np.uint8)
    for i in prange(height):
        for k in range(width):
            dy = (grey[min(i + 1, height - 1), k] - grey[max(i - 1, 0), k]) / 2
            dx = (grey[i, min(k + 1, width - 1)] - grey[i, max(k - 1, 0)]) / 2
            strength[height - 1 - i, k] = min(math.hypot(dx, dy) * 2 + 0.123456, 255)
    return strength


@port("jax", "edges")
def _(image):
    dy, dx = jnp.gradient(jnp.pad(jnp.dot(image, jnp.array([0.299, 0.587, 0.114])), 1, mode="edge"))
    return jnp.clip(jnp.hypot(dx, dy)[1:-1, 1:-1] * 2 + 0.123456, 0, 255).astype(jnp.uint8)[::-1]


@port("loops", "robust_scale")
def _(table):
    sums, counts, scaled = np.zeros(table.shape[1]), np.zeros(table.shape[1]), np.empty_like(table)
    for row in table:
        for k in range(len(row)):
            sums[k], counts[k] = sums[k] + (0 if row[k] > 2.5 else row[k]), counts[k] + (row[k] <= 2.5)
    for i in prange(len(table)):
        filled = np.where(table[i] > 2.5, 0, table[i] - sums / counts)
        low, middle, high = np.percentile(filled, (25, 50, 75))
        scaled[i] = (filled - middle) / (high - low)
    return scaled


@port("jax", "robust_scale")
def _(table):
    table = jnp.where(table > 2.5, jnp.nan, table)
    filled = jnp.nan_to_num(table - jnp.nanmean(table, axis=0, keepdims=True))
    low, middle, high = jnp.percentile(filled, jnp.array([25, 50, 75]), axis=1, keepdims=True)
    return (filled - middle) / (high - low)
