"""Turns the results of `run.py --lock FILE --candidates 1` into the chart and the tables of docs/performance.md."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from report import Row, speedup


def default_time(row: Row) -> float:
    return float(row["candidates"][0]["kiln"])


def mean_speedups(rows: list[Row]) -> tuple[float, float]:
    """With default schedules, and tuned."""
    default = [speedup(row, default_time(row)) or 0 for row in rows]
    return geometric_mean(default), geometric_mean(row["speedup"] for row in rows)


def by_family(rows: list[Row]) -> dict[str, list[Row]]:
    return {name: [row for row in rows if row["family"] == name] for name in dict.fromkeys(r["family"] for r in rows)}


def family_table(rows: list[Row]) -> str:
    lines = ["| Family | Cases | Default | Tuned |", "| --- | ---: | ---: | ---: |"]
    for name, members in (by_family(rows) | {"**all**": rows}).items():
        default, tuned = mean_speedups(members)
        lines.append(f"| {name} | {len(members)} | {default:.2f} | {tuned:.2f} |")
    return "\n".join(lines)


def case_table(rows: list[Row]) -> str:
    lines = ["| Case | Floor | PyTorch | torch.compile | kiln, default | kiln, tuned | Best peer ÷ tuned |"]
    lines.append("| --- |" + " ---: |" * 6)
    for row in rows:
        times = (row["floor"], row["pytorch"], row["inductor"], default_time(row), row["kiln"])
        lines.append(f"| {row['name']} | {' | '.join(f'{time:.1f}' for time in times)} | {row['speedup']:.2f} |")
    return "\n".join(lines)


def draw(rows: list[Row], device: str, path: Path) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    axes = figure.subplots()
    families = by_family(rows)
    for place, members in enumerate(families.values()):
        axes.scatter([row["speedup"] for row in members], [place] * len(members), color="tab:orange", alpha=0.6)
        axes.scatter(mean_speedups(members)[1], place, color="black", marker="|", s=300)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(families)), list(families))
    axes.set_ylim(len(families) - 0.5, -0.5)
    axes.set_xlabel("best of PyTorch and torch.compile ÷ kiln, tuned: each case, and the geometric mean")
    axes.set_title(device)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, metavar="IMAGE", help="also draw the chart")
    options = parser.parse_args()
    results = json.loads(options.results.read_bytes())
    rows = results["cases"]
    if unfit := [row["name"] for row in rows if not row.get("speedup") or not row.get("candidates")]:
        parser.error(f"these cases lack an accurate result, the peers or the default schedule: {', '.join(unfit)}")
    print(family_table(rows), case_table(rows), sep="\n\n")
    if options.chart:
        draw(rows, results["device"], options.chart)


if __name__ == "__main__":
    main()
