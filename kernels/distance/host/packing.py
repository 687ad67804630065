"""Whole rows into clusters of bounded load and size: moves and swaps, under penalties that adapt.

A cluster that stays over a bound gets a higher penalty, so its excess wanders on until it meets room (after Yagiura,
Ibaraki and Glover, INFORMS J. Computing 2004). Once all bounds hold the penalties fall, to look for something cheaper.
"""

import enum
from typing import NamedTuple

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array

RISE, FALL = 1.4, 0.75
RESIDUE = 1e-13  # of a unit: what rounding can leave in the load of an emptied cluster
MOST_SWEEPS = 12  # under one set of penalties


class Fit(enum.IntEnum):
    """Of the clusters that have room for a row, it takes that with the most, that with the least, or the first."""

    WORST = 0
    BEST = 1
    FIRST = 2


WORST_FIT, BEST_FIT, FIRST_FIT = map(int, Fit)


class Bounds(NamedTuple):
    capacities: F64Array
    fewest: F64Array
    most: F64Array
    unit: float
    """The demand that one row too many or too few counts as."""


class Board(NamedTuple):
    """The rows that may move. `loads` and `sizes` count all rows."""

    costs: F64Array
    """For each of them at each cluster."""
    options: I64Array
    """The clusters to which each may start a move or a swap."""
    demands: F64Array
    labels: I64Array
    loads: F64Array
    sizes: F64Array
    penalties: F64Array


@step
def _excess(bounds: Bounds, j: Integer, load: float, size: float) -> float:
    rows = max(size - float(bounds.most[j]), float(bounds.fewest[j]) - size, 0.0)
    return float(max(load - float(bounds.capacities[j]) - RESIDUE * bounds.unit, 0.0) + rows * bounds.unit)


@step
def _growth(board: Board, bounds: Bounds, j: Integer, demand: float, rows: float) -> float:
    load, size = float(board.loads[j]), float(board.sizes[j])
    return _excess(bounds, j, load + demand, size + rows) - _excess(bounds, j, load, size)


@step
def _toll(board: Board, bounds: Bounds, a: Integer, b: Integer, demand: float, rows: float) -> float:
    """Return the change in penalty if so much goes from cluster `a` to `b`."""
    left, right = _growth(board, bounds, a, -demand, -rows), _growth(board, bounds, b, demand, rows)
    return float(board.penalties[a] * left + board.penalties[b] * right)


@step
def _shift(board: Board, i: Integer, b: Integer) -> None:
    a, board.labels[i] = board.labels[i], b
    board.loads[a], board.loads[b] = board.loads[a] - board.demands[i], board.loads[b] + board.demands[i]
    board.sizes[a], board.sizes[b] = board.sizes[a] - 1, board.sizes[b] + 1


@step
def _sweep(board: Board, bounds: Bounds, heads: I64Array, links: I64Array, least: float) -> bool:
    """Give each row its best move or swap. Partners come from the lists of the sweep's start."""
    costs, labels, changed = board.costs, board.labels, False
    for j in range(len(heads)):
        heads[j] = -1
    for i in range(len(labels)):
        links[i], heads[labels[i]] = heads[labels[i]], i
    for i in range(len(labels)):
        a, best, to, partner = labels[i], -least, -1, -1
        over = _excess(bounds, a, board.loads[a], board.sizes[a]) > 0
        for b in board.options[i]:
            if b == a:
                continue
            own = costs[i, b] - costs[i, a]
            change = own + _toll(board, bounds, a, b, board.demands[i], 1.0)
            if change < best:
                best, to, partner = change, b, -1
            other = heads[b] if own < 0 or over else -1
            while other >= 0:
                change = own + costs[other, a] - costs[other, b]
                if labels[other] == b and (over or change < best or board.loads[b] > bounds.capacities[b]):
                    change += _toll(board, bounds, a, b, board.demands[i] - board.demands[other], 0.0)
                    if change < best:
                        best, to, partner = change, b, other
                other = links[other]
        if to >= 0:
            changed = True
            _shift(board, i, to)
            if partner >= 0:
                _shift(board, partner, a)
    return changed


@kernel
def search(
    board: Board, bounds: Bounds, rounds: int, heads: I64Array, links: I64Array, best: I64Array, record: F64Array
) -> None:
    """Keep the cheapest labels within all bounds in `best`, and their cost in ``record[0]``. ``record[1]`` is the least
    gain that counts."""
    for _ in range(rounds):
        for _ in range(MOST_SWEEPS):
            if not _sweep(board, bounds, heads, links, record[1]):
                break
        holds = True
        for j in range(len(heads)):
            if _excess(bounds, j, board.loads[j], board.sizes[j]) > 0:
                holds, board.penalties[j] = False, board.penalties[j] * RISE
        if holds:
            cost = 0.0
            for i in range(len(best)):
                cost += board.costs[i, board.labels[i]]
            for i in range(len(best) if cost < record[0] else 0):
                best[i] = board.labels[i]
            for j in range(len(heads)):
                board.penalties[j] *= FALL
            record[0] = min(record[0], cost)


@kernel
def fill(
    demands: F64Array, order: I64Array, bounds: Bounds, fit: int, loads: F64Array, sizes: F64Array, labels: I64Array
) -> None:
    """Place the rows in turn by a rule of `Fit`, whatever they cost. One that fits nowhere goes to the most room."""
    for i in order:
        best, least = 0, (3, 0.0)
        for j in range(len(loads)):
            room = bounds.capacities[j] - loads[j] - demands[i]
            fault = 2 if sizes[j] >= bounds.most[j] else 1 if room < 0 else 0
            score = -room if fault or fit == WORST_FIT else room if fit == BEST_FIT else 0.0
            if fault < least[0] or (fault == least[0] and score < least[1]):
                best, least = j, (fault, score)
        labels[i], loads[best], sizes[best] = best, loads[best] + demands[i], sizes[best] + 1
