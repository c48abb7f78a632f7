"""Times compiling each workload in a process with empty caches, and loading it from the disk's cache in another."""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import kiln


def milliseconds(specs: list[dict[str, Any]], device: str) -> list[float]:
    """Until each kernel is loaded and ready to launch, once the device is open."""
    kiln.compile({"op": "activation", "tensors": {"x": {"dtype": "f32", "shape": [1]}}}, device)
    times = []
    for spec in specs:
        start = time.perf_counter()
        kernel = kiln.compile(spec, device, lock="")
        times.append(1e3 * (time.perf_counter() - start))
        del kernel
    return times


def in_new_process(specs: list[dict[str, Any]], device: str) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(milliseconds, specs, device).result()


def main() -> None:
    from cases import for_cpu  # These load PyTorch, which the other processes can do without.
    from problems import spec_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    device = parser.parse_args().device
    cases = json.loads(Path(__file__).with_name("workloads.json").read_bytes())
    specs = [spec_of(for_cpu(case) if device == "cpu" else case) for case in cases]
    with tempfile.TemporaryDirectory() as scratch:
        for cache in ("KILN_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[cache] = f"{scratch}/{cache}"
        cold, stored = in_new_process(specs, device), in_new_process(specs, device)
    rows = sorted(zip(cold, stored, (case["name"] for case in cases), strict=True))
    rows += [(statistics.median(cold), statistics.median(stored), "median"), (max(cold), max(stored), "worst")]
    for compiled, loaded, name in rows:
        print(f"{name:22}{compiled:8.1f} ms cold{loaded:8.2f} ms from disk")


if __name__ == "__main__":
    main()
