"""The same workloads in JAX, for XLA. Each is written as a JAX user would, in float32 where PyTorch's op is."""

import math
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import torch


def wide(x):
    return x.astype(jnp.float32)


def dropout(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def softmax(x):
    return jax.nn.softmax(wide(x)).astype(x.dtype)


def norm(x, axes, w, b):
    y = wide(x)
    return ((y - y.mean(axes, keepdims=True)) * jax.lax.rsqrt(y.var(axes, keepdims=True) + 1e-5) * w + b).astype(
        x.dtype
    )


def swiglu(x):
    gate, up = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * up


def lstm_cell(a, b, c):
    i, forget, g, o = jnp.split(a + b, 4, 1)
    c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def adamw(p, g, mean, var):
    mean, var = 0.9 * mean + 0.1 * g, 0.999 * var + 0.001 * g * g
    return p * 0.99999 - 1e-3 * mean / (jnp.sqrt(var) + 1e-8), mean, var


def black_scholes(spot, strike, years):
    spread = 0.3 * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + 0.065 * years) / spread
    n1, n2 = (0.5 + 0.5 * jax.lax.erf(d / math.sqrt(2)) for d in (d1, d1 - spread))
    paid = strike * jnp.exp(-0.02 * years)
    call = spot * n1 - paid * n2
    return call, call - spot + paid


def monte_carlo_pi(key, like):
    x, y = (jax.random.uniform(part, (like.shape[0], 4096)) for part in jax.random.split(key))
    return (x * x + y * y < 1).sum()


def layer_norm_backward(dy, x, mean, rstd, w, b):
    unit, weighted = (wide(x) - mean) * rstd, wide(dy) * w
    dx = (weighted - weighted.mean(-1, keepdims=True) - unit * (weighted * unit).mean(-1, keepdims=True)) * rstd
    return dx.astype(x.dtype), (wide(dy) * unit).sum(0).astype(w.dtype), wide(dy).sum(0).astype(b.dtype)


def cross_entropy_with_gradient(logits, target):
    log_p = jax.nn.log_softmax(wide(logits))
    hit = jnp.arange(logits.shape[1]) == target[:, None]
    return -jnp.take_along_axis(log_p, target[:, None], 1), (jnp.exp(log_p) - hit).astype(logits.dtype)


def group_norm_silu(x, w, b):
    groups = x.reshape(x.shape[0], 32, -1, x.shape[2] * x.shape[3])
    return jax.nn.silu(norm(groups, (2, 3), w.reshape(32, -1, 1), b.reshape(32, -1, 1))).reshape(x.shape)


FUNCTIONS = {
    "bias_gelu": lambda x, b: jax.nn.gelu(wide(x + b)).astype(x.dtype),
    "bias_gelu_odd": lambda x, b: jax.nn.gelu(wide(x + b), approximate=False).astype(x.dtype),
    "rope": lambda q, cos, sin: q * cos + jnp.concatenate((-q[..., 64:], q[..., :64]), -1) * sin,
    "transpose_add": lambda a, b: a + b.T,
    "nchw_to_nhwc_relu": lambda x: jax.nn.relu(x).transpose(0, 2, 3, 1),
    "rand": lambda key, like: jax.random.uniform(key, (like.shape[0], 4096)),
    "diffusion_noise": lambda key, x: 0.8 * x + 0.6 * jax.random.normal(key, x.shape, x.dtype),
    "bias_gelu_dropout": lambda key, x, b: dropout(key, jax.nn.gelu(x + b)),
    "dropout_add_layer_norm": lambda key, x, residual, w, b: norm(dropout(key, x) + residual, -1, w, b),
    "masked_softmax_dropout": lambda key, scores, mask: dropout(key, softmax(scores * 0.125 + mask)),
    "column_sum": lambda x: x.sum(0),
    "squared_norm": lambda x: jnp.square(wide(x)).sum(),
    "row_argmax": lambda x: x.argmax(-1),
    "layer_norm": lambda x, w, b: norm(x, -1, w, b),
    "layer_norm_odd": lambda x, w, b: norm(x, -1, w, b),
    "rms_norm_narrow": lambda x, w: (
        wide(x) * jax.lax.rsqrt(jnp.square(wide(x)).mean(-1, keepdims=True) + 1e-6) * w
    ).astype(x.dtype),
    "softmax_long_rows": softmax,
    "batch_norm_relu": lambda x, w, b: jax.nn.relu(norm(x, (0, 2, 3), w[:, None, None], b[:, None, None])),
    **{
        f.__name__: f
        for f in (
            softmax,
            swiglu,
            lstm_cell,
            adamw,
            black_scholes,
            monte_carlo_pi,
            layer_norm_backward,
            cross_entropy_with_gradient,
            group_norm_silu,
        )
    },
}


def prepare(name, draws, inputs):
    """A call with no arguments, a way to wait for its results, and a way to see them as tensors."""
    arrays = [jax.random.key(0)] * draws + [
        jnp.from_dlpack(tensor.int() if tensor.dtype == torch.int64 else tensor) for tensor in inputs
    ]
    compiled = jax.jit(FUNCTIONS[name])
    return lambda: compiled(*arrays), jax.block_until_ready, lambda results: jax.tree.map(torch.from_dlpack, results)
