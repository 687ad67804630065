"""For wide rows, a k-means step filters on `byte_rows`.

The widest rows also carry a lower bound on their distance to every centre from step to step (Elkan, ICML 2003). It
falls by as much as the centre moves, so it is stored with the centre's *travel* so far added, in 16 bits. A row whose
bounds leave few centres is compared with those alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, SLACK, MetricSpace, Points
from coresift.kernels.distance.centres import NO_LABEL, Labels, Membership, StepCache
from coresift.kernels.distance.cpu import tile
from coresift.kernels.distance.cpu.byte_rows import (
    LANES,
    LENGTH,
    MAX_COLUMNS,
    NORM,
    RESIDUAL,
    SCALE,
    ByteRows,
    byte_panels,
    empty_rows,
    fill_rows,
    lower_bounds,
)
from coresift.kernels.distance.cpu.choice import ceiling, choose_centre, squared_distance
from coresift.kernels.distance.cpu.exact import ScaledRows
from coresift.kernels.distance.cpu.packing import chunks, rows_of
from coresift.kernels.distance.cpu.tile import BYTES, GROUP, PANEL, Packed
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.kernels.vectors import Vector

MIN_COLUMNS, MIN_CENTRES = 96, 64  # with fewer, making bytes costs what they save
MIN_CARRYING_COLUMNS = 256  # for fewer, the tile is nearly as fast as reading the bounds
MAX_CARRIED_BYTES = 2**31
ROWS_AT_ONCE = 8 * GROUP  # that meet a panel of centres while it is in the cache
FLOATS_PER_EXACT = 16  # a row goes to the float32 tile if bytes leave more than 1 in so many centres
TILED_PER_SINGLE = 4  # a pair by itself takes as long as so many in the tile


def applies(width: int, k: int) -> bool:
    return v.HAS_BYTE_PRODUCTS and MIN_COLUMNS <= width <= MAX_COLUMNS and k >= MIN_CENTRES


def _row_bytes(n: int, width: int) -> int:
    return n * (width + 2 * v.LINE)


def carries_bounds(n: int, width: int, k: int, free_bytes: int) -> bool:
    """Return whether bounds pay for so many rows, and fit beside their bytes."""
    needed = 2 * n * (k + PANEL) + 8 * k * (width + 1)
    fits = needed <= min(free_bytes - _row_bytes(n, width), MAX_CARRIED_BYTES)
    return fits and applies(width, k) and width >= MIN_CARRYING_COLUMNS


class _Centres(NamedTuple):
    exact: ScaledRows
    words: F32Array
    panels: Packed
    facts: F32Array
    """A row for each fact, in whole panels. The padding has an infinite norm."""
    travel: F32Array
    """How far each has moved in all, in the root of the filter's scale. It is −inf for the padding."""


@step
def _carried(bounds: Vector, travel: Vector) -> Vector:
    """Return what is stored of filtered distances: their roots, plus the travel, and rounded down."""
    return (v.sqrt(v.maximum(bounds - SLACK, 0.0)) + v.maximum(travel, 0.0)) * (1 - 4 * MARGIN)


@step
def _compare_with_few(
    rows: ScaledRows,
    row: Integer,
    own: ByteRows,
    centres: _Centres,
    few: I64Array,
    filter_scale: float,
    membership: Membership,
    found: F32Array,
) -> int:
    """As `choose_centre`, among the `few` centres and the labelled one. `found` gets their filtered distances."""
    width, facts = own.words.shape[1], centres.facts
    for j, centre in enumerate(few):
        sums = v.zeros(found)
        for column in range(0, width, LANES):
            sums = v.add_byte_products(
                sums, v.line(centres.words, centre * width + column), v.line(own.words, row * width + column)
            )
        c = np.uint64(centre)
        products = v.total(v.from_integers(sums))
        found[j] = lower_bounds(
            products, own.facts[row], facts[NORM, c], facts[SCALE, c], facts[RESIDUAL, c], facts[LENGTH, c]
        )
    best, least = np.int64(membership.labels[row]), membership.distances[row]
    for j, centre in enumerate(few):
        if found[j] < ceiling(least, filter_scale):
            to_other = squared_distance(rows, row, centres.exact, centre)
            found[j] = to_other * filter_scale * (1 - MARGIN)
            if to_other < least or (to_other == least and centre < best):
                best, least = centre, to_other
    membership.distances[row] = least
    return int(best)


