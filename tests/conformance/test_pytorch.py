"""The library's values and gradients against PyTorch's, in f64 on random data."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kiln
import oracles
from oracles import assert_close


def random(*shape, seed=0):
    return oracles.random(*shape, dtype=np.float64, seed=seed)


def integers(high, *shape):
    return np.random.default_rng(high).integers(high, size=shape)


def rope(x, offset):
    half = x.shape[-1] // 2
    angle = torch.outer(offset + torch.arange(x.shape[-2]).double(), 10000 ** (-torch.arange(half).double() / half))
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angle)
    return torch.cat([turned.real, turned.imag], -1)


def mvn(x, scale, shift):
    var, mean = torch.var_mean(x, (1, 2, 3), correction=0, keepdim=True)
    return F.silu((x - mean) / (var.sqrt() + 1e-9) * scale[:, None, None] + shift[:, None, None])


IMAGE = dict(x=random(2, 6, 9, 7))
AFFINE = IMAGE | dict(scale=random(6), shift=random(6, seed=1))
ROWS = dict(x=random(3, 5, 38))
WINDOW = dict(stride=[3, 2], pad=[1, 2], dilation=[1, 2], groups=2)
TORCH_WINDOW = dict(stride=(3, 2), padding=(1, 2), dilation=(1, 2), groups=2)

# For each case: the operation, its tensors, its parameters, and the same in PyTorch.
CASES = {
    "activation": ("activation", ROWS, dict(act="gelu"), F.gelu),
    "mvn": ("mvn", AFFINE, dict(across_channels=True, act="silu"), mvn),
    "conv": (
        "conv",
        IMAGE | dict(w=random(10, 3, 3, 2), bias=random(10), add=random(2, 10, 3, 5)),
        WINDOW | dict(act="relu"),
        lambda x, w, bias, add: F.relu(F.conv2d(x, w, bias, **TORCH_WINDOW) + add),
    ),
    "deconv": (
        "deconv",
        IMAGE | dict(w=random(6, 2, 3, 2), bias=random(4)),
        WINDOW | dict(out_pad=1),
        lambda x, w, bias: F.conv_transpose2d(x, w, bias, output_padding=1, **TORCH_WINDOW),
    ),
    "deconv_oi": (
        "deconv_oi",
        dict(x=random(2, 3, 11), w=random(5, 3, 4)),
        dict(stride=2),
        lambda x, w: F.conv_transpose1d(x, w.transpose(0, 1), stride=2),
    ),
    "conv_weight_grad": (
        "conv_weight_grad",
        IMAGE | dict(dy=random(2, 10, 3, 5)),
        WINDOW | dict(filter=[3, 2]),
        lambda x, dy: torch.nn.grad.conv2d_weight(x, (10, 3, 3, 2), dy, **TORCH_WINDOW),
    ),
    "deconv_weight_grad": (
        "deconv_weight_grad",
        dict(x=random(2, 10, 3, 5), dy=IMAGE["x"]),
        WINDOW | dict(filter=[3, 2]),
        lambda x, dy: torch.nn.grad.conv2d_weight(dy, (10, 3, 3, 2), x, **TORCH_WINDOW),
    ),
    "matmul": (
        "matmul",
        dict(a=random(2, 1, 3, 7, 5), b=random(4, 1, 5, 9), bias=random(9)),
        dict(act="tanh"),
        lambda a, b, bias: torch.tanh(a @ b + bias),
    ),
    "softmax": ("softmax", ROWS, {}, lambda x: x.softmax(-1)),
    "log_softmax": ("log_softmax", ROWS, {}, lambda x: x.log_softmax(-1)),
    "layer_norm": (
        "layer_norm",
        ROWS | dict(scale=random(38), shift=random(38, seed=1)),
        {},
        lambda x, scale, shift: F.layer_norm(x, (38,), scale, shift),
    ),
    "rms_norm": ("rms_norm", ROWS | dict(scale=random(38)), {}, lambda x, scale: F.rms_norm(x, (38,), scale)),
    "group_norm": ("group_norm", AFFINE, dict(groups=2), lambda x, scale, shift: F.group_norm(x, 2, scale, shift)),
    "instance_norm": (
        "instance_norm",
        AFFINE,
        {},
        lambda x, scale, shift: F.instance_norm(x, None, None, scale, shift),
    ),
    "batch_norm in training": (
        "batch_norm",
        AFFINE,
        dict(training=True),
        lambda x, scale, shift: F.batch_norm(x, None, None, scale, shift, training=True),
    ),
    "batch_norm": (
        "batch_norm",
        IMAGE | dict(mean=random(6), var=random(6, seed=1) ** 2),
        {},
        lambda x, mean, var: (x - mean[:, None, None]) / (var[:, None, None] + 1e-5).sqrt(),
    ),
    "max_pool": (
        "max_pool",
        IMAGE,
        dict(filter=[3, 2], stride=2, pad=1, dilation=[1, 2], ceil_mode=True),
        lambda x: F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True),
    ),
    "avg_pool": (
        "avg_pool",
        IMAGE,
        dict(filter=4, stride=2, pad=1, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 4, 2, 1, ceil_mode=True),
    ),
    "matrix_band": ("matrix_band", IMAGE, dict(lower=2, upper=1), lambda x: x.triu(-2).tril(1)),
    "tril": ("tril", IMAGE, dict(diagonal=-2), lambda x: x.tril(-2)),
    "triu": ("triu", IMAGE, dict(diagonal=1), lambda x: x.triu(1)),
    "resize": ("resize", IMAGE, dict(size=[4, 16]), lambda x: F.interpolate(x, (4, 16), mode="nearest-exact")),
    "resize linear": (
        "resize",
        IMAGE,
        dict(size=[20, 4], linear=True),
        lambda x: F.interpolate(x, (20, 4), mode="bilinear"),
    ),
    **{
        f"pad {mode}": (
            "pad",
            IMAGE,
            dict(pad=[0, 0, 2, 3], pad_end=[0, 0, 4, 1], mode=mode),
            lambda x, mode=mode: F.pad(x, (3, 1, 2, 4), mode),
        )
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "cumsum": ("cumsum", dict(x=random(3, 1001)), {}, lambda x: x.cumsum(-1)),
    "rope": ("rope", ROWS, dict(offset=3), lambda x: rope(x, 3)),
    "embedding": ("embedding", dict(ids=integers(37, 3, 50), table=random(37, 11)), {}, lambda ids, table: table[ids]),
    "cross_entropy": (
        "cross_entropy",
        dict(x=random(4, 21, 9), target=integers(21, 4, 9)),
        dict(ignore_index=3),
        lambda x, target: F.cross_entropy(x, target, ignore_index=3),
    ),
}


def test_every_operation_has_a_case():
    assert {case[0] for case in CASES.values()} == set(dir(kiln.ops))


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, device):
    if device == "emulated":
        pytest.skip("tests/templates runs a GPU's schedules")
    op, tensors, params, oracle = CASES[name]
    operation = getattr(kiln.ops, op)
    real = [key for key, array in tensors.items() if array.dtype == np.float64]
    leaves = {key: torch.tensor(array, requires_grad=key in real) for key, array in tensors.items()}
    expected = oracle(**leaves)
    seed = random(*expected.shape, seed=7)
    expected.backward(torch.tensor(seed))

    assert_close(operation(**tensors, **params, device=device), expected.detach())
    seed_name = {"cross_entropy": "d_loss"}.get(op, "d_dw" if op.endswith("grad") else "d_y")
    gradients = operation.grad(*real)(**tensors, **params, **{seed_name: seed}, device=device)
    for key, gradient in zip(real, gradients if len(real) > 1 else [gradients], strict=True):
        assert_close(gradient, leaves[key].grad)
