"""Local searches for k rows that are far apart, on a small matrix of distances.

`drop_add` raises the least distance between the picks; `descend` and `tabu` raise the sum. The distances are integers,
so a search takes the same path on every machine.

Each row has a *load*: for `drop_add`, how many picks are too near it, and else its sum of distances to the picks. A
move drops one pick and adds one row, and so changes the loads by two rows of the matrix. Moves are counted in *turns*.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import I64Array

Matrix = NDArray[np.int32]

NEVER = 2**62  # a turn that never comes, and a key that never wins
BARRED = 2**20  # the load of a row that is too near a pick which must stay


class SearchState(NamedTuple):
    """The state of a local search: the picks, every row's load, and which moves are tabu."""

    picks: I64Array
    loads: I64Array
    free_at: I64Array
    """The turn from which a row may be added again; `NEVER` for a pick."""
    stays_until: I64Array
    """The turn from which each slot of `picks` may be dropped."""
    groups: NDArray[np.uint32]
    remaining: I64Array
    """How many more picks each group may have."""
    least_loads: I64Array
    """Scratch: the least load among the picks that a row of each group may replace."""


@step
def _random(seed: int, turn: Integer, salt: int, below: Integer) -> int:
    """Return a random integer under `below` that depends only on the arguments, by SplitMix64's finaliser."""
    bits = np.uint64(seed) + np.uint64(4 * turn + salt) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits >> np.uint64(33)) % np.uint64(below)))


@step
def _replace_pick(state: SearchState, slot: Integer, row: Integer, free_at: Integer, stays_until: Integer) -> None:
    """Put `row` in a slot of the picks. The dropped row is tabu until `free_at`; the new, until `stays_until`."""
    old = state.picks[slot]
    state.remaining[state.groups[old]] += 1
    state.remaining[state.groups[row]] -= 1
    state.free_at[old], state.free_at[row] = free_at, NEVER
    state.picks[slot], state.stays_until[slot] = row, stays_until


