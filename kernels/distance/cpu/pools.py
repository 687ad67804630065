"""The farthest-point greedy (Gonzalez 1985) within pools of rows: take the highest score, then update every score."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.distance import CLOSED, TIE, Picks, Pools, StopCriteria
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.jit import Integer, variant


@functools.cache
def greedy_kernel(metric: int) -> Callable[..., None]:
    """Compile `Backend.pick_in_pools` for one metric."""

    def pick_in_pools(
        columns: int,
        points: ScaledRows,
        pools: Pools,
        stops: StopCriteria,
        summing: bool,
        first: int,
        last: int,
        out: Picks,
    ) -> None:
        """Pick in the pools from `first` up to `last`. A score below the floor can never win, and is not updated."""
        bounds, rows, scores, groups, remaining = pools
        for pool in range(first, last):
            begin: Integer = np.uint64(bounds[pool])
            end = np.uint64(bounds[pool + 1])
            best = CLOSED
            for slot in range(begin, end):
                best = max(best, scores[slot])
            for step in range(stops.steps):
                tie_score = best * (1 - TIE)
                winner, pick = begin, 2**62  # the slot and the row; of those that tie, the lowest row wins
                for slot in range(begin, end):
                    if scores[slot] >= tie_score and rows[slot] < pick:
                        winner, pick = slot, rows[slot]
                if best < stops.floor or (step and tie_score <= stops.floor and pick > stops.first_outside):
                    break
                out.rows[pool, step] = pick
                out.scores[pool, step] = scores[winner]
                scores[winner] = CLOSED
                if len(remaining):
                    remaining[groups[winner]] -= 1

                best = CLOSED
                for slot in range(begin, end if step + 1 < stops.steps else begin):  # the last step needs no update
                    if len(remaining) and not remaining[groups[slot]]:
                        scores[slot] = CLOSED
                    if scores[slot] >= stops.floor * (1 - TIE):
                        to_pick = distance(metric, columns, points, np.uint64(rows[slot]), points, np.uint64(pick))
                        scores[slot] = scores[slot] + to_pick if summing and step else min(scores[slot], to_pick)
                        best = max(best, scores[slot])

    return variant(pick_in_pools, metric)
