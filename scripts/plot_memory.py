"""Plots a default filter's bits per item against its item count, from a `make bench` run.

Usage: plot_memory.py MEMORY.tsv CHART.svg
"""

import csv
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

# TSV column, legend label and colour.
CURVES = [("redisbloom", "RedisBloom", "#d9822b"), ("bloomgate", "Bloomgate", "#2a6fb0")]


def read_rows(results_path: Path) -> list[dict[str, str]]:
    with results_path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def plot_chart(rows: list[dict[str, str]], chart_path: Path) -> None:
    # A fixed hash salt and no date metadata make the SVG reproducible.
    plt.rcParams.update({"svg.hashsalt": "bloomgate", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    for column, name, colour in CURVES:
        # A run without the peer leaves its column empty.
        bits = {int(row["items"]): float(row[column]) for row in rows if row[column]}
        if bits:
            axes.plot(list(bits), list(bits.values()), color=colour, label=name)
    axes.set_xscale("log")
    axes.set_yscale("log", base=2)
    axes.set_ylim(bottom=8)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.set_xlabel("Items in a filter with default settings")
    axes.set_ylabel("Bits per item, by used_memory, key included")
    axes.grid(alpha=0.25)
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(chart_path, metadata={"Date": None})


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    results_path, chart_path = map(Path, sys.argv[1:])
    if not results_path.exists():
        sys.exit(f"{results_path} is missing: run `make bench ONLY=memory` first")
    plot_chart(read_rows(results_path), chart_path)


if __name__ == "__main__":
    main()
