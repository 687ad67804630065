"""Many queries' nearest rows, a cell at a time: those that visit a cell meet it in groups, while it is in the cache.

Wide rows are filtered as `byte_rows` first. Where bytes rule out too little, as in tight clusters, a tile is filtered
again in float32. If they keep leaving more pairs than their speed repays, they are not tried for a while.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import Cells, Metric, MetricSpace, NearestLists, Subset, exact_seconds
from coresift.kernels.distance.cpu import byte_rows, tile
from coresift.kernels.distance.cpu.byte_rows import LENGTH, NORM, RESIDUAL, SCALE, ByteRows, lower_bounds
from coresift.kernels.distance.cpu.nearest import ListFields, SubsetFields, ceiling, lanes_between, offer, without_root
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.tile import BYTES, GROUP, PANEL, Packed
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import step, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F32Array, I64Array

MIN_BYTE_COLUMNS = 40  # bytes are padded to 64 columns
MIN_SIDE = 200  # rows on both sides: with fewer, making bytes costs what they save
MAX_EXACT = GROUP * PANEL // 24  # pairs of a tile: if bytes leave more, the float32 tile costs less than they do
BREAK_EVEN = GROUP * PANEL / 64  # pairs of a tile: measuring so many takes the time that bytes save
MAX_EXCESS = 4 * MAX_EXACT  # pairs beyond the break-even, added up over tiles, after which bytes pause
PAUSE_TILES = 64  # so that the tiles on which bytes are tried in vain are few
CELL_NUMBERS = 2**16  # where all queries meet all rows: so many stay in L2
JOB_NUMBERS = 2**19  # of the queries that are packed at once
HEAP_SECONDS = 5e-7  # for each entry of a list, which is filled several times over


class _Visits(NamedTuple):
    """Cell j has the rows from ``bounds[j]`` up to ``bounds[j + 1]``, and is met by ``visitors[begins[j]:ends[j]]``."""

    bounds: I64Array
    begins: I64Array
    ends: I64Array
    visitors: I64Array


class _Floats(NamedTuple):
    """The rows of both sides in float32, and room for the group of queries that is being searched."""

    queries: Packed
    group: Packed
    panels: Packed


class _Bytes(NamedTuple):
    """The same as bytes. There are no panels if bytes do not apply."""

    queries: ByteRows
    group: Packed
    panels: Packed
    facts: F32Array


def _has_bytes(space: MetricSpace, width: int) -> bool:
    return v.HAS_BYTE_PRODUCTS and space.metric <= Metric.COSINE and MIN_BYTE_COLUMNS <= width <= byte_rows.MAX_COLUMNS


def pays(space: MetricSpace, a: Subset, b: Subset) -> bool:
    """Return whether a search of all pairs is faster here than by `nearest.filtered_kernel`."""
    return _has_bytes(space, a.points.width) and min(len(a.rows), len(b.rows)) >= MIN_SIDE


def list_seconds(space: MetricSpace, width: int, lists: NearestLists) -> float:
    """Return the time that one list takes to fill, beside the filter."""
    return 2 * exact_seconds(space.metric, width) + (int(lists.distances.shape[1]) - 1) * HEAP_SECONDS


@step
def _gather_floats(floats: _Floats, members: I64Array) -> None:
    (values, norms), (own_values, own_norms) = floats.queries, floats.group
    for i, member in enumerate(members):
        source, target = values[member // GROUP, member % GROUP], own_values[0, i]
        for column in range(np.uint64(len(source))):
            target[column] = source[column]
        own_norms[0, i] = norms[member // GROUP, member % GROUP]


@step
def _gather_bytes(octets: _Bytes, members: I64Array) -> None:
    width = octets.queries.words.shape[1]
    for i, member in enumerate(members):
        for column in range(0, width, byte_rows.LANES):
            v.store(octets.group[0], i * width + column, v.line(octets.queries.words, member * width + column))


@step
def _filter_bytes(octets: _Bytes, members: I64Array, panel: int, lanes: int, ceilings: F32Array, out: F32Array) -> int:
    """Write a tile's lower bounds. Return how many of the `lanes` lie below their rows' `ceilings`."""
    tile.store_sums(BYTES, 0.0, octets.group, 0, octets.panels, panel, out, 0)
    facts, at = octets.facts, panel * PANEL
    norms, scales = v.singles(facts[NORM], at), v.singles(facts[SCALE], at)
    residuals, lengths = v.singles(facts[RESIDUAL], at), v.singles(facts[LENGTH], at)
    count = 0
    for i, member in enumerate(members):
        products = v.from_integers(v.singles(out, i * PANEL))
        bounds = lower_bounds(products, octets.queries.facts[np.uint64(member)], norms, scales, residuals, lengths)
        v.store(out, i * PANEL, bounds)
        count += v.popcount(lanes & v.as_bits(bounds < ceilings[i]))
    return count


@functools.cache
def _kernel(metric: int, has_bytes: bool) -> Callable[..., None]:
    def scan(
        columns: int,
        error_bias: float,
        filter_scale: float,
        pause_tiles: int,
        a: SubsetFields,
        b: SubsetFields,
        visits: _Visits,
        floats: _Floats,
        octets: _Bytes,
        scratch: tuple[F32Array, F32Array],
        out: ListFields,
    ) -> None:
        queries, rows = a
        bounds, ceilings = scratch
        excess = 0.0
        pause = 0
        for cell in range(len(visits.begins)):
            first, last = visits.bounds[cell], visits.bounds[cell + 1]
            for top in range(visits.begins[cell], visits.ends[cell], GROUP):
                members = visits.visitors[top : min(top + GROUP, visits.ends[cell])]
                has_floats = False
                if has_bytes:
                    _gather_bytes(octets, members)
                    for i, member in enumerate(members):
                        ceilings[i] = ceiling(metric, out[0][rows[member], 0], filter_scale)
                for panel in range(first // PANEL, -(-last // PANEL)):
                    left = panel * PANEL
                    lanes = lanes_between(first - left, last - left)
                    n_left = -1
                    pause -= 1
                    if has_bytes and pause < 0:
                        n_left = _filter_bytes(octets, members, panel, lanes, ceilings, bounds)
                        excess = max(excess + min(n_left, MAX_EXACT) - BREAK_EVEN, 0.0)
                        if excess > MAX_EXCESS:
                            excess, pause = 0.0, pause_tiles
                    if not 0 <= n_left <= MAX_EXACT:
                        if not has_floats:
                            _gather_floats(floats, members)
                        has_floats = True
                        tile.filter_group(
                            without_root(metric), error_bias, floats.group, 0, floats.panels, panel, bounds
                        )
                    for i in range(len(members) if n_left else 0):
                        row = rows[members[i]]
                        offer(metric, columns, filter_scale, queries, row, b, left, lanes, bounds[i], out)
                        ceilings[i] = ceiling(metric, out[0][row, 0], filter_scale)

    return variant(scan, metric, has_bytes)


def _visits_of(cells: Cells | None, queries: I64Array, n_rows: int, width: int) -> _Visits:
    if cells is not None:
        offsets, visitors = cells.visitors(queries)
        return _Visits(cells.bounds, offsets[:-1], offsets[1:], visitors)
    bounds = np.append(np.arange(0, n_rows, (CELL_NUMBERS // width // PANEL + 1) * PANEL), n_rows)
    return _Visits(bounds, np.zeros_like(bounds[1:]), np.full_like(bounds[1:], len(queries)), np.arange(len(queries)))


def _one_group(width: int) -> Packed:
    return v.aligned_zeros((1, GROUP, width), np.float32), np.zeros((1, GROUP), np.float32)


def search(
    space: MetricSpace, a: Subset, b: Subset, cells: Cells | None, out: NearestLists, thread_pool: ThreadPool
) -> None:
    """Update the lists of the rows of `a` with their `cells` of `b`, or with all of it."""
    width = a.points.width
    has_bytes = _has_bytes(space, width)
    kernel = _kernel(int(space.metric), has_bytes)
    constants = space.columns, space.error_bias(-1), space.filter_scale, PAUSE_TILES
    panels = panels_of(space, b.points, b.rows, thread_pool)
    byte_panels = byte_rows.byte_panels(space, b.points, b.rows if has_bytes else b.rows[:0], thread_pool)[1:]

    def job(first: int, last: int) -> None:
        scratch = v.aligned((GROUP, PANEL), np.float32), np.empty(GROUP, np.float32)
        for chunk in chunks(first, last, width, GROUP, JOB_NUMBERS):
            rows = a.rows[chunk]
            floats = _Floats(groups_of(space, a.points, rows), _one_group(width), panels)
            own = byte_rows.empty_rows(len(rows) * has_bytes, width)
            if has_bytes:
                byte_rows.quantize(space, floats.queries, False, own)
            octets = _Bytes(own, _one_group(own.words.shape[1]), *byte_panels)
            sides = (rows_of(a.points), rows), (rows_of(b.points), b.rows)
            kernel(*constants, *sides, _visits_of(cells, rows, len(b.rows), width), floats, octets, scratch, tuple(out))

    n_pairs = len(a.rows) * len(b.rows) if cells is None else int(cells.pairs().sum())
    seconds = len(a.rows) * list_seconds(space, width, out) + n_pairs * filter_seconds(width) / (1 + 2 * has_bytes)
    spread_range(thread_pool, len(a.rows), seconds, job)
