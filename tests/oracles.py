"""The founding operations as NumPy and PyTorch compute them in f64, and how results are compared with them."""

import numpy as np
import torch
import torch.nn.functional as F

TOLERANCES = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-13}

ACTIVATIONS = {
    "identity": lambda x: x + 0,
    "negative": torch.neg,
    "square": torch.square,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "selu": F.selu,
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "silu": F.silu,
    "mish": F.mish,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "gaussian": lambda x: torch.exp(-x * x),
    "fast_gaussian": lambda x: 1 / (1 + x * x),
    "fast_tanh": lambda x: x / torch.sqrt(1 + x * x),
    "gatu": lambda x: torch.tanh(x**3),
    "gasu": lambda x: x**3 / (1 + (x**3).abs()),
    "logical_not": lambda x: (x == 0) + 0 * x,
    "cos": torch.cos,
    "tanh": torch.tanh,
}


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def wide(x):
    return torch.from_numpy(np.array(x, dtype=np.float64, order="C"))


def assert_close(result, expected):
    """Each element is near, given its own size and the typical one."""
    expected = np.asarray(expected)
    assert result.shape == expected.shape
    tolerance = TOLERANCES[result.dtype.name]
    typical = np.sqrt(np.mean(np.square(expected))) if expected.size else 0
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=tolerance, atol=tolerance * typical)


def activation(x, act="identity", derivative=False):
    x = wide(x).requires_grad_()
    y = ACTIVATIONS[act](x)
    return (torch.autograd.grad(y.sum(), x)[0] if derivative else y.detach()).numpy()


def per_channel(vector, rank):
    return np.asarray(vector, np.float64).reshape(-1, *[1] * (rank - 2))


def mvn(
    x,
    scale=1,
    shift=0,
    across_channels=False,
    across_batch=False,
    variance=True,
    eps=1e-9,
    eps_inside=False,
    act="identity",
):
    x = x.astype(np.float64)
    axes = (0,) * across_batch + (1,) * across_channels + tuple(range(2, x.ndim))
    y = x - x.mean(axes, keepdims=True)
    if variance:
        var = x.var(axes, keepdims=True)
        y /= np.sqrt(var + eps) if eps_inside else np.sqrt(var) + eps
    return activation(y * per_channel(scale, x.ndim) + per_channel(shift, x.ndim), act)


def spread(rank, *parameters):
    return [np.broadcast_to(parameter, rank).tolist() for parameter in parameters]


def trim(x, before, after):
    """Cuts each spatial dimension at both ends; a negative count adds zeros."""
    return F.pad(x, [-count for ends in reversed(list(zip(before, after, strict=True))) for count in ends])


def transposed(x, w, stride, dilation, groups):
    return getattr(F, f"conv_transpose{x.ndim - 2}d")(x, w, stride=stride, dilation=dilation, groups=groups)


def deconv(x, w, bias=0, add=0, stride=1, pad=0, pad_end=None, dilation=1, out_pad=0, groups=1, act="identity"):
    pad, pad_end, out_pad = spread(x.ndim - 2, pad, pad if pad_end is None else pad_end, out_pad)
    y = trim(transposed(wide(x), wide(w), stride, dilation, groups), pad, np.subtract(pad_end, out_pad).tolist())
    return activation(y.numpy() + per_channel(bias, x.ndim) + add, act)


def deconv_oi(x, w, groups=1, **rest):
    by_group = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return deconv(x, by_group.reshape(-1, *by_group.shape[2:]), groups=groups, **rest)


def filter_gradient(function, shape, dy):
    w = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(w), w, wide(dy))[0].numpy()


def conv_weight_grad(x, dy, filter, stride=1, pad=0, pad_end=None, dilation=1, groups=1):
    before, after = spread(x.ndim - 2, np.negative(pad), np.negative(pad if pad_end is None else pad_end))
    padded, conv = trim(wide(x), before, after), getattr(F, f"conv{x.ndim - 2}d")
    shape = (dy.shape[1], x.shape[1] // groups, *filter)
    return filter_gradient(lambda w: conv(padded, w, stride=stride, dilation=dilation, groups=groups), shape, dy)


def deconv_weight_grad(x, dy, filter, stride=1, pad=0, dilation=1, groups=1):
    def function(w):
        whole = transposed(wide(x), w, stride, dilation, groups)
        (before,) = spread(x.ndim - 2, pad)
        return trim(whole, before, (np.subtract(whole.shape[2:], dy.shape[2:]) - before).tolist())

    return filter_gradient(function, (x.shape[1], dy.shape[1] // groups, *filter), dy)


def matrix_band(x, lower=-1, upper=-1):
    below = np.subtract(*np.indices(x.shape[-2:]))
    return np.where(((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper)), x, np.zeros_like(x))
