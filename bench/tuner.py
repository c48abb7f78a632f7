"""Measures the tuner: what a short search gives up, and its pace beside Kernel Tuner's. See docs/tuning.md."""

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path
from statistics import median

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
    """The default and both winners are timed again in turns, so that neither search judges itself."""
    short = kiln.tune(specs, device, lock="", budget_seconds=budget)
    for name, tuning in zip(names, short, strict=True):
        print(f"{name:22} {tuning.summary}", flush=True)
    long = kiln.tune(specs, device, lock="", budget_seconds=10 * budget)
    print(f"{'case':22} {'default':>9} {'short':>9} {'long':>9} short/long  tried", flush=True)
    for name, spec, brief, patient in zip(names, specs, short, long, strict=True):
        if not (brief.best and patient.best):
            print(f"{name:22} {patient.summary}")
            continue
        schedules = [json.dumps(trial.schedule) for trial in (brief.trials[0], brief.best, patient.best)]
        kernels = {schedule: kiln.compile(spec, device, json.loads(schedule)) for schedule in schedules}
        rounds = [{schedule: kernel.time() for schedule, kernel in kernels.items()} for _ in range(3)]
        default, quick, slow = (1e6 * median(times[schedule] for times in rounds) for schedule in schedules)
        tried = f"{len(brief.trials)} and {len(patient.trials)} of {len(patient.trials) + patient.untried}"
        print(f"{name:22} {default:9.1f} {quick:9.1f} {slow:9.1f} {quick / slow:10.3f}  {tried}", flush=True)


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

    specs = [spec_for(function) for function in ("cos", "gelu", "softplus", "tanh")]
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
