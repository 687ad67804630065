"""Builds CUDA source text with g++ into a library that runs it on fibers."""

import atexit
import ctypes
import functools
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# glibc's fortified longjmp refuses to jump between stacks, and so does a shadow stack.
COMPILE = ["g++", "-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-strict-aliasing"]
CHECK_ACCESSES = ["-fsanitize=kernel-address,bounds", "--param=asan-instrumentation-with-call-threshold=0"]
# NVRTC fuses products with sums. g++ does so only with this optimisation, and where the processor can.
FUSED = ["-ffp-contract=fast", "-fexpensive-optimizations"]
KERNEL = re.compile(r"__global__ void __launch_bounds__\(([^,)]*)[^)]*\)\s+(\w+)\(")
SHARED = re.compile(r"__shared__ (\w+) (\w+)((?:\[[^\]]+\])*);")


@functools.cache
def fusing():
    """Return the flags that fuse multiply-adds, or none where this processor cannot."""
    if platform.machine() != "x86_64":
        return FUSED
    return [*FUSED, "-mfma"] if "fma" in Path("/proc/cpuinfo").read_text(encoding="utf-8").split() else []


@functools.cache
def _runtime():
    folder = Path(tempfile.mkdtemp(prefix="coresift-shim-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run([*COMPILE, "-O2", "-c", HERE / "runtime.cpp", "-o", folder / "runtime.o"], check=True)
    return folder / "runtime.o"


@functools.cache
def build(source):
    text = SHARED.sub(
        r"typedef \1 \2_type\3; \2_type& \2 = *(\2_type*)shim_shared(__COUNTER__, sizeof(\2_type));", source
    )
    for bound, name in KERNEL.findall(source):
        text += f"""
            extern "C" void enter_{name}(void** arguments) {{ shim_call({name}, arguments); }}
            extern "C" SHIM_TRUSTED unsigned describe_{name}(unsigned long* sizes) {{
                return shim_sizes({name}, sizes), {bound};
            }}"""
    folder = Path(tempfile.mkdtemp(dir=_runtime().parent))
    (folder / "kernels.cpp").write_text(text, encoding="utf-8")
    flags = ["-O1", "-Wall", "-Werror", "-Wno-unknown-pragmas", *CHECK_ACCESSES, "-include", HERE / "cuda.h"]
    subprocess.run([*COMPILE, *flags, *fusing(), "-c", "kernels.cpp"], cwd=folder, check=True)
    subprocess.run(
        ["g++", "-shared", "-Wl,-Bsymbolic", "kernels.o", _runtime(), "-o", "kernels.so"], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "kernels.so"))
    library.shim_launch.restype = ctypes.c_char_p
    return library
