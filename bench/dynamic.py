"""Times kernels with a run-time size on one core of the host, as multiples of the static kernels for the same sizes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import kiln

ROUNDS = 50
SCALES = (1 / 3, 1, 7 / 3)


@dataclass
class Case:
    op: str
    size: str
    typical: int
    shapes: Callable[[int], dict[str, tuple[int, ...]]]
    params: dict[str, Any] = field(default_factory=dict)

    def spec(self, size: int) -> dict[str, Any]:
        tensors = {name: {"dtype": "f32", "shape": shape} for name, shape in self.shapes(size).items()}
        return {"op": self.op, "params": self.params, "tensors": tensors}


CASES = [
    Case("softmax", "B", 512, lambda n: {"x": (n, 1000)}),
    Case("mvn", "N", 16, lambda n: {"x": (n, 64, 28, 28)}),
    Case("max_pool", "N", 8, lambda n: {"x": (n, 64, 56, 56)}, {"filter": 3, "stride": 2, "pad": 1}),
    Case("conv", "N", 8, lambda n: {"x": (n, 64, 28, 28), "w": (64, 64, 3, 3)}, {"pad": 1}),
    Case("deconv", "N", 16, lambda n: {"x": (n, 64, 16, 16), "w": (64, 32, 4, 4)}, {"stride": 2, "pad": 1}),
    Case("conv_weight_grad", "N", 8, lambda n: {"x": (n, 64, 30, 30), "dy": (n, 64, 28, 28)}, {"filter": [3, 3]}),
    Case("matmul", "M", 512, lambda n: {"a": (n, 512), "b": (512, 512)}),
    Case("softmax", "D", 1000, lambda n: {"x": (512, n)}),
    Case("mvn", "S", 56, lambda n: {"x": (4, 64, n, n)}),
    Case("conv", "H", 56, lambda n: {"x": (2, 64, n, n), "w": (64, 64, 3, 3)}, {"pad": 1}),
]


def slowdown(dynamic: kiln.Kernel, case: Case, size: int) -> float:
    """The two take turns, and each counts with the least processor time that it needed."""
    inputs = [np.random.default_rng(0).random(shape, np.float32) for shape in case.shapes(size).values()]
    static = kiln.compile(case.spec(size), "cpu")
    output = static(*inputs)

    def seconds(kernel: kiln.Kernel) -> float:
        start = time.thread_time()
        kernel(*inputs, out=output)
        return time.thread_time() - start

    rounds = np.array([(seconds(dynamic), seconds(static)) for _ in range(ROUNDS)])
    return float(rounds[:, 0].min() / rounds[:, 1].min())


def main() -> None:
    os.environ["KILN_THREADS"] = "1"
    print("| Operation | Dynamic | Typical input | A third of it | Typical | 2.3 times it |")
    print("| --- " * 6 + "|")
    for case in CASES:
        dynamic = kiln.compile(case.spec(case.typical) | {"dynamic": [case.size]}, "cpu")
        ratios = [f"{slowdown(dynamic, case, round(case.typical * scale)):.2f}" for scale in SCALES]
        shape = list(next(iter(case.shapes(case.typical).values())))
        print(f"| `{case.op}` | `{case.size}` | `{shape}` | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
