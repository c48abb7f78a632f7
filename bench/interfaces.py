"""Times each workload, with its default schedule, through the command line, C++, C and Python.

The three languages call an op as a program would, so their times include the host's: a pass makes calls for some
milliseconds and waits for the last, and the best pass counts. The command line's is the time that `kiln bench` gives,
of the device alone. On a GPU all four rotate through more tensors than its cache holds.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import kiln
from cases import Case, Spec, cases_of
from problems import problem_of, spec_of
from timers import ROTATION_BYTES

Times = dict[str, float]  # microseconds, by interface

BUILD = Path(kiln.__file__).parents[2]
INTERFACES = ("command line", "C++", "C", "Python")
MOST_SETS = 64
PASS_SECONDS = 3e-3
PASSES = 7


def call_microseconds(calls: list[Callable[[], object]], wait: Callable[[], object]) -> float:
    def one_pass(rounds: int) -> float:
        start = time.perf_counter()
        for call in calls * rounds:
            call()
        wait()
        return (time.perf_counter() - start) / (rounds * len(calls))

    one_pass(1)
    rounds = int(PASS_SECONDS / one_pass(1) / len(calls)) + 1
    return 1e6 * min(one_pass(rounds) for _ in range(PASSES))


def through_python(case: Case, spec: Spec, device: str) -> float:
    kernel = kiln.compile(spec, device)
    if not device.startswith(("cpu", "cuda")):
        return 1e6 * kernel.time()  # No array library has OpenCL's memory, so a call would time copies.
    op = kiln.Operation({key: spec[key] for key in ("op", "source", "grad") if key in spec})
    keywords = spec.get("params", {}) | ({"precision": "tf32"} if spec["precision"] == "tf32" else {})
    problem, on_gpu = problem_of(case, device), device != "cpu"
    calls: list[Callable[[], object]] = []
    size = 0
    while not calls or (on_gpu and size < ROTATION_BYTES and len(calls) < MOST_SETS):
        inputs = problem.make_inputs()
        outputs = kernel.run(list(inputs.values()), ())
        size += sum(tensor.nbytes for tensor in (*inputs.values(), *outputs))
        calls.append(partial(op, **inputs, out=tuple(outputs), **keywords))
    return call_microseconds(calls, torch.cuda.synchronize if on_gpu else lambda: None)


def through_programs(specs: list[Spec], device: str) -> list[Times]:
    def lines(program: str, *arguments: str) -> list[Times]:
        run = subprocess.run([BUILD / program, *arguments], check=True, stdout=subprocess.PIPE)
        return [json.loads(line) for line in run.stdout.splitlines()]

    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(specs, file)
        file.flush()
        commands = lines("kiln", "bench", file.name, "--device", device, "--json")
        calls = lines("kiln_calls_bench", file.name, device)
    return [{"command line": line["microseconds"]} | times for line, times in zip(commands, calls, strict=True)]


def print_row(label: str, cells: Times, digits: int) -> None:
    print(f"{label:34}", *(f"{cells[name]:13.{digits}f}" for name in INTERFACES), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    parser.add_argument("device", help="cuda, opencl or cpu, on which the cases are cut to an eighth")
    options = parser.parse_args()
    cases = cases_of(options.device, options.workloads)
    specs = [spec_of(case) for case in cases]
    with ThreadPoolExecutor() as threads:  # Fills the caches on disk.
        list(threads.map(partial(kiln.compile, device=options.device), specs))

    rows = through_programs(specs, options.device)
    print(f"{'microseconds on ' + options.device:34}", *(f"{name:>13}" for name in INTERFACES))
    for case, spec, row in zip(cases, specs, rows, strict=True):
        row["Python"] = through_python(case, spec, options.device)
        print_row(case["name"], row, 1)
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in INTERFACES}
    print_row("geometric mean", means, 1)
    print_row("relative to C++", {name: mean / means["C++"] for name, mean in means.items()}, 3)


if __name__ == "__main__":
    main()
