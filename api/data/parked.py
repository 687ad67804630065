"""Arrays that wait for a later step: in memory while there is room, and otherwise in a temporary file.

All of a process's parked arrays share one count of bytes, and one file. That file has no name, reuses the pages of the
arrays that have gone, and itself goes with the last. Unlike a map of a file, it adds nothing to the process's size.
"""

import os
import tempfile
import threading
import weakref
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = TypeVar("Array", bound=NDArray[Any])

PAGE_BYTES = 2**16  # large enough that a system call for each costs less than its copying


class _Pages:
    """The temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as this object
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._count = 0
        self.free = list[int]()

    def write(self, data: memoryview) -> list[int]:
        """Return the pages that now hold the data."""
        pages = []
        with self._lock:
            for start in range(0, len(data), PAGE_BYTES):
                pages.append(self.free.pop() if self.free else self._count)
                self._count = max(self._count, pages[-1] + 1)
                self._file.seek(pages[-1] * PAGE_BYTES)
                unwritten = data[start : start + PAGE_BYTES]
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        return pages

    def read_into(self, out: memoryview, pages: list[int], start: int) -> None:
        """Read from the byte `start` of the data in some pages."""
        with self._lock:
            while out:
                page, offset = divmod(start, PAGE_BYTES)
                self._file.seek(pages[page] * PAGE_BYTES + offset)
                if not (size := self._file.readinto(out[: PAGE_BYTES - offset])):
                    raise OSError("the scratch file was cut short")
                out, start = out[size:], start + size


class _Process:
    """What one process has parked."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may drop an array while this thread holds it
        self.held_bytes = 0
        self._pages: weakref.ref[_Pages] | None = None

    def pages(self) -> _Pages:
        with self.lock:
            pages = (self._pages and self._pages()) or _Pages()
            self._pages = weakref.ref(pages)
            return pages


_process = _Process()


def _start_afresh() -> None:
    """A forked child must not write to its parent's file."""
    global _process
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


class Parked(Generic[Array]):
    """A flat array of numbers. It stays in memory if all that do then take at most `room` bytes.

    Pickling moves its contents, so a task may return it.
    """

    def __init__(self, values: Array, room: int) -> None:
        self._holder: _Process | None = None
        self._file: _Pages | None = None
        self.length, self.nbytes, self._dtype, self._room = len(values), values.nbytes, values.dtype, room
        with _process.lock:
            if _process.held_bytes + self.nbytes <= room or not self.nbytes:
                _process.held_bytes += self.nbytes
                self._holder = _process
        if self._holder:
            self._values = values if values.base is None else values.copy()  # a view would keep the whole of its base
            return
        try:
            file = _process.pages()
            self._pages = file.write(np.ascontiguousarray(values).view(np.uint8).data)
        except OSError as error:
            problem = f"what does not fit in memory cannot go to {tempfile.gettempdir()} either ({error.strerror})"
            raise OSError(error.errno, f"{problem}; set TMPDIR to another folder, or raise memory_limit") from error
        self._file = file

    def load(self, begin: int = 0, end: int | None = None) -> Array:
        """Return the array, or a run of it. Whoever changes that must park it anew."""
        if self._file is None:
            return cast(Array, self._values if end is None and not begin else self._values[begin:end])
        out = np.empty((self.length if end is None else end) - begin, self._dtype)
        self._file.read_into(out.view(np.uint8).data, self._pages, begin * out.itemsize)
        return cast(Array, out)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parked, (self.load(), self._room)

    def __sizeof__(self) -> int:
        """Dask estimates the cost of a transfer from this."""
        return self.nbytes

    def __del__(self) -> None:
        if self._file:
            self._file.free.extend(self._pages[::-1])
        elif self._holder:
            with self._holder.lock:
                self._holder.held_bytes -= self.nbytes
