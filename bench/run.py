"""Checks kiln's accuracy on the workloads, and times it beside PyTorch and torch.compile. See docs/benchmarks.md."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import kiln
import measurements
import report
from cases import WORKLOADS, Case, Spec, cases_of
from cold import move_caches
from problems import spec_of
from report import Row
from timers import Rates
from workers import Worker, in_parallel, turn

RESULTS_VERSION = 1
PEER_FIELDS = ("pytorch", "inductor", "peer_error")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="?", type=Path, default=WORKLOADS)
    add("-k", "--only", nargs="+", default=[], metavar="PART", help="a family, or a part of a case's name")
    add("--device", choices=["cuda", "cpu"], help="on a CPU the cases are cut to an eighth")
    add("--opencl", nargs="?", const="opencl", metavar="DEVICE", help="run kiln through OpenCL")
    add("--peers", default="now", metavar="now|none|FILE", help="time the peers, omit them, or read earlier results")
    add("--parallel", action="store_true", help="for a GPU: compile cases on all cores, and time them in turns")
    add("--candidates", type=int, default=0, metavar="N", help="also check and time each case's first N schedules")
    add("--schedule", type=json.loads, metavar="JSON", help="knobs to fix, such as '{\"vector_width\": 4}'")
    add("--lock", type=Path, metavar="FILE", help="also time the tuned schedules in this file")
    add("--tune", type=float, metavar="SECONDS", help="first tune each case that the lock file lacks, for this long")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one measurement (default: 60)")
    add("--json", type=Path, metavar="FILE", help="write the results here, after each case")
    options = parser.parse_args()
    options.device = options.device or ("cuda" if torch.cuda.device_count() else "cpu")
    options.kiln_device = options.opencl or options.device
    return options


def select_cases(options: argparse.Namespace) -> list[Case]:
    def matches(part: str, case: Case) -> bool:
        return part == case["family"] or part in case["name"]

    cases = cases_of(options.device, options.workloads)
    for part in options.only:
        if not any(matches(part, case) for case in cases):
            sys.exit(f"{options.workloads} has no family or case like {part!r}")
    return [case for case in cases if not options.only or any(matches(part, case) for part in options.only)]


def earlier_peers(source: str) -> dict[str, Row]:
    rows = [] if source in ("now", "none") else json.loads(Path(source).read_bytes())["cases"]
    return {row["name"]: {field: row[field] for field in PEER_FIELDS} for row in rows if "pytorch" in row}


def isolate(scratch: Path) -> None:
    """Sets up the workers' environment: empty caches, and an allocator that spares the peers page faults."""
    move_caches(scratch)
    os.environ.update(
        KILN_LOCK="",
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
        MALLOC_MMAP_MAX_="0",
        MALLOC_TRIM_THRESHOLD_="8000000000",
    )


