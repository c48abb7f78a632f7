"""`kiln export`, and running what it writes."""

import numpy as np
import pytest

DECONV = ["deconv", "--set", "stride=2", "--tensor", "x=f32[1,1,3]", "--tensor", "w=f32[1,1,3]"]
FILES = ["--in", "x=x.npy", "--in", "w=w.npy", "--out", "y=y.npy"]
TARGETS = {"cpu": "host", "opencl": "opencl", "emulated": "opencl", "cuda": "ptx"}


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[[1, 2, 3]]]))
    np.save(tmp_path / "w.npy", np.float32([[[1, 10, 100]]]))


def test_a_bundle_finds_its_kind_of_device(command, device, tmp_path):
    command("export", *DECONV, "--target", TARGETS[device], *["--arch", "sm_75"] * (device == "cuda"), "-o", "up")
    command("run", "up", *FILES)
    assert np.load(tmp_path / "y.npy").tolist() == [[[1, 10, 102, 20, 203, 30, 300]]]


def test_a_bundle_that_is_damaged_or_misused_is_refused(command, tmp_path):
    command("export", *DECONV, "--target", "ptx", "-o", "up.bundle")
    assert "cannot run on cpu" in command("run", "up.bundle", *FILES, "--device", "cpu", status=2).stderr
    for flag in ("--set=stride=3", "--grad=x"):
        assert "export it again" in command("run", "up.bundle", *FILES, flag, status=2).stderr
    (tmp_path / "up.bundle").write_bytes((tmp_path / "up.bundle").read_bytes()[:-1])
    assert "up.bundle: the bundle is damaged" in command("run", "up.bundle", *FILES, status=2).stderr
    assert not (tmp_path / "y.npy").exists()


def test_a_bundle_and_a_spec_take_files_of_any_dynamic_size(command, tmp_path):
    command("export", *DECONV, "--dynamic", "I", "--target", "host", "-o", "up")
    np.save(tmp_path / "x.npy", np.float32([[[1, 2, 3, 4]]]))
    for program in (["up"], [*DECONV, "--dynamic", "I", "--device", "cpu"]):
        command("run", *program, *FILES)
        assert np.load(tmp_path / "y.npy").tolist() == [[[1, 10, 102, 20, 203, 30, 304, 40, 400]]]
        (tmp_path / "y.npy").unlink()
    np.save(tmp_path / "x.npy", np.ones((2, 1, 4), np.float32))
    assert "x" in command("run", "up", *FILES, status=2).stderr.split()
