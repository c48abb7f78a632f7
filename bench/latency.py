"""The host's time for one small call from Python, and for compiling it, beside NumPy, PyTorch, Triton and NVRTC."""

import statistics
import time
from collections.abc import Callable
from importlib import import_module
from itertools import count

import numpy as np
import torch

import kiln

SIZE = 1024
AXPB = kiln.define("def axpb(x: T[N]; b = 1) -> (y: T[N]) { y[i] = 2 * x[i] + b }")
FUSED = kiln.define("def fused(a: T[N], b: T[N], c: T[N]) -> (y: T[N]) { y[i] = max(a[i] * b[i] + c[i], 0) }")
NOVEL = count(time.time_ns() // 1000 % 8_000_000)  # Constants that no cache has seen.
Works = dict[str, Callable[[], object]]


def report(works: Works, batch: int = 200, rounds: int = 51) -> None:
    """They take turns, so that a drift in the machine's speed favours none."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(batch):
                work()
            times[name].append((time.perf_counter() - start) / batch)
    for name, samples in times.items():
        print(f"{name:36}{1e6 * statistics.median(samples):10.2f} us")


def numpy_calls() -> Works:
    a, b, c, y = np.random.default_rng(0).standard_normal((4, 1000), np.float32)
    np.testing.assert_allclose(FUSED(a, b, c), np.maximum(a * b + c, 0), atol=1e-6)
    return {
        "kiln, max(a * b + c, 0)": lambda: FUSED(a, b, c),
        "NumPy, the same": lambda: np.maximum(a * b + c, 0),
        "kiln, max(a * b + c, 0) with out=": lambda: FUSED(a, b, c, out=y),
        "NumPy, the same in place": lambda: np.maximum(np.add(np.multiply(a, b, y), c, y), 0, out=y),
    }


def compile_by_nvrtc(x: torch.Tensor, y: torch.Tensor) -> None:
    nvrtc = import_module("cupy_backends.cuda.libs.nvrtc")  # The bare library, without CuPy's headers and caches.
    body = f"int i = threadIdx.x; y[i] = 2 * x[i] + {next(NOVEL)};"
    source = f'extern "C" __global__ void axpb(const float* x, float* y) {{ {body} }}'
    program = nvrtc.createProgram(source, "axpb.cu", (), ())
    nvrtc.compileProgram(program, ("-arch=sm_{}{}".format(*torch.cuda.get_device_capability()),))
    module = import_module("cupy").cuda.Module()
    module.load(nvrtc.getCUBIN(program))
    module.get_function("axpb")((1,), (SIZE,), (x.data_ptr(), y.data_ptr()))


def main() -> None:
    x = torch.ones(SIZE, device="cuda" if torch.cuda.is_available() else "cpu")
    y = torch.empty_like(x)
    calls: Works = {
        "kiln, a call with out=": lambda: AXPB(x, out=y),
        "kiln, with a parameter too": lambda: AXPB(x, out=y, b=2),
        "kiln, allocating": lambda: AXPB(x),
        "PyTorch, a call with out=": lambda: torch.mul(x, 2, out=y),
    }
    compilations: Works = {"kiln, compile and call": lambda: AXPB(x, out=y, b=next(NOVEL))}
    if x.is_cuda:
        kernel = import_module("triton_kernel").axpb
        calls["Triton, a call"] = lambda: kernel[(1,)](x, y)
        compilations["NVRTC, compile and call"] = lambda: compile_by_nvrtc(x, y)
    report(numpy_calls())
    report(calls)
    report(compilations, batch=1, rounds=15)


if __name__ == "__main__":
    main()
