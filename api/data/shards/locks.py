"""Locks on folders: writers take turns, and a draft whose lock is free has lost its writer.

A process id cannot tell that: ids are used again, and each container counts its own.
"""

import contextlib
import functools
import os
import re
import socket
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

if sys.platform != "win32":
    import fcntl

DRAFT = re.compile(
    r"\.coresift-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-(?P<token>[0-9a-f]{16})(-(?P<boot>[0-9a-f]{8}))?\.partial"
)
"""The name of a draft's folder. Drafts of 0.4.0 have no `boot`, and hold no lock."""

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def _host() -> str:
    """Return a hash of the host's name."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _boot() -> str:
    """Return a hash of the running system's boot id.

    Containers on one machine differ in their host names, but share this, and see each other's locks.
    """
    try:
        return f"{zlib.crc32(_BOOT_ID.read_bytes()):08x}"
    except OSError:
        return _host()


def draft_name(token: str) -> str:
    return f".coresift-{_host()}-{os.getpid()}-{token}-{_boot()}.partial"


@contextlib.contextmanager
def open_folder(folder: Path) -> Iterator[int | None]:
    """Yield a folder's file descriptor; or None if there is no such folder, or the system cannot open one."""
    with contextlib.ExitStack() as stack:
        handle = None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, handle)
        yield handle


def closing_with(owner: object, handle: int) -> Callable[[], object]:
    """Close a file descriptor when its owner is collected, or when the returned function is called."""
    close = weakref.finalize(owner, os.close, handle)
    close.atexit = False  # the user's own exit handlers may still need it
    return close


def try_lock(handle: int | None, wait: bool, shared: bool = False) -> bool | None:
    """Try to lock a folder or a file. Return whether that succeeded, or None where there are no locks."""
    if sys.platform == "win32" or handle is None:
        return None
    try:
        fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def unlock(handle: int | None) -> None:
    """Give a lock up. Closing its file is not enough while a forked child has that open too."""
    if sys.platform != "win32" and handle is not None:
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_UN)


def flush_folder(handle: int | None) -> None:
    """Flush a folder's list of files, where the system can."""
    if handle is not None:
        with contextlib.suppress(OSError):
            os.fsync(handle)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Keep other writers waiting, where the system can. Yield a function that flushes the folder's list of files."""
    with open_folder(folder) as handle:
        try_lock(handle, wait=True)
        yield functools.partial(flush_folder, handle)


@contextlib.contextmanager
def create_draft(path: Path, private: bool) -> Iterator[None]:
    """Make a draft's folder, and hold its lock."""
    while True:
        path.mkdir(0o700 if private else 0o777)
        with locked(path):
            if path.exists():  # or else another writer removed it as abandoned, which each does only once
                yield
                return


@contextlib.contextmanager
def if_abandoned(draft: Path) -> Iterator[bool]:
    """Yield whether the writer of a draft is known to be dead. One on another machine never is."""
    name = DRAFT.fullmatch(draft.name)
    assert name
    with open_folder(draft) as handle:
        free = None
        if name["boot"] and (name["boot"] == _boot() or name["host"] == _host()):
            free = try_lock(handle, wait=False)
        if free is None:  # no lock can tell, so the process id must
            yield name["host"] == _host() and not psutil.pid_exists(int(name["pid"]))
        else:
            yield free
