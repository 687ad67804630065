"""The steps of barrier-free message passing: take the best waiting vertices, and apply what they send."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import heap
from coresift.kernels.edges import Arcs
from coresift.kernels.heap import Heap
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, U32Array, Vertices


class Frontier(NamedTuple):
    """The values of a graph's vertices, and those that have improved since they last sent."""

    values: NDArray[Any]
    """A row of float64 or int64 for each vertex."""
    hops: U32Array
    """The length of the chain of messages that gave each its value."""
    waiting: Heap
    """By their values, times the sign."""
    sign: int
    """1 if lower values are better, and −1 if higher ones are."""


@kernel
def take_best(waiting: Heap, size: int, offsets: I64Array, max_arcs: int, out: Vertices) -> int:
    """Move vertices from the heap to `out`, until that is full or they have `max_arcs`. Return their number."""
    n_arcs = 0
    for i in range(len(out)):
        v = out[i] = heap.pop(waiting, size - i)
        n_arcs += offsets[v + 1] - offsets[v]
        if n_arcs >= max_arcs:
            return i + 1
    return len(out)


@kernel
def arcs_out_of(vertices: Vertices, by_tail: CSR, out: Arcs) -> int:
    """Copy the arcs out of some vertices, and return their number."""
    size = 0
    for v in vertices:
        for entry in range(by_tail.offsets[v], by_tail.offsets[v + 1]):
            out.tails[size], out.heads[size] = v, by_tail.columns[entry]
            if len(out.weights):
                out.weights[size] = by_tail.values[entry]
            size += 1
    return size


@kernel
def apply(frontier: Frontier, size: int, heads: Vertices, messages: NDArray[Any], hops: U32Array) -> tuple[int, int]:
    """Improve the heads' values by messages that have come so many `hops`, and let those vertices wait.

    Return the heap's new size, and the most hops of a message that counted; or −1 for those, if a message is NaN.
    """
    values, most_hops = frontier.values, 0
    for i in range(len(heads)):
        v = heads[i]
        for column in range(values.shape[1]):
            message = messages[i, column]
            if message != message:
                return size, -1
            if message < values[v, column] if frontier.sign > 0 else message > values[v, column]:
                values[v, column], frontier.hops[v] = message, hops[i] + 1
                most_hops = max(most_hops, int(hops[i] + 1))
                size = heap.offer(frontier.waiting, size, v, frontier.sign * np.float64(message))
    return size, most_hops
