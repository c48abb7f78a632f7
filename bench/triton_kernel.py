"""The kernel that latency.py launches through Triton, which only a machine with a GPU has."""

# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def axpb(x: tl.tensor, y: tl.tensor) -> None:
    at = tl.arange(0, 1024)
    tl.store(y + at, 2 * tl.load(x + at) + 1)
