"""Measures the tuner: what a short search gives up, and its pace beside Kernel Tuner's. See docs/tuning.md."""

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import kiln
from problems import Spec, for_cpu, spec_of

VARIED = [
    "act_dgelu",
    "act_tanh_transposed",
    "mvn_resnet_stem",
    "mvn_nhwc",
    "band_8x8",
    "softmax_short",
    "column_sum",
    "deconv_depthwise",
    "deconv_pix2pix",
    "wgrad_depthwise",
]


def compare_budgets(names: list[str], specs: list[Spec], device: str, budget: float) -> None:
    """Where the two winners differ, they are timed again in turns, so that neither search judges itself."""

    def search(seconds: float) -> list[kiln.Tuning]:
        tunings = kiln.tune(specs, device, lock="", budget_seconds=seconds)
        for name, tuning in zip(names, tunings, strict=True):
            print(f"{name:22} within {seconds:g} s: {tuning.summary}", flush=True)
        return tunings

    for name, spec, short, long in zip(names, specs, search(budget), search(10 * budget), strict=True):
        if not (short.best and long.best):
            continue
        if short.best.schedule == long.best.schedule:
            print(f"{name:22} the same schedule", flush=True)
            continue
        kernels = [kiln.compile(spec, device, trial.schedule) for trial in (short.best, long.best)]
        rounds = [[kernel.time() for kernel in kernels] for _ in range(2)]
        quick, patient = 1e6 * np.min(rounds, axis=0)
        print(f"{name:22} short {quick:.1f} us, long {patient:.1f} us: {quick / patient:.3f}", flush=True)


def kernel_tuner_seconds(sources: list[str], shape: list[int]) -> float:
    """Its search of kernels that map one f32 tensor to another. It is handed their text, and checks no result."""
    import kernel_tuner

    def found(pattern: str, source: str) -> str:
        return str(re.findall(pattern, source)[0])

    groups = [int(found(r"(\d+) work-groups of", source)) for source in sources]
    threads = [int(found(r"work-groups of (\d+) threads", source)) for source in sources]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        found(r"void (kiln_\w+)\(", sources[0]),
        lambda params: sources[params["candidate"]],
        lambda params: groups[params["candidate"]] * params["block_size_x"],
        [x, np.int64(0), np.empty_like(x), np.int64(0)],
        {"candidate": list(range(len(sources))), "block_size_x": sorted(set(threads))},
        restrictions=f"block_size_x == {threads}[candidate]",
        lang="OpenCL",
        quiet=True,
    )
    if sum(isinstance(result.get("time"), float) for result in results) != len(sources):
        raise RuntimeError("Kernel Tuner did not time every kernel")
    return time.perf_counter() - start


def compare_pace(device: str, shape: list[int]) -> None:
    def spec_for(function: str) -> Spec:
        return {"op": "activation", "params": {"act": function}, "tensors": {"x": {"dtype": "f32", "shape": shape}}}

    specs = [spec_for(function) for function in ("cos", "gelu", "softplus")]
    start = time.perf_counter()
    tunings = kiln.tune(specs, device, lock="", budget_seconds=1000)
    ours = time.perf_counter() - start
    count = sum(len(tuning.trials) for tuning in tunings)
    print(f"kiln: {count} candidates in {ours:.1f} s, {count / ours:.1f} a second", flush=True)
    sources = [
        [kiln.compile(spec, device, trial.schedule).source for trial in tuning.trials]
        for spec, tuning in zip(specs, tunings, strict=True)
    ]
    # A comment makes each text new to the driver's cache.
    theirs = sum(kernel_tuner_seconds([f"{source}// again\n" for source in group], shape) for group in sources)
    print(
        f"Kernel Tuner: {count} in {theirs:.1f} s, {count / theirs:.1f} a second; kiln's pace is {theirs / ours:.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["budgets", "pace"])
    parser.add_argument("device", help='for "pace", the first OpenCL device: opencl')
    parser.add_argument("--budget", type=float, default=10, help="of the short search, in seconds")
    parser.add_argument("--cases", nargs="+", default=VARIED)
    options = parser.parse_args()
    cases = {case["name"]: case for case in json.loads(Path(__file__).with_name("workloads.json").read_bytes())}
    with tempfile.TemporaryDirectory() as scratch:
        for cache in ("KILN_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"):
            os.environ[cache] = f"{scratch}/{cache}"
        if options.measure == "pace":
            compare_pace(options.device, [16, 1024, 1024])
        else:
            chosen = [for_cpu(cases[name]) if options.device == "cpu" else cases[name] for name in options.cases]
            compare_budgets(options.cases, list(map(spec_of, chosen)), options.device, options.budget)


if __name__ == "__main__":
    main()
