"""Saved objects: NumPy ``.npz`` archives with a JSON header and no pickle, written whole or not at all."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.ids import object_array
from coresift.io.output import replacing

File = str | os.PathLike[str] | IO[bytes]

# What zipfile, NumPy and the checks of a reader raise for bytes that are not what they should be.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENT = (TokenError, SyntaxError, LookupError, TypeError, ValueError)


def name_of(file: File) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "the file"))


def _opened(file: File, writing: bool) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(file, str | os.PathLike):
        if writing and not Path(file).resolve().parent.is_dir():
            raise FileNotFoundError(f"{file}: its folder does not exist")
        return replacing(Path(file)) if writing else Path(file).open("rb")
    if not hasattr(file, "write" if writing else "read"):
        raise TypeError(f"path must be a path or a binary file, not {file!r}")
    return contextlib.nullcontext(file)


def _as_json(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def packed_ids(ids: NDArray[Any]) -> NDArray[Any]:
    """Return int64 ids as they are, and others as the bytes of a JSON list."""
    if ids.dtype == np.int64:
        return ids
    values = [value.item() if isinstance(value, np.generic) else value for value in ids.tolist()]
    if others := {*map(type, values)} - {int, str}:
        raise TypeError(f"only integer and text ids can be saved, not {others.pop().__name__}")
    return _as_json(values)


def unpacked_ids(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.dtype == np.int64 else object_array(json.loads(array.tobytes()))


def expect(holds: object) -> None:
    """Within `Format.reading`, a failure says that the file is damaged."""
    if not holds:
        raise ValueError("its parts disagree")


class Format(NamedTuple):
    key: str
    """The header's field that holds the version."""
    version: int
    what: str

    def write(self, file: File, header: Mapping[str, Any], /, **arrays: Any) -> None:
        text = _as_json({self.key: self.version, **header})
        with _opened(file, writing=True) as stream:
            np.savez(stream, header=text, **arrays)

    @contextlib.contextmanager
    def reading(self, file: File) -> Iterator[tuple[dict[str, Any], Mapping[str, NDArray[Any]]]]:
        """Yield the header and the arrays. An error in the block names the file as foreign or damaged."""
        with _opened(file, writing=False) as stream:
            try:
                archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
                header = json.loads(archive["header"].tobytes())
                if (version := header[self.key]) <= self.version:
                    yield header, archive
                    return
            except (*_BAD_ZIP, *_BAD_CONTENT) as error:
                raise ValueError(f"{name_of(file)}: is not {self.what}, or is damaged") from error
        raise ValueError(
            f"{name_of(file)}: has format version {version}, and this coresift reads up to {self.version}; upgrade it"
        )
