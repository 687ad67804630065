"""``coresift doctor``: reports the versions and devices, and checks that each device computes correctly."""

import importlib.metadata
import platform
from typing import Annotated

import typer

import coresift as cs

PACKAGES = (
    "numpy",
    "scipy",
    "numba",
    "pyarrow",
    "scikit-learn",
    "pandas",
    "networkx",
    "distributed",
    "dask-cuda",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "nvidia-nccl-cu12",
    "nvidia-nccl-cu13",
    "matplotlib",
)
EXTRAS = {"distributed": ("dask", "clusters"), "matplotlib": ("plot", "--plot")}  # the extra of a package, and its use
TORUS_SIDE = 36  # 1,296 sources: more than one batch on either device


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _self_check(device: str) -> str | None:
    """Search a torus on `device`, and return what is wrong, if anything. For an even side s, each farness is s³ / 2."""
    import numpy as np

    grid = np.arange(TORUS_SIDE**2).reshape(TORUS_SIDE, TORUS_SIDE)
    torus = cs.Graph.from_edges(np.tile(grid.ravel(), 2), np.append(np.roll(grid, 1, 0), np.roll(grid, 1, 1)))
    try:
        total = cs.farness(torus, compress=True, device=device).total
    except Exception as error:  # whatever it is, the report goes on
        return f"{type(error).__name__}: {error}"
    return None if (total == TORUS_SIDE**3 // 2).all() else "wrong distances"


def _check_families(index: int) -> str | None:
    """Check each kernel family afresh, so that a GPU that was mended gets work again. Return what is wrong."""
    from coresift.dispatch.verdicts import FAMILIES, check
    from coresift.kernels.gpu import Gpu

    return "; ".join(filter(None, (check(Gpu(index), family) for family in FAMILIES))) or None


def doctor(
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Fail if no GPU is usable.")] = False,
) -> None:
    """Show devices and versions, run a self-check on each device, and say what to install."""
    from coresift.dispatch.devices import NoGpuError, gpu_count, working_gpu
    from coresift.dispatch.nccl_link import load_nccl
    from coresift.dispatch.settings import current
    from coresift.kernels.gpu import Gpu
    from coresift.kernels.memory import host_memory, size_text

    print(f"coresift {cs.__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
    versions = {package: _version(package) for package in PACKAGES}
    for package, version in versions.items():
        print(f"  {package:<18}{version or 'not installed'}")

    devices = {"cpu": f"{current().thread_count} thread(s), {size_text(host_memory())} free"}
    advice = [
        f"For {use}: pip install '.[{extra}]' in coresift's checkout."
        for package, (extra, use) in EXTRAS.items()
        if not versions[package]
    ]
    faults = {"cpu": _self_check("cpu")}
    try:
        for index in range(gpu_count()):
            gpu = working_gpu(index)
            faults[f"cuda:{index}"] = _check_families(index) or _self_check(f"cuda:{index}")
            devices[f"cuda:{index}"] = f"{gpu.name}, {size_text(gpu.free_memory)} usable"
    except NoGpuError as error:
        advice.append(f"For GPUs: {error}.")
    n_gpus = len(devices) - 1
    if n_gpus > 1 and not versions["dask-cuda"]:
        advice.append("For all GPUs at once: pip install dask-cuda (Linux only).")
    if n_gpus > 1 and not load_nccl(Gpu()):
        advice.append("For transfers from GPU to GPU: pip install nvidia-nccl-cu13, or -cu12 for CUDA 12 (Linux only).")

    print()
    for device, description in devices.items():
        outcome = f"FAILED: {faults[device]}" if faults[device] else "passed"
        print(f"  {device:<18}{description}; self-check {outcome}")
    print("", *advice, sep="\n")
    if any(faults.values()) or (require_gpu and not n_gpus):
        raise typer.Exit(1)
