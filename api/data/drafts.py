"""Writes a file whole or not at all: into a temporary *draft* beside it, which is then renamed over it.

A writer holds a lock on its draft. So a draft without a lock was left by a killed process, and the next writer in that
folder removes it.
"""

import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or the like, which must be written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place, and the permissions, of `path` only if the block ends well."""
    if is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    _remove_abandoned(path.parent)
    draft, file = _new_draft(path)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it renames no open file
                file.close()
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _new_draft(path: Path) -> tuple[Path, IO[bytes]]:
    """Create a draft for `path`. It is locked while it is open, and is never readable by more users than `path` is."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, 0o666 if mode is None else mode)

    while True:
        draft = path.with_name(f".coresift-{secrets.token_hex(8)}.partial")
        file = open(draft, "xb", opener=opener)  # noqa: SIM115
        with contextlib.suppress(OSError):  # some file systems have no locks
            _lock(file, wait=True)
        if os.fstat(file.fileno()).st_nlink:
            break
        file.close()  # another save took it for abandoned before it was locked
    if mode is not None:
        draft.chmod(mode)  # the umask may have taken some of it
    return draft, file


def _lock(file: IO[bytes], wait: bool) -> None:
    """Lock a file or, unless `wait`, raise `OSError` if a writer has it."""
    if sys.platform != "win32":  # Windows needs no lock: it deletes no open file
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)


def _remove_abandoned(folder: Path) -> None:
    """Delete the drafts in a folder that no writer has locked."""
    with contextlib.suppress(OSError):  # a folder may be writable and yet not readable
        for draft in filter(Path.is_file, folder.glob(".coresift-*.partial")):
            with contextlib.suppress(OSError), draft.open("rb") as file:
                _lock(file, wait=False)
                if sys.platform == "win32":
                    file.close()
                draft.unlink()
