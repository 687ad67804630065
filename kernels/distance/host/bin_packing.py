"""Packs whole rows into clusters of bounded load and size, by moves and swaps under penalties that adapt.

A cluster that stays over a bound gets a higher penalty, so its excess wanders on until it finds a cluster that can take
it (after Yagiura, Ibaraki and Glover, INFORMS J. Computing 2004). Once all bounds hold, the penalties fall, to look for
something cheaper. `fill` gives a start by the classic rules of bin packing.
"""

import enum
import math
from typing import NamedTuple

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array

PENALTY_RISE, PENALTY_FALL = 1.4, 0.75  # the factors by which a round changes a penalty
RESIDUE = 1e-13  # of a unit: what rounding can leave in the load of an emptied cluster
MAX_SWEEPS = 12  # under one set of penalties


class FitRule(enum.IntEnum):
    """Which cluster takes a row, of those that it fits: that with the most free capacity, the least, or the first."""

    WORST = 0
    BEST = 1
    FIRST = 2


WORST_FIT, BEST_FIT, FIRST_FIT = map(int, FitRule)


class Limits(NamedTuple):
    """The bounds on each cluster's load and number of rows."""

    capacities: F64Array
    min_sizes: F64Array
    max_sizes: F64Array
    unit: float
    """The demand that one row too many or too few counts as."""
    min_load: float = -math.inf


class PackingState(NamedTuple):
    """The state of a search, over the rows that may move. `loads` and `sizes` count the other rows too."""

    costs: F64Array
    """Each row's cost in each cluster."""
    options: I64Array
    """The clusters to which each row may start a move or a swap."""
    demands: F64Array
    labels: I64Array
    loads: F64Array
    sizes: F64Array
    penalties: F64Array
    """What a unit of excess costs in each cluster."""


@step
def _excess(limits: Limits, j: Integer, load: float, size: float) -> float:
    """Return by how much demand cluster `j` would break its bounds with this load and size."""
    rows = max(size - float(limits.max_sizes[j]), float(limits.min_sizes[j]) - size, 0.0)
    beyond = max(load - float(limits.capacities[j]), limits.min_load - load)
    return float(max(beyond - RESIDUE * limits.unit, 0.0) + rows * limits.unit)


@step
def _excess_change(state: PackingState, limits: Limits, j: Integer, demand: float, rows: float) -> float:
    load, size = float(state.loads[j]), float(state.sizes[j])
    return _excess(limits, j, load + demand, size + rows) - _excess(limits, j, load, size)


@step
def _penalty_change(state: PackingState, limits: Limits, a: Integer, b: Integer, demand: float, rows: float) -> float:
    """Return the change in penalty if that much demand and that many rows go from cluster `a` to `b`."""
    left, right = _excess_change(state, limits, a, -demand, -rows), _excess_change(state, limits, b, demand, rows)
    return float(state.penalties[a] * left + state.penalties[b] * right)


@step
def _move_row(state: PackingState, i: Integer, b: Integer) -> None:
    a = state.labels[i]
    state.labels[i] = b
    state.loads[a], state.loads[b] = state.loads[a] - state.demands[i], state.loads[b] + state.demands[i]
    state.sizes[a], state.sizes[b] = state.sizes[a] - 1, state.sizes[b] + 1


@step
def _sweep(state: PackingState, limits: Limits, heads: I64Array, links: I64Array, least: float) -> bool:
    """Give each row its best move or swap, if that gains more than `least`. Return whether any row moved.

    Partners for swaps come from linked lists of each cluster's rows, in `heads` and `links`, as of the sweep's start.
    """
    costs, labels = state.costs, state.labels
    changed = False
    for j in range(len(heads)):
        heads[j] = -1
    for i in range(len(labels)):
        links[i], heads[labels[i]] = heads[labels[i]], i
    for i in range(len(labels)):
        a = labels[i]
        best, to, partner = -least, -1, -1
        over = _excess(limits, a, state.loads[a], state.sizes[a]) > 0
        for b in state.options[i]:
            if b == a:
                continue
            move_cost = costs[i, b] - costs[i, a]
            change = move_cost + _penalty_change(state, limits, a, b, state.demands[i], 1.0)
            if change < best:
                best, to, partner = change, b, -1
            other = heads[b] if move_cost < 0 or over else -1
            while other >= 0:
                change = move_cost + costs[other, a] - costs[other, b]
                is_outside = not limits.min_load <= state.loads[b] <= limits.capacities[b]
                if labels[other] == b and (over or change < best or is_outside):
                    change += _penalty_change(state, limits, a, b, state.demands[i] - state.demands[other], 0.0)
                    if change < best:
                        best, to, partner = change, b, other
                other = links[other]
        if to >= 0:
            changed = True
            _move_row(state, i, to)
            if partner >= 0:
                _move_row(state, partner, a)
    return changed


@kernel
def search(
    state: PackingState,
    limits: Limits,
    rounds: int,
    heads: I64Array,
    links: I64Array,
    min_gain: float,
    best: I64Array,
    best_cost: F64Array,
) -> None:
    """Run `rounds` of sweeps, adapting the penalties after each. A later call goes on from the same `state`.

    Keep the cheapest labels within all bounds in `best`, and their cost in ``best_cost[0]``. A move must gain more than
    `min_gain`. `heads` is scratch for each cluster, and `links` for each row.
    """
    for _ in range(rounds):
        for _ in range(MAX_SWEEPS):
            if not _sweep(state, limits, heads, links, min_gain):
                break
        holds = True
        for j in range(len(heads)):
            if _excess(limits, j, state.loads[j], state.sizes[j]) > 0:
                holds = False
                state.penalties[j] *= PENALTY_RISE
        if holds:
            cost = 0.0
            for i in range(len(best)):
                cost += state.costs[i, state.labels[i]]
            for i in range(len(best) if cost < best_cost[0] else 0):
                best[i] = state.labels[i]
            for j in range(len(heads)):
                state.penalties[j] *= PENALTY_FALL
            best_cost[0] = min(best_cost[0], cost)


@kernel
def fill(
    demands: F64Array, order: I64Array, limits: Limits, fit: int, loads: F64Array, sizes: F64Array, labels: I64Array
) -> None:
    """Label the rows in `order` by a rule of `FitRule`, whatever they cost. `loads` and `sizes` start as zeros.

    A row that fits nowhere goes to the cluster with the most free capacity.
    """
    for i in order:
        best, least = 0, (3, 0.0)
        for j in range(len(loads)):
            free = limits.capacities[j] - loads[j] - demands[i]
            fault = 2 if sizes[j] >= limits.max_sizes[j] else int(free < 0)  # too many rows is worse than too much load
            if fault or fit == WORST_FIT:
                score = -free
            elif fit == BEST_FIT:
                score = free
            else:
                score = 0.0
            if fault < least[0] or (fault == least[0] and score < least[1]):
                best, least = j, (fault, score)
        labels[i] = best
        loads[best] += demands[i]
        sizes[best] += 1