class Session:
    def __init__(self, options: argparse.Namespace, worker: Worker, scratch: Path) -> None:
        self.options = options
        self.turns = scratch / "turns"
        self.worker = worker
        self.cases = select_cases(options)
        self.peers = earlier_peers(options.peers)
        fixed = {"schedule": options.schedule} if options.schedule else {}
        self.specs: dict[str, Spec] = {case["name"]: spec_of(case) | fixed for case in self.cases}
        self.schedules: dict[str, list[Any]] = {}

    def tune(self) -> None:
        specs, options = list(self.specs.values()), self.options
        tunings = kiln.tune(specs, options.kiln_device, lock=options.lock, budget_seconds=options.tune)
        for name, tuning in zip(self.specs, tunings, strict=True):
            print(f"{name:22} {tuning.summary}", flush=True)

    def compile_candidates(self) -> None:
        device, count = self.options.kiln_device, self.options.candidates
        for name, spec in self.specs.items():
            self.schedules[name] = self.worker(measurements.of_candidates, spec, device, count).get("schedules", [])
        # The defaults are left out, so that their compile times are cold.
        calls = [(spec, device, schedule) for name, spec in self.specs.items() for schedule in self.schedules[name][1:]]
        list(in_parallel(lambda worker, call: worker(measurements.warm_kiln, *call), calls, self.options.timeout))

    def measure(self, worker: Worker, case: Case, rates: Rates) -> Row:
        name, place = case["name"], (case, self.options.device)
        kiln_call = (measurements.of_kiln, *place, self.specs[name], self.options.kiln_device)
        floor = worker(measurements.of_floor, *place, rates)
        measure_peers = measurements.of_peers if self.options.peers == "now" else measurements.of_eager_error
        peers = self.peers.get(name) or worker(measure_peers, *place)
        default = worker(*kiln_call)

        row = {key: case[key] for key in ("name", "family", "dtype")} | floor | peers | default
        row.pop("failure", None)
        parts = {"reference": floor, "peers": peers, "kiln": default}
        row["failures"] = [f"{part}: {fields['failure']}" for part, fields in parts.items() if "failure" in fields]
        row["accurate"] = report.is_accurate(default, row)
        row["speedup"] = report.speedup(row, report.counted_time(row))

        def judged(found: Row) -> Row:
            kept = {key: value for key, value in found.items() if key != "compile_ms"}
            return kept | {"accurate": report.is_accurate(found, row)}

        for index, schedule in enumerate(self.schedules.get(name, [])):
            found = worker(*kiln_call, schedule) if index else default
            row.setdefault("candidates", []).append({"schedule": schedule, **judged(found)})
        if self.options.lock:
            row["tuned"] = judged(worker(*kiln_call, None, str(self.options.lock)))
        return row

    def measure_in_turn(self, worker: Worker, case: Case, rates: Rates) -> Row:
        """First compiles all that the case needs, while other cases are timed."""
        options = self.options
        if options.peers == "now":
            worker(measurements.warm_inductor, case, options.device, self.turns)
        for lock in {"", str(options.lock or "")}:
            worker(measurements.warm_kiln, self.specs[case["name"]], options.kiln_device, None, lock)
        with turn(self.turns):
            row = self.measure(worker, case, rates)
            worker(measurements.release_memory)
        return {key: value for key, value in row.items() if not key.endswith("compile_ms")}

    def rows(self, rates: Rates) -> Iterator[Row]:
        if self.options.parallel:
            return in_parallel(partial(self.measure_in_turn, rates=rates), self.cases, self.options.timeout)
        return (self.measure(self.worker, case, rates) for case in self.cases)

    def run(self) -> bool:
        machine = self.worker(measurements.of_device, self.options.device)
        if "failure" in machine:
            sys.exit(f"cannot use {self.options.device}: {machine['failure']}")
        rates = Rates(**machine["rates"])
        labels = {"now": "timed in this run", "none": "not timed"}
        peers = labels.get(self.options.peers, f"NOT timed in this run, but read from {self.options.peers}")
        results = {"version": RESULTS_VERSION, **machine, "kiln_device": self.options.kiln_device, "peers": peers}
        caption = f"{machine['device']}, copy rate {rates.bytes_per_s / 1e9:.0f} GB/s; microseconds; peers {peers}"
        if self.options.opencl:
            caption += f"; kiln on {self.options.opencl}, by its own timer"
        print(caption, report.HEADING, sep="\n", flush=True)

        rows: list[Row] = []
        for row in self.rows(rates):
            rows.append(row)
            print(report.case_text(row), flush=True)
            if self.options.json:
                whole = results | {"families": report.summarize(rows), "cases": rows}
                self.options.json.write_text(json.dumps(whole, indent=1))
        print("", report.summary_text(report.summarize(rows)), caption, sep="\n")
        return all(row["accurate"] and row.get("tuned", row)["accurate"] and not row["failures"] for row in rows)


def main() -> int:
    options = parse_arguments()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, Worker(options.timeout) as worker:
        if options.tune:
            options.lock = options.lock or Path(scratch, "kiln.lock.json")
        session = Session(options, worker, Path(scratch))
        if options.tune:
            isolate(Path(scratch, "tuning"))  # so that the compile times stay cold
            session.tune()
        isolate(Path(scratch))
        if options.candidates:
            session.compile_candidates()
        return 0 if session.run() else 1


if __name__ == "__main__":
    sys.exit(main())
