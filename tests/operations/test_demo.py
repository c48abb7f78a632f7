"""The demo's programs on a real photograph."""

from pathlib import Path

import numpy as np
import skimage.data
import skimage.io
import torch.nn.functional as F

from oracles import wide

DEMO = Path(__file__).resolve().parents[2] / "examples/demo"


def enhanced(photograph):
    large = F.interpolate(wide(photograph).permute(2, 0, 1)[None], scale_factor=2, mode="bilinear")[0]
    return (128 + 56 * (large - large.mean()) / large.std(correction=0)).clamp(0, 255).permute(1, 2, 0).numpy()


def test_every_device_rounds_the_same_picture(device, command, tmp_path):
    photograph = skimage.data.astronaut()
    skimage.io.imsave(tmp_path / "in.png", photograph)
    command("run", DEMO / "enhance.kiln", "--in", "picture=in.png", "--out", "result=out.png", "--device", device)
    # So two devices can differ only where the exact value is within a thousandth of a tie.
    assert np.abs(skimage.io.imread(tmp_path / "out.png") - enhanced(photograph)).max() < 0.501


def test_alpha_is_enlarged_and_not_normalized(command, tmp_path):
    picture = np.dstack([skimage.data.astronaut(), skimage.data.camera()])[::9, ::7]
    skimage.io.imsave(tmp_path / "in.png", picture)
    command("run", DEMO / "enhance.kiln", "--in", "picture=in.png", "--out", "result=out.png")
    result = skimage.io.imread(tmp_path / "out.png")
    assert np.abs(result[..., :3] - enhanced(picture[..., :3])).max() < 0.501
    np.testing.assert_array_equal(result[..., 3], picture[..., 3].repeat(2, 0).repeat(2, 1))


def test_the_default_picture_is_drawn(command, tmp_path):
    command("run", DEMO / "draw.kiln", "--out", "picture=drawn.png")
    picture = skimage.io.imread(tmp_path / "drawn.png")
    assert picture.shape == (240, 320, 3)
    assert picture.std() > 5
