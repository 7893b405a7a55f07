"""Reads a text or CSV file as batches of items, in bounded memory."""

import csv
import gzip
import io
import shutil
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TextIO

from tqdm import tqdm

# A string of lines, which the server trims, or a list of trimmed items.
ItemBatch = str | list[str]
# Characters per batch. It limits the time of each server call.
BATCH_LENGTH = 128 * 1024
MAX_LINE_LENGTH = 1024 * 1024
MAX_TITLE_LINES = 20
DELIMITERS = ",;\t|"
GZIP_MAGIC = b"\x1f\x8b"
BYTE_ORDER_MARK = "\ufeff"


@contextmanager
def make_seekable(file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Yield `file`, or a temporary copy of it if it is a pipe."""
    if file.seekable() and file.tell() == 0:
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        with tqdm.wrapattr(copy, "write", desc="Copying", disable=None) as destination:
            shutil.copyfileobj(file, destination)
        copy.flush()
        with open(copy.fileno(), "rb", closefd=False) as reader:
            yield reader


def read_batches(
    file: io.BufferedReader,
    encoding: str,
    column: str | None,
    lower: bool,
    normalize: bool | None,
    description: str,
) -> Iterator[ItemBatch]:
    """Read `file` from its start. On a terminal, show a progress bar with `description`."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
    # Invalid bytes become surrogates, so that `_read_chunks` can report their line.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    chunks = _read_chunks(text, normalize)
    if lower:
        chunks = map(str.lower, chunks)
    try:
        with tqdm(desc=description, total=size, unit="B", unit_scale=True, disable=None) as bar:
            for batch in chunks if column is None else _read_column(chunks, column):
                yield batch
                bar.update(file.tell() - bar.n)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"the gzip data is truncated or corrupt: {error}") from error
    # Otherwise `text` would close `file`.
    text.detach()


def _read_chunks(text: TextIO, normalize: bool | None) -> Iterator[str]:
    """Yield validated strings of whole lines. If `normalize` is None, they must be in NFC."""
    line_number = 1
    while chunk := text.read(BATCH_LENGTH):
        line_end = text.readline(MAX_LINE_LENGTH)
        chunk += line_end
        invalid_index = chunk.find("\0")
        if not chunk.isascii():
            try:
                chunk.encode()
            except UnicodeEncodeError as error:
                invalid_index = error.start
        if invalid_index >= 0:
            line_number += chunk.count("\n", 0, invalid_index)
            cause = "a NUL" if chunk[invalid_index] == "\0" else "an invalid byte"
            raise ValueError(
                f"line {line_number} is not {text.encoding} text: it has {cause}. If the file has "
                "another encoding, name it, as in --encoding utf-16 or --encoding cp1252"
            )
        if normalize is None and not unicodedata.is_normalized("NFC", chunk):
            flags = [unicodedata.is_normalized("NFC", line) for line in chunk.split("\n")]
            raise ValueError(
                f"line {line_number + flags.index(False)} is not in Unicode's NFC form, so a lookup "
                "of the same text as typed would miss it. Pass --normalize to convert the items, "
                "or --no-normalize to load their bytes"
            )
        line_number += chunk.count("\n")
        if len(line_end) == MAX_LINE_LENGTH:
            raise ValueError(f"line {line_number} exceeds {MAX_LINE_LENGTH} characters")
        yield unicodedata.normalize("NFC", chunk) if normalize else chunk


def split_items(batch: ItemBatch) -> list[str]:
    """The items of `batch`, by the rules of the server's LINES format."""
    if isinstance(batch, list):
        return batch
    lines = (line.removeprefix(BYTE_ORDER_MARK).strip(" \t") for line in batch.split("\n"))
    return list(filter(None, lines))


def count_lines(batch: ItemBatch) -> int:
    return len(batch) if isinstance(batch, list) else batch.count("\n") + 1


def _normalize_name(name: str) -> str:
    return " ".join(name.split()).casefold()


def _find_header(lines: Iterable[str], column: str) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and normalized names of the first line with `column`."""
    first_line = ""
    for line_number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        first_line = first_line or line.strip()
        for delimiter in DELIMITERS:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = list(map(_normalize_name, fields))
            if (match_count := names.count(_normalize_name(column))) > 1:
                raise ValueError(f"line {line_number} has {match_count} columns named {column!r}")
            if match_count:
                return line_number, delimiter, names
    raise ValueError(
        f"no header in the first {MAX_TITLE_LINES} lines has the column {column!r}. "
        f"The first line is {first_line[:200]!r}"
    )


def _read_column(chunks: Iterable[str], column: str) -> Iterator[ItemBatch]:
    raw_lines = chain.from_iterable(map(io.StringIO, chunks))
    lines = (line.removeprefix(BYTE_ORDER_MARK) for line in raw_lines)
    try:
        header_line_number, delimiter, names = _find_header(lines, column)
    except csv.Error as error:
        raise ValueError(f"the header is not valid CSV: {error}") from error
    column_name = _normalize_name(column)
    column_index = names.index(column_name)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    batch: list[str] = []
    batch_length = 0
    try:
        for row in rows:
            if len(row) != len(names):
                if not "".join(row).strip():
                    continue
                if len(row) <= column_index or "".join(row[len(names) :]).strip():
                    raise csv.Error(f"it has {len(row)} fields, and the header has {len(names)}")
            if not (item := row[column_index].strip(" \t")):
                continue
            # Concatenated files repeat the header.
            if item.casefold() == column_name and list(map(_normalize_name, row)) == names:
                continue
            batch.append(item)
            if (batch_length := batch_length + len(item) + 1) >= BATCH_LENGTH:
                yield batch
                batch, batch_length = [], 0
    except csv.Error as error:
        line_number = header_line_number + rows.line_num
        raise ValueError(f"line {line_number} is not valid CSV: {error}") from error
    yield batch
