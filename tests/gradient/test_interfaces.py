"""Gradients through the spec, the command line and the module."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import kiln
from oracles import assert_close, random


def test_a_spec_lays_out_the_tensors_of_a_gradient():
    tensors = {"x": {"dtype": "f32", "shape": [3, 5]}, "d_y": {"order": [1, 0]}, "d_x": {"same_as": "d_y"}}
    kernel = kiln.compile({"op": "activation", "params": {"act": "sin"}, "grad": ["x"], "tensors": tensors}, "cpu")
    x, seed = random(3, 5), random(5, 3).T
    expected = seed * np.cos(x)
    kernel(x, seed, out=seed)
    assert_close(seed, expected)


@pytest.mark.parametrize("place", [0, 2], ids=["deconv", "conv_weight_grad"])
def test_a_gradient_of_conv_gets_the_machine_code_of_the_written_out_operation(place, command, tmp_path):
    def code_of(spec):
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        return re.sub(
            r"kiln_[a-z_]*|//.*", "", command("emit", "spec.json", "--target", "ptx", "--stage", "ptx").stdout
        )

    specs = json.loads(re.sub("//.*", "", (Path(__file__).parents[2] / "bench/gradients.json").read_text()))
    derived, written = map(code_of, specs[place : place + 2])
    assert "wgmma" in derived
    assert derived == written


def test_run_reads_and_writes_them(command, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    command("run", "cumsum", "--grad", "x", "--in", "x=x.npy", "--in", "d_y=x.npy", "--out", "d_x=d_x.npy")
    assert np.load(tmp_path / "d_x.npy").tolist() == [6, 5, 3]


def test_the_gradient_of_printed_source_is_a_second_derivative(command):
    first = kiln.define(command("grad", "activation", "--set", "act=sin", "--tensor", "x=f64[4]").stdout)
    x, ones = random(4, dtype=np.float64), np.ones(4)
    assert_close(first.grad("x")(x, ones, d_d_x=ones), -np.sin(x))


def test_a_gradient_has_gradients_to_any_order():
    x, seed = random(4, dtype=np.float64), random(4, dtype=np.float64, seed=1)
    second = kiln.ops.activation.grad("x").grad("x", "d_y")
    d_x, d_d_y = second(x, d_y=seed, d_d_x=seed, act="sin")
    assert_close(d_x, -np.sin(x) * seed**2)
    assert_close(d_d_y, np.cos(x) * seed)
    third = second.grad("x")(x, d_y=seed, d_d_x=seed, d3_d_x=seed, d3_d_d_y=0 * seed, act="sin")
    assert_close(third, -np.cos(x) * seed**3)


def test_a_stated_derivative_holds_at_the_second_order():
    # A surrogate: the step's own derivatives are all 0.
    spike = kiln.define("""
        fn soft(v) = v diff 3 * v
        fn step(v) = if v > 0 then 1.0 else 0.0 diff soft(v)
        def spike(x: T[N]) -> (y: T[N]) { y[i] = x[i] * step(x[i]) }""")
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    (first,) = torch.autograd.grad(spike(x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    assert first.tolist() == [1, 5]  # step + x * x
    assert second.tolist() == [1, 16]  # 2 * x + 3 * x * x


@pytest.mark.parametrize(
    ("op", "shapes", "params"),
    [
        ("layer_norm", [(3, 4), (4,), (4,)], {}),
        ("conv", [(1, 2, 5), (2, 2, 2)], dict(stride=2, act="gelu")),
        ("log_softmax", [(2, 3)], {}),
    ],
)
def test_pytorch_differentiates_twice(op, shapes, params):
    inputs = [torch.tensor(random(*shape, dtype=np.float64), requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(lambda *tensors: getattr(kiln.ops, op)(*tensors, **params), inputs)


def test_an_order_must_name_an_input():
    with pytest.raises(kiln.UserError, match="must name at least one input"):
        kiln.compile({"op": "softmax", "grad_again": [["x"]], "tensors": {"x": {"dtype": "f32", "shape": [2]}}})


@pytest.mark.parametrize(("name", "cause"), [("ids", "it is i32, and not real"), ("tabel", "did you mean table?")])
def test_the_command_refuses_what_has_no_gradient(command, name, cause):
    types = ["--tensor", "ids=i32[4]", "--tensor", "table=f32[3,2]"]
    assert cause in command("grad", "embedding", *types, "--grad", name, status=2).stderr


def test_a_call_needs_a_fitting_d_y():
    backward, x = kiln.ops.softmax.grad("x"), random(2, 3)
    with pytest.raises(kiln.UserError, match="needs the input d_y"):
        backward(x)
    with pytest.raises(kiln.UserError, match=r"softmax\(x, d_y\) -> d_x has no tensor dy"):
        backward(x, dy=x)
    with pytest.raises(kiln.UserError, match=r"\[2, 4\]"):
        backward(x, d_y=random(2, 4))
