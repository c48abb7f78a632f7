"""Measures the tuner: what a short search gives up, and its pace beside Kernel Tuner's. See docs/tuning.md."""

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import kiln
from cases import Spec, cases_of
from cold import from_cold
from problems import spec_of

CLOSE = 1.02
PACE_SHAPE = [16, 1024, 1024]
PACE_SPACES = {
    "cpu": {"vector_width": [2, 4, 8, 16], "items": [1, 2, 4, 8, 16], "prefetch": [24, 48], "stores": [1, 2]},
    "gpu": {"vector_width": [1, 2, 4, 8], "items": [1, 2, 4, 8], "threads": [64, 128, 256, 512, 1024]},
}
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


def loss(spec: Spec, device: str, short: kiln.Trial, long: kiln.Tuning) -> float:
    """The time of the short search's winner, as a multiple of the long one's.

    The long search's own times favour its winner. Unless they are close even so, the two are timed again in turns.
    """
    assert long.best and long.best.microseconds
    for trial in long.trials:
        if trial.schedule == short.schedule and trial.microseconds:
            ratio = trial.microseconds / long.best.microseconds
            if ratio <= CLOSE:
                return ratio
    kernels = [kiln.compile(spec, device, trial.schedule) for trial in (short, long.best)]
    quick, patient = np.min([[kernel.time() for kernel in kernels] for _ in range(3)], axis=0)
    return float(quick / patient)


def compare_budgets(names: list[str], specs: list[Spec], device: str, budget: float) -> None:
    """Each long search follows the short one, and so gets the kernels of that one without compiling them."""
    budgets = (budget, 10 * budget)
    both = [spec | {"tune": {"budget_seconds": seconds}} for spec in specs for seconds in budgets]
    tunings = kiln.tune(both, device, lock="")
    for name, spec, short, long in zip(names, specs, tunings[::2], tunings[1::2], strict=True):
        for seconds, tuning in zip(budgets, (short, long), strict=True):
            print(f"{name:22} within {seconds:g} s: {tuning.summary}", flush=True)
        if short.best and long.best:
            print(f"{name:22} short / long: {loss(spec, device, short.best, long):.3f}", flush=True)


def kernel_tuner_seconds(sources: list[str], kind: str) -> float:
    """Its search of kernels that map one f32 tensor to another. It is handed their text, and checks no result."""
    import kernel_tuner
    import pyopencl

    def found(pattern: str, source: str) -> str:
        return str(re.findall(pattern, source)[0])

    groups = [int(found(r"(\d+) work-groups of", source)) for source in sources]
    threads = [int(found(r"work-groups of (\d+) threads", source)) for source in sources]
    x = np.random.default_rng(0).standard_normal(PACE_SHAPE, np.float32)
    firsts = [platform.get_devices()[0] for platform in pyopencl.get_platforms()]
    kinds = ["gpu" if first.type & pyopencl.device_type.GPU else "cpu" for first in firsts]
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        found(r"void (kiln_\w+)\(", sources[0]),
        lambda params: sources[params["candidate"]],
        lambda params: groups[params["candidate"]] * params["block_size_x"],
        [x, np.int64(0), np.empty_like(x), np.int64(0)],
        {"candidate": list(range(len(sources))), "block_size_x": sorted(set(threads))},
        restrictions=f"block_size_x == {threads}[candidate]",
        lang="OpenCL",
        platform=kinds.index(kind),
        quiet=True,
    )
    if sum(isinstance(result.get("time"), float) for result in results) != len(sources):
        raise RuntimeError("Kernel Tuner did not time every kernel")
    return time.perf_counter() - start


def kiln_search(spec: Spec, device: str) -> tuple[float, list[str]]:
    """The seconds that it takes, and the text of every candidate."""
    start = time.perf_counter()
    (tuning,) = kiln.tune(spec, device, lock="", budget_seconds=1000)
    seconds = time.perf_counter() - start
    with ThreadPoolExecutor() as threads:
        return seconds, list(
            threads.map(lambda trial: kiln.compile(spec, device, trial.schedule).source, tuning.trials)
        )


def compare_pace(function: str, device: str) -> None:
    spec = {"op": "activation", "params": {"act": function}, "tensors": {"x": {"dtype": "f32", "shape": PACE_SHAPE}}}
    kind = "cpu" if kiln.candidates(spec, device)[0][0]["threads"] == 1 else "gpu"
    ours, sources = from_cold(kiln_search, spec | {"tune": {"space": PACE_SPACES[kind]}}, device)
    theirs = from_cold(kernel_tuner_seconds, sources, kind)
    print(
        f"{function:10}{len(sources)} candidates: kiln {ours:.1f} s, Kernel Tuner {theirs:.1f} s: {theirs / ours:.2f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["budgets", "pace"])
    parser.add_argument("device", help='for "pace", the first OpenCL device of its kind, such as opencl:0')
    parser.add_argument("--budget", type=float, default=10, help="of the short search, in seconds")
    parser.add_argument("--cases", nargs="+", default=VARIED)
    parser.add_argument("--function", default="gelu", help='the activation that "pace" tunes')
    options = parser.parse_args()
    if options.measure == "pace":
        compare_pace(options.function, options.device)
        return
    specs = {case["name"]: spec_of(case) for case in cases_of(options.device) if case["name"] in options.cases}
    from_cold(compare_budgets, options.cases, [specs[name] for name in options.cases], options.device, options.budget)


if __name__ == "__main__":
    main()
