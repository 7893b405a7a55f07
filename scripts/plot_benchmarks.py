"""Plots the end-to-end speed ratios of a `make bench` run as a bar chart.

Usage: plot_benchmarks.py RESULTS.tsv PAGE.md CHART.svg

Only the benchmark cases that appear in the table of PAGE.md are plotted.
"""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

COLOURS = ["#2a6fb0", "#d9822b", "#3a9663", "#8a5fb0"]
# Comparisons with other references, or between Bloomgate commands, are not plotted.
PEERS = ["RedisBloom", "sorted set", "Lua", "redis-cell"]


@dataclass
class Bar:
    workload: str
    peer: str
    ratio: float


def read_bars(results_path: Path, page: str) -> list[Bar]:
    with results_path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [
        Bar(row["case"], row["reference_name"], float(row["ratio"]))
        for row in rows
        if row["metric"] == "speed"
        and row["reference_name"] in PEERS
        and f"| {row['case']} | {row['reference_name']} |" in page
    ]


def plot_chart(bars: list[Bar], chart_path: Path) -> None:
    # A fixed hash salt and no date metadata make the SVG reproducible.
    plt.rcParams.update({"svg.hashsalt": "bloomgate", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 1.4 + 0.22 * len(bars)), layout="constrained")
    for peer, colour in zip(PEERS, COLOURS, strict=True):
        ratios = {y: bar.ratio for y, bar in enumerate(bars) if bar.peer == peer}
        if ratios:
            # Bars start at 1, so that a ratio below 1 extends to the left.
            widths = [ratio - 1 for ratio in ratios.values()]
            axes.barh(list(ratios), widths, left=1, color=colour, label=f"against {peer}")

    rows = range(len(bars))
    axes.set_yticks(rows, [bar.workload for bar in bars])
    axes.set_ylim(len(bars), -1)
    axes.secondary_yaxis("right").set_yticks(rows, [f"{bar.ratio:.2f}×" for bar in bars])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Bloomgate's speed as a multiple of the peer's, end to end")
    figure.legend(loc="outside upper center", ncols=len(PEERS), frameon=False)
    figure.savefig(chart_path, metadata={"Date": None})


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    results_path, page_path, chart_path = map(Path, sys.argv[1:])
    if not results_path.exists():
        sys.exit(f"{results_path} is missing: run `make bench` first")
    bars = read_bars(results_path, page_path.read_text(encoding="utf-8"))
    if not bars:
        sys.exit(f"{results_path} has no row that compares speed with a peer")
    plot_chart(bars, chart_path)


if __name__ == "__main__":
    main()
