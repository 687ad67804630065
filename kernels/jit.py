"""The decorators that compile CPU kernels with Numba: serial, free of the GIL, and cached on disk.

A kernel allocates nothing; its caller passes every array. That removes reference counting from the loops and keeps
compile times short.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Count = tuple[bool, ...]
"""A number that is known when a kernel is compiled: the tuple's length."""
Integer = Any
"""An integer of any width, in compiled code. Indices are cast to unsigned where a wrap-around check would cost time."""

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that is keyed by all sources under `kernels`, and whose faults never fail a call.

    Numba's own watches only a function's file, so a callee changed elsewhere would leave stale code in use.
    """

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _sources_digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike Numba's, this does not set up the compiler: that takes 0.3 s, and no kernel calls into its runtime."""
        try:
            return self._load_overload(sig, target_context)
        except OSError:  # the files may be another user's
            return None
        except Exception:  # a crash left one empty or cut short, and unpickling such bytes may raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # a full disk or a broken index costs time, not this call its answer
            super().save_overload(sig, data)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache folder: compile in each process
        compiled._cache = _PackageCache(function)
    return cast(Function, compiled)


def variant(function: Function, *constants: object) -> Function:
    """Compile a closure over `constants` as a kernel.

    The constants go into its name. So it gets cache files of its own, which no other variant overwrites. It may not
    close over a compiled function: that is another in each process, and so the cache would never be hit.
    """
    function.__qualname__ = "_".join(map(str, (function.__name__, *constants)))
    return kernel(function)


@functools.cache
def _for_counts(function: Function, counts: tuple[int, ...]) -> Function:
    """Compile a copy of `function` as the variant for `counts`."""
    return variant(cast(Function, FunctionType(function.__code__, function.__globals__)), *counts)


def sized(
    function: Callable[Concatenate[Any, Arguments], None],
) -> Callable[Concatenate[tuple[int, ...], Arguments], None]:
    """Compile a kernel once for each value of its first argument, a tuple of counts.

    The kernel gets each as a `Count`. A tuple's length is part of its type, so it is a constant in all callees too.
    """

    def call(counts: tuple[int, ...], /, *arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        _for_counts(function, counts)(tuple((True,) * count for count in counts), *arguments, **named)

    return call


def step(function: Function) -> Function:
    """Compile a function that only kernels call, and inline it there."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function))


def inner(function: Function) -> Function:
    """Compile a function that only kernels call, and that is too large to repeat at each call."""
    return cast(Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))
