"""The Python module's conventions."""

import locale
import subprocess

import numpy as np
import pytest
import torch

import kiln
from oracles import assert_close, mvn, random

AXPY = kiln.define("def axpy(x: T[N], y: T[N] = 0; a = 1.0) -> (z: T[N]) { z[i] = a * x[i] + y[i] }")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_the_result_is_of_the_same_kind_as_the_input(kind):
    x = kind(np.arange(3.0))
    z = AXPY(x, a=2)
    assert type(z) is type(x)
    assert z.tolist() == [0, 2, 4]


def test_tensors_go_by_position_or_by_name_and_out_is_returned():
    x, out = np.arange(3.0), np.empty(3)
    assert AXPY(y=x, x=np.ones(3), out=out) is out
    assert out.tolist() == [1, 2, 3]
    assert AXPY(x, None).tolist() == [0, 1, 2]


def test_every_candidate_can_be_passed_as_the_schedule():
    x = random(2, 3, 500)
    (group,) = kiln.ops.mvn.candidates(x)
    assert len(group) > 1
    for schedule in group[:4]:
        assert_close(kiln.ops.mvn(x, schedule=[schedule]), mvn(x))


def test_a_kernel_allocates_outputs_and_a_workspace_for_its_run_time_sizes():
    kernel = kiln.compile(kiln.ops.cumsum.spec(np.ones((2, 50))) | {"dynamic": ["B", "D"]}, "cpu")
    for shape in [(2, 50), (0, 3), (3, 1001)]:
        assert np.array_equal(kernel(np.ones(shape)), np.ones(shape).cumsum(-1))


def test_the_spec_of_a_call_compiles_to_a_kernel():
    x = random(2, 3, 50)[..., ::2]
    kernel = kiln.compile(kiln.ops.mvn.spec(x, act="relu"), "cpu")
    assert "void kiln_mvn" in kernel.source
    assert_close(kernel(x), mvn(x, act="relu"))
    with pytest.raises(kiln.UserError, match="strides"):
        kernel(x.copy())


def test_bad_calls_raise():
    with pytest.raises(kiln.UserError, match="N"):
        AXPY(np.ones(3), np.ones(4))
    with pytest.raises(ValueError, match="alpha"):
        AXPY(np.ones(3), alpha=2)
    with pytest.raises(kiln.UserError, match="complex"):
        AXPY(np.ones(3, complex))
    with pytest.raises(TypeError, match="list"):
        AXPY([1.0, 2.0])
    with pytest.raises(AttributeError, match="deconvolve"):
        _ = kiln.ops.deconvolve


@needs_cuda
def test_calls_follow_the_current_stream_and_can_be_captured():
    x = torch.zeros(2, 3, 1 << 20, device="cuda")
    kiln.ops.mvn(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kiln.ops.mvn(x)
    x.normal_()
    graph.replay()
    assert_close(y.cpu().numpy(), mvn(x.cpu().numpy()))


def test_a_c_locale_with_a_decimal_comma_changes_no_result(tmp_path, monkeypatch):
    (tmp_path / "comma.txt").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "--quiet", "--force", "-i", tmp_path / "comma.txt", tmp_path / "comma"], check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
    except locale.Error:
        pytest.skip("localedef cannot make a locale here")
    try:
        assert locale.str(0.5) == "0,5"
        line = kiln.define("def line(x: T[N]; a) -> (y: T[N]) { y[i] = a * x[i] + 1234.25 }")
        assert (line(np.ones(12345, np.float32), a=0.5, device="cpu") == 1234.75).all()
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")
