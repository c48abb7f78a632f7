"""kiln, with default schedules, beside OpenCV's MVN layer and CLBlast's SGEMM, all on PoCL.

It needs `pip install opencv-python-headless==4.* pyopencl`, and CLBlast's library (Debian's libclblast1).

The timer is PoCL's own trace. A call takes the sum of its kernels' times, so copies and launches count for neither
side. A call that runs no kernel on PoCL, as when OpenCV falls back to its CPU code, is an error.
"""

import argparse
import ctypes
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray

import kiln

Array = NDArray[np.floating]
Call = Callable[[], Array]

ROUNDS = 8
LIBC = ctypes.CDLL(None)
ENVIRONMENT = {
    "POCL_TRACING": "text",
    "POCL_DEBUG": "err",  # With any value, PoCL takes the times of every queue.
    # Without these, OpenCV's dnn takes only Intel's GPUs.
    "OPENCV_OPENCL_DEVICE": "Portable Computing Language:CPU:0",
    "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1",
}


def kiln_mvn(x: Array) -> Call:
    return lambda: kiln.ops.mvn(x, device="opencl")


def opencv_mvn(x: Array) -> Call:
    import cv2

    model = b'input: "x" layer { name: "y" type: "MVN" bottom: "x" top: "y" mvn_param { eps: 1e-9 } }'
    net = cv2.dnn.readNetFromCaffe(np.frombuffer(model, np.uint8))
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
    net.setInput(x)
    return lambda: net.forward()


def numpy_mvn(x: Array) -> Array:
    return np.asarray((x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True))


def kiln_gemm(a: Array, b: Array) -> Call:
    gemm = kiln.define("def gemm(a: T[M, K], b: T[K, N]) -> (c: T[M, N]) { c[m, n] = sum(k: a[m, k] * b[k, n]) }")
    return lambda: gemm(a, b, device="opencl")


def clblast_gemm(a: Array, b: Array) -> Call:
    import pyopencl as cl
    from pyopencl.array import to_device

    row_major, as_it_is = 101, 111
    size, real, handle = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
    sgemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    (m, k), n = a.shape, b.shape[1]
    tensors = [to_device(queue, array) for array in (a, b, np.zeros((m, n), np.float32))]
    # Each matrix is a buffer, an offset and the length of a row.
    left, right, result = ((handle(tensor.data.int_ptr), size(0), size(tensor.shape[1])) for tensor in tensors)
    product = (row_major, as_it_is, as_it_is, size(m), size(n), size(k), real(1), *left, *right, real(0), *result)

    def call() -> Array:
        if status := sgemm(*product, ctypes.byref(handle(queue.int_ptr)), None):
            raise RuntimeError(f"CLBlast failed with status {status}")
        return np.asarray(tensors[2].get())

    return call


@dataclass
class Case:
    kiln: Callable[..., Call]
    peer: Callable[..., Call]
    reference: Callable[..., Array]
    shapes: list[tuple[int, ...]]


CASES = {
    **{
        f"mvn_{'x'.join(map(str, shape))}": Case(kiln_mvn, opencv_mvn, numpy_mvn, [shape])
        for shape in [(8, 64, 112, 112), (16, 256, 28, 28), (32, 512, 7, 7), (1, 3, 720, 1280)]
    },
    **{
        f"gemm_{m}x{n}x{k}": Case(kiln_gemm, clblast_gemm, np.matmul, [(m, k), (k, n)])
        for m, n, k in [(256, 256, 256), (1024, 1024, 1024), (3136, 64, 576), (16, 2048, 1024)]
    },
}


def timed(call: Call, expected: Array, trace: IO[str]) -> tuple[float, list[str]]:
    """The microseconds of a call's kernels, and their names."""
    np.testing.assert_allclose(call(), expected, atol=1e-4 * expected.std())
    LIBC.fflush(None)
    text = trace.read()
    starts, ends = (
        re.findall(rf"^(\d+) .* ndrange_kernel \| {status} .* name=(\w+)", text, re.MULTILINE)
        for status in ("running", "complete")
    )
    if not ends:
        raise RuntimeError("a call ran no kernel on PoCL")
    nanoseconds = sum(int(end) - int(start) for (start, _), (end, _) in zip(starts, ends, strict=True))
    return nanoseconds / 1e3, [name for _, name in ends]


def compare(name: str, case: Case, trace: IO[str]) -> None:
    """Prints each side's best call, of several made in turns."""
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in case.shapes]
    expected = case.reference(*(array.astype(np.float64) for array in inputs))
    calls = case.kiln(*inputs), case.peer(*inputs)
    rounds = [[timed(call, expected, trace) for call in calls] for _ in range(ROUNDS)]
    (own, _), (peer, kernels) = map(min, zip(*rounds, strict=True))
    print(f"{name:20}{own:9.0f}{peer:9.0f}{peer / own:13.2f}  {' '.join(kernels)}", flush=True)


def keep_freed_memory() -> None:
    """So that no kernel is charged for faulting in a buffer that was made for one call."""
    trim_threshold, most_mappings = -1, -4
    LIBC.mallopt(trim_threshold, 2**31 - 1)
    LIBC.mallopt(most_mappings, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, help="\n".join(CASES))
    names = parser.parse_args().cases
    keep_freed_memory()
    with tempfile.NamedTemporaryFile("r") as trace:
        os.environ.update(ENVIRONMENT, POCL_TRACING_OPT=trace.name)
        print(f"{'':20}  kiln us  peer us  peer / kiln  the peer's kernels")
        for name in names:
            compare(name, CASES[name], trace)


if __name__ == "__main__":
    main()
