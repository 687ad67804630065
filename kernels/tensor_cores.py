"""Which GPUs may filter in FP16, on their tensor cores. The check on first use says so, and the backends ask."""

from typing import Any

from coresift.kernels.gpu import Gpu

_faults: dict[tuple[Any, int], str] = {}
"""By CuPy module and device."""


class Fp16Gpu(Gpu):
    """A GPU on which every job that can use the FP16 tile does, however small. The check on first use needs that."""


def forbid(gpu: Gpu, fault: str) -> None:
    """Leave a GPU with the float32 tile, for the rest of this process."""
    _faults[gpu.library, gpu.index] = fault


def fault_of(gpu: Gpu) -> str | None:
    """Return why the FP16 tile is forbidden on a GPU, if it is."""
    return _faults.get((gpu.library, gpu.index))
