"""Arrays of each library, and PyTorch's autograd and compiler."""

import threading

import numpy as np
import pytest
import torch

import kiln

SHIFT = kiln.define("def shift(x: T[S...]; by = 1) -> (y: T[S...]) { y[s...] = x[s...] + by }")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def place(request):
    return request.param


def test_pytorch_views_are_read_and_written_where_they_lie(place):
    whole = torch.arange(24, device=place).reshape(4, 6).bfloat16()
    expected = whole.clone()
    expected[:, 1::2] = expected[:, ::2] + 1
    SHIFT(whole[:, ::2], out=whole[:, 1::2])
    assert torch.equal(whole, expected)
    assert SHIFT(whole.T).stride() == whole.T.stride()
    assert SHIFT(whole[:0]).shape == (0, 6)
    assert SHIFT(whole[1, 2]).item() == 9


def test_numpy_views_are_read_and_written_where_they_lie():
    whole = np.arange(24, dtype=np.int16).reshape(4, 6)
    expected = whole.copy()
    expected[:, 1::2] = expected[::-1, ::2] + 1
    SHIFT(whole[::-1, ::2], out=whole[:, 1::2])
    assert whole.tolist() == expected.tolist()
    turned = SHIFT(whole.T)
    assert (turned.dtype, turned.strides, turned.tolist()) == (whole.dtype, whole.T.strides, (whole.T + 1).tolist())
    assert SHIFT(whole[:0]).shape == (0, 6)
    assert SHIFT(np.array(8.0)).item() == 9


def test_numpy_arrays_that_a_kernel_would_misread_are_refused():
    unaligned = np.zeros(13, np.uint8)[1:].view(np.float32)
    for array in (np.ones(3, ">f4"), np.ones(3, np.complex64), unaligned):
        with pytest.raises(kiln.UserError, match="aligned booleans, integers and reals"):
            SHIFT(array)
        with pytest.raises(kiln.UserError, match="aligned booleans, integers and reals"):
            SHIFT(np.ones(3, np.float32), out=array)


def test_equal_parameters_of_different_types_are_told_apart():
    x = np.array([2**53 + 1])
    assert SHIFT(x, by=0).tolist() == [2**53 + 1]
    assert SHIFT(x, by=0.0).tolist() == [2**53]
    assert SHIFT(np.zeros(1), by=-np.inf).tolist() == [-np.inf]
    assert SHIFT(np.zeros(1), by=np.float32(0.5)).tolist() == [0.5]


def test_what_cannot_be_a_parameter_or_a_tensor_is_refused():
    for function in (lambda v: v, np.tanh):
        with pytest.raises(kiln.UserError, match="kiln source"):
            kiln.ops.activation(np.ones(3), act=function)
    with pytest.raises(kiln.UserError, match="read-only"):
        SHIFT(np.ones(3), out=np.broadcast_to(np.ones(3), 3))
    with pytest.raises(kiln.UserError, match="resolve_neg"):
        SHIFT(torch.tensor([1j]).conj().imag)
    with pytest.raises(kiln.UserError, match="requires a gradient"):
        SHIFT(torch.ones(3), out=torch.ones(3, requires_grad=True))


def test_autograd_notices_a_saved_tensor_that_kiln_overwrote():
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    SHIFT(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_other_threads_run_while_kiln_compiles():
    turns, started = 0, threading.Event()
    worker = threading.Thread(target=lambda: started.set() or kiln.ops.mvn(np.ones((3, 5, 701)), act="mish"))
    worker.start()
    started.wait()
    while worker.is_alive():
        worker.join(0.0005)
        turns += 1
    assert turns > 5


def layer(x, w, bias):
    return kiln.ops.deconv(x.sin(), w, add=bias, stride=[2, 1], pad=1, act="silu").square().sum()


def layer_in_pytorch(x, w, bias):
    y = torch.nn.functional.conv_transpose2d(x.sin(), w, stride=[2, 1], padding=1)
    return torch.nn.functional.silu(y + bias).square().sum()


@pytest.mark.parametrize("compiled", [False, True])
def test_backward_runs_kilns_own_gradients(place, compiled):
    torch.manual_seed(0)
    shapes = [(2, 3, 5, 4), (3, 2, 3, 3), (2, 2, 9, 4)]
    x, w, bias = (torch.randn(shape, dtype=torch.float64, device=place) for shape in shapes)
    wanted = [x.requires_grad_(), bias.requires_grad_()]
    # Inductor on the host would spend most of a minute in the C++ compiler.
    backend = "inductor" if place == "cuda" else "aot_eager"
    loss = (torch.compile(layer, backend=backend, fullgraph=True) if compiled else layer)(x, w, bias)
    expected = layer_in_pytorch(x, w, bias)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, wanted), torch.autograd.grad(expected, wanted))


def test_an_integer_output_takes_no_gradient():
    best = kiln.define("def best(x: T[N]) -> (at: i64[], top: T[]) { at[] = argmax(i: x[i])  top[] = max(i: x[i]) }")
    x = torch.tensor([1.0, 5, 2], requires_grad=True)
    at, top = best(x)
    top.backward()
    assert at.item() == 1
    assert x.grad.tolist() == [0, 1, 0]


@needs_cuda
def test_cupy_arrays_run_on_the_current_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.arange(6, dtype="float32")
        y = SHIFT(x[::-2])
        stream.begin_capture()
        SHIFT(x, out=x)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        assert isinstance(y, cupy.ndarray)
        assert y.tolist() == [6, 4, 2]
        assert x.tolist() == [2, 3, 4, 5, 6, 7]


def test_jax_arrays_give_jax_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(6, dtype="bfloat16").reshape(2, 3)
    first, second = SHIFT(x), SHIFT(x, by=10)
    assert isinstance(first, jax.Array)
    assert (first + second).tolist() == [[11, 13, 15], [17, 19, 21]]
    with pytest.raises(kiln.UserError, match="cannot be changed"):
        SHIFT(x, out=first)
    with pytest.raises(kiln.UserError, match="traced"):
        jax.jit(SHIFT)(x)
