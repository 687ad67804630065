"""Writes a folder of shards so that it appears whole or not at all.

Data files have a new token in their names, and only the manifest says which token holds. So replacing the manifest is
the one step that turns an earlier folder into the new one.
"""

import contextlib
import errno
import itertools
import json
import os
import re
import secrets
import shutil
import socket
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from coresift.io.drafts import replacing
from coresift.shards.column import Column
from coresift.shards.folder import MANIFEST, VERSION, VERSION_KEY, VERTICES, checksum, read_manifest, sealed

_DRAFT = re.compile(r"\.coresift-([0-9a-f]{8})-([0-9]+)-([0-9a-f]{16})\.partial")
_REPLACED = ".replaced"  # after a token, the name of a draft's note of the files that it makes obsolete
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


class Draft:
    """The files of a folder that does not open yet."""

    def __init__(self, path: Path, token: str) -> None:
        self.path, self.scratch, self.token, self._files = path, path / "scratch", token, dict[str, Any]()
        self.scratch.mkdir()

    def _file(self, name: str) -> Path:
        return self.path / f"{self.token}.{name}"

    def append(self, name: str, values: NDArray[Any]) -> None:
        with self._file(name).open("ab") as file:
            file.write(np.ascontiguousarray(values).view(np.uint8).data)

    def finish(self, name: str, dtype: DTypeLike, bounds: Sequence[int]) -> Column:
        """Flush a column whose shards have these `bounds`, and enter it in the manifest."""
        with self._file(name).open("ab") as file:
            os.fsync(file.fileno())
        column = Column(self._file(name), np.dtype(dtype), 0, bounds[-1])
        crcs = [checksum(column[first:last]) for first, last in itertools.pairwise(bounds)]
        self._files[name] = {"dtype": column.dtype.str, "bounds": list(bounds), "crc32": crcs}
        return column

    def seal(self, fields: Mapping[str, Any], vertices: Mapping[str, Any]) -> None:
        np.savez_compressed(self._file(VERTICES), **vertices)
        self.finish(VERTICES, np.uint8, [0, self._file(VERTICES).stat().st_size])
        shutil.rmtree(self.scratch)
        with replacing(self.path / MANIFEST) as file:
            manifest = sealed({VERSION_KEY: VERSION, **fields, "token": self.token, "files": self._files})
            file.write(json.dumps(manifest).encode())


def _token_in(folder: Path) -> str | None:
    """Return the token of the shards that are there. Refuse a folder that holds anything else instead."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder}: is a file, not a folder")
    if (folder / MANIFEST).exists():
        try:
            return str(read_manifest(folder)["token"])
        except ValueError as error:
            raise ValueError(f"{error}. It is left as it is: delete the folder, or name another") from error
    if folder.exists():
        tokens = tuple(f"{match[3]}." for path in folder.iterdir() if (match := _DRAFT.fullmatch(path.name)))
        if any(not (_DRAFT.fullmatch(path.name) or path.name.startswith(tokens)) for path in folder.iterdir()):
            raise ValueError(f"{folder}: holds files that shard did not write, and is left as it is; name a new folder")
    return None


def _remove(folder: Path, token: str | None) -> None:
    for path in list(folder.iterdir()) if token and folder.is_dir() else ():
        if path.name.startswith(f"{token}."):
            path.unlink(missing_ok=True)


def _discard(draft: Path, folder: Path, token: str, holding: str | None) -> None:
    """Remove a draft, and of the files that it moved or was to replace, those that the manifest does not name."""
    for own in {token, *(path.stem for path in draft.glob(f"*{_REPLACED}"))} - {holding}:
        _remove(folder, own)
    shutil.rmtree(draft, ignore_errors=True)


def _clear_up(home: Path, folder: Path, holding: str | None) -> None:
    """Remove what killed processes of this machine left behind."""
    for path in list(home.iterdir()):
        if (match := _DRAFT.fullmatch(path.name)) and match[1] == _host() and not psutil.pid_exists(int(match[2])):
            _discard(path, folder, match[3], holding)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Keep other writers waiting, where the system can. Yield a function that flushes the folder's list of files."""
    with contextlib.ExitStack() as stack:
        handle = None
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # there is no folder yet, or its file system has no locks
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.flock(handle, fcntl.LOCK_EX)

        def flush() -> None:
            if handle is not None:
                with contextlib.suppress(OSError):
                    os.fsync(handle)

        yield flush


def _renamed(draft: Path, folder: Path) -> bool:
    try:
        if is_new := not folder.exists():
            draft.rename(folder)
    except OSError:
        if folder.exists():  # another writer came first
            return False
        raise
    return is_new


@contextlib.contextmanager
def published(draft: Draft, folder: Path) -> Iterator[None]:
    """Put a sealed draft in the folder's place. No other writer replaces it during the block."""
    with _locked(draft.path):  # the lock goes with it
        if _renamed(draft.path, folder):
            yield
            return
    with _locked(folder) as flush:
        files = sorted(draft.path.iterdir(), key=lambda file: file.name == MANIFEST)
        if earlier := _token_in(folder):
            (draft.path / f"{earlier}{_REPLACED}").touch()
        try:
            for file in files:
                flush()  # so that a power cut, too, leaves the steps in their order
                file.replace(folder / file.name)
            flush()
        finally:
            _discard(draft.path, folder, draft.token, earlier if (draft.path / MANIFEST).exists() else draft.token)
        yield


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Draft]:
    """Yield a draft for the block to fill, seal and publish."""
    with _locked(folder):
        holding, token = _token_in(folder), secrets.token_hex(8)
        if not (home := folder if folder.exists() else folder.parent).is_dir():
            raise FileNotFoundError(f"{folder}: the folder above it does not exist")
        _clear_up(home, folder, holding)
    path = home / f".coresift-{_host()}-{os.getpid()}-{token}.partial"
    try:
        path.mkdir()
        yield Draft(path, token)
    except OSError as error:
        if error.errno in _NO_ROOM or error.filename == str(path):  # a failed write names no file, or a hidden one
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise
    finally:
        if not any(path.glob(f"*{_REPLACED}")):  # or else removal was interrupted, and the next run goes on with it
            shutil.rmtree(path, ignore_errors=True)
