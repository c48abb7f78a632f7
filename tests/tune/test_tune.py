"""The tuner and its lock file. No test depends on which schedule is fastest."""

import json
import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

import kiln

ROOT = Path(__file__).resolve().parents[2]
SOURCE = "def f(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
FAULTY = {"KILN_WORKER": str(ROOT / "build/tests/tune/faulty_worker")}


def spec_of(size=5000, widths=(1, 4), **more):
    tensors = {"x": {"dtype": "f32", "shape": [size]}}
    return {"source": SOURCE, "tensors": tensors, "tune": {"space": {"vector_width": list(widths)}}, **more}


def width_of(trial):
    return trial.schedule[0]["vector_width"]


def entries_of(lock):
    return json.loads(lock.read_text())["entries"]


@pytest.fixture
def spec_file(tmp_path):
    def write(spec):
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        return "spec.json"

    return write


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The folder in which one spec has been tuned, with a report and results, and what came of it."""
    folder = tmp_path_factory.mktemp("tuned")
    files = dict(lock=folder / "kiln.lock.json", report=folder / "report.html", results=folder / "results.json")
    (tuning,) = kiln.tune(spec_of(), "cpu", budget_seconds=60, **files)
    return folder, tuning


@pytest.fixture
def lock(tuned, tmp_path):
    """A lock file in the test's folder, in which that spec has a vector width of 2, as no default has."""
    contents = json.loads((tuned[0] / "kiln.lock.json").read_text())
    (group,) = kiln.candidates(spec_of(schedule={"vector_width": 2}), "cpu")
    contents["entries"][0]["schedule"] = group[:1]
    (tmp_path / "kiln.lock.json").write_text(json.dumps(contents))
    return tmp_path / "kiln.lock.json"


def test_the_default_competes_with_the_whole_space(tuned):
    folder, tuning = tuned
    default, *others = tuning.trials
    assert default.schedule == [kiln.candidates(spec_of(), "cpu")[0][0]]
    assert {width_of(trial) for trial in others} == {1, 4}
    assert tuning.untried == 0
    assert tuning.best.microseconds <= default.microseconds
    assert [entry["schedule"] for entry in entries_of(folder / "kiln.lock.json")] == [tuning.best.schedule]


def test_schedules_with_the_same_code_are_tried_once():
    spec = spec_of(size=3, tune={"space": {"items": [1, 2, 4, 8], "vector_width": [1, 4]}})
    (tuning,) = kiln.tune(spec, "cpu", lock="", budget_seconds=60)
    codes = {re.sub("//.*", "", kiln.compile(spec, "cpu", trial.schedule).source) for trial in tuning.trials}
    assert 1 < len(codes) == len(tuning.trials) < 8
    assert tuning.untried == 0


def test_results_follow_the_published_t4_schema(tuned):
    import jsonschema

    folder, tuning = tuned
    schema = distribution("kernel_tuner").locate_file("kernel_tuner/schema/T4/1.0.0/results-schema.json")
    results = json.loads((folder / "results.json").read_text())
    jsonschema.validate(results, json.loads(schema.read_text()))
    assert [row["configuration"]["vector_width"] for row in results["results"]] == list(map(width_of, tuning.trials))


def test_the_report_stands_alone_and_shows_code_as_text(tuned):
    page = (tuned[0] / "report.html").read_text()
    assert "Time against vector_width" in page
    assert "void kiln_f" in page
    assert "&lt;" in page
    assert not any(mark in page for mark in ("<script", "src=", "href=", "url("))


def test_an_in_place_program_is_tuned_on_every_device(device):
    spec = spec_of(widths=[2], schedule={"threads": 1} if device in ("cpu", "opencl") else {})
    spec["tensors"]["y"] = {"same_as": "x"}
    (tuning,) = kiln.tune(spec, device, lock="", budget_seconds=2)
    assert tuning.status == "tuned"
    assert {trial.outcome for trial in tuning.trials} == {"correct"}


def test_right_candidates_pass_where_the_output_ends_in_zeros():
    source = "def f(x: f32[M, K]) -> (y: f32[M]) { y[m] = sum(k: x[m, k]) * max(2048 - m, 0) }"
    spec = {"source": source, "tensors": {"x": {"dtype": "f32", "shape": [4096, 1024]}}}
    (tuning,) = kiln.tune(spec | {"tune": {"space": {"vector_width": [1, 4]}}}, "cpu", lock="", budget_seconds=2)
    assert {trial.outcome for trial in tuning.trials} == {"correct"}


def test_bad_candidates_are_reported_and_survived(monkeypatch):
    faults = {
        "FAULT_AT_2": "y[i] = if i == 4321 then 0 else 2 * x[i]",
        "FAULT_AT_4": "crash",
        "FAULT_AT_8": "y[i] = sum(j < 1000000000000: sin(x[i] + j))",
        "FAULT_AT_16": "refuse",
    }
    for name, value in (FAULTY | faults).items():
        monkeypatch.setenv(name, value)
    (default, *_), *_ = kiln.candidates(spec_of(schedule={"vector_width": 1}), "cpu")
    spec = spec_of(widths=[2, 4, 8, 16], schedule=default)
    (tuning,) = kiln.tune(spec, "cpu", lock="", budget_seconds=120, timeout_seconds=3)
    outcomes = {width_of(trial): trial.outcome for trial in tuning.trials}
    assert outcomes == {1: "correct", 2: "wrong", 4: "crashed", 8: "timed_out", 16: "not_compiled"}
    assert width_of(tuning.best) == 1


def test_a_wrong_default_is_not_trusted(command, spec_file, tmp_path):
    spec = spec_file(spec_of(schedule={"vector_width": 1}))
    result = command("tune", spec, "--device", "cpu", status=1, FAULT_AT_1="y[i] = x[i]", **FAULTY)
    assert "y differs from the interpreter's" in result.stdout
    assert entries_of(tmp_path / "kiln.lock.json") == []


