"""A sheet of an Excel workbook. Its cells become CSV, so that titles and headers are found as in any table."""

import csv
import datetime
import io
import warnings
import zipfile
from dataclasses import replace
from typing import Any

from coresift.data.errors import InputError
from coresift.data.table import Source
from coresift.dispatch.settings import current
from coresift.io.delimited import open_delimited
from coresift.io.text import TextFile, choose_member
from coresift.kernels.memory import MemoryLimitError, require

BYTES_PER_XML_BYTE = 4  # shared strings and styles become Python objects
BYTES_PER_CHARACTER = 8  # of the CSV, as text and as bytes
BYTES_PER_CELL = 64  # as a Python string in a list
MAX_ROWS = 2**20  # of a sheet


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return "" if value is None else str(value.date() if is_day else value)


def _as_csv(file: TextFile, sheet: Any) -> bytes:
    sheet.reset_dimensions()  # some programs state them wrongly
    free = current().free_memory()
    rows: list[list[str]] = []
    width = n_characters = 0
    for values in sheet.iter_rows(values_only=True):
        if len(rows) == MAX_ROWS:
            raise ValueError("it has more rows than a sheet can")
        rows.append([_text(value, file.options.decimal or ".") for value in values])
        width = max(width, len(values))
        n_characters += sum(map(len, rows[-1]))
        needed = BYTES_PER_CHARACTER * n_characters + BYTES_PER_CELL * width * len(rows)
        require(needed, free, f"{file.path}: reading its first {len(rows):,} rows")
    text = io.StringIO()
    # A sheet leaves out the empty last cells of a row, which a table without a header may not.
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue().encode()


def open_source(file: TextFile, _: str) -> Source:
    path, member = file.path, file.options.member
    try:
        import defusedxml  # noqa: F401 - with it, openpyxl refuses XML entities
        import openpyxl
    except ImportError as error:
        raise ImportError(f"{path}: reading Excel files needs openpyxl; install coresift[excel]") from error
    with path.open("rb") as opened, warnings.catch_warnings(action="ignore"):  # of styles, which are not used
        try:
            size = sum(info.file_size for info in zipfile.ZipFile(opened).infolist())
            current().require(BYTES_PER_XML_BYTE * size, f"{path}: unpacking it")
            book = openpyxl.load_workbook(opened, read_only=True, data_only=True, keep_links=False)
            names = [sheet.title for sheet in book.worksheets if next(sheet.iter_rows(), None) is not None]
            name = choose_member(path, names or book.sheetnames[:1], member)
            content = _as_csv(file, book[name])
        except (InputError, MemoryLimitError):
            raise
        except Exception as error:  # openpyxl lets through whatever its parsers raise
            raise InputError(f"not an Excel workbook, or a damaged one ({error})", file=path) from error
    options = replace(file.options, separator=",", comments=bool(file.options.comments))
    return open_delimited(TextFile(path, options, content), options.format if options.format != "xlsx" else None)
