"""The code samples of README.md and docs/, page by page and in order, in a folder that looks like the checkout.

A block whose first line is a comment with a file's name is saved under that name. Commands of the build, the tests
and the benchmarks take minutes, so only the scripts that they name are checked.
"""

import doctest
import functools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kiln
from oracles import random

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUNING_SECONDS = 0.3
UNTAGGED = {"def ": "kiln", "fn ": "kiln", "# ": "kiln", "$ ": "console"}
RUNNABLE = re.compile(r"(export|kiln|build/kiln|c\+\+) |\./\w+$")
# What the samples take for granted.
SPEC = {
    "op": "deconv",
    "params": {"stride": 2},
    "tensors": {"x": {"dtype": "f32", "shape": [1, 2, 5, 5]}, "w": {"dtype": "f32", "shape": [2, 3, 4, 4]}},
}
ARRAYS = dict(x=random(1, 2, 5, 5), w=random(2, 3, 4, 4), bias=random(3), image=random(9, 9, 3), result=random(9, 9, 3))
CPP_FRAGMENT = """#include <kiln/kiln.hpp>
void sample(kiln::TensorView x, kiln::TensorView w, kiln::TensorView bias, kiln::TensorView y,
            kiln::MemoryView workspace) {{
{}}}"""


def samples(page):
    for tag, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        yield tag or next((kind for start, kind in UNTAGGED.items() if text.startswith(start)), "text"), text


class Reader:
    """Tries the samples of one page. There is a method for each language."""

    def __init__(self, folder):
        self.folder = folder
        self.names = {"kiln": kiln, "Path": Path} | {name: array.copy() for name, array in ARRAYS.items()}
        for name in ("examples", "include"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "blur.kiln").symlink_to(ROOT / "examples/blur.kiln")
        for name in ("x", "w"):
            np.save(folder / name, ARRAYS[name])
        for name in ("up.json", "mvn.json"):
            (folder / name).write_text(json.dumps(SPEC))

        (folder / "build").mkdir()
        for library in ROOT.glob("build/libkiln.so*"):
            (folder / "build" / library.name).symlink_to(library)
        impatient = folder / "build/kiln"
        impatient.write_text(f"""#!/bin/sh
            case "$*" in tune*--budget*) ;; tune*) set -- "$@" --budget {TUNING_SECONDS} ;; esac
            exec {ROOT}/build/kiln "$@"
        """)
        impatient.chmod(0o755)

    def run(self, script):
        environment = os.environ | {"PATH": f"{self.folder}/build:{os.environ['PATH']}"}
        result = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, script + result.stdout + result.stderr
        return result.stdout

    def text(self, text):
        self.sh(text, runs=False)

    def sh(self, text, runs=True):
        for script in re.findall(r"(?<![\w/])(?:scripts|bench|tests)/[\w/.-]+", text):
            assert (ROOT / script).exists()
        commands = text.replace("\\\n", "").splitlines()
        self.run("\n".join(command for command in commands if runs and RUNNABLE.match(command)))

    def console(self, text):
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            printed = self.run(command)
            assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed

    def kiln(self, text):
        """Every def is compiled with 4 for each size, and every fn as an activation."""
        Path("sample.kiln").write_text(text)
        self.names["source"] = text
        for name, inputs in re.findall(r"^def (\w+)\(([^;)]*)", text, re.MULTILINE):
            tensors = {
                tensor: {"dtype": "f32", "shape": [int(size) if size.isdigit() else 4 for size in shape.split(", ")]}
                for tensor, shape in re.findall(r"(\w+): \w+\[(.*?)\]", inputs)
            }
            kiln.compile({"source": text, "op": name, "tensors": tensors}, "cpu")
        for name, arguments in re.findall(r"^fn (\w+)\((.*?)\)", text, re.MULTILINE):
            act = f"v => {name}({', '.join('v' for _ in arguments.split(','))})"
            self.run(f"kiln check sample.kiln --op activation --set 'act={act}' --tensor 'x=f32[4]' --grad x")

    def json(self, text):
        is_one_key = text.startswith('"')
        Path("sample.json").write_text(json.dumps(SPEC | json.loads(f"{{{text}}}")) if is_one_key else text)
        self.run("kiln emit sample.json --stage tensor")

    def python(self, text):
        code = compile(text, "<sample>", "exec")
        if "tcp://" not in text:  # That one needs a cluster.
            exec(code, self.names)

    def cpp(self, text):
        if "int main(" not in text:  # A whole program is built by a later sample.
            Path("sample.cpp").write_text(CPP_FRAGMENT.format(re.sub(r"#include.*", "", text)))
            self.run("c++ -std=c++20 -fsyntax-only -Iinclude sample.cpp")

    def c(self, text):
        Path("sample.c").write_text(text)
        self.run("cc -std=c99 -fsyntax-only -Iinclude sample.c")


@pytest.mark.parametrize("page", [page for page in PAGES if any(samples(page))], ids=lambda page: page.name)
def test_the_samples_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    monkeypatch.setattr(kiln, "tune", functools.partial(kiln.tune, budget_seconds=TUNING_SECONDS))
    reader = Reader(tmp_path)
    for language, text in samples(page):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text)
        getattr(reader, language)(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