@pytest.mark.parametrize(
    ("space", "cause"),
    [({"vector_widht": [4]}, "did you mean vector_width"), ({"vector_width": [4, 3]}, "it can be 1, 2, 4, 8, 16")],
)
def test_a_bad_space_is_refused_before_any_timing(space, cause, command, spec_file, tmp_path):
    specs = spec_file([spec_of(), spec_of(tune={"space": space})])
    assert cause in command("tune", specs, status=2).stderr
    assert not (tmp_path / "kiln.lock.json").exists()


@pytest.mark.parametrize(
    ("spec", "origin", "used"),
    [
        (spec_of(), "(tuned, from kiln.lock.json)", True),
        (spec_of(source=SOURCE.replace("{", "{  # reworded\n")), "(tuned, from", True),
        (spec_of(size=7001), "(borrowed from the entry of kiln.lock.json for x=f32[5000]", True),
        (spec_of(schedule={"vector_width": 8}, tune={}), "(spec; kiln.lock.json has nothing that suits)", False),
        (spec_of(source=SOURCE.replace("def f", "def g")), "(default; kiln.lock.json has nothing", False),
    ],
)
def test_explain_says_where_the_schedule_came_from(spec, origin, used, lock, command, spec_file):
    explanation = command("explain", spec_file(spec), "--device", "cpu").stdout
    assert origin in explanation
    assert ("vector_width=2" in explanation) == used


def test_emit_and_the_apis_use_the_lock_file(lock, command, spec_file, monkeypatch):
    mark = "vector_width = 2"
    assert mark in command("emit", spec_file(spec_of()), "--target", "host").stdout
    assert mark not in command("emit", "spec.json", "--target", "host", "--lock", "").stdout
    assert mark not in kiln.compile(spec_of(), "cpu").source
    assert mark in kiln.compile(spec_of(), "cpu", lock=lock).source
    monkeypatch.setenv("KILN_LOCK", str(lock))
    kernel = kiln.compile(spec_of(size=7001), "cpu")
    assert mark in kernel.source
    assert (kernel(np.ones(7001, np.float32)) == 2).all()


def test_what_is_locked_is_tuned_again_only_by_force(lock):
    before = lock.read_text()
    assert kiln.tune(spec_of(), "cpu", lock=lock)[0].status == "locked"
    assert lock.read_text() == before
    (tuning,) = kiln.tune(spec_of(), "cpu", lock=lock, force=True, budget_seconds=0.1)
    assert width_of(tuning.trials[1]) == 2
    assert [entry["schedule"] for entry in entries_of(lock)] == [tuning.best.schedule]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-20], "invalid JSON"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (lambda text: text.replace('"family"', '"kin"'), "kin"),
        (lambda text: json.dumps(spec_of()), "version and entries"),
    ],
)
@pytest.mark.parametrize("verb", ["tune", "explain"])
def test_a_damaged_or_newer_lock_file_is_refused_and_kept(verb, change, cause, lock, command, spec_file):
    lock.write_text(text := change(lock.read_text()))
    message = command(verb, spec_file(spec_of(size=9)), status=2).stderr
    assert "kiln.lock.json" in message
    assert cause in message
    assert lock.read_text() == text


def test_writers_at_once_lose_no_entry(lock):
    contents = json.loads(lock.read_text())
    texts = [json.dumps(contents | {"entries": [contents["entries"][0] | {"program": f"{n:03}"}]}) for n in range(100)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda text: kiln._core.add_to_lock(str(lock), text), texts))
    programs = [entry["program"] for entry in entries_of(lock)]
    assert len(programs) == 101
    assert programs == sorted(programs)
    assert len(lock.read_text().splitlines()) == 101 + 2


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_best_so_far(spec_file, tmp_path):
    spec = spec_file(spec_of(widths=[8], schedule={"vector_width": 1}))
    hang = FAULTY | {"FAULT_AT_8": "y[i] = sum(j < 1000000000000: sin(x[i] + j))"}
    screen, terminal = pty.openpty()
    arguments = [ROOT / "build/kiln", "tune", spec, "--device", "cpu", "--timeout", "100", "--budget", "100"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | hang, stdout=subprocess.PIPE, stderr=terminal
    ) as run:
        os.close(terminal)
        shown = b""
        while b"1 tried, best" not in shown:
            shown += os.read(screen, 256)
        run.send_signal(signal.SIGINT)
        assert b"the best so far" in run.communicate(timeout=60)[0]
    os.close(screen)
    assert run.returncode == 1
    assert [entry["schedule"][0]["vector_width"] for entry in entries_of(tmp_path / "kiln.lock.json")] == [1]


def test_a_dask_cluster_fills_one_lock_file(lock):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        specs = [spec_of(size) for size in (100, 5000, 300)]
        tunings = kiln.tune(specs, "cpu", lock=lock, budget_seconds=0.5, executor=client.get_executor())
    assert [tuning.status for tuning in tunings] == ["tuned", "locked", "tuned"]
    assert [entry["tensors"]["x"] for entry in entries_of(lock)] == ["f32[100]", "f32[300]", "f32[5000]"]


@pytest.mark.parametrize("example", sorted((ROOT / "examples/tune").glob("*.json")), ids=lambda path: path.stem)
def test_each_example_has_schedules_at_its_widths(example):
    for width in (1, 4, 8):
        spec = json.loads(example.read_text().partition("\n")[2]) | {"schedule": {"vector_width": width}}
        assert width in spec["tune"]["space"]["vector_width"]
        assert all(group[0]["vector_width"] == width for group in kiln.candidates(spec, "cpu"))
