"""Writes a folder of shards so that it appears whole or not at all.

Data files have a new token in their names, and only the manifest says which token holds. So replacing the manifest is
the one step that turns an earlier folder into the new one.
"""

import contextlib
import errno
import functools
import json
import operator
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.data.drafts import replacing
from coresift.data.shards.column import Column, ShardFile, checksums
from coresift.data.shards.folder import MANIFEST, VERSION, VERSION_KEY, VERTICES, read_manifest, sealed
from coresift.data.shards.locks import DRAFT, draft_name, if_abandoned, locked, own_draft

_REPLACED = ".replaced"  # after a token, the name of a draft's note of the files that it makes obsolete
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BACKDATING = 2 * 10**9  # ns, the coarsest tick of a file system: a write within it would leave a file's time as it was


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
        path, kind = self._file(name), np.dtype(dtype)
        with path.open("ab") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            os.utime(path, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns - _BACKDATING))
        offsets = tuple(bound * kind.itemsize for bound in bounds)
        crcs = list(checksums(path, offsets))
        self._files[name] = {"dtype": kind.str, "bounds": list(bounds), "crc32": crcs}
        stored = ShardFile(path, offsets, tuple(crcs))
        stored.passed = stored.stamp()
        return Column(stored, kind, 0, bounds[-1])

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
        tokens = tuple(f"{match['token']}." for path in folder.iterdir() if (match := DRAFT.fullmatch(path.name)))
        if any(not (DRAFT.fullmatch(path.name) or path.name.startswith(tokens)) for path in folder.iterdir()):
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


def _clear_up(folder: Path, holding: str | None) -> None:
    """Remove what killed processes left behind: in the folder, and beside it from when it did not exist."""
    for path in [*folder.glob(".coresift-*"), *folder.parent.glob(".coresift-*")]:
        if match := DRAFT.fullmatch(path.name):
            with if_abandoned(path) as abandoned:
                if abandoned:
                    _discard(path, folder, match["token"], holding)


def _inherit_permissions(files: list[Path], folder: Path, earlier: str) -> None:
    """Give each file the mode and group of the one that it replaces. A new one allows what all of those did."""
    states = {tuple(path.suffixes): path.stat() for path in folder.glob(f"{earlier}.*") if path.is_file()}
    manifest = (folder / MANIFEST).stat()
    strictest = functools.reduce(operator.and_, (state.st_mode for state in states.values()), manifest.st_mode)
    for file in files:
        state = manifest if file.name == MANIFEST else states.get(tuple(file.suffixes))
        mode = stat.S_IMODE(state.st_mode if state else strictest)
        if file.stat().st_gid != (group := (state or manifest).st_gid):
            try:
                os.chown(file, -1, group)
            except OSError:  # the writer is not in that group, and its own must gain nothing
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        if stat.S_IMODE(file.stat().st_mode) != mode:  # some file systems have one mode, and refuse to set any
            file.chmod(mode)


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
    if _renamed(draft.path, folder):  # the draft's lock goes with it
        yield
        return
    with locked(folder) as flush:
        files = sorted(draft.path.iterdir(), key=lambda file: file.name == MANIFEST)
        if earlier := _token_in(folder):
            _inherit_permissions(files, folder, earlier)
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
    with locked(folder):
        holding, token = _token_in(folder), secrets.token_hex(8)
        if not (home := folder if folder.exists() else folder.parent).is_dir():
            raise FileNotFoundError(f"{folder}: the folder above it does not exist")
        _clear_up(folder, holding)
    path = home / draft_name(token)
    try:
        with own_draft(path, private=home == folder):
            try:
                yield Draft(path, token)
            finally:
                if not any(path.glob(f"*{_REPLACED}")):  # or else removal was interrupted, and the next run goes on
                    shutil.rmtree(path, ignore_errors=True)
    except OSError as error:
        if error.errno in _NO_ROOM or error.filename == str(path):  # a failed write names no file, or a hidden one
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise
