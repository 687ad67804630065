"""Writes a folder of shards so that it appears whole or not at all.

Data files have a new token in their names, and only the manifest says which token counts. So replacing the manifest is
the one step that turns an earlier folder into the new one. Until then the files lie in a hidden *draft* folder: inside
the target if that exists, and otherwise beside it.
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
from coresift.data.errors import InputError
from coresift.data.shards.column import Column, ShardFile, checksums
from coresift.data.shards.folder import MANIFEST, VERSION, VERSION_KEY, VERTICES, read_manifest, with_checksum
from coresift.data.shards.locks import DRAFT, create_draft, draft_name, if_abandoned, locked

_REPLACED = ".replaced"  # the suffix of an empty file in a draft, whose stem is the token that the draft replaces
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A finished file is dated back by the coarsest tick of any file system, so that any later write changes its stamp.
_BACKDATING_NS = 2 * 10**9


class ColumnWriter:
    """Writes the files of one token into a folder: `append` to each column, and then `finish` it."""

    def __init__(self, path: Path, token: str) -> None:
        self.path = path
        self.token = token
        self.files: dict[str, Any] = {}
        """The manifest's entry for each finished column."""

    def _file(self, name: str) -> Path:
        return self.path / f"{self.token}.{name}"

    def create(self, name: str) -> Path:
        """Make a column's empty file, for workers to fill."""
        self._file(name).touch()
        return self._file(name)

    def append(self, name: str, values: NDArray[Any]) -> None:
        with self._file(name).open("ab") as file:
            file.write(np.ascontiguousarray(values).view(np.uint8).data)

    def finish(self, name: str, dtype: DTypeLike, bounds: Sequence[int]) -> Column:
        """Flush a column whose shards have these `bounds`, and enter it in the manifest."""
        path = self._file(name)
        dtype = np.dtype(dtype)
        with path.open("ab") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            os.utime(path, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns - _BACKDATING_NS))
        offsets = tuple(bound * dtype.itemsize for bound in bounds)
        crcs = list(checksums(path, offsets))
        self.files[name] = {"dtype": dtype.str, "bounds": list(bounds), "crc32": crcs}
        stored = ShardFile(path, offsets, tuple(crcs))
        stored.passed = stored.stamp()
        return Column(stored, dtype, 0, bounds[-1])


class Draft(ColumnWriter):
    """A folder of shards while it is written: first the columns, and then `seal` for the whole."""

    def __init__(self, path: Path, token: str) -> None:
        super().__init__(path, token)
        self.scratch = path / "scratch"
        """A folder for temporary files, which `seal` deletes."""
        self.scratch.mkdir()

    def seal(self, fields: Mapping[str, Any], vertices: Mapping[str, Any]) -> None:
        """Write the arrays of the vertices, and last the manifest, with `fields` in it."""
        np.savez_compressed(self._file(VERTICES), **vertices)
        self.finish(VERTICES, np.uint8, [0, self._file(VERTICES).stat().st_size])
        shutil.rmtree(self.scratch)
        with replacing(self.path / MANIFEST) as file:
            manifest = with_checksum({VERSION_KEY: VERSION, **fields, "token": self.token, "files": self.files})
            file.write(json.dumps(manifest).encode())


def _current_token(folder: Path) -> str | None:
    """Return the token of the shards that are there. Refuse a folder that holds anything else instead."""
    if folder.exists() and not folder.is_dir():
        raise InputError("is a file, not a folder", file=folder)
    if (folder / MANIFEST).exists():
        try:
            return str(read_manifest(folder)["token"])
        except InputError as error:
            advice = ". It is left as it is: delete the folder, or name another"
            raise InputError(*error.args, advice, file=error.file) from error
    if folder.exists():
        # A writer that was killed may have left its draft here, and some files with the draft's token.
        drafts = (DRAFT.fullmatch(path.name) for path in folder.iterdir())
        tokens = tuple(f"{draft['token']}." for draft in drafts if draft)
        if any(not (DRAFT.fullmatch(path.name) or path.name.startswith(tokens)) for path in folder.iterdir()):
            raise InputError(
                "holds files that shard did not write, and is left as it is; name a new folder", file=folder
            )
    return None


