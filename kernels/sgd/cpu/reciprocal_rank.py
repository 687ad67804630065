"""A pass of SGD on `ReciprocalRank`. With e = exp(f), a pair's s(fⱼ − fₖ) is eⱼ / (eⱼ + eₖ): one division."""

from typing import NamedTuple

import numpy as np

from coresift.kernels.draws import random_bits
from coresift.kernels.jit import Count, Integer, inner, sized, step
from coresift.kernels.sgd import GROUP, MAX_SCORE, Batch, ReciprocalRank, Steps, Users
from coresift.kernels.sgd.cpu.lengths import lengths_and_ridge
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.kernels.vectors import (
    DOUBLES,
    add_product,
    add_rounded,
    lines,
    one,
    products,
    store,
    subtract_product,
    total,
)

SLOT_LINES = (True,) * (2 * GROUP // DOUBLES)


class Slots(NamedTuple):
    """A job's scratch: 2 × `GROUP` numbers of each kind, for the items of one group."""

    items: I64Array
    is_liked: F64Array
    exponentials: F64Array
    """0 for a slot without an item."""
    slopes: F64Array
    """Minus the derivative of the loss by the score."""
    chances: F64Array
    """Their product is exp(−loss)."""


@step
def _has(columns: U32Array, begin: int, end: int, item: Integer) -> bool:
    size = end - begin
    while size > 1:
        half = size // 2
        begin += half * (one(columns, begin + half) <= item)
        size -= half
    return bool(one(columns, begin) == item)


@inner
def _fill(
    slots: Slots, ratings: CSR, row: int, group: int, n_groups: int, negatives: int, n_items: int, stream: Integer
) -> tuple[int, int]:
    """List a group's entries, and then its unrated items. Return the number of the first, and of both."""
    begin, end = ratings.offsets[row], ratings.offsets[row + 1]
    size = 0
    for entry in range(begin + group, end, n_groups):
        slots.items[size], slots.is_liked[size] = ratings.columns[entry], ratings.values[entry] > 0
        size += 1
    n_entries = size
    for draw in range(group * GROUP, group * GROUP + negatives):
        item = np.int64((random_bits(stream, draw) >> np.uint64(32)) * np.uint64(n_items) >> np.uint64(32))
        slots.items[size] = item
        size += not _has(ratings.columns, begin, end, item)
    for slot in range(size, 2 * GROUP):
        slots.exponentials[slot] = 0
    return n_entries, size


@inner
def _compare(slots: Slots, n_entries: int, size: int) -> float:
    """Set the slopes from the exponentials, and return the group's loss."""
    exponentials = lines(slots.exponentials, 0, SLOT_LINES)
    as_rival = exponentials * 0
    chances = as_rival + 1
    store(slots.slopes, 0, as_rival)
    alone = 1.0
    for slot in range(n_entries):
        if slots.is_liked[slot]:
            own = slots.exponentials[slot]
            ahead = own / (exponentials + own)
            slots.slopes[slot] = 1 / (1 + own) + total(1 - ahead)
            as_rival = as_rival + (ahead - 1)
            chances = chances * ahead
            alone *= own / (1 + own)
    store(slots.slopes, 0, lines(slots.slopes, 0, SLOT_LINES) + as_rival)
    store(slots.chances, 0, chances)
    loss = -np.log(alone)
    for slot in range(0, size, 2):
        loss -= np.log(slots.chances[slot] * slots.chances[slot + 1])
    return float(loss)


@sized
def descend_ranks(
    counts: tuple[Count],
    objective: ReciprocalRank,
    slots: Slots,
    batch: Batch,
    users: Users,
    items: F32Array,
    sums: U32Array,
    sum_scale: np.float32,
    steps: Steps,
) -> None:
    (n_lines,) = counts
    n_items, width = items.shape
    zero = lines(users.ridge, 0, n_lines) * 0
    for number in range(len(batch.rows)):
        row, user = batch.rows[number], batch.users[number]
        count = batch.ratings.offsets[row + 1] - batch.ratings.offsets[row]
        users.losses[user] = 0
        if not count:
            continue
        lengths, ridge = lengths_and_ridge(n_lines, users.ridge, steps, count, GROUP)
        stream = random_bits(steps.stream, steps.first_key + user * steps.key_stride)
        x = lines(users.values, user * width, n_lines)
        n_groups, loss = -(-count // GROUP), 0.0
        for group in range(n_groups):
            n_entries, size = _fill(slots, batch.ratings, row, group, n_groups, objective.negatives, n_items, stream)
            for slot in range(size):
                slots.exponentials[slot] = total(products(x, lines(items, slots.items[slot] * width, n_lines)))
            for slot in range(size):
                score = min(max(slots.exponentials[slot], -MAX_SCORE), MAX_SCORE)
                loss += abs(slots.exponentials[slot] - score)
                slots.exponentials[slot] = np.exp(np.float32(score))
            loss += _compare(slots, n_entries, size)
            gradient, scaled = zero, x * sum_scale
            for slot in range(size):
                index, slope = slots.items[slot] * width, np.float32(slots.slopes[slot])
                gradient = add_product(gradient, lines(items, index, n_lines), slope)
                if len(sums):
                    add_rounded(sums, index, scaled * slope)
            x = add_product(x, lengths, subtract_product(gradient, ridge * n_entries, x))
        store(users.values, user * width, x)
        users.losses[user] = loss
