"""What a kernel runs on, and which twin of a family serves it."""

import importlib
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, Protocol

from coresift.kernels.memory import host_memory


class Hardware(Protocol):
    """`Cpu`, or `coresift.kernels.gpu.Gpu`."""

    kind: ClassVar[str]
    """The name of the twin's module."""

    def free_memory(self) -> int:
        """Return the bytes that a job may take now."""
        ...

    def release(self) -> None:
        """Let other libraries and processes have the memory that a finished job freed."""
        ...


@dataclass(frozen=True)
class Cpu:
    kind: ClassVar[str] = "cpu"
    memory_limit: int | None = None

    def free_memory(self) -> int:
        free = host_memory()
        return min(free, self.memory_limit or free)

    def release(self) -> None:
        """NumPy keeps no pool of large blocks."""


def twin(family: str, hardware: Hardware) -> ModuleType:
    """Import a family's twin. The other one is never loaded."""
    return importlib.import_module(f"{family}.{hardware.kind}")
