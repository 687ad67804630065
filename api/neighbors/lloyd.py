"""Lloyd's algorithm as MapReduce: each part assigns its rows and sums them by centre, and the sums are added.

Sums are in fixed point, so no way of sharing the rows out changes a bit. Between steps, a part keeps its rows' labels
and reports only the change in the sums.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial.distance

from coresift.data.points import Chunked, RowData, evenly, values_at
from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Exchange, RoundResult, SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import MetricSpace, Points, centres
from coresift.kernels.distance.centres import NEIGHBOURS, NO_LABEL, Labels, Means, Members, Words, as_reals, scale_for
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

ROW_BYTES = 28  # a row's weight, label, distance and scale
PASS_BYTES = 16  # on the host, for a row while labels are gathered or starts are drawn
CENTRE_BYTES, CENTRE_COLUMN_BYTES = 1000, 32  # a centre's neighbours, and its copies for each column
BLOCK_ROWS = 2**14  # in a pass with temporary arrays, which then stay in the cache
RESIDENT_SHARE = 0.6  # of the free memory: rows that need more are loaded again in each step
RESCALINGS, PROBES = 12, 64
MOST_SORTED = 128  # centres: a sort of all pairs finds their neighbours sooner than heaps, which win by 512
NO_SUMS = np.empty(0)


def blocks(n: int) -> Iterator[slice]:
    return (slice(first, first + BLOCK_ROWS) for first in range(0, n, BLOCK_ROWS))


def centres_bytes(k: int, columns: int) -> int:
    return k * (CENTRE_BYTES + CENTRE_COLUMN_BYTES * columns)


def sums_bytes(k: int, columns: int, settings: Settings) -> int:
    """Each thread has two words for each sum, and a step keeps about four more sets."""
    return 16 * k * (columns + 1) * (settings.thread_count + 4)


class _Part(NamedTuple):
    space: MetricSpace
    first: int
    pieces: list[RowData]
    weights: F64Array

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces if isinstance(piece, Points))

    def delayed(self) -> Any:
        if not isinstance(self.pieces[0], Chunked):
            return None
        import dask

        clouds = [piece.delayed() for piece in self.pieces if isinstance(piece, Chunked)]
        return dask.delayed(_Part)(dask.delayed(self.space, traverse=False), self.first, clouds, np.array(self.weights))


def _loaded(piece: RowData) -> Points:
    return piece if isinstance(piece, Points) else piece.delayed().compute()


class _Home:
    """A part on its device."""

    def __init__(self, part: _Part, hardware: Hardware) -> None:
        self.part, self.hardware, free = part, hardware, hardware.free_memory()
        require(state := ROW_BYTES * len(part.weights), free, f"clustering {len(part.weights):,} rows")
        n = len(part.weights)
        self.members = Members(hardware.upload(part.weights), self._no_labels(), hardware.allocate(n, np.float64))
        self.pieces, room = part.pieces, int(RESIDENT_SHARE * (free - state))
        if (
            sum(piece.bytes_to_reach(hardware) if isinstance(piece, Points) else piece.nbytes for piece in part.pieces)
            <= room
        ):
            with contextlib.suppress(MemoryError):  # then they pass by in each step
                self.pieces = [_loaded(piece).on(hardware) for piece in part.pieces]
        elif isinstance(part.pieces[0], Points):
            height = max(room * len(part.weights) // (2 * part.nbytes), 1)
            self.pieces = [
                piece.take(slice(top, top + height)) for piece in part.pieces for top in range(0, len(piece), height)
            ]
        self.bounds = np.cumsum([0, *map(len, self.pieces)])
        self._passing = AdaptiveSize(len(part.weights))

    def clouds(self) -> Iterator[tuple[slice, Points]]:
        """Yield all rows on the device, as many at a time as fit."""
        for piece, top in zip(self.pieces, self.bounds.tolist(), strict=False):
            cloud = _loaded(piece)

            def upload(first: int, last: int, cloud: Points = cloud, top: int = top) -> tuple[slice, Points]:
                return slice(top + first, top + last), cloud.take(slice(first, last)).on(self.hardware)

            yield from self._passing.runs(upload, 0, len(cloud))

    def _no_labels(self) -> Any:
        return self.hardware.upload(np.broadcast_to(np.uint32(NO_LABEL), len(self.part.weights)))

    def forget(self) -> None:
        self.members = self.members._replace(labels=self._no_labels())

    def distances(self) -> Iterator[tuple[int, F64Array, F64Array]]:
        """Yield the first row of each block, and its rows' squared distances and weights."""
        distances = self.hardware.download(self.members.distances)
        for rows in blocks(len(distances)):
            yield rows.start, distances[rows], self.part.weights[rows]

    def rows(self, places: I64Array) -> F64Array:
        owners, rows = (
            np.searchsorted(self.bounds, places, "right") - 1,
            np.empty((len(places), len(self.part.space.centre))),
        )
        for owner in np.unique(owners).tolist():
            rows[owners == owner] = values_at(_loaded(self.pieces[owner]), places[owners == owner] - self.bounds[owner])
        return rows


