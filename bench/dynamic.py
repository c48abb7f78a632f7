"""Times kernels with a run-time size, as multiples of the static kernels for the same sizes.

It uses a CUDA device if there is one, and else one core of the host.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

import kiln
from timers import cuda_seconds

ROUNDS = 50
SCALES = (1 / 3, 1, 7 / 3)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# A GPU takes that many times the batch, so that its tensors outgrow its caches, and 16 bits for its tensor cores.
BATCH, DTYPE, ELEMENT = (64, "bf16", torch.bfloat16) if DEVICE == "cuda" else (1, "f32", torch.float32)


@dataclass
class Case:
    op: str
    size: str
    typical: int
    shapes: Callable[[int], dict[str, tuple[int, ...]]]
    params: dict[str, Any] = field(default_factory=dict)

    def spec(self, size: int) -> dict[str, Any]:
        tensors = {name: {"dtype": DTYPE, "shape": shape} for name, shape in self.shapes(size).items()}
        return {"op": self.op, "params": self.params, "tensors": tensors}


CASES = [
    Case("softmax", "B", 512 * BATCH, lambda n: {"x": (n, 1000)}),
    Case("mvn", "N", 16 * BATCH, lambda n: {"x": (n, 64, 28, 28)}),
    Case("max_pool", "N", 8 * BATCH, lambda n: {"x": (n, 64, 56, 56)}, {"filter": 3, "stride": 2, "pad": 1}),
    Case("conv", "N", 8 * BATCH, lambda n: {"x": (n, 64, 28, 28), "w": (64, 64, 3, 3)}, {"pad": 1}),
    Case("deconv", "N", 16 * BATCH, lambda n: {"x": (n, 64, 16, 16), "w": (64, 32, 4, 4)}, {"stride": 2, "pad": 1}),
    Case("conv_weight_grad", "N", 8 * BATCH, lambda n: {"x": (n, 64, 30, 30), "dy": (n, 64, 28, 28)}, {"filter": 3}),
    Case("matmul", "M", 512 * BATCH, lambda n: {"a": (n, 512), "b": (512, 512)}),
    Case("softmax", "D", 1000, lambda n: {"x": (512 * BATCH, n)}),
    Case("mvn", "S", 56, lambda n: {"x": (4 * BATCH, 64, n, n)}),
    Case("conv", "H", 56, lambda n: {"x": (2 * BATCH, 64, n, n), "w": (64, 64, 3, 3)}, {"pad": 1}),
]


def slowdown(dynamic: kiln.Kernel, case: Case, size: int) -> float:
    """The two take turns, and each counts with the least time that it needed: on the host, processor time."""
    inputs = [torch.rand(shape, dtype=ELEMENT, device=DEVICE) for shape in case.shapes(size).values()]
    static = kiln.compile(case.spec(size), DEVICE)
    output = static(*inputs)

    def seconds(kernel: kiln.Kernel) -> float:
        if DEVICE == "cuda":
            return cuda_seconds(kernel, [inputs] * 4)
        start = time.thread_time()
        kernel(*inputs, out=output)
        return time.thread_time() - start

    rounds = [(seconds(dynamic), seconds(static)) for _ in range(1 if DEVICE == "cuda" else ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return float(ours / theirs)


def main() -> None:
    os.environ["KILN_THREADS"] = "1"
    print("| Operation | Dynamic | Typical input | A third of it | Typical | 2.3 times it |")
    print("| --- " * 6 + "|")
    for case in CASES:
        dynamic = kiln.compile(case.spec(case.typical) | {"dynamic": [case.size]}, DEVICE)
        ratios = [f"{slowdown(dynamic, case, round(case.typical * scale)):.2f}" for scale in SCALES]
        shape = list(next(iter(case.shapes(case.typical).values())))
        print(f"| `{case.op}` | `{case.size}` | `{shape}` | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