@kernel
def _assign_by_bounds(
    rows: ScaledRows,
    first: int,
    undecided: I64Array,
    own: ByteRows,
    centres: _Centres,
    filter_scale: float,
    membership: Membership,
    carried: NDArray[np.uint16],
    scratch: tuple[I64Array, F32Array, NDArray[np.uint16]],
    labels: Labels,
) -> int:
    """Label the rows whose `carried` bounds leave few centres. Move the rest to the front, and return their number."""
    few, found, halves = scratch
    padded_k, n_left = carried.shape[1], 0
    max_few = len(centres.words) // TILED_PER_SINGLE
    for row in undecided:
        label, count = membership.labels[row], 0
        reach = np.sqrt(ceiling(membership.distances[row], filter_scale)) * (1 + MARGIN)
        for at in range(0, 0 if label == NO_LABEL else padded_k, PANEL):
            lanes = v.as_bits(v.halves(carried, row * padded_k + at) - v.singles(centres.travel, at) < reach)
            while lanes and count <= max_few:
                few[count] = at + lowest_bit(lanes)
                count += few[count] != label
                lanes &= lanes - 1
        if label == NO_LABEL or count > max_few:
            undecided[n_left] = row
            n_left += 1
            continue
        labels[row - first] = _compare_with_few(rows, row, own, centres, few[:count], filter_scale, membership, found)
        for j in range(count):
            found[padded_k + j] = centres.travel[few[j]]
        for j in range(0, count, LANES):
            v.store_halves(halves, j, _carried(v.line(found, j), v.line(found, padded_k + j)))
        for j in range(count):
            carried[row, few[j]] = halves[j]
    return n_left


