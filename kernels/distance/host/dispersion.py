"""Local search for far-apart rows, on a small matrix of integer distances. Integers make it the same everywhere.

A `Board` holds the picks, and for each row a *load*: how many picks are too near it, or its sum of distances to them.
A move drops one pick and adds one row, and changes the loads by two rows of the matrix.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import I64Array

Matrix = NDArray[np.int32]

NEVER = 2**62
BARRED = 2**20  # the load of a row that is too near a pick which must stay


class Board(NamedTuple):
    picks: I64Array
    loads: I64Array
    free_at: I64Array
    """The step from which a row may be added again; `NEVER` for a pick."""
    stays_until: I64Array
    """For each place in `picks`."""
    groups: NDArray[np.uint32]
    room: I64Array
    lightest: I64Array
    """Scratch: the least load among the picks that a row of each group may replace."""


@step
def _random(seed: int, turn: Integer, salt: int, below: Integer) -> int:
    """SplitMix64's finaliser."""
    bits = np.uint64(seed) + np.uint64(4 * turn + salt) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits >> np.uint64(33)) % np.uint64(below)))


@step
def _replace(board: Board, place: Integer, row: Integer, free_at: Integer, stays_until: Integer) -> None:
    old = board.picks[place]
    board.room[board.groups[old]] += 1
    board.room[board.groups[row]] -= 1
    board.free_at[old], board.free_at[row] = free_at, NEVER
    board.picks[place], board.stays_until[place] = row, stays_until


@kernel
def drop_add(apart: Matrix, bar: int, board: Board, grouped: bool, seed: int, first: int, last: int) -> int:
    """Move until no two picks are nearer than `bar`, and return the turn; or `last`. The diagonal is above the bar.

    A move drops the pick with the most conflicts and adds the row with the fewest. The one that moved longest ago wins
    a tie, and a dropped row is tabu for a few turns (Porumbel, Hao and Glover, Ann. Oper. Res. 2011).
    """
    picks, loads, free_at, stays_until, groups, room = board[:6]
    size, limit = len(loads), np.int32(bar)
    for turn in range(first, last):
        place, most, conflicts = -1, -NEVER, 0
        for i in range(len(picks)):
            load = loads[np.uint64(picks[i])]
            key = ((load if stays_until[i] <= turn else 0) << 40) - stays_until[i] if load else -NEVER
            place, most, conflicts = i if key > most else place, max(most, key), conflicts + (load > 0)
        if not conflicts:
            return turn
        if not _random(seed, turn, 0, 64):  # now and then any pick goes, or those without a conflict would never move
            place = _random(seed, turn, 1, len(picks))
        old, fewest = np.uint64(picks[place]), NEVER
        for row in range(size):
            loads[row] -= apart[old, row] < limit
        for row in range(size):
            fewest = min(fewest, (loads[row] << 40) + free_at[row] if free_at[row] <= turn else NEVER)
        new: Integer = np.int64(old)
        for row in range(size if grouped else 0):
            key = (loads[row] << 40) + free_at[row]
            if (
                free_at[row] <= turn
                and (room[groups[row]] or groups[row] == groups[old])
                and (new == old or key < fewest)
            ):
                new, fewest = row, key
        for row in range(0 if grouped or fewest == NEVER else size):
            if (loads[row] << 40) + free_at[row] == fewest:
                new = row
                break
        for row in range(size):
            loads[row] += apart[np.uint64(new), row] < limit
        _replace(
            board, place, new, turn + 2 + _random(seed, turn, 2, min(10, size - len(picks)) + conflicts // 2), turn + 2
        )
    return last


@inner
def _best_swap(apart: Matrix, nearest: I64Array, board: Board, turn: int, least: int) -> tuple[int, int, int]:
    """Return the place, row and gain of the best swap that gains more than `least`, among those not tabu at `turn`."""
    picks, loads, free_at, stays_until, groups, room = board[:6]
    lowest, found_place, found_row, best = NEVER, -1, -1, least
    for i in range(len(picks)):
        lowest = min(lowest, loads[np.uint64(picks[i])] if stays_until[i] <= turn else NEVER)
    lightest, grouped, top = board.lightest, len(room) > 1, -NEVER
    for group in range(len(room)):
        lightest[group] = lowest if room[group] else NEVER
    for i in range(len(picks)):
        pick = np.uint64(picks[i])
        lightest[groups[pick]] = min(lightest[groups[pick]], loads[pick] if stays_until[i] <= turn else NEVER)
    for row in range(len(loads)):
        reach = loads[row] - nearest[row] - (lightest[groups[row]] if grouped else lowest)
        top = max(top, reach if free_at[row] <= turn else -NEVER)
    for leaders_only in (True, False):  # the leader's best swap rules out nearly all other rows
        for row in range(len(loads)):
            reach = loads[row] - nearest[row] - (lightest[groups[row]] if grouped else lowest)
            if reach <= best or (leaders_only and reach < top) or free_at[row] > turn:
                continue
            for i in range(len(picks)):
                pick = np.uint64(picks[i])
                gain = loads[row] - loads[pick] - apart[row, pick]
                if gain > best and stays_until[i] <= turn and (room[groups[row]] or groups[row] == groups[pick]):
                    found_place, found_row, best = i, row, gain
    return found_place, found_row, best


@step
def _swap(apart: Matrix, board: Board, place: Integer, row: Integer, free_at: Integer, stays_until: Integer) -> None:
    old, new = np.uint64(board.picks[place]), np.uint64(row)
    for other in range(len(board.loads)):
        board.loads[other] += apart[new, other] - apart[old, other]
    _replace(board, place, row, free_at, stays_until)


@kernel
def descend(apart: Matrix, nearest: I64Array, board: Board, most: int) -> int:
    """Make the best swap while one gains, up to `most`, and count them. `nearest` is each row's least distance."""
    for done in range(most):
        place, row, _ = _best_swap(apart, nearest, board, NEVER - 1, 0)
        if place < 0:
            return done
        _swap(apart, board, place, row, 0, 0)
    return most


@kernel
def tabu(
    apart: Matrix, nearest: I64Array, board: Board, kicks: int, seed: int, first: int, last: int, best: I64Array
) -> int:
    """Make some random swaps, then the best that are not tabu, even at a loss (Wang et al., Eng. Appl. AI 2014).

    Write the best picks that were met to `best`, and return what they gain.
    """
    picks, loads, free_at, _, groups, room = board[:6]
    outside, gained, record = len(loads) - len(picks), 0, 0
    for turn in range(first, last):
        if turn < first + kicks:
            place, row = _random(seed, turn, 0, len(picks)), _random(seed, turn, 1, len(loads))
            allowed = free_at[row] < NEVER and (room[groups[row]] or groups[row] == groups[picks[place]])
            place, gain = place if allowed else -1, loads[row] - loads[picks[place]] - apart[row, picks[place]]
        else:
            place, row, gain = _best_swap(apart, nearest, board, turn, -NEVER // 4)
        if place < 0:
            continue
        barred, kept = (
            _random(seed, turn, 2, min(30, outside // 2 + 1)),
            _random(seed, turn, 3, min(15, len(picks) // 2 + 1)),
        )
        _swap(apart, board, place, row, turn + 2 + barred, turn + 1 + kept)
        gained += gain
        if gained > record:
            record = gained
            for i in range(len(picks)):
                best[i] = picks[i]
    return record
