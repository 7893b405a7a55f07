"""Fills filters on a temporary server, and plots their measured and predicted error rates.

Usage: plot_sizing.py LIBRARY CHART.svg

It prints the table of docs/sizing.md too. REDIS_SERVER is the server executable.
"""

import os
import subprocess
import sys
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

ERROR_RATE = 0.01
CAPACITY = 200_000
LOAD_FACTORS = [quarters / 4 for quarters in range(2, 17)]
TABLE_LOAD_FACTORS = [0.5, 1, 2, 3]
# With this many false positives, the relative standard error is at most 1/√2500 = 2%.
MIN_FALSE_POSITIVES = 2500
BATCH_SIZE = 1_000_000
SEED = ("SEED", "000102030405060708090a0b0c0d0e0f")
# Name, creation options and colour.
FILTERS = [
    ("OVERFILL", ("OVERFILL", *SEED), "#d9822b"),
    ("growing", SEED, "#2a6fb0"),
    ("growing, LAYOUT redisbloom", ("LAYOUT", "redisbloom"), "#3a9663"),
]


@dataclass
class Point:
    load_factor: float
    measured: float
    # The estimated-error-rate field of BF.STATS.
    estimated: float


@contextmanager
def start_server(library: Path) -> Iterator[redis.Redis]:
    with TemporaryDirectory() as directory:
        socket = f"{directory}/socket"
        command = [os.environ.get("REDIS_SERVER") or "redis-server", "--port", "0", "--save", ""]
        command += ["--unixsocket", socket, "--dir", directory, "--loglevel", "warning"]
        command += ["--loadmodule", str(library.resolve())]
        with subprocess.Popen(command, stdout=sys.stderr) as server:
            try:
                startup_retry = Retry(ConstantBackoff(0.1), 100)
                yield redis.Redis(unix_socket_path=socket, protocol=3, retry=startup_retry)
            finally:
                server.terminate()


def run_bulk_command(client: redis.Redis, command: str, first_id: int, count: int) -> int:
    ids = array("Q", range(first_id, first_id + count)).tobytes()
    return int(client.execute_command(command, "filter", "WIDTH", 8, "COUNT", ids))


def measure_error_rate(client: redis.Redis) -> float:
    false_positive_count = probe_count = 0
    while false_positive_count < MIN_FALSE_POSITIVES:
        false_positive_count += run_bulk_command(
            client, "BF.BULKEXISTS", 2**40 + probe_count, BATCH_SIZE
        )
        probe_count += BATCH_SIZE
    return false_positive_count / probe_count


def measure_filter(client: redis.Redis, options: tuple[str, ...]) -> list[Point]:
    client.delete("filter")
    client.execute_command("BF.RESERVE", "filter", ERROR_RATE, CAPACITY, *options)
    points = []
    for load_factor in LOAD_FACTORS:
        run_bulk_command(client, "BF.BULKADD", 0, round(load_factor * CAPACITY))
        stats = client.execute_command("BF.STATS", "filter")
        points.append(
            Point(load_factor, measure_error_rate(client), stats[b"estimated-error-rate"])
        )
    return points


def predict_error_rate(client: redis.Redis, options: tuple[str, ...], load_factor: float) -> float:
    items = round(load_factor * CAPACITY)
    estimate = client.execute_command("BF.ESTIMATE", ERROR_RATE, CAPACITY, "ITEMS", items, *options)
    return float(estimate[b"estimated-error-rate"])


def plot_chart(client: redis.Redis, chart_path: Path) -> None:
    # A fixed hash salt and no date metadata make the SVG reproducible.
    plt.rcParams.update({"svg.hashsalt": "bloomgate", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    curve = [hundredths / 100 for hundredths in range(45, 406)]
    for name, options, colour in FILTERS:
        points = measure_filter(client, options)
        rates = [predict_error_rate(client, options, load_factor) for load_factor in curve]
        axes.plot(curve, rates, color=colour, label=name)
        axes.plot(
            LOAD_FACTORS, [point.measured for point in points], "o", color=colour, markersize=4
        )
        cells = [
            f"{p.measured:.3g} ({p.estimated:.3g})"
            for p in points
            if p.load_factor in TABLE_LOAD_FACTORS
        ]
        print("|", " | ".join([name, *cells]), "|")
    axes.axhline(ERROR_RATE, color="black", linewidth=0.8, linestyle="--", label="requested rate")
    axes.set_yscale("log")
    axes.set_ylim(top=1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel(f"Items added, as a multiple of the capacity ({CAPACITY:,})")
    axes.set_ylabel("False-positive rate")
    axes.set_title("Lines: predicted by BF.ESTIMATE. Dots: measured.")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(chart_path, metadata={"Date": None})


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    library, chart_path = map(Path, sys.argv[1:])
    with start_server(library) as client:
        plot_chart(client, chart_path)


if __name__ == "__main__":
    main()
