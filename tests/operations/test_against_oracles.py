"""The founding operations against NumPy and PyTorch, with odd sizes and views, on every device."""

import numpy as np
import pytest
import torch

import kiln
import oracles
from oracles import assert_close, channels_last, random

WIDTHS = (1, 4, 8)
f16, f64 = np.float16, np.float64

# Each operation has at least three cases, so that it meets every width on the devices that take one for each case.
CASES = {
    "activation": {
        "odd": dict(x=random(1031), act="gelu"),
        "off by one": dict(x=random(7, 67, dtype=f16)[1:, 1:], act="silu", derivative=True),
        "reversed and stepped": dict(x=random(5, 12, 38)[::-1, ::3, ::-2], act="softplus"),
        "transposed": dict(x=random(3, 45, 70, dtype=f64).transpose(0, 2, 1), act="cos"),
        "broadcast": dict(x=np.broadcast_to(random(13, 1), (3, 13, 21)), act="tanh"),
    },
    "mvn": {
        "affine": dict(x=random(2, 3, 7, 9), scale=random(3), shift=random(3, seed=1), act="leaky_relu"),
        "across channels": dict(
            x=random(2, 5, 61, 67)[:, :, 1:, 2:] + 3, across_channels=True, eps=0.1, eps_inside=True
        ),
        "channels last": dict(x=channels_last(random(2, 12, 9, 11, dtype=f16)), scale=random(12)),
        "mean of the batch": dict(x=random(3, 4, 37, dtype=f64)[..., ::-1], across_batch=True, variance=False),
    },
    "deconv": {
        "stride 3": dict(
            x=random(2, 5, 6, 7),
            w=random(5, 3, 4, 3),
            bias=random(3),
            add=random(2, 3, 18, 20),
            stride=3,
            pad=1,
            out_pad=1,
            act="relu",
        ),
        "stride with dilation": dict(
            x=random(1, 3, 9, 10)[..., ::-1, 1:],
            w=random(3, 2, 3, 2),
            stride=2,
            dilation=[2, 3],
            pad=[1, 0],
            pad_end=[0, 2],
        ),
        "stride past the filter": dict(
            x=random(2, 3, 11, dtype=f64), w=random(3, 4, 2, dtype=f64), stride=5, out_pad=7
        ),
        "depthwise": dict(
            x=channels_last(random(1, 24, 5, 7, dtype=f16)),
            w=random(24, 1, 4, 4, dtype=f16),
            stride=2,
            pad=1,
            groups=24,
        ),
        "odd groups in 3-D": dict(x=random(1, 9, 3, 4, 5), w=random(9, 5, 2, 3, 2), stride=[1, 2, 2], groups=3),
    },
    "deconv_oi": {
        "dense": dict(x=random(2, 19, 5, 6), w=random(17, 19, 3, 3), stride=2, pad=1),
        "multiplier": dict(x=random(1, 3, 6, 9)[..., 1:], w=random(6, 1, 3, 2), bias=random(6), stride=2, groups=3),
        "groups": dict(x=random(2, 6, 13), w=random(4, 3, 5), stride=3, pad=2, groups=2),
    },
    "conv_weight_grad": {
        "strided": dict(x=random(3, 3, 13, 15), dy=random(3, 5, 7, 8), filter=[3, 2], stride=2, pad=1),
        "depthwise": dict(
            x=channels_last(random(2, 24, 9, 7, dtype=f16)),
            dy=random(2, 24, 9, 7, dtype=f16, seed=1),
            filter=[3, 3],
            pad=1,
            groups=24,
        ),
        "dilated": dict(
            x=random(5, 6, 412, dtype=f64)[..., 1:],
            dy=random(5, 9, 410, dtype=f64),
            filter=[3],
            dilation=2,
            pad=1,
            pad_end=2,
            groups=3,
        ),
    },
    "deconv_weight_grad": {
        "stride 1": dict(
            x=random(2, 3, 9, 11, dtype=f64), dy=random(2, 4, 9, 11, dtype=f64), filter=[3, 5], pad=[1, 2]
        ),
        "short dy": dict(
            x=random(2, 4, 7, 6)[:, ::-1], dy=random(2, 6, 11, 9), filter=[4, 3], stride=3, pad=2, groups=2
        ),
        "long dy": dict(x=random(3, 2, 17), dy=random(3, 3, 50), filter=[3], stride=2, dilation=2),
    },
    "matrix_band": {
        "narrow": dict(x=random(3, 37, 41), lower=1, upper=2),
        "transposed": dict(x=random(2, 35, 67, dtype=f16).transpose(0, 2, 1), lower=-1, upper=0),
        "cropped bytes": dict(x=(random(20, 50) * 30).astype(np.int8)[1:, 3:], lower=4, upper=-1),
    },
}