@kernel
def _assign_by_tile(
    rows: ScaledRows,
    first: int,
    undecided: I64Array,
    groups: Packed,
    facts: F32Array,
    centres: _Centres,
    filter_scale: float,
    membership: Membership,
    carried: NDArray[np.uint16],
    bounds: F32Array,
    labels: Labels,
) -> int:
    """Label the rows for which bytes leave few centres. Move the others to the front, and return their number."""
    padded_k, n_left = bounds.shape[1], 0
    max_exact = len(centres.words) // FLOATS_PER_EXACT + 1
    for top in range(0, len(undecided), ROWS_AT_ONCE):
        size = min(len(undecided) - top, ROWS_AT_ONCE)
        for at in range(0, padded_k, PANEL):
            for i in range(0, size, GROUP):
                tile.store_sums(BYTES, 0.0, groups, (top + i) // GROUP, centres.panels, at // PANEL, bounds, i)
        for i in range(size):
            row, own = undecided[top + i], bounds[i]
            for at in range(0, padded_k, PANEL):
                norms, scales = v.singles(centres.facts[NORM], at), v.singles(centres.facts[SCALE], at)
                residuals, lengths = v.singles(centres.facts[RESIDUAL], at), v.singles(centres.facts[LENGTH], at)
                products = v.from_integers(v.singles(own, at))
                v.store(own, at, lower_bounds(products, facts[top + i], norms, scales, residuals, lengths))
            labels[row - first] = choose_centre(rows, row, centres.exact, filter_scale, membership, own, max_exact)
            for at in range(0, padded_k if len(carried) else 0, PANEL):
                v.store_halves(
                    carried, row * padded_k + at, _carried(v.singles(own, at), v.singles(centres.travel, at))
                )
            if labels[row - first] == NO_LABEL:
                undecided[n_left] = row
                n_left += 1
    return n_left


@kernel
def _add_travel(before: ScaledRows, after: ScaledRows, filter_scale: float, travel: F32Array) -> None:
    """Add each centre's move, rounded up, and let `before` catch up."""
    for centre in range(len(after[0])):
        move = np.sqrt(squared_distance(before, centre, after, centre) * filter_scale)
        if move > 0:
            travel[centre] = (travel[centre] + move) * (1 + MARGIN)
            for column in range(np.uint64(after[0].shape[1])):
                before[0][centre, column] = after[0][centre, column]


class KeptRows:
    """What a `StepCache` holds: the rows' bytes, and their bounds with the centres that those were last used with."""

    def __init__(self) -> None:
        self.rows: ByteRows | None = None
        self.carried = np.empty((0, 0), np.uint16)
        self.centres: F64Array = np.empty((0, 0))
        self.travel: F32Array = np.empty(0, np.float32)

    def keep_rows(self, space: MetricSpace, points: Points, free_bytes: int, thread_pool: ThreadPool) -> None:
        if self.rows is not None or _row_bytes(len(points), points.width) > free_bytes:
            return
        rows = empty_rows(len(points), points.width)

        def job(first: int, last: int) -> None:
            for chunk in chunks(first, last, points.width, GROUP):
                own = ByteRows(rows.words[chunk], rows.facts[chunk])
                fill_rows(space, points, np.arange(chunk.start, chunk.stop), False, own)

        spread_range(thread_pool, len(points), points.rows.size * 5e-10, job)
        self.rows = rows

    def follow(self, space: MetricSpace, centres: Points, padded_k: int, free_bytes: int) -> None:
        """Take note of new centres. Bounds start when as many come twice, since first moves are too long for them."""
        k, width = centres.rows.shape
        if self.rows is None:
            return
        n = len(self.rows.words)
        if not carries_bounds(n, width, k, free_bytes):
            return
        if len(self.centres) != k:
            self.carried, self.centres = np.empty((0, 0), np.uint16), np.empty((k, 0))
        elif not len(self.carried):
            self.carried, self.centres = np.zeros((n, padded_k), np.uint16), centres.rows.copy()
            self.travel = np.where(np.arange(padded_k) < k, 0, -np.inf).astype(np.float32)
        else:
            _add_travel((self.centres, centres.scale), rows_of(centres), space.filter_scale, self.travel)


class ByteFilter:
    """One step's filter for some points. If it `is_repeated`, their bytes are worth keeping in the cache."""

    def __init__(
        self,
        space: MetricSpace,
        points: Points,
        centres: Points,
        cache: StepCache,
        is_repeated: bool,
        thread_pool: ThreadPool,
    ) -> None:
        self._space, self._points = space, points
        k = len(centres)
        padded_k = -(-k // PANEL) * PANEL
        kept = cache.kept = cache.kept or KeptRows()
        if is_repeated:
            kept.keep_rows(space, points, cache.free_bytes, thread_pool)
        kept.follow(space, centres, padded_k, cache.free_bytes)
        self._rows: ByteRows | None = kept.rows
        self._carried = kept.carried if len(kept.centres) == k else kept.carried[:0]

        own, panels, facts = byte_panels(space, centres, np.arange(k), thread_pool)
        self._centres = _Centres(rows_of(centres), own.words[:k], panels, facts, kept.travel)

    def assign(self, first: int, undecided: I64Array, membership: Membership, bounds: F32Array, labels: Labels) -> int:
        """Label what it can of the `undecided` rows, into the `labels` of the rows from `first` on.

        Move the others to the front, and return their number. `bounds` is scratch for `ROWS_AT_ONCE` rows.
        """
        rows, filter_scale = rows_of(self._points), self._space.filter_scale
        step = self._centres, filter_scale, membership, self._carried
        if self._rows is not None and len(self._carried):
            scratch = np.empty(bounds.shape[1], np.int64), bounds.reshape(-1), np.empty(bounds.shape[1], np.uint16)
            undecided = undecided[: _assign_by_bounds(rows, first, undecided, self._rows, *step, scratch, labels)]
            if not len(undecided):
                return 0

        in_groups = undecided.take(np.arange(-(-len(undecided) // GROUP) * GROUP), mode="clip")
        if self._rows is None:
            own = empty_rows(len(in_groups), self._points.width)
            fill_rows(self._space, self._points, in_groups, False, own)
        else:
            own = ByteRows(*(array.take(in_groups, axis=0) for array in self._rows))
        words = own.words.reshape(-1, GROUP, own.words.shape[1])
        groups = words, np.zeros((len(words), GROUP), np.float32)
        return _assign_by_tile(rows, first, undecided, groups, own.facts, *step, bounds, labels)
