"""The benchmark's bookkeeping, on cases too small to be worth timing."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BAND = {"family": "band", "dtype": "f32", "shape": [16, 9, 11], "lower": 1, "upper": 2}


def test_a_failing_case_costs_no_other(tmp_path):
    cases = [BAND | {"name": "refused", "shape": [8] + [1] * 16}, BAND | {"name": "sound"}]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    earlier = {"cases": [{"name": "sound", "pytorch": 30.0, "inductor": 20.0, "peer_error": 0.0}]}
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    flags = ["--device", "cpu", "--peers", "earlier.json", "--candidates", "2", "--json", "results.json"]
    run = subprocess.run(
        [sys.executable, ROOT / "bench/run.py", "cases.json", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert "NOT timed in this run" in run.stdout, run.stderr
    refused, sound = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert refused["failures"]
    assert not refused["accurate"]
    assert sound["speedup"] == 20 / sound["kiln"]
    assert [candidate["accurate"] for candidate in sound["candidates"]] == [True, True]
