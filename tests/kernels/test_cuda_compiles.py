"""NVRTC builds every kernel, which needs no GPU."""

import importlib
import re
from pathlib import Path

import pytest

import coresift.kernels

KERNELS = Path(coresift.kernels.__file__).parent
FAMILIES = sorted({path.relative_to(KERNELS).parts[0] for path in KERNELS.rglob("*.cu")})


def compile_log(source, arch):
    core = pytest.importorskip("cuda.core")
    options = core.ProgramOptions(
        arch=arch, std="c++17", ptxas_options=["-v"], ftz=True, prec_sqrt=False, prec_div=False
    )
    lines = []

    class Log:
        write = lines.append

    core.Program(source, "c++", options).compile("cubin", logs=Log())
    return "".join(lines)


def ptx_of(source):
    """cuda.core would ask the driver whether it can load the result."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 3, [b"--std=c++17", b"--ftz=true", b"-arch=compute_90"])
    text = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, text)
    return text.decode()


def local_bytes(log):
    return [int(size) for size in re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)]


def test_every_family_is_found():
    assert sorted(path.parent.name for path in KERNELS.glob("*/cpu")) == FAMILIES


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compile_without_spills_or_warnings(family, arch):
    """Every instantiation for sm_90, and one of each set of kernels and each tile for the others."""
    programs = importlib.import_module(f"coresift.kernels.{family}.cuda").programs()
    distinct = {(*p.kernels, "FP16 = 1;" in p.source): p for p in reversed(programs)}
    for program in programs if arch == "sm_90" else distinct.values():
        assert program.source.isascii()  # CuPy writes it to a file in the locale's encoding
        log = compile_log(program.source, arch)
        assert set(re.findall(r"entry function '(\w+)'", log)) == set(program.kernels)
        assert set(local_bytes(log)) == {0}, log
        assert "warning" not in log


@pytest.mark.parametrize("family", ["distance", "gain"])
def test_exact_distances_keep_denormals(family):
    """Under CuPy's -ftz=true, a plain cast of a row's number would be ``cvt.ftz``."""
    programs = importlib.import_module(f"coresift.kernels.{family}.cuda").programs()
    program = next(own for own in programs if "exact_distance" in own.source)
    kernels = {part.split("(")[0]: part for part in ptx_of(program.source).split(".entry ")[1:]}
    for name in {"distance": ["pairs", "steps"], "gain": ["exact_gains"]}[family]:
        assert "cvt.f64.f32" in kernels[name]
        assert "cvt.ftz.f64.f32" not in kernels[name]


def test_an_array_in_local_memory_is_noticed():
    source = """extern "C" __global__ void k(int* a) {
        int kept[500];
        for (int i = 0; i < a[0]; ++i) kept[a[i]] = i;
        a[0] = kept[a[1]];
    }"""
    assert max(local_bytes(compile_log(source, "sm_90"))) >= 2000