@kernel
def drop_add(
    matrix: Matrix, threshold: int, state: SearchState, grouped: bool, seed: int, first: int, last: int
) -> int:
    """Move until no two picks are nearer than `threshold`. Return that turn, or `last` if the turns run out.

    A move drops the pick with the most conflicts and adds the row with the fewest. The one that moved longest ago wins
    a tie, and a dropped row is tabu for a few turns (Porumbel, Hao and Glover, Ann. Oper. Res. 2011). The diagonal of
    `matrix` must be above the threshold.
    """
    picks, loads, free_at, stays_until, groups, remaining = state[:6]
    size = len(loads)
    limit = np.int32(threshold)
    for turn in range(first, last):
        # Drop a pick. A key has the load in its high bits, and the age of the last move in its low bits.
        slot, highest = -1, -NEVER
        conflicts = 0
        for i in range(len(picks)):
            load = loads[np.uint64(picks[i])]
            droppable_load = load if stays_until[i] <= turn else 0
            key = (droppable_load << 40) - stays_until[i] if load else -NEVER
            slot = i if key > highest else slot
            highest = max(highest, key)
            conflicts += load > 0
        if not conflicts:
            return turn
        if not _random(seed, turn, 0, 64):  # now and then any pick goes, or those without a conflict would never move
            slot = _random(seed, turn, 1, len(picks))
        old = np.uint64(picks[slot])
        for row in range(size):
            loads[row] -= matrix[old, row] < limit

        # Add the row with the lowest key, or the old one again if no other is allowed.
        fewest = NEVER
        for row in range(size):
            fewest = min(fewest, (loads[row] << 40) + free_at[row] if free_at[row] <= turn else NEVER)
        new: Integer = np.int64(old)
        for row in range(size if grouped else 0):
            key = (loads[row] << 40) + free_at[row]
            if (
                free_at[row] <= turn
                and (remaining[groups[row]] or groups[row] == groups[old])
                and (new == old or key < fewest)
            ):
                new, fewest = row, key
        for row in range(0 if grouped or fewest == NEVER else size):
            if (loads[row] << 40) + free_at[row] == fewest:
                new = row
                break
        for row in range(size):
            loads[row] += matrix[np.uint64(new), row] < limit
        tabu_turns = _random(seed, turn, 2, min(10, size - len(picks)) + conflicts // 2)
        _replace_pick(state, slot, new, turn + 2 + tabu_turns, turn + 2)
    return last


@inner
def _best_swap(matrix: Matrix, nearest: I64Array, state: SearchState, turn: int, least: int) -> tuple[int, int, int]:
    """Return the slot, row and gain of the best swap that gains more than `least`, among those not tabu at `turn`."""
    picks, loads, free_at, stays_until, groups, remaining = state[:6]
    lowest = NEVER
    for i in range(len(picks)):
        lowest = min(lowest, loads[np.uint64(picks[i])] if stays_until[i] <= turn else NEVER)
    least_loads = state.least_loads
    grouped = len(remaining) > 1
    for group in range(len(remaining)):
        least_loads[group] = lowest if remaining[group] else NEVER
    for i in range(len(picks)):
        pick = np.uint64(picks[i])
        least_loads[groups[pick]] = min(least_loads[groups[pick]], loads[pick] if stays_until[i] <= turn else NEVER)

    # No swap that adds a row gains more than that row's `bound`.
    top = -NEVER
    for row in range(len(loads)):
        bound = loads[row] - nearest[row] - (least_loads[groups[row]] if grouped else lowest)
        top = max(top, bound if free_at[row] <= turn else -NEVER)
    found_slot, found_row, best = -1, -1, least
    for leaders_only in (True, False):  # the best swap of the row with the top bound rules out nearly all others
        for row in range(len(loads)):
            bound = loads[row] - nearest[row] - (least_loads[groups[row]] if grouped else lowest)
            if bound <= best or (leaders_only and bound < top) or free_at[row] > turn:
                continue
            for i in range(len(picks)):
                pick = np.uint64(picks[i])
                gain = loads[row] - loads[pick] - matrix[row, pick]
                if gain > best and stays_until[i] <= turn and (remaining[groups[row]] or groups[row] == groups[pick]):
                    found_slot, found_row, best = i, row, gain
    return found_slot, found_row, best


@step
def _swap(
    matrix: Matrix, state: SearchState, slot: Integer, row: Integer, free_at: Integer, stays_until: Integer
) -> None:
    """Replace a pick, and update the sums of distances."""
    old, new = np.uint64(state.picks[slot]), np.uint64(row)
    for other in range(len(state.loads)):
        state.loads[other] += matrix[new, other] - matrix[old, other]
    _replace_pick(state, slot, row, free_at, stays_until)


@kernel
def descend(matrix: Matrix, nearest: I64Array, state: SearchState, max_swaps: int) -> int:
    """Make the best swap while one raises the sum, up to `max_swaps` times, and return how many were made.

    `nearest` is each row's least distance to another, which bounds the gain of adding it.
    """
    for done in range(max_swaps):
        slot, row, _ = _best_swap(matrix, nearest, state, NEVER - 1, 0)
        if slot < 0:
            return done
        _swap(matrix, state, slot, row, 0, 0)
    return max_swaps


@kernel
def tabu(
    matrix: Matrix, nearest: I64Array, state: SearchState, kicks: int, seed: int, first: int, last: int, best: I64Array
) -> int:
    """Make `kicks` random swaps, then the best that are not tabu, even at a loss (Wang et al., Eng. Appl. AI 2014).

    Write the best picks that were met to `best`, and return what they gain over the start.
    """
    picks, loads, free_at, _, groups, remaining = state[:6]
    outside = len(loads) - len(picks)
    gained = best_gain = 0
    for turn in range(first, last):
        if turn < first + kicks:
            slot, row = _random(seed, turn, 0, len(picks)), _random(seed, turn, 1, len(loads))
            allowed = free_at[row] < NEVER and (remaining[groups[row]] or groups[row] == groups[picks[slot]])
            gain = loads[row] - loads[picks[slot]] - matrix[row, picks[slot]]
            slot = slot if allowed else -1
        else:
            slot, row, gain = _best_swap(matrix, nearest, state, turn, -NEVER // 4)
        if slot < 0:
            continue
        tabu_turns = _random(seed, turn, 2, min(30, outside // 2 + 1))
        stay_turns = _random(seed, turn, 3, min(15, len(picks) // 2 + 1))
        _swap(matrix, state, slot, row, turn + 2 + tabu_turns, turn + 1 + stay_turns)
        gained += gain
        if gained > best_gain:
            best_gain = gained
            for i in range(len(picks)):
                best[i] = picks[i]
    return best_gain