def widths_for(device, number):
    """An OpenCL driver takes long to compile, so there each case has one width, in turn."""
    turn = {"opencl": 0, "emulated": 1}.get(device)
    return WIDTHS if turn is None else [WIDTHS[(number + turn) % len(WIDTHS)]]


@pytest.mark.parametrize(("op", "case"), [(op, case) for op in CASES for case in CASES[op]])
def test_operation_matches_its_oracle(op, case, device):
    arguments = CASES[op][case]
    expected = getattr(oracles, op)(**arguments)
    for width in widths_for(device, list(CASES[op]).index(case)):
        result = getattr(kiln.ops, op)(**arguments, device=device, schedule={"vector_width": width})
        assert result.dtype == arguments["x"].dtype
        (np.testing.assert_array_equal if op == "matrix_band" else assert_close)(result, expected)


@pytest.mark.parametrize("derivative", [False, True])
def test_every_scalar_function_matches_pytorch(derivative, device):
    names = list(oracles.ACTIVATIONS)
    calls = [f"diff({name})" if derivative else name for name in names]
    choice = " else ".join(f"if f == {row} then {call}(x[i])" for row, call in enumerate(calls))
    rows = kiln.define(f"def rows(x: T[N]) -> (y: T[{len(names)}, N]) {{ y[f, i] = {choice} else 0 }}")
    x = 3 * random(203)
    for name, row in zip(names, rows(x, device=device), strict=True):
        np.testing.assert_allclose(row, oracles.activation(x, name, derivative), rtol=1e-5, atol=1e-6, err_msg=name)


def test_bf16_is_rounded_once(device):
    x = torch.from_numpy(random(3, 4, 131)).bfloat16()
    expected = torch.from_numpy(oracles.mvn(x.float().numpy(), act="gelu"))
    torch.testing.assert_close(kiln.ops.mvn(x, act="gelu", device=device).double(), expected, rtol=2**-8, atol=1e-6)


def test_a_strided_output_keeps_its_gaps(device):
    x, block = random(9, 21), np.full((10, 44), 7, np.float32)
    expected = block.copy()
    expected[:0:-1, 1:43:2] = np.maximum(x, 0)
    kiln.ops.activation(x, act="relu", out=block[:0:-1, 1:43:2], device=device)
    np.testing.assert_array_equal(block, expected)


def test_an_output_whose_elements_share_an_address_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(8, np.float32), (4, 4), (4, 4))
    with pytest.raises(kiln.UserError):
        kiln.ops.activation(random(4, 4), out=out)
    assert not out.any()


def test_a_sum_over_an_empty_batch_is_zero(device):
    dw = np.ones((3, 2, 2), np.float32)
    kiln.ops.conv_weight_grad(random(0, 2, 5), random(0, 3, 4), filter=[2], out=dw, device=device)
    assert not dw.any()


def test_an_empty_tensor_gives_an_empty_result(device):
    assert kiln.ops.mvn(random(2, 0, 5), device=device).shape == (2, 0, 5)


def test_a_batch_may_pass_the_limits_of_a_grid(device):
    x = random(70001, 1, 3)
    assert_close(kiln.ops.mvn(x, variance=False, device=device), oracles.mvn(x, variance=False))
