"""One timer for kiln and its peers on each kind of device, and the rates that give the floor."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cases import Case, Problem

InputSets = list[list[Tensor]]

ROTATION_BYTES = 256 << 20  # five times an H100's L2, so that no call finds its data cached
SLOW_SECONDS = 0.02  # a call that takes longer is timed only once more
SPINNING_SECONDS = 0.1
# An H100's sustained rates. Full-accuracy f32 can be had from three tf32 products.
H100_FLOPS_PER_S = {"f16": 790e12, "bf16": 790e12, "tf32": 395e12, "f32": 395e12 / 3, "f64": 62e12, "scalar": 62e12}


def input_sets(problem: Problem, output_bytes: int, first: list[Tensor]) -> InputSets:
    size = sum(x.nbytes for x in first) + output_bytes
    more = min(63, max(1, ROTATION_BYTES // size)) if first[0].is_cuda else 0
    return [first] + [list(problem.make_inputs().values()) for _ in range(more)]


def cuda_seconds(function: Callable[..., Any], sets: InputSets) -> float:
    """The median time of one call, from replays of a CUDA graph that visits every input set."""

    def timed(replays: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        graph.replay()  # hides the launch latency of the timed replays
        start.record()
        for _ in range(replays):
            graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / (replays * len(outputs))

    function(*sets[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [function(*inputs) for inputs in sets]  # kept, so that outputs rotate too
    once = timed(1)
    return once if once > SLOW_SECONDS else statistics.median(timed(4) for _ in range(9))


def cpu_seconds(function: Callable[..., Any], sets: InputSets) -> float:
    """The best of at least seven calls after a first one: other programs only ever add time.

    Short calls are repeated for longer than the idle threads of the library that ran before keep spinning.
    """

    def timed() -> float:
        start = time.perf_counter()
        function(*sets[0])
        return time.perf_counter() - start

    first = timed()
    times = [timed() for _ in range(1 if first > 50 * SLOW_SECONDS else 7)]
    end = time.perf_counter() + SPINNING_SECONDS - sum(times)
    while time.perf_counter() < end:
        times.append(timed())
    return min(times)


def microseconds(function: Callable[..., Any], sets: InputSets) -> float:
    return 1e6 * (cuda_seconds if sets[0][0].is_cuda else cpu_seconds)(function, sets)


@dataclass
class Rates:
    bytes_per_s: float
    flops_per_s: dict[str, float]

    def floor_microseconds(self, case: Case, problem: Problem, inputs: list[Tensor], output_bytes: int) -> float:
        moved = sum(x.nbytes for x in inputs) * problem.read_fraction + output_bytes
        unit = "scalar" if problem.scalar else "tf32" if case.get("tf32") else case["dtype"]
        return 1e6 * max(moved / self.bytes_per_s, problem.flops / self.flops_per_s[unit])


def measure_rates(device: str) -> Rates:
    source = torch.rand(1 << 26, device=device)
    bytes_per_s = 2e6 * source.nbytes / microseconds(torch.empty_like(source).copy_, [[source]])
    if source.is_cuda:
        return Rates(bytes_per_s, H100_FLOPS_PER_S)
    square = torch.randn(2048, 2048)
    blocked = square.to_mkldnn()
    product = min(
        microseconds(torch.mm, [[square, square]]), microseconds(torch.nn.functional.linear, [[blocked, blocked]])
    )
    f32 = 2e6 * 2048**3 / product
    return Rates(bytes_per_s, {"f32": f32, "scalar": f32, "f64": f32 / 2})