def _with_neighbours(space: MetricSpace, points: F64Array, hardware: Hardware, run: SerialExecutor) -> Means:
    k, cloud = len(points), Points.unscaled(np.array(points)).on(hardware)
    if k > MOST_SORTED:
        near = DevicePoints((space, cloud), hardware).nearest(cloud, range(k), NEIGHBOURS, np.inf, run)
    else:
        apart = distance.distances(hardware, space.metric, space.columns, cloud, cloud, range(k), run)
        places = np.ascontiguousarray(apart.argsort(axis=1)[:, :NEIGHBOURS])
        near = np.take_along_axis(apart, places, axis=1), places
    return Means(cloud, *map(hardware.upload, near))


def _assign(home: _Home, run: SerialExecutor, *_: Any, points: F64Array, scales: F64Array, afresh: bool) -> RoundResult:
    hardware, space = home.hardware, home.part.space
    means, sums, changed = _with_neighbours(space, points, hardware, run), 0, 0
    if afresh:
        home.forget()
    for rows, own in home.clouds():
        members = Members(*(hardware.take(array, rows) for array in home.members))
        more, moved = centres.get_backend(hardware).assign(hardware, space, own, means, members, np.array(scales), run)
        del own
        sums, changed = sums + more, changed + moved  # type: ignore[assignment]
    return RoundResult((sums, changed))


def _cost(home: _Home, *_: Any, scale: float) -> RoundResult:
    return RoundResult(sum(centres.as_words(distances * weights * scale) for _, distances, weights in home.distances()))


def _labels(home: _Home, *_: Any) -> RoundResult:
    return RoundResult(home.hardware.download(home.members.labels).copy())


def _rows(home: _Home, *_: Any, places: I64Array) -> RoundResult:
    own = places - home.part.first
    return RoundResult(home.rows(own[(own >= 0) & (own < len(home.part.weights))]))


def _draw(home: _Home, *_: Any, seed: int, rate: float) -> RoundResult:
    """A row's random number follows from its place among all rows."""
    rng = np.random.Generator(np.random.PCG64(seed).advance(home.part.first))
    drawn = [
        first + np.flatnonzero(rng.random(len(weights)) < rate * (distances * weights))
        for first, distances, weights in home.distances()
    ]
    return RoundResult(home.rows(np.concatenate(drawn)))


def _farthest(home: _Home, *_: Any, count: int) -> RoundResult:
    places, found = np.empty(0, np.int64), np.empty(0)
    for first, distances, weights in home.distances():
        farther = np.flatnonzero((distances > (found[-1] if len(found) == count else 0)) & (weights > 0))
        places, found = np.append(places, first + farther), np.append(found, distances[farther])
        kept = np.argsort(-found, kind="stable")[:count]
        places, found = places[kept], found[kept]
    labels = home.hardware.download(home.members.labels)
    return RoundResult((found, home.rows(places), home.part.weights[places], labels[places]))


class Fit(NamedTuple):
    cost: float
    centres: F64Array
    steps: int


