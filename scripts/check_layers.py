"""Checks that each folder includes only the layers beneath it, as docs/architecture.md lays them out."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC = "include/kiln"
MAY_INCLUDE = {
    PUBLIC: set(),
    "support": {PUBLIC},
    "plan": {PUBLIC, "support"},
    "ir": {PUBLIC, "support", "plan"},
    "templates": {PUBLIC, "support", "plan", "ir"},
    "codegen": {PUBLIC, "support", "plan", "ir"},
    "runtime": {PUBLIC, "support", "plan"},
    "compiler": {PUBLIC, "support", "plan", "ir", "templates", "codegen", "runtime"},
    "cli": {PUBLIC},
    "python": {PUBLIC},
    "examples": {PUBLIC},
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def faults(layer: str, source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        if not (match := INCLUDE.match(line)):
            continue
        folder = match[1].split("/")[0]
        included = PUBLIC if folder == "kiln" else folder
        if folder == ".." or (included in MAY_INCLUDE and included not in MAY_INCLUDE[layer] | {layer}):
            yield f"{source.relative_to(ROOT)}:{number}: error: {layer}/ may not include {match[1]}"


def main() -> int:
    found = [
        fault
        for layer in MAY_INCLUDE
        for source in sorted((ROOT / layer).rglob("*"))
        if source.suffix in {".c", ".cpp", ".h", ".hpp"}
        for fault in faults(layer, source)
    ]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
