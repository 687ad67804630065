"""Searches for k rows that serve all the rows of a small, symmetric matrix of distances."""

import numpy as np

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array


@step
def _two_nearest(matrix: F64Array, medoids: I64Array, i: Integer, slots: I64Array, near: F64Array) -> None:
    near[0, i] = near[1, i] = np.inf
    for slot in range(len(medoids)):
        _consider(matrix[i, medoids[slot]], slot, i, slots, near)


@step
def _consider(distance: float, slot: int, i: Integer, slots: I64Array, near: F64Array) -> None:
    if distance < near[0, i]:
        near[0, i], near[1, i], slots[0, i], slots[1, i] = distance, near[0, i], slot, slots[0, i]
    elif distance < near[1, i]:
        near[1, i], slots[1, i] = distance, slot


@kernel
def swap_pass(
    matrix: F64Array, weights: F64Array, medoids: I64Array, slots: I64Array, near: F64Array, changes: F64Array
) -> int:
    """Try each row against its best medoid to drop, in time linear in the rows, and swap at once if that lowers the
    weighted sum (Schubert and Rousseeuw, Information Systems 2021). Return the number of swaps."""
    swaps, total = 0, 0.0
    for i in range(len(matrix)):
        _two_nearest(matrix, medoids, i, slots, near)
        total += weights[i] * near[0, i]
    for row in range(len(matrix)):
        shared, own = 0.0, matrix[row]
        for slot in range(len(medoids)):
            changes[slot] = 0.0
        for i in range(len(own)):
            shared += weights[i] * min(own[i] - near[0, i], 0.0)
            changes[np.uint64(slots[0, i])] += weights[i] * max(min(own[i], near[1, i]) - near[0, i], 0.0)
        best = 0
        for slot in range(len(medoids)):
            best = slot if changes[slot] < changes[best] else best
        if shared + changes[best] < -1e-9 * total:
            medoids[best], swaps = row, swaps + 1
            for i in range(len(own)):
                if slots[0, i] == best or slots[1, i] == best:
                    _two_nearest(matrix, medoids, i, slots, near)
                else:
                    _consider(own[i], best, i, slots, near)
    return swaps


@step
def _count_cover(matrix: F64Array, medoid: Integer, slot: int, radius: float, sign: int, covers: I64Array) -> None:
    """`covers` has, for each row, the number of medoids nearer than `radius`, and the sum of their slots."""
    for i in range(len(matrix)):
        inside = sign * (matrix[medoid, i] < radius)
        covers[0, i], covers[1, i] = covers[0, i] + inside, covers[1, i] + inside * slot


@step
def _radius(matrix: F64Array, medoids: I64Array, covers: I64Array) -> float:
    """Return it, and count the covers for any smaller one."""
    radius = 0.0
    for i in range(len(matrix)):
        nearest = np.inf
        for medoid in medoids:
            nearest = min(nearest, matrix[i, medoid])
        radius, covers[0, i], covers[1, i] = max(radius, nearest * (1 - 1e-9)), 0, 0
    for slot in range(len(medoids)):
        _count_cover(matrix, medoids[slot], slot, radius, 1, covers)
    return radius


@kernel
def shrink(
    matrix: F64Array,
    medoids: I64Array,
    draws: I64Array,
    budget: int,
    covers: I64Array,
    weights: I64Array,
    losses: I64Array,
    best: I64Array,
) -> None:
    """Search on the radius: look for a cover by smaller balls than the best so far, which ends up in `best`.

    A step covers a random row that is left out, by the swap that leaves the least weight uncovered, and rows that stay
    out gain weight (Zhang, Lü, Su, Li, Fang and Ma, IJCAI 2020). There is a step for each draw, within a `budget` of
    reads.
    """
    n, radius, last_in, last_out = len(matrix), _radius(matrix, medoids, covers), -1, -1
    for draw in draws:
        out = 0
        for slot in range(len(medoids)):
            losses[0, slot] = 0
        for i in range(n):
            out, weights[i] = out + (covers[0, i] == 0), weights[i] + (covers[0, i] == 0)
            losses[0, covers[1, i] if covers[0, i] == 1 else 0] += weights[i] * (covers[0, i] == 1)
        if radius == 0 or budget < 0:
            return
        if not out:
            for slot in range(len(medoids)):
                best[slot] = medoids[slot]
            radius, budget = _radius(matrix, medoids, covers), budget - 2 * n * len(medoids)
            continue
        left, skip = -1, draw % out
        while skip >= 0:
            left += 1
            skip -= covers[0, left] == 0
        least, row, drop = 2**62, -1, -1
        for turn in range(n):
            candidate = (turn + draw) % n
            if matrix[left, candidate] >= radius or candidate == last_out:
                continue
            gain, budget = 0, budget - n
            for slot in range(len(medoids)):
                losses[1, slot] = losses[0, slot]
            for i in range(n):
                if matrix[candidate, i] < radius and covers[0, i] < 2:
                    if covers[0, i]:
                        losses[1, covers[1, i]] -= weights[i]
                    else:
                        gain += weights[i]
            for slot in range(len(medoids)):
                if losses[1, slot] - gain < least and (slot != last_in or len(medoids) == 1):
                    least, row, drop = losses[1, slot] - gain, candidate, slot
        last_in, last_out, budget = drop, medoids[drop] if row >= 0 else -1, budget - 5 * n
        if row >= 0:
            _count_cover(matrix, medoids[drop], drop, radius, -1, covers)
            _count_cover(matrix, row, drop, radius, 1, covers)
            medoids[drop] = row