def remove_files(folder: Path, token: str) -> None:
    """Delete the data files that have a token."""
    if not folder.is_dir():
        return
    for path in list(folder.iterdir()):
        if path.name.startswith(f"{token}."):
            path.unlink(missing_ok=True)


def _discard(draft: Path, folder: Path, token: str, current_token: str | None) -> None:
    """Remove a draft, the files that it has moved to the folder and those that it replaces, except the current ones."""
    replaced = [path.stem for path in draft.glob(f"*{_REPLACED}")]
    for obsolete in {token, *replaced} - {current_token}:
        remove_files(folder, obsolete)
    shutil.rmtree(draft, ignore_errors=True)


def remove_abandoned(folder: Path, current_token: str | None) -> None:
    """Remove what killed processes left behind: in the folder, and beside it from when it did not exist."""
    for path in [*folder.glob(".coresift-*"), *folder.parent.glob(".coresift-*")]:
        if match := DRAFT.fullmatch(path.name):
            with if_abandoned(path) as abandoned:
                if abandoned:
                    _discard(path, folder, match["token"], current_token)


def _inherit_permissions(files: list[Path], folder: Path, earlier: str) -> None:
    """Give each file the mode and group of the one that it replaces. One that replaces none gets the strictest."""
    statuses = {tuple(path.suffixes): path.stat() for path in folder.glob(f"{earlier}.*") if path.is_file()}
    manifest = (folder / MANIFEST).stat()
    strictest = functools.reduce(operator.and_, (status.st_mode for status in statuses.values()), manifest.st_mode)
    for file in files:
        status = manifest if file.name == MANIFEST else statuses.get(tuple(file.suffixes))
        mode = stat.S_IMODE(status.st_mode if status else strictest)
        group = (status or manifest).st_gid
        if file.stat().st_gid != group:
            try:
                os.chown(file, -1, group)
            except OSError:  # the writer is not in that group, and its own group must get no more than everyone
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        if stat.S_IMODE(file.stat().st_mode) != mode:  # some file systems have one mode, and refuse to set any
            file.chmod(mode)


def _try_rename(draft: Path, folder: Path) -> bool:
    """Make the draft the folder, if there is none yet. Return whether that was done."""
    try:
        if folder.exists():
            return False
        draft.rename(folder)
    except OSError:
        if folder.exists():  # another writer came first
            return False
        raise
    return True


@contextlib.contextmanager
def publish(draft: Draft, folder: Path) -> Iterator[None]:
    """Put a sealed draft in the folder's place. No other writer replaces it during the block."""
    if _try_rename(draft.path, folder):  # the draft's lock goes with it
        yield
        return
    with locked(folder) as flush:
        files = sorted(draft.path.iterdir(), key=lambda file: file.name == MANIFEST)  # the manifest goes last
        earlier = _current_token(folder)
        if earlier:
            _inherit_permissions(files, folder, earlier)
            (draft.path / f"{earlier}{_REPLACED}").touch()
        try:
            for file in files:
                flush()  # so that a power cut, too, leaves the steps in their order
                file.replace(folder / file.name)
            flush()
        finally:
            is_published = not (draft.path / MANIFEST).exists()
            _discard(draft.path, folder, draft.token, draft.token if is_published else earlier)
        yield


@contextlib.contextmanager
def new_draft(folder: Path) -> Iterator[Draft]:
    """Yield a draft for the block to fill, seal and publish."""
    with locked(folder):
        current_token = _current_token(folder)
        parent = folder if folder.exists() else folder.parent
        if not parent.is_dir():
            raise FileNotFoundError(f"{folder}: the folder above it does not exist")
        remove_abandoned(folder, current_token)
    token = secrets.token_hex(8)
    path = parent / draft_name(token)
    try:
        with create_draft(path, private=parent == folder):
            try:
                yield Draft(path, token)
            finally:
                if not any(path.glob(f"*{_REPLACED}")):  # or else removal was interrupted, and the next run goes on
                    shutil.rmtree(path, ignore_errors=True)
    except OSError as error:
        if error.errno in _DISK_FULL or error.filename == str(path):  # a failed write names no file, or a hidden one
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise
