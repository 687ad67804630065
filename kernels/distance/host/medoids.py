"""Local searches for k medoids, without bounds on the clusters, on a small matrix of distances.

The matrix has a row for each candidate, and a column for each *row* of the data. `swap_pass` lowers the sum of
distances (k-median), and `shrink_radius` the largest (k-center). A *slot* is a position in the array of medoids, and
the first `n_fixed` slots do not change.
"""

import numpy as np

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array


@step
def _two_nearest(matrix: F64Array, medoids: I64Array, i: Integer, slots: I64Array, near: F64Array) -> None:
    """Find row i's two nearest medoids afresh: their slots in ``slots[:, i]``, and distances in ``near[:, i]``."""
    near[0, i] = near[1, i] = np.inf
    for slot in range(len(medoids)):
        _consider(matrix[medoids[slot], i], slot, i, slots, near)


@step
def _consider(distance: float, slot: int, i: Integer, slots: I64Array, near: F64Array) -> None:
    """Let the medoid in `slot` become one of row i's two nearest, if it is near enough."""
    if distance < near[0, i]:
        near[1, i], slots[1, i] = near[0, i], slots[0, i]
        near[0, i], slots[0, i] = distance, slot
    elif distance < near[1, i]:
        near[1, i], slots[1, i] = distance, slot


@kernel
def swap_pass(
    matrix: F64Array,
    weights: F64Array,
    medoids: I64Array,
    n_fixed: int,
    slots: I64Array,
    near: F64Array,
    changes: F64Array,
) -> int:
    """Try each candidate in place of a medoid, swap at once if that lowers the weighted sum, and return how many swaps.

    One pass over the rows prices the swap with every medoid (Schubert and Rousseeuw, Information Systems 2021). `slots`
    and `near` are ``(2, n)`` scratch, and `changes` is scratch for each medoid.
    """
    swaps = 0
    total = 0.0
    for i in range(matrix.shape[1]):
        _two_nearest(matrix, medoids, i, slots, near)
        total += weights[i] * near[0, i]
    for row in range(len(matrix)):
        to_row = matrix[row]
        shared = 0.0  # the change from adding the row, whichever medoid goes
        for slot in range(len(medoids)):
            changes[slot] = 0.0
        for i in range(len(to_row)):
            shared += weights[i] * min(to_row[i] - near[0, i], 0.0)
            changes[np.uint64(slots[0, i])] += weights[i] * max(min(to_row[i], near[1, i]) - near[0, i], 0.0)
        best = n_fixed
        for slot in range(n_fixed, len(medoids)):
            best = slot if changes[slot] < changes[best] else best
        if shared + changes[best] < -1e-9 * total:
            medoids[best] = row
            swaps += 1
            for i in range(len(to_row)):
                if slots[0, i] == best or slots[1, i] == best:
                    _two_nearest(matrix, medoids, i, slots, near)
                else:
                    _consider(to_row[i], best, i, slots, near)
    return swaps


@step
def _count_cover(matrix: F64Array, medoid: Integer, slot: int, radius: float, sign: int, covers: I64Array) -> None:
    """Add a medoid's ball to `covers`, or with a `sign` of −1 take it off.

    `covers` has, for each row, the number of medoids nearer than `radius`, and the sum of their slots. For a row that
    is covered once, that sum names its medoid.
    """
    for i in range(matrix.shape[1]):
        inside = sign * (matrix[medoid, i] < radius)
        covers[0, i] += inside
        covers[1, i] += inside * slot


@step
def _radius(matrix: F64Array, medoids: I64Array, covers: I64Array) -> float:
    """Return a radius just under that of the medoids, and count the `covers` for it."""
    radius = 0.0
    for i in range(matrix.shape[1]):
        nearest = np.inf
        for medoid in medoids:
            nearest = min(nearest, matrix[medoid, i])
        radius = max(radius, nearest * (1 - 1e-9))
        covers[0, i] = covers[1, i] = 0
    for slot in range(len(medoids)):
        _count_cover(matrix, medoids[slot], slot, radius, 1, covers)
    return radius


@kernel
def shrink_radius(
    matrix: F64Array,
    medoids: I64Array,
    n_fixed: int,
    draws: I64Array,
    budget: int,
    covers: I64Array,
    weights: I64Array,
    losses: I64Array,
    best: I64Array,
) -> None:
    """Look again and again for a cover by smaller balls than the best so far, and leave the best medoids in `best`.

    A step covers a random uncovered row, by the swap that leaves the least weight uncovered, and rows that stay
    uncovered gain weight (Zhang, Lü, Su, Li, Fang and Ma, IJCAI 2020). There is one step for each random number in
    `draws`, within a `budget` of reads of the matrix.

    `weights` starts as ones. `covers` is ``(2, n)`` scratch. `losses` is ``(2, k)`` scratch: the weight that only each
    medoid covers, before and after a candidate is added.
    """
    n_candidates, n = matrix.shape
    radius = _radius(matrix, medoids, covers)
    last_in = last_out = -1  # the slot last filled and the row last dropped, which are tabu for one step
    for draw in draws:
        uncovered = 0
        for slot in range(len(medoids)):
            losses[0, slot] = 0
        for i in range(n):
            uncovered += covers[0, i] == 0
            weights[i] += covers[0, i] == 0
            losses[0, covers[1, i] if covers[0, i] == 1 else 0] += weights[i] * (covers[0, i] == 1)
        if radius == 0 or budget < 0:
            return
        if not uncovered:
            for slot in range(len(medoids)):
                best[slot] = medoids[slot]
            radius = _radius(matrix, medoids, covers)
            budget -= 2 * n * len(medoids)
            continue

        target = -1  # the uncovered row to cover
        skip = draw % uncovered
        while skip >= 0:
            target += 1
            skip -= covers[0, target] == 0
        least, row, drop = 2**62, -1, -1
        for turn in range(n_candidates):
            candidate = (turn + draw) % n_candidates
            if matrix[candidate, target] >= radius or candidate == last_out:
                continue
            budget -= n
            gain = 0
            for slot in range(len(medoids)):
                losses[1, slot] = losses[0, slot]
            for i in range(n):
                if matrix[candidate, i] < radius and covers[0, i] < 2:
                    if covers[0, i]:
                        losses[1, covers[1, i]] -= weights[i]
                    else:
                        gain += weights[i]
            for slot in range(n_fixed, len(medoids)):
                if losses[1, slot] - gain < least and (slot != last_in or len(medoids) == n_fixed + 1):
                    least, row, drop = losses[1, slot] - gain, candidate, slot
        last_in = drop
        last_out = medoids[drop] if row >= 0 else -1
        budget -= 5 * n
        if row >= 0:
            _count_cover(matrix, medoids[drop], drop, radius, -1, covers)
            _count_cover(matrix, row, drop, radius, 1, covers)
            medoids[drop] = row
