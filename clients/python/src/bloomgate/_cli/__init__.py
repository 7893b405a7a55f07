"""The `bloomgate` command."""

import os
import signal
from functools import partial
from io import BufferedReader
from pathlib import PurePath

import click

from .._connect import DEFAULT_URL
from .._requests import REDIS_ERRORS
from .._sharded_filter import MAX_SHARD_COUNT
from .loader import load_filter
from .reader import make_seekable, read_batches


@click.group()
@click.version_option(package_name="bloomgate")
def main() -> None:
    """Tools for the Bloomgate Redis module."""


@main.command("load")
@click.argument("key")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--url",
    envvar="REDIS_URL",
    default=DEFAULT_URL,
    show_default=True,
    show_envvar=True,
    help="The server, or any node of a cluster.",
)
@click.option("--column", metavar="NAME", help="Read CSV, and load the column with this header.")
@click.option("--lower", is_flag=True, help="Convert each item to lower case.")
@click.option(
    "--normalize/--no-normalize",
    default=None,
    help="Convert text to Unicode's NFC form, or keep it. By default, other forms are an error.",
)
@click.option("--encoding", default="utf-8", show_default=True, help="Such as utf-16 or cp1252.")
@click.option(
    "--error-rate",
    type=click.FloatRange(1e-9, 0.25),
    help="The false-positive rate.  [default: the existing filter's, or 0.01]",
)
@click.option(
    "--shards",
    "shard_count",
    type=click.IntRange(1, MAX_SHARD_COUNT),
    help="Create a ShardedBloomFilter in this many keys.  [default: as the existing filter]",
)
@click.option("--replace", is_flag=True, help="Atomically replace an existing filter.")
def run_load(
    key: str,
    file: BufferedReader,
    url: str,
    column: str | None,
    lower: bool,
    normalize: bool | None,
    encoding: str,
    error_rate: float | None,
    shard_count: int | None,
    replace: bool,
) -> None:
    """Add each line of FILE to the Bloom filter KEY.

    FILE is text or gzip, or - for standard input. Items are trimmed, and empty ones are skipped.
    """
    if column is None and PurePath(file.name.lower().removesuffix(".gz")).suffix in (
        ".csv",
        ".tsv",
    ):
        raise click.UsageError(
            f"{file.name} requires --column. To load its whole lines, pass it as standard input."
        )
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with make_seekable(file) as source:
            read_input = partial(read_batches, source, encoding, column, lower, normalize)
            new_count = load_filter(
                url, os.fsencode(key), read_input, error_rate, shard_count, replace
            )
    except (ValueError, LookupError, OSError, *REDIS_ERRORS) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Added {new_count} new items to {key}")
