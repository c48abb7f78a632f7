"""Gradients through the spec, the command line and the module."""

import numpy as np
import pytest

import kiln
from oracles import assert_close, random


def test_a_spec_lays_out_the_tensors_of_a_gradient():
    tensors = {"x": {"dtype": "f32", "shape": [3, 5]}, "d_y": {"order": [1, 0]}, "d_x": {"same_as": "d_y"}}
    kernel = kiln.compile({"op": "activation", "params": {"act": "sin"}, "grad": ["x"], "tensors": tensors}, "cpu")
    x, seed = random(3, 5), random(5, 3).T
    expected = seed * np.cos(x)
    kernel(x, seed, out=seed)
    assert_close(seed, expected)


def test_run_reads_and_writes_them(command, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    command("run", "cumsum", "--grad", "x", "--in", "x=x.npy", "--in", "d_y=x.npy", "--out", "d_x=d_x.npy")
    assert np.load(tmp_path / "d_x.npy").tolist() == [6, 5, 3]


def test_the_gradient_of_printed_source_is_a_second_derivative(command):
    first = kiln.define(command("grad", "activation", "--set", "act=sin", "--tensor", "x=f64[4]").stdout)
    x, ones = random(4, dtype=np.float64), np.ones(4)
    assert_close(first.grad("x")(x, ones, d_d_x=ones), -np.sin(x))


@pytest.mark.parametrize(("name", "cause"), [("ids", "it is i32, and not real"), ("tabel", "did you mean table?")])
def test_the_command_refuses_what_has_no_gradient(command, name, cause):
    types = ["--tensor", "ids=i32[4]", "--tensor", "table=f32[3,2]"]
    assert cause in command("grad", "embedding", *types, "--grad", name, status=2).stderr


def test_a_call_needs_a_fitting_d_y():
    backward, x = kiln.ops.softmax.grad("x"), random(2, 3)
    with pytest.raises(kiln.UserError, match="needs the input d_y"):
        backward(x)
    with pytest.raises(kiln.UserError, match=r"\[2, 4\]"):
        backward(x, d_y=random(2, 4))
