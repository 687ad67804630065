"""CUDA source text, parsed just enough for `Gpu` to check arguments against the kernels and structs in it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

SCALARS = {
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "i64": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\([^)]*\)\s+(\w+)\(([^)]*)\)')
_STRUCT = re.compile(r"^struct (\w+) \{([^}]*)\};", re.MULTILINE)
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (\w+)")


def read_sources(*names: str) -> str:
    """Return the joined text of some files, whose paths are relative to `kernels`."""
    return "".join((Path(__file__).parent / name).read_text(encoding="utf-8") for name in names)


class Parameter(NamedTuple):
    """A kernel's parameter, or a struct's field."""

    type: str
    pointer: bool
    name: str

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of the scalar, or of what the pointer points to."""
        return np.dtype(SCALARS[self.type])


def _parameters(text: str, separator: str) -> list[Parameter]:
    """Parse the parameters of a kernel, or the fields of a struct."""
    parameters = []
    for declaration in filter(None, map(str.strip, text.split(separator))):
        match = _DECLARATION.fullmatch(declaration)
        if not match:
            raise ValueError(f"cannot check {declaration!r}: declare it as '[const] type[*] name'")
        parameters.append(Parameter(match[1], bool(match[2]), match[3]))
    return parameters


class Program:
    """A ``.cu`` text, in which each of the host's `constants` is declared as a ``constexpr u32``.

    The prelude is joined into the text, because CuPy's disk cache does not notice changes in included files.
    """

    def __init__(self, text: str, **constants: int) -> None:
        shared = "".join(f"[[maybe_unused]] constexpr u32 {name} = {value};\n" for name, value in constants.items())
        self.source = f"{read_sources('prelude.cuh')}{shared}#line 1\n{text}"
        code = re.sub(r"//.*", "", text)
        self.kernels = {name: _parameters(declared, ",") for name, declared in _KERNEL.findall(code)}
        self.structs = {name: _parameters(declared, ";") for name, declared in _STRUCT.findall(code)}
