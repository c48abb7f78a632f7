"""What each command prints, and its exit status."""

import json

import numpy as np
import pytest

MVN = ["mvn", "--tensor", "x=f32[2,3,40]"]


def test_flags_set_parameters(command, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[[1.0, 2, 3]]]))
    np.save(tmp_path / "w.npy", np.array([[[1.0, 10, 100]]]))
    files = ["--in", "x=x.npy", "--in", "w=w.npy", "--out", "y=y.npy"]
    command("run", "--set", "stride=[2]", "deconv", "--set", "act=v => if v == 1 then 0 else -v", *files)
    assert np.load(tmp_path / "y.npy").tolist() == [[[0, -10, -102, -20, -203, -30, -300]]]


def test_no_library_is_loaded_from_the_current_folder(command, tmp_path):
    for name in ("libstdc++.so.6", "libtbb.so.12"):
        (tmp_path / name).write_text("no library")
    assert "cpu" in command("devices").stdout


@pytest.mark.parametrize(
    ("flags", "mark"),
    [
        ([], "kernel "),
        (["--target", "ptx", "--arch", "sm_80"], ".target sm_80"),
        (["--stage", "tensor"], "def mvn"),
        (["--target", "ptx", "--stage", "llvm"], "nvptx64"),
    ],
)
def test_emit_prints_a_stage(flags, mark, command):
    assert mark in command("emit", *MVN, *flags).stdout


def test_emit_writes_a_spec_that_replays_it(command, tmp_path):
    written = command("emit", *MVN, "--schedule", "vector_width=4", "-o", "new/dump").stdout.split()
    (source,) = [name for name in written if name.endswith(".cl")]
    (spec,) = [name for name in written if name.endswith(".json") and "launch" not in name]
    assert command("emit", spec).stdout == (tmp_path / source).read_text()


def test_files_as_other_programs_save_them(command, tmp_path):
    source = "def twice(x: T[N]) -> (y: T[N]) {\r\n  y[i] = 2 * x[i]\r\n}\r\n"
    (tmp_path / "TWICE.KILN").write_text(source, encoding="utf-8-sig")
    spec = {"file": "TWICE.KILN", "tensors": {"x": {"dtype": "f32", "shape": [64.0]}}}
    (tmp_path / "SPEC.JSON").write_text(json.dumps(spec), encoding="utf-8-sig")
    assert command("emit", "SPEC.JSON").stdout == command("emit", "TWICE.KILN", "--tensor", "x=f32[64]").stdout


def test_explain_shows_the_schedule_and_its_origin(command):
    assert "(default)" in command("explain", *MVN).stdout
    fixed = command("explain", *MVN, "--schedule", "vector_width=2").stdout
    assert "vector_width=2" in fixed
    assert "(spec)" in fixed


def test_check_passes_with_gaps_in_the_output(command, device, tmp_path):
    tensors = {"x": {"dtype": "f16", "shape": [2, 3, 41]}, "y": {"strides": [300, 90, 2], "offset": 3}}
    (tmp_path / "spec.json").write_text(json.dumps({"op": "mvn", "tensors": tensors}))
    assert "y: ok" in command("check", "spec.json", "--device", device).stdout


def test_check_fails_where_f32_loses_the_answer(command, tmp_path):
    (tmp_path / "cancel.kiln").write_text("def cancel(x: f32[N]) -> (y: f32[N]) { y[i] = sin(x[i] * 1e9) }")
    assert "y: WRONG" in command("check", "cancel.kiln", "--tensor", "x=f32[99]", status=1).stdout


def test_bench_prints_a_line_for_each_spec(command, tmp_path):
    specs = [{"op": op, "tensors": {"x": {"dtype": "f32", "shape": [4, 5, 6]}}} for op in ("mvn", "matrix_band")]
    (tmp_path / "specs.json").write_text(json.dumps(specs))
    rows = [json.loads(line) for line in command("bench", "specs.json", "--json").stdout.splitlines()]
    assert [row["op"] for row in rows] == ["mvn", "matrix_band"]
    assert all(row["microseconds"] > 0 and row["compile_ms"] > 0 for row in rows)


def test_listings(command):
    assert {"deconv", "mvn", "matrix_band"} <= {line.split()[0] for line in command("ops").stdout.splitlines()}
    assert "out_pad" in command("ops", "deconv").stdout
    assert "cpu (default)" in command("devices", KILN_DEVICE="cpu").stdout


def test_the_cache_fills_and_is_cleared(command, tmp_path):
    cache = {"KILN_CACHE_DIR": str(tmp_path / "cache")}
    command("check", *MVN, **cache)
    assert " 0 entries" not in command("cache", **cache).stdout
    assert " 0 entries" in command("cache", "--clear", **cache).stdout


def test_it_runs_where_no_cache_can_be_made(command):
    nowhere = {"KILN_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": "/dev/null"}
    assert "y: ok" in command("check", *MVN, "--device", "cpu", **nowhere).stdout
    assert "not in use: it cannot be made" in command("cache", **nowhere).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Usage"),
        (["compile"], "compile"),
        (["emit"], "SPEC"),
        (["emit", "mvm"], "mvn"),
        (["emit", "missing.json"], "missing.json"),
        (["emit", *MVN, "--set", "eps"], "NAME=VALUE"),
        (["emit", *MVN, "--set", "eps=1", "--set", "eps=2"], "twice"),
        (["emit", *MVN, "--set", "esp=1"], "eps"),
        (["emit", *MVN, "--schedule", "vector_width=3"], "vector_width"),
        (["emit", *MVN, "--target", "metal"], "metal"),
        (["emit", *MVN, "--target", "ptx", "--arch", "sm_35"], "sm_35"),
        (["emit", "mvn", "--tensor", "x=f33[2]"], "f33"),
        (["check", *MVN, "--device", "cuda:99"], "cuda"),
        (["run", *MVN, "--out", "y=y.npy"], "--in x=FILE"),
        (
            ["run", *MVN, "--in", "x=x.npy", "--out", "y=y.npy"],
            "x.npy holds f64[2, 3, 4], but x is to be f32[2, 3, 40]",
        ),
        (["run", "mvn", "--in", "x=x.npy"], "--out y=FILE"),
        (["run", "mvn", "--in", "x=x.npy", "--out", "z=y.npy"], "not one of: y"),
        (["run", "mvn", "--in", "x=nowhere.npy", "--out", "y=y.npy"], "nowhere.npy: No such file"),
        (["run", "bad.kiln", "--in", "x=x.npy", "--out", "y=y.npy"], "bad.kiln:2:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_exits_with_2(arguments, cause, command, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 3, 4)))
    (tmp_path / "bad.kiln").write_text("def bad(x: T[A, B, C]) -> (y: T[C]) {\n  y[i] = x[0, 0, i + 1]\n}")
    result = command(*arguments, status=2)
    assert cause in result.stderr
    assert not result.stdout
    assert not (tmp_path / "y.npy").exists()
