"""Farthest points (Gonzalez 1985) on rows that are spread over the ranks of a group, each holding a run of them.

It is the lazy search of `kernels.distance.host.farthest`. In a round, each rank brings its rows above a *floor* up to
date. The best of all ranks form a *pool*, which every rank gets. Each then takes the same picks from the pool, for as
long as no row outside it could win. So a round has two collectives, and mostly makes many picks.

Floors and pools only save time: the picks are those of the plain greedy, on any number of ranks.
"""

import math

import numpy as np

from coresift.data.chunks import Block, join, rows_in
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, MetricSpace, Picks, Points, Pools, StopCriteria, Subset
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import FIRST_DROP, MAX_PRODUCTS, MIN_DROP, NO_GROUPS
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.scores import separation
from coresift.select.ranking import highest

LAST_DROP = 0.99  # after a larger one, the floor falls all the way
NO_ROW = StopCriteria(0).first_outside


class _Search:
    """One rank's rows, each with its distance to the picks that it has seen; and all picks so far, from any rank."""

    def __init__(self, points: DevicePoints, share: slice, executor: SerialExecutor, comm: Communicator) -> None:
        self._points, self._share = points, share
        self._executor, self._comm = executor, comm
        self._nearest = points.empty_lists(len(points), 1)
        self._closing = np.empty(0, np.int64)  # own rows that were picked, which the device has yet to mark
        self.picks = self._block(self._closing)
        self.scores = np.empty(0)

    def _block(self, rows: I64Array) -> Block:
        return Block(self._share.start + rows, [self._points.host.take(rows)])

    def _add(self, picks: Block, scores: F64Array) -> None:
        points = join(self.picks.columns[0], picks.columns[0])
        self.picks = Block(np.append(self.picks.indices, picks.indices), [points])
        self.scores = np.append(self.scores, scores)
        self._closing = np.append(self._closing, rows_in(self._share, picks.indices))

    def start_from(self, given: Picks) -> None:
        """Take distinct rows as the first picks. Their owners tell the other ranks their values."""
        found = Block.union(self._comm.all_gather(self._block(rows_in(self._share, given.rows))))
        self._add(found.take(np.searchsorted(found.indices, given.rows)), given.scores)

    def _leaders(self, floor: float) -> tuple[I64Array, F64Array]:
        """Return this rank's open rows whose up-to-date distances tie with `floor` or pass it, and those distances."""
        points, hardware, n_picks = self._points, self._points.hardware, len(self.scores)
        above = hardware, points.space, self._nearest, floor * (1 - TIE)
        leaders, distances, seen = points.backend.rows_above(*above, self._closing)
        self._closing = self._closing[:0]
        if unseen_pairs := leaders.shape[0] * n_picks - seen:
            points.beside(points.packed_bytes(n_picks), f"comparing rows with {n_picks:,} picks")
            picks = Subset(self.picks.columns[0].on(hardware), hardware.upload(range(n_picks)))
            points.update_nearest(Subset(points.uploaded, leaders), picks, unseen_pairs, self._nearest, self._executor)
            leaders, distances, _ = points.backend.rows_above(*above, self._closing)
        return hardware.download(leaders), hardware.download(distances)

    def _pool(self, rows: I64Array, scores: F64Array, floor: float, best: float) -> tuple[Block, int]:
        """Return the rows of all ranks above `floor` and the lowest that tie with it; and the lowest tie left out."""
        in_pool = scores > floor
        ties = np.flatnonzero((scores >= floor * (1 - TIE)) & ~in_pool)
        room = max(self._points.backend.POOL // self._comm.size, 1)
        first_outside = NO_ROW
        if len(ties) > room:
            ties = ties[np.argpartition(rows[ties], room)]
            first_outside = self._share.start + int(rows[ties[room]])
        in_pool[ties[:room]] = True
        # The first step must be sound, so the pool needs both the best score and the row that wins.
        tied_for_best = np.flatnonzero(scores >= best * (1 - TIE))
        if len(tied_for_best):
            in_pool[[scores.argmax(), tied_for_best[rows[tied_for_best].argmin()]]] = True

        own = self._block(rows[in_pool].astype(np.int64))
        offers = self._comm.all_gather((Block(own.indices, [*own.columns, scores[in_pool]]), first_outside))
        return Block.union([block for block, _ in offers]), min(row for _, row in offers)

    def _pick_from(self, pool: Block, first_outside: int, floor: float, steps: int) -> None:
        points, scores = pool.columns
        space, hardware, backend = self._points.space, self._points.hardware, self._points.backend
        slots = np.arange(len(scores))
        if first_outside != NO_ROW:  # as a slot: the last whose row is not beyond it
            first_outside = int(np.searchsorted(pool.indices, first_outside, "right")) - 1
        max_steps = MAX_PRODUCTS // (len(slots) * len(space.centre)) + 1
        stops = StopCriteria(min(steps, len(slots), max_steps), floor, first_outside)
        pools = Pools(np.array([0, len(slots)]), slots, scores.copy(), NO_GROUPS, NO_GROUPS)
        found = backend.pick_in_pools(hardware, space, points.on(hardware), pools, stops, False, self._executor)
        is_pick = found.rows >= 0
        self._add(pool.take(found.rows[is_pick]), found.scores[is_pick])
        self._executor.tick(int(is_pick.sum()))

    def pick(self, total: int, last_floor: float) -> None:
        """Pick until there are `total` picks, or no row is `last_floor` or more from them."""
        size = self._points.backend.POOL
        floor, drop = 0.0, 1.0
        while len(self.scores) < total:
            floor = max(floor * (1 - drop), last_floor)
            rows, scores = self._leaders(floor)
            top = np.concatenate(self._comm.all_gather(scores[highest(scores, size + 1)]))
            if not (top >= floor).any() and floor == last_floor:
                return
            if len(top) > size:  # the floor adapts, so that the leaders fill about one pool
                floor = max(floor, float(np.partition(top, -size)[-size]))
                drop = FIRST_DROP if drop == 1 else max(drop / 2, MIN_DROP)
            elif len(top) <= size // 4:
                drop = min(2 * drop, (1 + drop) / 2) if drop < LAST_DROP else 1.0
            if (top >= floor).any():
                self._pick_from(*self._pool(rows, scores, floor, top.max()), floor, total - len(self.scores))
            self._comm.checkpoint(lambda: Picks(self.picks.indices, self.scores))


def search_shares(
    rows: Points,
    executor: SerialExecutor,
    comm: Communicator,
    space: MetricSpace,
    shares: list[slice],
    selected: I64Array,
    start: int,
    stops: StopCriteria,
) -> tuple[Picks, float]:
    """A rank, whose `rows` are its own of the `shares`. Return the picks, and the least distance among `selected`.

    If the floor of `stops` ends the search, one more pick follows.
    """
    search = _Search(DevicePoints((space, rows), comm.hardware), shares[comm.rank], executor, comm)
    given = selected if len(selected) else np.array([start])
    search.start_from(comm.resumed or Picks(given, np.full(len(given), np.inf)))
    total = len(selected) + stops.steps
    search.pick(total, stops.floor)
    if search.scores[-1] >= stops.floor:
        search.pick(min(len(search.scores) + 1, total), 0.0)

    selected_gap = math.inf
    if len(selected):
        chosen = DevicePoints((space, search.picks.columns[0].take(slice(len(selected)))), comm.hardware)
        selected_gap = separation(chosen, executor, np.arange(len(selected)))
    return Picks(search.picks.indices[len(selected) :], search.scores[len(selected) :]), selected_gap
