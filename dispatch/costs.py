"""The cost model of ``device="auto"``: how long a whole job would take on the CPU, and on a GPU.

Every constant is an estimate for an H100 behind PCIe 5.
"""

from typing import NamedTuple

CORES_IN_A_GPU = 150  # at dense float32 arithmetic: an H100 against one core with AVX-512
CORE_FLOAT64_RATIO = 2  # a core is this many times slower in float64 than in float32, and so is an H100
BYTES_PER_SECOND = 1e10  # between the host's arrays and the device
JOB_SECONDS = 0.01  # for the launches and waits of a short job

# What a process pays once:
CONTEXT_SECONDS = 0.4  # to import CuPy, and to make a context
LOAD_SECONDS = 0.1  # to load a family's kernels from CuPy's cache
COMPILE_SECONDS = 3.0  # to compile them instead, and to check them against the CPU


class Profile(NamedTuple):
    """How a job's time divides, beside the upload of its data."""

    host_share: float = 0.02
    """The share of one core's seconds that stays on the host under a GPU."""
    float64_share: float = 0.0
    """The share of the rest that is float64 arithmetic."""
    traffic: int = 0
    """The bytes of its arguments and results."""


FILTERED = Profile(float64_share=0.1)
"""A job in which the float32 filter rules most pairs out, and exact distances decide among the rest."""


def gpu_seconds(
    seconds: float,
    profile: Profile,
    data_bytes: int,
    threads: int,
    setup_seconds: float,
    float64_ratio: float = CORE_FLOAT64_RATIO,
    n_gpus: int = 1,
) -> float:
    """Estimate the time on GPUs of a job that takes one core `seconds`, and first uploads `data_bytes`.

    A GPU is `float64_ratio` times slower in float64 than in float32. Until that is known, it counts as a fast one.
    """
    on_host = seconds * profile.host_share / threads
    slowdown = 1 + profile.float64_share * (float64_ratio / CORE_FLOAT64_RATIO - 1)
    on_device = seconds * (1 - profile.host_share) * slowdown / CORES_IN_A_GPU
    transfers = (data_bytes + profile.traffic) / BYTES_PER_SECOND
    return setup_seconds + JOB_SECONDS + on_host + (on_device + transfers) / n_gpus


def compare(on_cpu: float, on_gpu: float, setup_seconds: float) -> tuple[bool, str]:
    """Return whether a GPU gains, and the estimates as the reason."""
    setup = f", of which {setup_seconds:.2g} s to set it up" if setup_seconds else ""
    return on_gpu < on_cpu, f"an estimated {on_cpu:.2g} s on the CPU, and {on_gpu:.2g} s on a GPU{setup}"
