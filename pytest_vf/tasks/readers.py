"""The rows of a data file, each with its place for use in messages."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError, needs_extra, suggest
from pytest_vf.records.jsonl import TOO_DEEP, is_too_deep, parse_json, read_jsonl
from pytest_vf.records.messages import Json
from pytest_vf.tasks.decimal_marks import make_numbers_plain

Rows = Iterator[tuple[str, Json]]
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30


class WrittenFloat(float):
    """A float that remembers its spelling, so that an answer of 1.10 does not become the text "1.1"."""

    def __init__(self, written: str) -> None:
        self.written = written


class Cell(str):
    """Text from a format that has no types."""


def fold(column: str) -> str:
    """Spell a column's name so that case, spaces and hyphens do not matter."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def read_rows(source: str | Path, needed: list[str], numeric: Collection[str] = ()) -> Rows:
    """Read the rows of a file. `needed` names the columns that mark a table's header.

    `numeric` names those of its columns that hold numbers.
    """
    path = _from_hub(source) if isinstance(source, str) else source
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson":
            return read_jsonl(path, WrittenFloat)
        case ".json":
            return _read_json(path)
        case ".csv":
            return _read_table(path, needed, numeric, _DELIMITERS)
        case ".tsv":
            return _read_table(path, needed, numeric, "\t" + _DELIMITERS)
        case ".parquet":
            return _read_parquet(path)
    raise DataError(
        f"Cannot read {source}: a task file ends in .jsonl, .json, .csv, .tsv or .parquet, or that and .gz."
    )


def _read_json(path: Path) -> Rows:
    with open_text(path) as file:
        rows = parse_json(file.read(), path, parse_float=WrittenFloat)
    if isinstance(rows, dict):
        lists = [value for value in rows.values() if isinstance(value, list) and value]
        tables = [value for value in lists if isinstance(value[0], dict)]
        rows = tables[0] if len(tables) == 1 else None
    if not isinstance(rows, list):
        raise DataError(f"{path}: expected a list of objects, or an object that holds one such list")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise DataError(f"{path}, item {number}: expected an object")
        if is_too_deep(row):
            raise DataError(f"{path}, item {number}: {TOO_DEEP}")
        yield f"{path}, item {number}", row


def _read_table(path: Path, needed: list[str], numeric: Collection[str], delimiters: str) -> Rows:
    with open_text(path) as file:
        text = file.read()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, header_line, header = _find_header(path, text, needed, delimiters)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise DataError(f"{path}, line {header_line}: the column {repeated[0]!r} appears twice")
    while not header[-1]:
        header.pop()
    table = list(_table_rows(path, text, delimiter, header_line, header))
    with_numbers = [name for name in header if fold(name) in map(fold, numeric)]
    make_numbers_plain(table, with_numbers, delimiter)
    return ((place, {name: Cell(cell) for name, cell in row.items()}) for place, row in table)


def _table_rows(path: Path, text: str, delimiter: str, header_line: int, header: list[str]) -> Rows:
    body = "".join(io.StringIO(text).readlines()[header_line:])
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}, line {header_line + reader.line_num + 1}"
        try:
            cells = [cell if "\n" in cell else cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise DataError(f'{place}: {error}. Quote the whole cell, and double each " inside it.') from None
        if any(cells[len(header) :]):
            raise DataError(f"{place}: more cells than columns. Quote a cell that holds {delimiter!r}.")
        if any(cells) and cells[: len(header)] != header:  # joined files repeat their header
            padded = cells + [""] * len(header)
            yield place, {name: cell for name, cell in zip(header, padded, strict=False) if name}


def _find_header(path: Path, text: str, needed: list[str], delimiters: str) -> tuple[str, int, list[str]]:
    """Find the first line that holds the needed columns, and return its delimiter, number and cells."""
    closest: list[str] = []
    closest_rank = (-1, 0)
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for delimiter in delimiters:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            cells = [cell.strip() for cell in row]
            found = sum(fold(column) in map(fold, cells) for column in needed)
            if found == len(needed):
                return delimiter, number, cells
            rank = (found, min(len(cells), 2))  # a line that the delimiter splits is more like a header
            if rank > closest_rank:
                closest = cells
                closest_rank = rank
    missing = next(column for column in needed if fold(column) not in map(fold, closest))
    raise DataError(f"{path}: no column {missing!r}. {suggest(missing, closest)}")


def _read_parquet(path: Path) -> Rows:
    _require("pyarrow", path)
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(batch_size=1024) for row in batch.to_pylist())
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"Cannot read {path}: {error}") from None


def _from_hub(url: str) -> Path:
    parts = re.fullmatch(r"hf://datasets/([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", url)
    if parts is None:
        raise DataError(f"{url} should read hf://datasets/OWNER/NAME[@REVISION]/FILE")
    _require("huggingface_hub", url)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(parts[1], parts[3], repo_type="dataset", revision=parts[2]))
    except Exception as error:  # the hub's client has no one base class for its errors
        raise DataError(f"Cannot download {url}: {' '.join(str(error).split())[:300]}") from None


def _require(module: str, source: str | Path) -> None:
    if not find_spec(module):
        raise DataError(needs_extra(str(source), "data"))
