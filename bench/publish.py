"""Turns results of `run.py` into the chart and the tables of docs/benchmarks.md."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from report import Row, best_candidate, speedup

TIMES = {"Floor": "floor", "PyTorch": "pytorch", "torch.compile": "inductor", "kiln": "kiln"}


def best_time(row: Row) -> float:
    return float((best_candidate(row) or row)["kiln"])


def best_speedup(row: Row) -> float:
    return speedup(row, best_time(row)) or 0


def mean_speedups(rows: list[Row]) -> tuple[float, float]:
    """With default schedules, and with the best that were tried."""
    return geometric_mean(row["speedup"] for row in rows), geometric_mean(map(best_speedup, rows))


def tried(rows: list[Row]) -> list[str]:
    """The heading of the column for other schedules than the default, if any were timed."""
    return ["Tuned"] if "tuned" in rows[0] else ["Best tried"] if "candidates" in rows[0] else []


def by_family(rows: list[Row]) -> dict[str, list[Row]]:
    return {name: [row for row in rows if row["family"] == name] for name in dict.fromkeys(r["family"] for r in rows)}


def table(headings: list[str], rows: list[dict[str, str]]) -> str:
    lines = [headings, ["---"] + ["---:"] * (len(headings) - 1), *([row[key] for key in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def family_table(rows: list[Row]) -> str:
    def cells(name: str, members: list[Row]) -> dict[str, str]:
        default, best = (f"{mean:.2f}" for mean in mean_speedups(members))
        return {"Family": name, "Cases": str(len(members)), "Default schedules": default} | dict.fromkeys(other, best)

    other, families = tried(rows), by_family(rows) | {"**all**": rows}
    return table(["Family", "Cases", "Default schedules", *other], [cells(*family) for family in families.items()])


def case_table(rows: list[Row]) -> str:
    def cells(row: Row) -> dict[str, str]:
        times = {heading: row[key] for heading, key in TIMES.items()} | dict.fromkeys(tried(rows), best_time(row))
        found = {"Case": row["name"]} | {heading: f"{time:.1f}" for heading, time in times.items()}
        found["Best peer ÷ kiln"] = f"{row['speedup']:.2f}"
        return found | ({"Compile, ms": f"{row['compile_ms']:.0f}"} if "compile_ms" in row else {})

    return table(list(cells(rows[0])), [cells(row) for row in rows])


def draw(rows: list[Row], device: str, path: Path) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    axes = figure.subplots()
    families = by_family(rows)
    for place, members in enumerate(families.values()):
        axes.scatter([row["speedup"] for row in members], [place] * len(members), color="tab:orange", alpha=0.6)
        axes.scatter(mean_speedups(members)[0], place, color="black", marker="|", s=300)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(families)), list(families))
    axes.set_ylim(len(families) - 0.5, -0.5)
    axes.set_xlabel("best of PyTorch and torch.compile ÷ kiln, untuned: each case, and the geometric mean")
    axes.set_title(device)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, metavar="IMAGE", help="also draw the chart")
    options = parser.parse_args()
    results = json.loads(options.results.read_bytes())
    rows = results["cases"]
    if unfit := [row["name"] for row in rows if not row.get("speedup")]:
        parser.error(f"these cases lack an accurate result or the peers: {', '.join(unfit)}")
    print(family_table(rows), case_table(rows), sep="\n\n")
    if options.chart:
        draw(rows, results["device"], options.chart)


if __name__ == "__main__":
    main()
