"""The settings that say where and how a call runs, and `config`, which sets them for a block."""

import contextlib
import dataclasses
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.kernels import cgroups
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require

if TYPE_CHECKING:
    from distributed import Client

MAX_UNCHECKED_BYTES = 2**24  # up to this, `require` does not ask the system: asking would take longer than the call

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The values in force for one call. `config` describes each."""

    device: str = "auto"
    client: "Client | None" = None
    threads: int | None = None
    memory_limit: int | None = None
    progress: bool | None = None
    outer_tick: Callable[[int], None] | None = None
    """That of the task within which the call runs, if any. The call stops with that task."""

    def check_stopped(self, _: int = 0) -> None:
        """Raise `Stopped` if the call runs within a task whose job was abandoned."""
        if self.outer_tick:
            self.outer_tick(0)

    @property
    def thread_count(self) -> int:
        """`threads`, or by default the cores that this process may use."""
        if self.threads:
            return self.threads
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, cgroups.cpu_quota())

    @property
    def unlimited(self) -> "Settings":
        """These settings without the memory limit, for memory that does not count against it."""
        return dataclasses.replace(self, memory_limit=None)

    def beside(self, held: int, min_share: float = 0) -> "Settings":
        """Return these settings with `held` bytes taken off the memory limit, of which at least `min_share` stays."""
        limit = self.memory_limit
        if limit is None:
            return self
        return dataclasses.replace(self, memory_limit=max(limit - held, int(limit * min_share), 1))

    def free_memory(self) -> int:
        """Return the bytes of main memory that this process may take now."""
        return Cpu(self.memory_limit).free_memory()

    def require(self, needed: int, purpose: str) -> None:
        """Raise `MemoryLimitError` unless `needed` bytes of main memory fit."""
        if needed > min(MAX_UNCHECKED_BYTES, self.memory_limit or MAX_UNCHECKED_BYTES):
            require(needed, self.free_memory(), purpose)


_DEFAULTS = Settings()
_current: ContextVar[Settings] = ContextVar("coresift.settings")
_inherited: list["Client"] = []  # the Dask clients that this process got from its parent by a fork


def _note_inherited_clients() -> None:
    client_class = getattr(sys.modules.get("distributed"), "Client", None)
    _inherited.extend(getattr(client_class, "_instances", ()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited_clients)


def refuse_inherited(client: "Client") -> None:
    """Raise if `client` was made before a fork. Its thread did not survive, so any request would wait for ever."""
    if client in _inherited:
        raise RuntimeError(
            "this process was forked from the one that made the Dask client, so it cannot use it; start it with"
            " multiprocessing.get_context('spawn'), and connect a client there"
        )


def positive_integer(value: Any, name: str) -> int:
    """Check that the argument `name` is an integer of at least 1."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    """Check that the argument `name` is True or False."""
    if not isinstance(value, bool | np.bool_):  # 0 is not False: in pandas, header=0 means that there is a header
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _device(value: Any, name: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value):
        raise ValueError(f"{name} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {value!r}")
    return value


def _client(value: Any, name: str) -> Any:
    if not (hasattr(value, "scatter") and hasattr(value, "submit")):
        raise TypeError(f"{name} must be a dask.distributed.Client, not {value!r}")
    return value


def _size(value: Any, name: str) -> int:
    """Return the bytes that a number, or text such as "8GB" or "1.5 GiB", stands for."""
    size = value
    match = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if match:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, int | float | np.integer | np.floating) or not 1 <= size < 2**63:
        raise ValueError(f"{name} must be a positive number of bytes, or text such as '8GB', not {value!r}")
    return int(size)


_CHECKS = {"device": _device, "client": _client, "threads": positive_integer, "memory_limit": _size, "progress": flag}


def current(**changes: Any) -> Settings:
    """Return the settings in force, with each change that is not None checked and applied."""
    settings = _current.get(_DEFAULTS)
    checked = {name: _CHECKS[name](value, name) for name, value in changes.items() if value is not None}
    return dataclasses.replace(settings, **checked) if checked else settings


@contextlib.contextmanager
def config(
    *,
    device: str | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Set where and how the calls in a ``with`` block run.

    Blocks nest, and hold for the current thread or asyncio task only. None keeps a setting as it is.
    No setting changes a result.

    Parameters
    ----------
    device : str, optional
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        ``"auto"``, the default, takes a working GPU when the job is large enough to gain, and logs its choice to the
        ``coresift`` logger. ``"cuda"`` without a GPU is an error.
    client : dask.distributed.Client, optional
        Run on this client's workers, each on its own GPU or its own threads.
    threads : int, optional
        CPU threads for a local call. By default, one for each core that the process may use, or that its container's
        quota allows.
    memory_limit : int or str, optional
        Working memory for each process or GPU, in bytes or as text such as ``"8GB"``. By default, what is free.
    progress : bool, optional
        Whether long work shows a progress bar. By default it does on a terminal and in a notebook.

    Examples
    --------
    >>> import coresift as cs
    >>> with cs.config(device="cpu", threads=2, memory_limit="1GB"):
    ...     cs.closeness(cs.Graph.from_edges([0, 1], [1, 2])).round(2)
    array([0.67, 1.  , 0.67])
    """
    settings = current(device=device, client=client, threads=threads, memory_limit=memory_limit, progress=progress)
    with using(settings):
        yield


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    """Put a call's settings in force for a block."""
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)


def unlimited() -> contextlib.AbstractContextManager[None]:
    """Lift the memory limit for a block, whose memory does not count against it."""
    return using(current().unlimited)
