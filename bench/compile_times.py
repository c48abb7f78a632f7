"""Times compiling each workload in a process with empty caches, and loading it from the disk's cache in another."""

import argparse
import statistics
import time
from typing import Any

import kiln
from cold import empty_caches, in_new_process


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


def main() -> None:
    from cases import cases_of  # These load PyTorch, which the other processes can do without.
    from problems import spec_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    device = parser.parse_args().device
    cases = cases_of(device)
    specs = [spec_of(case) for case in cases]
    with empty_caches():
        cold, stored = (in_new_process(milliseconds, specs, device) for _ in range(2))
    rows = sorted(zip(cold, stored, (case["name"] for case in cases), strict=True))
    rows += [(statistics.median(cold), statistics.median(stored), "median"), (max(cold), max(stored), "worst")]
    for compiled, loaded, name in rows:
        print(f"{name:22}{compiled:8.1f} ms cold{loaded:8.2f} ms from disk")


if __name__ == "__main__":
    main()
