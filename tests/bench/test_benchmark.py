"""The benchmark's bookkeeping, on cases too small to be worth timing."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BAND = {"family": "band", "dtype": "f32", "shape": [16, 9, 11], "lower": 1, "upper": 2}


def run_script(folder, script, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "bench" / script, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")},
        capture_output=True,
        text=True,
    )


def run_benchmark(folder, cases, *flags):
    (folder / "cases.json").write_text(json.dumps(cases))
    run = run_script(folder, "run.py", "cases.json", "--device", "cpu", "--json", "results.json", *flags)
    assert (folder / "results.json").exists(), run.stderr
    return run, json.loads((folder / "results.json").read_text())["cases"]


def test_a_failing_case_costs_no_other(tmp_path):
    cases = [BAND | {"name": "refused", "shape": [8] + [1] * 16}, BAND | {"name": "sound"}]
    earlier = {"cases": [{"name": "sound", "pytorch": 30.0, "inductor": 20.0, "peer_error": 0.0}]}
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    run, (refused, sound) = run_benchmark(tmp_path, cases, "--peers", "earlier.json", "--candidates", "2")
    assert run.returncode == 1
    assert "NOT timed in this run" in run.stdout, run.stderr
    assert refused["failures"]
    assert not refused["accurate"]
    assert sound["speedup"] == 20 / sound["kiln"]
    assert [candidate["accurate"] for candidate in sound["candidates"]] == [True, True]


def test_tuned_schedules_are_timed_beside_the_defaults(tmp_path):
    run, (row,) = run_benchmark(tmp_path, [BAND | {"name": "sound"}], "--peers", "none", "--tune", "0.2")
    assert run.returncode == 0, run.stderr
    assert row["accurate"]
    assert row["tuned"]["accurate"]


def test_cases_that_are_compiled_in_parallel_keep_their_order(tmp_path):
    cases = [BAND | {"name": name, "lower": lower} for lower, name in enumerate("abc")]
    run, rows = run_benchmark(tmp_path, cases, "--peers", "none", "--parallel")
    assert run.returncode == 0, run.stderr
    assert [row["name"] for row in rows if row["accurate"] and "compile_ms" not in row] == ["a", "b", "c"]


def test_a_case_is_timed_through_every_interface(tmp_path):
    affine = {"across_channels": False, "variance": True, "affine": True, "slope": 1}
    (tmp_path / "cases.json").write_text(
        json.dumps([BAND | affine | {"name": "sound", "family": "mvn", "shape": [8, 3, 4, 5]}])
    )
    run = run_script(tmp_path, "interfaces.py", "cases.json", "cpu")
    assert run.returncode == 0, run.stderr
    heading, sound, mean, relative = (line.split()[-4:] for line in run.stdout.splitlines())
    assert heading[1:] == ["C++", "C", "Python"]
    assert sound == mean
    assert relative[1] == "1.000"