class Lloyd:
    """Rows on their workers. Its other methods speak of the centres of the last `assign`."""

    def __init__(self, homes: Exchange, space: MetricSpace, weights: F64Array, advance: Any) -> None:
        self._homes, self._space, self.weights, self._advance = homes, space, weights, advance
        self._total = float(weights.sum())
        self._scales = np.array([scale_for(self._total * (space.radius or 1.0)), scale_for(self._total)])

    def assign(self, points: F64Array, afresh: bool = True, summing: bool = False) -> tuple[Words, int]:
        found = self._homes.round(_assign, points=points, scales=self._scales if summing else NO_SUMS, afresh=afresh)
        return np.sum([sums for sums, _ in found], axis=0), sum(changed for _, changed in found)

    def cost(self) -> float:
        """Far outliers leave a sum few bits, so it sets the scale of the next."""
        bound = self._total * self._space.diameter
        for _ in range(RESCALINGS):
            scale = scale_for(bound)
            cost = float(as_reals(np.sum(self._homes.round(_cost, scale=scale), axis=0))) / scale
            if cost > bound * 2.0**-12:
                break
            bound = 2 * cost + bound * 2.0**-58
        return cost

    def check_range(self, cost: float) -> None:
        """Refuse a fit if rounding in the sums rivals both the clusters' spread and the spacing of a few rows."""
        fixed = 2.0**-centres.LOW_BITS / self._scales[0] * len(self.weights) / self._total

        def blurs(length: Any, offset: Any) -> Any:
            return (fixed > 1e-6 * length) | (offset * 2.0**-52 > 1e-3 * length)

        if not blurs((cost / self._total) ** 0.5, self._space.radius):
            return
        rows = self.rows(evenly(len(self.weights), PROBES))
        gaps = scipy.spatial.distance.cdist(rows, rows, "chebyshev")
        spacing = gaps.min(axis=1, where=gaps > 1e-9 * np.abs(rows).max(axis=1), initial=np.inf)
        if blurs(spacing, np.abs(rows - self._space.centre).max(axis=1)).mean() > 0.25:
            raise ValueError(
                f"X has rows {self._space.radius:.3g} from its middle, and others {spacing.min():.3g} apart: too "
                "wide a range for exact means; remove any fill values that stand for missing data"
            )

    def labels(self) -> Labels:
        return np.concatenate(self._homes.round(_labels))

    def rows(self, places: I64Array) -> F64Array:
        """`places` ascend."""
        return np.concatenate(self._homes.round(_rows, places=places))

    def draw(self, seed: int, rate: float) -> F64Array:
        """Return each row with a chance of `rate` times its cost."""
        return np.concatenate(self._homes.round(_draw, seed=seed, rate=rate))

    def _unscaled(self, sums: Words) -> tuple[F64Array, F64Array]:
        """Return each cluster's weighted sum of offsets from the space's centre, and its weight."""
        totals = as_reals(sums)
        return totals[:, :-1] / self._scales[0], totals[:, -1] / self._scales[1]

    def _means(self, sums: Words, before: F64Array) -> F64Array:
        """An empty cluster takes the row that is farthest from its centre."""
        offsets, weights = self._unscaled(sums)
        if len(empty := np.flatnonzero(weights <= 0)):
            found = [
                np.concatenate(column) for column in zip(*self._homes.round(_farthest, count=len(empty)), strict=True)
            ]
            for cluster, i in zip(empty, np.argsort(-found[0], kind="stable"), strict=False):
                offset, weight, donor = (found[1][i] - self._space.centre) * found[2][i], found[2][i], found[3][i]
                offsets[cluster], weights[cluster] = offset, weight
                if weights[donor] > weight * (1 + 1e-9):
                    offsets[donor], weights[donor] = offsets[donor] - offset, weights[donor] - weight
        filled = weights[:, None] > 0
        return np.where(filled, self._space.centre + offsets / np.where(filled, weights[:, None], 1), before)

    def _variance(self, sums: Words, points: F64Array) -> float:
        """Return the mean over the columns, from the cost of the centres to which the sums belong."""
        offsets, weights = self._unscaled(sums)
        mean, weights = offsets.sum(axis=0) / self._total, weights[:, None]
        gaps = points - self._space.centre - mean
        spread = self.cost() + (2 * gaps * (offsets - weights * mean) - weights * gaps**2).sum()
        return max(float(spread), 0.0) / (self._total * len(mean))

    def descend(self, points: F64Array, most_steps: int, tolerance: float) -> Fit:
        """Stop as scikit-learn does: when no label changes, or the centres move less than `tolerance` variances."""
        sums, _ = self.assign(points, summing=True)
        least = tolerance and tolerance * self._variance(sums, points)
        for step in range(1, most_steps + 1):
            before, points = points, self._means(sums, points)
            change, changed = self.assign(points, afresh=False, summing=True)
            sums = sums + change
            self._advance(1)
            if ((points - before) ** 2).sum() <= least:
                break
            if not changed:
                return Fit(self.cost(), points, min(step + 1, most_steps))
        return Fit(self.cost(), points, step)


@contextlib.contextmanager
def opened(
    space: MetricSpace, points: RowData, weights: F64Array, k: int, steps: int, settings: Settings, more: int = 0
) -> Iterator[Lloyd]:
    """Share the rows out for about so many steps with `k` centres. The caller will take `more` bytes meanwhile."""
    seconds, size = (
        len(points) * (k + 20) * (len(space.centre) + 10) * 1e-11 * steps / 2,
        points.nbytes + ROW_BYTES * len(points),
    )
    device_id = points.device_id if isinstance(points, Points) else None
    with (
        executor(settings, seconds, 0, ("distance",), device_id, divisible=size) as run,
        run.progress(steps) as advance,
    ):
        on_host = ROW_BYTES if settings.client is None and run.device.gpu is None else 0
        more += (on_host + PASS_BYTES) * len(points) + centres_bytes(k, len(space.centre))
        if isinstance(points, Points) and device_id is None:
            more += points.bytes_to_reach(Cpu())
        settings.require(more, f"{k:,} clusters of {len(points):,} rows")
        # A Dask array's chunks are read where the work is, so all workers share them.
        count = run.shards(seconds if isinstance(points, Points) else 1e9, steps, size)
        if isinstance(points, Points):
            groups = [
                [slice(*cut)]
                for cut in itertools.pairwise(sorted({len(points) * i // count for i in range(count + 1)}))
            ]
        else:
            cuts = points.cuts()
            groups = [[*some] for _, some in itertools.groupby(cuts, lambda cut: cut.start * count // len(points))]
        parts = [
            _Part(space, own[0].start, list(map(points.take, own)), weights[own[0].start : own[-1].stop])
            for own in groups
        ]
        with contextlib.closing(run.exchange([run.replicate(part, _Home) for part in parts], mail=False)) as homes:
            yield Lloyd(homes, space, weights, advance)
