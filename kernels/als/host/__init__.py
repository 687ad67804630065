"""How both backends of ALS divide their work: long rows into segments, and what each row costs."""

from typing import Any, NamedTuple

import numpy as np

from coresift.kernels.als import NormalEquations
from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array

RowRange = tuple[int, int]
"""The rows from the first number up to the second."""


class Segments(NamedTuple):
    """Long rows, cut into segments so that several threads can share one row."""

    rows: I64Array
    """The indices of the long rows, ascending."""
    bounds: I64Array
    """Long row i has the segments from ``bounds[i]`` up to ``bounds[i + 1]``."""
    owners: I64Array
    """For each segment, its row's position in `rows`."""
    begins: I64Array
    ends: I64Array
    """Segment j has the entries from ``begins[j]`` up to ``ends[j]``."""


def split_long_rows(rows: CSR, longest_whole: int, length: int) -> Segments:
    """Cut the rows of more than `longest_whole` entries into segments of `length`."""
    long = np.flatnonzero(rows.counts > longest_whole) if rows.offsets[-1] > longest_whole else np.empty(0, np.int64)
    if not len(long):  # as in most small calls
        return Segments(long, np.zeros(1, np.int64), long, long, long)
    row_begins, row_ends = rows.offsets[long], rows.offsets[long + 1]
    segment_counts = -(-(row_ends - row_begins) // length)
    bounds = np.concatenate([[0], np.cumsum(segment_counts)])
    owners = np.repeat(np.arange(len(long)), segment_counts)
    begins = row_begins[owners] + (np.arange(len(owners)) - bounds[owners]) * length
    return Segments(long, bounds, owners, begins, np.minimum(begins + length, row_ends[owners]))


def cache_order(hardware: Hardware, rows: CSR, segments: Segments) -> I64Array:
    """Order segments by their middle column. Neighbours then gather the same factors, and find them in cache."""
    if not len(segments.begins):  # a download would wait for the device
        return segments.begins
    middles = (segments.begins + segments.ends) // 2
    if isinstance(rows.columns, np.ndarray):
        return np.argsort(rows.columns[middles], kind="stable")
    return np.argsort(hardware.download(hardware.take(rows.columns, middles)), kind="stable")


def row_seconds(counts: I64Array | int, equations: NormalEquations) -> Any:
    """Estimate the seconds that one core takes to solve each row, or one, from its number of entries."""
    n = float(equations.columns)
    if equations.cg_steps:  # each step passes over the entries, multiplies by G, and has a fixed cost
        return (equations.cg_steps + 1) * (counts * (n + 30) * 2e-11 + n * n * equations.implicit * 1e-11 + 3e-8)
    unknowns = n if equations.implicit else np.minimum(counts, n)  # a short explicit row solves the dual system
    products = counts * (n + 16) * (unknowns + 8) + unknowns**3 / 3  # to form the matrix, and to factorise it
    return products * 1.2e-11 + unknowns * 2e-8 + 5e-8
