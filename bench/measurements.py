"""What is measured of one case. Each function runs in a worker, and gives some fields of the case's row."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.backends import cudnn

import kiln
from cases import DTYPES, Case, Function, Spec
from problems import problem_of
from timers import Rates, input_sets, measure_rates, microseconds
from workers import turn

Row = dict[str, Any]


def several(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


class Subject:
    """A case's inputs on the device, and its results in f64."""

    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(0)
        cudnn.deterministic = cudnn.benchmark = False
        self.problem = problem_of(case, device)
        self.inputs = list(self.problem.make_inputs().values())
        reference = self.problem.exact or self.problem.function
        wide = [x.double() if x.is_floating_point() else x for x in self.inputs]
        self.references = [y.double() for y in several(reference(*self.problem.peer_inputs(wide)))]
        self.output_bytes = sum(y.numel() for y in self.references) * DTYPES[case["dtype"]].itemsize
        self.sets = input_sets(self.problem, self.output_bytes, self.inputs)
        cudnn.allow_tf32 = case.get("tf32", False)

    def error(self, results: Tensor | Sequence[Tensor]) -> float:
        """That of the worst result, or NaN if any is."""
        pairs = zip(several(results), self.references, strict=True)
        return float(torch.stack([(y.to(exact) - exact).norm() / exact.norm() for y, exact in pairs]).max())


@lru_cache(maxsize=1)
def subject_from_json(case: str, device: str) -> Subject:
    return Subject(json.loads(case), device)


def subject_of(case: Case, device: str) -> Subject:
    return subject_from_json(json.dumps(case), device)


def of_device(device: str) -> Row:
    name = torch.cuda.get_device_name() if device == "cuda" else torch.backends.cpu.get_cpu_capability()
    versions = {"kiln": kiln.__version__, "torch": str(torch.__version__)}
    return {"device": f"{device} ({name})", "versions": versions, "rates": asdict(measure_rates(device))}


def of_floor(case: Case, device: str, rates: Rates) -> Row:
    subject = subject_of(case, device)
    return {"floor": rates.floor_microseconds(case, subject.problem, subject.inputs, subject.output_bytes)}


def of_eager_error(case: Case, device: str) -> Row:
    subject = subject_of(case, device)
    return {"peer_error": subject.error(subject.problem.function(*subject.problem.peer_inputs(subject.inputs)))}


@lru_cache(maxsize=1)
def inductor_from_json(case: str, device: str) -> Function:
    torch.compiler.reset()
    options: dict[str, Any] = {"coordinate_descent_tuning": device == "cuda"}
    return torch.compile(problem_of(json.loads(case), device).function, dynamic=False, options=options)


def inductor(case: Case, device: str) -> Function:
    return inductor_from_json(json.dumps(case), device)


def of_peers(case: Case, device: str) -> Row:
    subject = subject_of(case, device)
    cudnn.benchmark = True
    eager = [function for function in (subject.problem.function, subject.problem.dedicated) if function]
    sets = [subject.problem.peer_inputs(inputs) for inputs in subject.sets]
    row = {"pytorch": min(microseconds(function, sets) for function in eager)}
    compiled = inductor(case, device)
    start = time.perf_counter()
    result = compiled(*sets[0])
    row["inductor_compile_ms"] = 1e3 * (time.perf_counter() - start)
    return row | {"inductor": microseconds(compiled, sets), "peer_error": subject.error(result)}


def warm_inductor(case: Case, device: str, turns: Path) -> Row:
    """Compiles and tunes beside other processes, which take turns to time their kernels."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # every core has a process already
    from torch._inductor.runtime.benchmarking import benchmarker  # which reads that variable

    benchmark = benchmarker.benchmark

    def in_turn(*arguments: Any, **keywords: Any) -> Any:
        with turn(turns):
            return benchmark(*arguments, **keywords)

    problem = problem_of(case, device)
    inputs = problem.peer_inputs(list(problem.make_inputs().values()))
    # PyTorch remembers cuDNN's algorithms apart for each value of `deterministic`, so the later search starts afresh.
    cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = True, False, case.get("tf32", False)
    with patch.object(benchmarker, "benchmark", in_turn):
        inductor(case, device)(*inputs)
    return {}


@cache
def start_compiler(device: str) -> None:
    """Opens the device and starts LLVM, which a process does once, outside any case's compile time."""
    kiln.compile({"op": "activation", "tensors": {"x": {"dtype": "f32", "shape": [1]}}}, device)


def of_kiln(case: Case, device: str, spec: Spec, kiln_device: str, schedule: Any = None, lock: str = "") -> Row:
    subject = subject_of(case, device)
    start_compiler(kiln_device)
    start = time.perf_counter()
    kernel = kiln.compile(spec, kiln_device, schedule, lock)
    compile_ms = 1e3 * (time.perf_counter() - start)

    # OpenCL cannot see PyTorch's memory, so it gets copies, and is timed by kiln's own timer.
    shares_memory = kiln_device == device
    inputs = subject.inputs if shares_memory else [x.cpu() for x in subject.inputs]
    result = kernel(
        *inputs, out=[y.fill_(torch.nan if y.is_floating_point() else -1) for y in several(kernel(*inputs))]
    )
    error = subject.error(result)
    elapsed = microseconds(kernel, subject.sets) if shares_memory else 1e6 * kernel.time()
    return {"kiln": elapsed, "error": error, "compile_ms": compile_ms}


def of_candidates(spec: Spec, kiln_device: str, count: int) -> Row:
    """The first schedules, from the default on. Each of the others changes one fused group's."""
    groups = kiln.candidates(spec, kiln_device)
    default = [group[0] for group in groups]
    changes = [[[*default[:i], other, *default[i + 1 :]] for other in group[1:]] for i, group in enumerate(groups)]
    return {"schedules": [default, *filter(None, chain.from_iterable(zip_longest(*changes)))][:count]}


def warm_kiln(spec: Spec, kiln_device: str, schedule: Any = None, lock: str = "") -> Row:
    kiln.compile(spec, kiln_device, schedule, lock)
    return {}


def release_memory() -> Row:
    subject_from_json.cache_clear()
    torch.cuda.empty_cache()
    return {}
