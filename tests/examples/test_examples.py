"""Each program in examples/, against NumPy, PyTorch or scikit-image."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import skimage
import torch
import torch.nn.functional as F

import kiln
from oracles import assert_close, random, wide

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture
def device(device):
    if device == "emulated":
        pytest.skip("tests/templates runs a GPU's schedules")
    return device


def example(name):
    return kiln.define((EXAMPLES / name).read_text())


def test_add_rms_norm_and_its_gradient(device):
    arrays = [random(5, 300), random(5, 300, seed=1), random(300)]
    seeds = [random(5, 300, seed=2), random(5, 300, seed=3)]
    x, residual, scale = leaves = [wide(array).requires_grad_() for array in arrays]
    expected = [F.rms_norm(x + residual, (300,), scale, 1e-6), x + residual]
    torch.autograd.backward(expected, [wide(seed) for seed in seeds])

    operation = example("add_rms_norm.kiln")
    gradients = operation.grad("x", "residual", "scale")(*arrays, *seeds, device=device)
    results = [*operation(*arrays, device=device), *gradients]
    for result, reference in zip(results, [*expected, *(leaf.grad for leaf in leaves)], strict=True):
        assert_close(result, reference.detach())


def test_the_printed_gradient_compiles_again(command, tmp_path):
    types = ["--tensor", "x=f32[5,30]", "--tensor", "residual=f32[5,30]", "--tensor", "scale=f32[30]"]
    printed = kiln.define(command("grad", EXAMPLES / "add_rms_norm.kiln", *types).stdout)
    arrays = [random(5, 30), random(5, 30, seed=1), random(30), random(5, 30, seed=2), random(5, 30, seed=3)]
    derived = example("add_rms_norm.kiln").grad("x", "residual", "scale")
    for result, expected in zip(printed(*arrays), derived(*arrays), strict=True):
        assert_close(result, expected)


def test_causal_softmax(device):
    scores = random(2, 37, 37)
    hidden = np.triu(np.ones((37, 37), bool), 1)
    expected = (0.5 * wide(scores)).masked_fill(torch.from_numpy(hidden), -torch.inf).softmax(-1)
    assert_close(example("causal_softmax.kiln")(np.where(hidden, np.nan, scores), scale=0.5, device=device), expected)


def test_nv12_to_rgb(device):
    generator = np.random.default_rng(0)
    luma, chroma = (generator.integers(256, size=shape, dtype=np.uint8) for shape in [(36, 50), (18, 25, 2)])
    u, v = np.moveaxis(chroma.repeat(2, 0).repeat(2, 1) - 128.0, -1, 0)
    rgb = np.clip(1.164 * (luma - 16.0) + np.stack([1.596 * v, -0.392 * u - 0.813 * v, 2.017 * u]), 0, 255)
    small = F.interpolate(wide(rgb)[None], (20, 21), mode="bilinear")[0].numpy() / 255
    expected = (small - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape([0.229, 0.224, 0.225], (3, 1, 1))
    assert_close(example("nv12_to_rgb.kiln")(luma, chroma, size=[20, 21], device=device), expected)


def test_blur_of_a_png(command, tmp_path):
    photo = skimage.data.astronaut()[:101, :150]
    skimage.io.imsave(tmp_path / "in.png", photo)
    command("run", EXAMPLES / "blur.kiln", "--set", "sigma=2", "--in", "x=in.png", "--out", "y=out.png")
    expected = skimage.filters.gaussian(photo, 2, truncate=3, preserve_range=True, channel_axis=-1)
    assert np.abs(skimage.io.imread(tmp_path / "out.png") - expected).max() < 0.501


def test_int4_matmul(device):
    levels = np.random.default_rng(0).integers(16, size=(24, 128), dtype=np.uint8)
    x, scales = random(5, 128, dtype=np.float16), random(24, 4, dtype=np.float16)
    weights = ((levels - 8.0) * scales.repeat(32, 1)).astype(np.float16)
    packed = levels[:, ::2] | levels[:, 1::2] << 4
    assert_close(example("int4_matmul.kiln")(x, packed, scales, device=device), wide(x) @ wide(weights).T)


def test_rope_in_place():
    x = random(2, 4, 128, 64, dtype=np.float16)
    turned = (x[..., :32] + 1j * x[..., 32:]) * np.exp(1j * np.outer(np.arange(128), 500000 ** (-np.arange(32) / 32)))
    kiln.compile(EXAMPLES / "rope_in_place.json", "cpu")(x, out=x)
    assert_close(x, np.concatenate([turned.real, turned.imag], -1))


def test_the_autoencoder_learns():
    program = ROOT / "build/tests/examples/example_autoencoder"
    lines = subprocess.check_output([program], text=True).splitlines()
    losses = [float(line.split()[-1]) for line in lines]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 50
