"""Digests of vertex programs and of arrays, which tell whether a compiled program or a checkpoint still serves."""

import dis
import hashlib
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from coresift.kernels import disk


def _code_parts(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of its inner functions and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant)


def _function_bytes(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """Yield what a function does, apart from where it is written, and the values that Numba compiles into it."""
    values = [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
    for code in _code_parts(function.__code__):
        constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
        yield repr((code.co_code, code.co_names, constants)).encode()
        loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
        values += [function.__globals__.get(each.argval) for each in loads]
    yield from _bytes_of(tuple(values), seen)


def _bytes_of(value: Any, seen: set[Any]) -> Iterator[bytes]:
    """Records go by field, since the padding between those is arbitrary. Modules and classes yield nothing."""
    if isinstance(value, tuple):
        for each in value:
            yield from _bytes_of(each, seen)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        array: Any = np.atleast_1d(value)
        yield repr((value.dtype.descr, value.shape)).encode()
        for column in [array[name] for name in array.dtype.names] if array.dtype.names else [array]:
            yield from (column[rows].tobytes() for rows in disk.row_pieces(column))
    elif isinstance(value, int | float | complex | str | None):
        yield f"{value!r},".encode()
    elif is_jitted(value) and value not in seen:
        seen.add(value)
        yield from _function_bytes(value.py_func, seen)


def digest_of(update: Callable[..., None], *values: Any) -> str:
    """Return a digest of a program, the global names that it reads, and some more numbers and arrays."""
    digest = hashlib.sha256()
    for piece in itertools.chain(_function_bytes(update, set()), _bytes_of(values, set())):
        digest.update(piece)
    return digest.hexdigest()
