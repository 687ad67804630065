"""A folder of shards: its manifest, its checksums, and the arrays of its vertices."""

import abc
import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current, unlimited
from coresift.io.archive import arrays_of, expect, packed_ids, unpacked_ids
from coresift.partitioned.streaming import pieces
from coresift.shards.column import Column

MANIFEST, VERSION_KEY, VERSION = "shards.json", "coresift_shard_format", 1
VERTICES = "vertices.npz"
DATA_FILE = re.compile(r"[0-9a-f]{16}\.[a-z.-]+")


def checksum(column: Column) -> int:
    crc = 0
    for piece in pieces(column):  # type: ignore[arg-type]
        crc = zlib.crc32(piece.view(np.uint8).data, crc)
    return crc


def sealed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest with the checksum of its other fields."""
    fields = {name: value for name, value in manifest.items() if name != "crc32"}
    return fields | {"crc32": zlib.crc32(json.dumps(fields, sort_keys=True).encode())}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not folder.exists():
        raise FileNotFoundError(f"{folder}: there is no such folder")
    if not path.is_file():
        raise ValueError(f"{folder}: has no {MANIFEST}, so it is no folder of shards; coresift.shard makes one")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        newer = manifest[VERSION_KEY] > VERSION
        expect(newer or manifest == sealed(manifest))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: is not a manifest of coresift shards, or is damaged") from error
    if newer:
        raise ValueError(
            f"{path}: has format version {manifest[VERSION_KEY]}, and this coresift reads up to {VERSION}; upgrade it"
        )
    return manifest


def stored_ids(ids: NDArray[Any]) -> NDArray[Any]:
    """Integers are stored as differences, which compress to almost nothing."""
    return np.diff(ids, prepend=0) if ids.dtype == np.int64 else packed_ids(ids)


def restored_ids(array: NDArray[Any]) -> NDArray[Any]:
    expect(array.ndim == 1)
    return np.cumsum(array) if array.dtype == np.int64 else unpacked_ids(array)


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
        self.folder, self._manifest, self._verified = folder, manifest, list[Any]()
        try:
            self._columns = {name: self._column(name, **entry) for name, entry in manifest["files"].items()}
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{folder / MANIFEST}: is damaged") from error
        self._verify()

    def _column(self, name: str, dtype: str, bounds: list[int], crc32: list[int]) -> Column:
        file = f"{self._manifest['token']}.{name}"
        expect(DATA_FILE.fullmatch(file) and np.dtype(dtype).kind in "iufMm" and len(bounds) == len(crc32) + 1)
        return Column(self.folder / file, np.dtype(dtype), 0, int(bounds[-1]))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def _state(self, column: Column) -> tuple[int, ...]:
        try:
            state = column.path.stat()
        except FileNotFoundError as error:
            raise ValueError(f"{column.path}: the shard file is missing, or the folder was written again") from error
        if state.st_size != column.nbytes:
            problem = "is cut off" if state.st_size < column.nbytes else "was altered"
            raise ValueError(
                f"{column.path}: the shard file {problem}; it has {state.st_size:,} of {column.nbytes:,} bytes"
            )
        return state.st_ino, state.st_mtime_ns, state.st_ctime_ns

    def _verify(self) -> None:
        """Check every byte, unless no file has changed since that was last done."""
        if (states := list(map(self._state, self._columns.values()))) == self._verified:
            return
        with progress_bar(self.nbytes, current().progress) as advance:
            for name, column in self._columns.items():
                entry = self._manifest["files"][name]
                for shard, crc in enumerate(entry["crc32"]):
                    if checksum(own := column[slice(*entry["bounds"][shard : shard + 2])]) != crc:
                        raise ValueError(f"{column.path}: shard {shard} was altered or damaged, and fails its checksum")
                    advance(own.nbytes)
        with unlimited(), arrays_of(self._columns[VERTICES].path, "part of a folder of shards") as vertices:
            self._open(vertices)
        self._verified = states

    @abc.abstractmethod
    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        """Take on the vertices' arrays, and `expect` all that a kernel will trust."""

    @abc.abstractmethod
    def load(self) -> Any:
        """Return the `Graph` or the `Ratings` in memory, or raise `MemoryLimitError` with the size that it needs."""
