"""The registry of file formats. Each has one module here, whose ``open_source`` returns a source of rows.

A file's format is the one that the caller gives, or else the one that its first lines or its suffix show. Any other
file is delimited text.
"""

import importlib
import re
from pathlib import Path
from typing import NamedTuple

from coresift.data.errors import InputError, Option
from coresift.data.table import Source
from coresift.io.delimited import open_delimited
from coresift.io.options import FileOptions
from coresift.io.text import TextFile


class Format(NamedTuple):
    module: str | None
    """None is delimited text."""
    suffixes: tuple[str, ...] = ()
    mark: bytes | None = None
    """A pattern that shows the format, near the top of the text."""
    is_text: bool = True
    signs: bytes = b""
    """Any text with the mark holds one of these bytes, which are far quicker to search for."""

    def is_marked(self, top: bytes) -> bool:
        may_be = not self.signs or any(sign in top for sign in self.signs)
        return bool(self.mark and may_be and re.search(self.mark, top))


FORMATS = {
    "table": Format(None),
    "edges": Format(None),
    "lists": Format(None, (".adjlist",)),
    "sets": Format(None),
    "matrix": Format("matrix"),
    "parquet": Format("parquet", (".parquet", ".pq"), is_text=False),
    "npy": Format("arrays", (".npy",), is_text=False),
    "npz": Format("arrays", (".npz",), is_text=False),
    "fvecs": Format("vecs", (".fvecs", ".ivecs", ".bvecs"), is_text=False),
    "xlsx": Format("excel", (".xlsx", ".xlsm"), is_text=False),
    "jsonl": Format("json_lines", (".jsonl", ".ndjson"), rb'\A\s*+(\{\s*+("|\})|\[\s*+(\[|\{))', signs=b"{["),
    "mtx": Format("matrix_market", (".mtx",), rb"(?im)^[ \t]*+%++[ \t]*+matrixmarket", signs=b"%"),
    "dimacs": Format(
        "dimacs", (".gr",), rb"(?im)^[ \t]*+p[ \t]++[a-z]{2}\S*+[ \t]++[0-9]++[ \t]++[0-9]++[ \t\r]*+$", signs=b"pP"
    ),
    "metis": Format("metis", (".graph", ".metis")),
    "pajek": Format("pajek", (".paj",), rb"(?im)^\*vertices[ \t]++[0-9]", signs=b"*"),
    "gml": Format("networkx", (".gml",), rb"(?m)^graph\s*+\[", signs=b"["),
    "graphml": Format("networkx", (".graphml",), rb"\A\s*+<(?s:.*)<graphml\b|\A\s*+<graphml\b", signs=b"<"),
    "gexf": Format("networkx", (".gexf",), rb"\A\s*+<(?s:.*)<gexf\b|\A\s*+<gexf\b", signs=b"<"),
    "netflix": Format("netflix", (), rb"\A\s*+[0-9]++:\r?\n[0-9]++[,\r\n]|\n[0-9]++:\r?\n[0-9]++,", signs=b":"),
    "word2vec": Format("word2vec", (), rb"\A[0-9]++ [0-9]++ ?\r?\n\S++( -?[0-9]++\.[0-9e+-]++){2}"),
}

_PARQUET_START = b"PAR1\x15"  # the format's mark, and then the first page's header. Hive's parts have no suffix.
_TEXT_OPTIONS = ("separator", "header", "comments")


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PARQUET_START)) == _PARQUET_START


def format_by_name(path: Path, options: FileOptions) -> str | None:
    """Return the format that the caller gives, or that a file's suffix shows."""
    if options.format is not None and options.format not in FORMATS:
        raise InputError(Option("format"), f" must be one of {', '.join(FORMATS)}; not {options.format!r}")
    suffix = TextFile(path, options).suffix
    found = next((name for name, format in FORMATS.items() if suffix in format.suffixes), None)
    found = found or ("parquet" if _is_parquet(path) else None)
    # A format such as "table" or "sets" says what a binary file holds, not how.
    is_binary = found is not None and not FORMATS[found].is_text
    return found if options.format is None or (is_binary and not FORMATS[options.format].module) else options.format


def find_format(file: TextFile) -> str | None:
    """Return the format that the caller gives, or else that a file's first lines or its suffix show."""
    options = file.options
    name = format_by_name(file.path, options)
    is_text = name is None or (FORMATS[name].is_text and name != "matrix")
    if is_text and options.format is None:
        marked = (name for name, format in FORMATS.items() if format.is_marked(file.top.data))
        name = next(marked, name)
    if name and not FORMATS[name].is_text and file.path.is_fifo():
        raise InputError(f"the format {name!r} cannot be read from a pipe; save it as a file", file=file.path)
    return name


def open_file(path: Path, options: FileOptions) -> Source:
    name = find_format(file := TextFile(path, options))
    module = FORMATS[name or "table"].module
    if module is None:
        return open_delimited(file, name)
    for option in _TEXT_OPTIONS:
        if getattr(options, option) is not None and name not in ("xlsx", "matrix"):
            raise InputError(
                Option(option), f" applies to delimited text, not to a file of the format {name!r}", file=path
            )
    source: Source = importlib.import_module(f"coresift.io.formats.{module}").open_source(file, name)
    file.forget_top()
    return source
