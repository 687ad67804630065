"""Compiles a vertex program into the loop over the vertices.

Two vertices *conflict* if an edge joins them. Threads share a *batch* of consecutive vertices, each taking one part of
it. A vertex is *deferred* if it has an earlier neighbour in another part, or an earlier one that is deferred. Those run
afterwards, in order, on one thread. So of two neighbours the earlier always runs first, as in a serial pass.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np

from coresift.kernels import jit
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.sweep import AT_VERTEX, N_ADDED, Flags, Frame, Subgraph
from coresift.kernels.sweep.handles import pinned
from coresift.kernels.sweep.vertex import vertex_at

VERTEX_WORK = 8  # what an update costs beside its edges, in edges
ALL, DEFERRED = -1, -2
"""In place of the first vertex of a batch, for a thread that runs alone: which of the scheduled vertices it takes."""

Loop = Callable[[Frame, tuple[Any, ...], Flags, int, int, int, int, int], int]

_update: Any = None
"""The program. Each has its own copy of `_loop`, and of this name."""


@jit.step
def _must_wait(edges: Subgraph, vertex: Any, batch: int, part: int, deferred: Flags) -> bool:
    """Return whether a vertex is deferred, given where its batch and its part of that begin."""
    v, neighbors = vertex._vertex, edges.neighbors[vertex._begin : vertex._end]
    row = np.uint64(v - edges.first)
    if not edges.gaps[row]:
        between = np.uint32(MAX_VERTICES)
        for i in range(len(neighbors)):  # for a later neighbour, the difference wraps around to more than that
            between = min(between, np.uint32(v - 1 - neighbors[i]))
        edges.gaps[row] = between + 1
    if v - edges.gaps[row] >= batch:
        for u in neighbors:
            if batch <= u < v and (u < part or deferred[u]):
                return True
    return False


def _loop(
    frame: Frame, args: tuple[Any, ...], deferred: Flags, batch: int, part: int, first: int, last: int, work: int
) -> int:
    """Update the scheduled vertices from `first` up to `last`, and return where to go on.

    It stops early after so much `work`, or when the buffer of new edges has to be emptied.
    """
    handle, now = pinned(frame), frame.vertices.now
    for v in range(first, last):
        index = np.uint64(v)
        if batch >= 0:
            deferred[index] = part > batch and _must_wait(frame.edges, vertex_at(handle, v), batch, part, deferred)
        if not now[index] or (batch != ALL and deferred[index] != (batch == DEFERRED)):
            continue
        now[index] = False
        frame.notes[AT_VERTEX] = v
        vertex = vertex_at(handle, v)
        _update(vertex, *args)
        work -= vertex._end - vertex._begin + VERTEX_WORK
        if work <= 0 or 2 * frame.notes[N_ADDED] > len(frame.added.adders):
            return v + 1
    return last


@functools.lru_cache(64)
def compile_program(update: Callable[..., None], is_own: bool, constants: str = "") -> Loop:
    """Return `_loop` for a function, which is compiled at the first call for each set of types.

    The user's function has its indices checked, and raises as Python does. One of this package's own is trusted, and is
    cached on disk, since nothing but its file can change it. Numba compiles the values of global names into the code,
    so `constants` must change with them.
    """
    options = {"boundscheck": not is_own, "error_model": "numpy" if is_own else "python"}
    inlined = numba.njit(_nrt=True, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(update)
    loop = FunctionType(_loop.__code__, globals() | {"_update": inlined})
    if not is_own:
        return cast(Loop, numba.njit(nogil=True, _nrt=False, no_cfunc_wrapper=True)(loop))
    digest = hashlib.sha256(Path(inspect.getfile(update)).read_bytes()).hexdigest()[:16]
    return cast(Loop, jit.variant(loop, update.__name__, digest))
