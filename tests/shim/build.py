"""Builds CUDA source text with g++ into a library that runs it on fibers."""

import atexit
import ctypes
import functools
import hashlib
import os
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
INEXACT = re.compile(r"^\t(v?)(?:div|sqrt)ss\t.*(%xmm\d+)$", re.MULTILINE)


def _inexact(instruction):
    """A GPU's float32 roots and quotients may be off by two units of rounding. On x86, put these off by one or two."""
    whole, avx, result = instruction.group(0, 1, 2)
    operands = f"{result}, {result}" if avx else result
    return f"{whole}\n\t{avx}mulss\tshim_inexact(%rip), {operands}"


@functools.cache
def fusing():
    """Return the flags that fuse multiply-adds, or none where this processor cannot."""
    if platform.machine() != "x86_64":
        return FUSED
    return [*FUSED, "-mfma"] if "fma" in Path("/proc/cpuinfo").read_text(encoding="utf-8").split() else []


def shared_folder():
    """Return a temporary folder that this process's children inherit, so that they need not compile a text again."""
    if "SHIM_FOLDER" not in os.environ:
        os.environ["SHIM_FOLDER"] = tempfile.mkdtemp(prefix="coresift-shim-")
        atexit.register(shutil.rmtree, os.environ["SHIM_FOLDER"], ignore_errors=True)
    return Path(os.environ["SHIM_FOLDER"])


def _made(name, make):
    """Return the path of a shared file. If it is missing, `make` writes it out of other processes' sight."""
    if not (path := shared_folder() / name).exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            make(Path(folder, name))
            Path(folder, name).replace(path)
    return path


def _compile_runtime(path):
    subprocess.run([*COMPILE, "-O2", "-c", HERE / "runtime.cpp", "-o", path], check=True)


def _compile_kernels(text, path):
    folder, runtime = path.parent, _made("runtime.o", _compile_runtime)
    (folder / "kernels.cpp").write_text(text, encoding="utf-8")
    flags = ["-O1", "-Wall", "-Werror", "-Wno-unknown-pragmas", *CHECK_ACCESSES, "-include", HERE / "cuda.h"]
    subprocess.run([*COMPILE, *flags, *fusing(), "-S", "kernels.cpp"], cwd=folder, check=True)
    assembly = folder / "kernels.s"
    assembly.write_text(INEXACT.sub(_inexact, assembly.read_text(encoding="utf-8")), encoding="utf-8")
    subprocess.run(["g++", "-shared", "-Wl,-Bsymbolic", assembly, runtime, "-o", path], check=True)


@functools.cache
def build(source):
    """Compile CUDA text, and load it. Each kernel gets two entry points, ``enter_<name>`` and ``describe_<name>``."""
    text = SHARED.sub(
        r"typedef \1 \2_type\3; \2_type& \2 = *(\2_type*)shim_shared(__COUNTER__, sizeof(\2_type));", source
    )
    for bound, name in KERNEL.findall(source):
        text += f"""
            extern "C" void enter_{name}(void** arguments) {{ shim_call({name}, arguments); }}
            extern "C" SHIM_TRUSTED unsigned describe_{name}(unsigned long* sizes) {{
                return shim_sizes({name}, sizes), {bound};
            }}"""
    name = f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    library = ctypes.CDLL(str(_made(name, functools.partial(_compile_kernels, text))))
    library.shim_launch.restype = ctypes.c_char_p
    library.shim_accesses.restype = ctypes.c_ulonglong
    return library
