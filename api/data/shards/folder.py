"""A folder of shards: its manifest, its checksums, and the arrays of its vertices."""

import abc
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import arrays_of, expect, pack_ids, unpack_ids
from coresift.data.errors import InputError
from coresift.data.shards.column import Column, ShardFile
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current, unlimited

MANIFEST = "shards.json"
VERSION_KEY = "coresift_shard_format"
VERSION = 1
VERTICES = "vertices.npz"
"""The file of all that is held in memory: ids, degrees and the bounds of intervals."""
DATA_FILE = re.compile(r"[0-9a-f]{16}\.[a-z.-]+")
"""The manifest's token, and a column's name. So a manifest cannot name a file outside its folder."""


def as_folder(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder must be a path, not {type(folder).__name__}")
    if not os.fspath(folder):
        raise ValueError("folder is empty; '.' is the current one")
    return Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111 - Path.expanduser raises for a name like "~draft"


def with_checksum(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest with the checksum of its other fields."""
    fields = {name: value for name, value in manifest.items() if name != "crc32"}
    return fields | {"crc32": zlib.crc32(json.dumps(fields, sort_keys=True).encode())}


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return a folder's manifest. Refuse one that is missing, damaged, or of a newer format."""
    path = folder / MANIFEST
    if not folder.exists():
        raise FileNotFoundError(f"{folder}: there is no such folder")
    if not path.is_file():
        raise InputError(f"has no {MANIFEST}, so it is no folder of shards; coresift.shard makes one", file=folder)
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        newer = manifest[VERSION_KEY] > VERSION
        expect(newer or manifest == with_checksum(manifest))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError("is not a manifest of coresift shards, or is damaged", file=path) from error
    if newer:
        raise InputError(
            f"has format version {manifest[VERSION_KEY]}, and this coresift reads up to {VERSION}; upgrade it",
            file=path,
        )
    return manifest


def encode_ids(ids: NDArray[Any]) -> NDArray[Any]:
    """Return ids as they are stored. Integers become differences, which compress to almost nothing."""
    return np.diff(ids, prepend=0) if ids.dtype == np.int64 else pack_ids(ids)


def decode_ids(array: NDArray[Any]) -> NDArray[Any]:
    """Undo `encode_ids`."""
    expect(array.ndim == 1)
    return np.cumsum(array) if array.dtype == np.int64 else unpack_ids(array)


def _column(folder: Path, file: str, dtype: str, bounds: list[int], crc32: list[int]) -> Column:
    expect(DATA_FILE.fullmatch(file) and np.dtype(dtype).kind in "iufMm" and len(bounds) == len(crc32) + 1)
    expect(bounds[0] == 0 and bounds == sorted(map(int, bounds)))
    offsets = tuple(int(bound) * np.dtype(dtype).itemsize for bound in bounds)
    return Column(ShardFile(folder / file, offsets, tuple(map(int, crc32))), np.dtype(dtype), 0, int(bounds[-1]))


def columns_of(folder: Path, token: str, files: Mapping[str, Any]) -> dict[str, Column]:
    """Check a manifest's list of files, and return the columns that it describes."""
    return {name: _column(folder, f"{token}.{name}", **entry) for name, entry in files.items()}


class Shards(abc.ABC):
    """A graph or ratings on disk, as `open_shards` gives them. They stand for a `Graph` or for `Ratings` in any call.

    Attributes
    ----------
    folder : pathlib.Path
    kind : {"graph", "ratings"}
    n_shards : int
    nbytes : int
        The size of the files.
    labels, n_vertices, n_edges, directed, weighted
        Of a graph, as in `Graph`.
    user_ids, item_ids, n_users, n_items, n_ratings, has_times
        Of ratings, as in `Ratings`.

    Examples
    --------
    >>> import coresift as cs
    >>> shards = cs.shard(cs.Graph.from_edges([1, 2], [2, 3]), "path.shards")
    >>> shards.load()
    <Graph: 3 vertices, 2 edges, undirected>
    """

    kind: ClassVar[str]
    n_shards: int

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self._manifest = manifest
        try:
            self._columns = columns_of(folder, manifest["token"], manifest["files"])
            expect(VERTICES in self._columns)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("is damaged", file=folder / MANIFEST) from error
        self._verify()
        file = self._columns[VERTICES].file
        try:
            with unlimited(), arrays_of(file.path, "part of a folder of shards") as vertices:
                self._open(vertices)
        finally:
            self._verify()  # a file that changed meanwhile is the one to name

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def _verify(self) -> None:
        """Check every byte of the files that have changed since that was last done."""
        files = [column.file for column in self._columns.values()]
        changed = [file for file in files if file.stamp() != file.passed]
        if changed:
            with progress_bar(sum(file.bounds[-1] for file in changed), current().progress) as advance:
                for file in changed:
                    file.verify(advance)

    @abc.abstractmethod
    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        """Set the attributes from the arrays of `VERTICES`, and check all that a kernel will trust."""

    @abc.abstractmethod
    def load(self) -> Any:
        """Return the `Graph` or the `Ratings` in memory, or raise `MemoryLimitError` with the size that it needs."""
