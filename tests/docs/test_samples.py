"""The code samples of README.md and docs/, page by page and in order, in a folder that looks like the checkout.

A block whose first line is a comment with a file's name is saved under that name, for the samples that use it. Every
other sample runs, but for the commands in NOT_RUN. Of those, the scripts that they name must exist.
"""

import doctest
import functools
import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import kiln
from oracles import random

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUNING_SECONDS = 0.3
UNTAGGED = {"def ": "kiln", "fn ": "kiln", "# ": "kiln"}
# They install, build, test or benchmark, for minutes; or they need a GPU, or a driver that other tests try.
NOT_RUN = re.compile(r"^(scripts/|sudo |cmake |ninja )|pip install|bench/\w+\.py|fuzz_|--device (cuda|emulated)")
# What the samples take for granted.
ARRAYS = dict(x=random(1, 2, 5, 5), w=random(2, 3, 4, 4), bias=random(3), image=random(9, 9, 3), result=random(9, 9, 3))
SPEC = {
    "op": "deconv",
    "params": {"stride": 2, "pad": 1},
    "tensors": {name: {"dtype": "f32", "shape": ARRAYS[name].shape} for name in ("x", "w", "bias")},
    "tune": {"budget_seconds": TUNING_SECONDS},
}
# Gives a fragment the tensors and the workspace of a spec.
CPP_PROGRAM = """#include <kiln/kiln.hpp>
int main() {{
  const kiln::Kernel given = kiln::compile(kiln::Spec::load("{spec}"), kiln::Device::best());
  std::vector<kiln::Buffer> buffers;
  std::map<std::string, kiln::TensorView> views;
  for (const auto& tensors : {{given.inputs(), given.outputs()}}) {{
    for (const auto& [name, type, same_as] : tensors)
      views[name] = buffers.emplace_back(given.device(), type.storage_bytes()).view(type);
  }}
  const kiln::TensorView x = views["x"], w = views["w"], bias = views["bias"], y = views["y"];
  const kiln::Buffer workspace(given.device(), given.workspace_bytes());
  {fragment}
}}"""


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
        for name in ("x", "w", "bias"):
            np.save(folder / name, ARRAYS[name])
        for name in ("up.json", "mvn.json", "layers.json"):
            (folder / name).write_text(json.dumps(SPEC))

        (folder / "build/demo").mkdir(parents=True)
        (folder / "build/demo/result.png").symlink_to(ROOT / "docs/h100.png")
        for built in [*ROOT.glob("build/libkiln.so*"), ROOT / "build/kiln-worker", ROOT / "build/random_programs"]:
            (folder / "build" / built.name).symlink_to(built)
        impatient = folder / "build/kiln"
        impatient.write_text(f"""#!/bin/sh
            case "$*" in tune*--budget*) ;; tune*) set -- "$@" --budget {TUNING_SECONDS} ;; esac
            exec {ROOT}/build/kiln "$@"
        """)
        impatient.chmod(0o755)

    def run(self, script, status=0):
        environment = os.environ | {"PATH": f"{self.folder}/build:{os.environ['PATH']}"}
        result = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == status, script + result.stdout + result.stderr
        return result.stderr if status else result.stdout

    def text(self, text):
        assert "─▶" in text, "a block that is no diagram must say what it is in"

    def sh(self, text):
        for script in re.findall(r"(?<![\w/])(?:scripts|bench|tests)/[\w/.-]+", text):
            assert (ROOT / script).exists()
        commands = text.replace("\\\n", "").splitlines()
        self.run("\n".join(command for command in commands if not NOT_RUN.search(command)))

    def console(self, text):
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            printed = re.sub(r" +$", "", self.run(command, 2 if ": error: " in expected else 0), flags=re.MULTILINE)
            assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed

    def kiln(self, text):
        """Every def is compiled with 4 for each size, and every fn as an activation."""
        Path("sample.kiln").write_text(text)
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
        with ExitStack() as stack:
            if "Client(scheduler)" in text:
                from distributed import LocalCluster

                cluster = LocalCluster(n_workers=1, processes=False, dashboard_address=None)
                self.names["scheduler"] = stack.enter_context(cluster)
            exec(text, self.names)

    def cpp(self, text):
        (spec,) = re.findall(r'Spec::load\("(.*?)"\)', text) or ["up.json"]
        Path("sample.cpp").write_text(CPP_PROGRAM.format(spec=spec, fragment=re.sub(r"#include.*", "", text)))
        self.run("c++ -std=c++20 sample.cpp -Iinclude -Lbuild -lkiln -Wl,-rpath,build -o sample && ./sample")


@pytest.mark.parametrize("page", [page for page in PAGES if any(samples(page))], ids=lambda page: page.name)
def test_the_samples_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    monkeypatch.setattr(kiln, "tune", functools.partial(kiln.tune, budget_seconds=TUNING_SECONDS))
    reader = Reader(tmp_path)
    for language, text in samples(page):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text)
            assert page.read_text().count(named[1]) > 1, f"no sample uses {named[1]}"
        else:
            getattr(reader, language)(text)


def test_the_readme_shows_the_program_whose_kernel_it_shows():
    assert (ROOT / "examples/softmax.kiln").read_text() in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
