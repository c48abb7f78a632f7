"""Judges and prints the rows of results. Times are in microseconds."""

from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

Row = dict[str, Any]

# An error this small counts as accurate, whatever the peer's is.
EXACT_ENOUGH = {"f32": 1e-6, "f64": 1e-14}
HEADING = (
    f"{'case':22} {'floor':>8} {'pytorch':>8} {'inductor':>8} {'kiln':>9} {'peer/kiln':>9} {'floor/kiln':>10}"
    f" {'error':>7} {'compile ms':>10}"
)


def is_accurate(measured: Row, row: Row) -> bool:
    return "error" in measured and measured["error"] <= max(
        2 * row.get("peer_error", 0), EXACT_ENOUGH.get(row["dtype"], 0)
    )


def speedup(row: Row, time: float | None) -> float | None:
    """Best peer / kiln."""
    return min(row["pytorch"], row["inductor"]) / time if time and "pytorch" in row else None


def counted_time(row: Row) -> float | None:
    return row["kiln"] if row.get("accurate") else None


def share_of_floor(row: Row) -> float | None:
    time = counted_time(row)
    return row["floor"] / time if time and "floor" in row else None


def best_candidate(row: Row) -> Row | None:
    """The tuned schedule if that was timed, or else the fastest of those that were."""
    tried = [row["tuned"]] if "tuned" in row else row.get("candidates", [])
    return min((c for c in tried if c["accurate"]), key=lambda c: c["kiln"], default=None)


def cell(value: float | None, width: int, form: str) -> str:
    return f"{'-' if value is None else format(value, form):>{width}}"


def schedule_text(groups: list[dict[str, Any]]) -> str:
    def words(group: dict[str, Any]) -> str:
        return " ".join(value if knob == "template" else f"{knob}={value}" for knob, value in group.items())

    return "; ".join(map(words, groups))


def case_text(row: Row) -> str:
    cells = [f"{row['name']:22}", *(cell(row.get(key), 8, ".1f") for key in ("floor", "pytorch", "inductor"))]
    cells += [cell(row.get("kiln"), 9, ".1f"), cell(row.get("speedup"), 9, ".2f"), cell(share_of_floor(row), 10, ".2f")]
    cells += [cell(row.get("error"), 7, ".0e"), cell(row.get("compile_ms"), 10, ".0f")]
    if "error" in row and not row["accurate"]:
        cells.append(f"INACCURATE (the peer's error is {cell(row.get('peer_error'), 0, '.0e')})")
    lines = [" ".join(cells), *(f"    FAILED: {failure[:300]}" for failure in row["failures"])]
    best = best_candidate(row)
    if "tuned" in row:
        lines.append(f"    tuned: {best['kiln']:.1f}" if best else "    tuned: BAD")
    elif best:
        wrong = sum(not candidate["accurate"] for candidate in row["candidates"])
        count = f"best of {len(row['candidates'])}" + (f", {wrong} BAD" if wrong else "")
        lines.append(f"    {count}: {best['kiln']:.1f} {schedule_text(best['schedule'])}")
    return "\n".join(lines)


def summarize(rows: list[Row]) -> dict[str, Row]:
    """Geometric means for each family and for all, over the cases where kiln is accurate."""

    def of(members: list[Row]) -> Row:
        def over(value: Callable[[Row], float | None], mean: Callable[[list[float]], float]) -> float | None:
            values = [found for row in members if (found := value(row))]
            return mean(values) if values else None

        return {
            "cases": len(members),
            "accurate": sum(row["accurate"] for row in members),
            "speedup": over(lambda row: row["speedup"], geometric_mean),
            "best_speedup": over(lambda row: speedup(row, (best_candidate(row) or {}).get("kiln")), geometric_mean),
            "share_of_floor": over(share_of_floor, geometric_mean),
            "median_compile_ms": over(lambda row: row.get("compile_ms"), median),
        }

    families = dict.fromkeys(row["family"] for row in rows)
    return {family: of([row for row in rows if row["family"] == family]) for family in families} | {"all": of(rows)}


def summary_text(families: dict[str, Row]) -> str:
    lines = [f"{'family':12} accurate peer/kiln peer/tuned or best  floor/kiln median compile ms"]
    for name, family in families.items():
        cells = [f"{name:12} {family['accurate']:>5}/{family['cases']:<2}", cell(family["speedup"], 9, ".2f")]
        cells += [cell(family["best_speedup"], 19, ".2f"), cell(family["share_of_floor"], 10, ".2f")]
        lines.append(" ".join([*cells, cell(family["median_compile_ms"], 17, ".0f")]))
    return "\n".join(lines)
