"""Gathers what `gpu_check.py` needs on an offline CUDA host: python bench/gpu_kit.py [--data FOLDER]

The host is taken to have CuPy, Numba, scikit-learn, pyarrow, pandas, NetworkX, Typer, pytest with xdist, Hypothesis and
Dask's commonest dependencies, but not Dask itself, and no data.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS = (
    *("dask==2026.7.1", "distributed==2026.7.1"),  # the versions that this dask-cuda requires
    *("dask-cuda==26.10.*", "rapids-dask-dependency==26.10.*"),
    *("locket", "partd", "tblib", "tornado", "zict"),
    *("flash-kmeans", "implicit==0.7.3"),  # the peers
    *("rmm-cu13==26.2.*", "librmm-cu13==26.2.*", "rapids-logger==0.2.3"),  # implicit needs these for a GPU
)
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
DATA = (
    *("graphs/web-NotreDame.txt.gz", "graphs/facebook_combined.txt", "graphs/astro-ph.graph"),
    *("graphs/email-Enron.txt.gz", "graphs/NY.gr.xz", "points/letter.arff", "sets/retail.dat"),
)
MOST_BYTES = 64 * 2**20  # with the checkout, so that all of it is quick to send to a rented machine


def download_wheels(folder, python):
    platforms = [option for name in PLATFORMS for option in ("--platform", name)]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--python-version", python, *platforms, "--dest", folder, *WHEELS], check=True)


def size_with_checkout(kit):
    listing = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    paths = [ROOT / name for name in listing.decode().split("\0") if name]
    return sum(path.stat().st_size for path in [*paths, *kit.rglob("*")] if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the benchmarks' folder of real data; without it, all is generated")
    parser.add_argument("--python", default="3.12", help="the host's version")
    options, kit = parser.parse_args(), ROOT / ".gpu-kit"
    if missing := [name for name in DATA if options.data and not (options.data / name).is_file()]:
        parser.error(f"{options.data} lacks {', '.join(missing)}")
    shutil.rmtree(kit / "wheels", ignore_errors=True)
    download_wheels(kit / "wheels", options.python)
    for name in DATA if options.data else ():
        (kit / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(options.data / name, kit / "data" / name)
    size = size_with_checkout(kit)
    print(f"{kit.name} and the checkout take {size / 2**20:.1f} MiB")
    return f"that is over {MOST_BYTES / 2**20:.0f} MiB" if size > MOST_BYTES else 0


if __name__ == "__main__":
    sys.exit(main())
