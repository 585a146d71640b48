"""Turn the JSON of compare.py into Markdown tables, on standard output, and a plot."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

import matplotlib as mpl
from compare import Row, groups, over_floor, speed_up
from matplotlib.figure import Figure


def table(heading: list[str], alignment: str, rows: Iterable[list[str]]) -> str:
    rule = [{"<": "---", ">": "---:"}[side] for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))


def group_cells(name: str, rows: list[Row]) -> list[str]:
    gains = [speed_up(row) for row in rows]
    ratios = geometric_mean(gains), min(gains), geometric_mean(map(over_floor, rows))
    return [name, str(len(rows)), *(f"{ratio:.2f}" for ratio in ratios)]


def case_cells(row: Row) -> list[str]:
    times = row["us"]["floor"], row["us"]["poolc"], row["peer"]
    return [row["case"], *(f"{us:,.1f}" for us in times), row["best"], f"{speed_up(row):.2f}"]


def plot(rows: list[Row], path: str) -> None:
    figure = Figure(figsize=(8, 1 + 0.17 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [speed_up(row) - 1 for row in rows], left=1, color="#2a6fb0", label="poolc")
    limits = [row["peer"] / row["us"]["floor"] for row in rows]
    axes.plot(limits, places, "|", color="black", label="memory floor")
    axes.axvline(1, color="#b03a2a", linewidth=1, label="best peer")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("speed relative to the best peer")
    axes.set_yticks(places, [row["case"] for row in rows], fontsize=8)
    axes.set_ylim(len(rows), -1)
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    # Text stays text, and the same figures give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolc"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--plot", metavar="SVG")
    args = parser.parse_args()
    rows = json.loads(args.json.read_text())
    if missing := [row["case"] for row in rows if "poolc" not in row["us"]]:
        parser.error(f"poolc has no time for {', '.join(missing)}")
    heading = ["Group", "Cases", "Speed-up", "Least speed-up", "poolc / floor"]
    print(table(heading, "<>>>>", (group_cells(*group) for group in groups(rows).items())), end="\n\n")
    heading = ["Case", "Floor (µs)", "poolc (µs)", "Best peer (µs)", "Peer", "Speed-up"]
    print(table(heading, "<>>><>", map(case_cells, rows)))
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
