"""A pass of SGD on a factorization machine. It is compiled for each width, and keeps a user's sums in registers.

With t, the sum of x v over all of a rating's features, a prediction is the sum over the columns of (t² − Σ x² v²) / 2,
and its slope for feature j is x (t − x vⱼ). In the weights' column they are t and x.
"""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.fm import Objective
from coresift.kernels.fm.host import descent_seconds
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Count, sized, step
from coresift.kernels.sgd import LANES, RUN, Batch, Steps, Sums, Users
from coresift.kernels.sgd.cpu.lengths import lengths_and_ridge
from coresift.kernels.sgd.cpu.shared import spread_with_sums
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, U32Array

Pair = tuple[v.Vector, v.Vector]


@step
def _add_feature(n_lines: Count, shared: F32Array, feature: int, x: np.float32, found: Pair) -> Pair:
    """Add to the sum of x v, and to that of its squares."""
    term = v.lines(shared, feature * len(n_lines) * LANES, n_lines) * x
    return found[0] + term, v.add_product(found[1], term, term)


@step
def _add_row(n_lines: Count, shared: F32Array, features: CSR, row: int, found: Pair) -> Pair:
    for entry in range(v.one(features.offsets, row), v.one(features.offsets, row + 1)):
        found = _add_feature(n_lines, shared, v.one(features.columns, entry), v.one(features.values, entry), found)
    return found


@step
def _push_feature(
    n_lines: Count, shared: F32Array, sums: U32Array, damping: F32Array, feature: int, x: np.float32, pull: Pair
) -> None:
    """Add a feature's gradient, x (a − b x v), where `pull` is a and b."""
    index = feature * len(n_lines) * LANES
    gradient = v.subtract_product(pull[0], pull[1], v.lines(shared, index, n_lines) * x)
    v.add_rounded(sums, index, gradient * (x * v.one(damping, feature)))


@step
def _push_row(
    n_lines: Count, shared: F32Array, sums: U32Array, damping: F32Array, features: CSR, row: int, pull: Pair
) -> None:
    for entry in range(v.one(features.offsets, row), v.one(features.offsets, row + 1)):
        feature, x = v.one(features.columns, entry), v.one(features.values, entry)
        _push_feature(n_lines, shared, sums, damping, feature, x, pull)


@step
def _error_and_loss(binary: bool, target: np.float32, score: np.float32) -> tuple[np.float32, np.float32]:
    """The error is the loss's slope, downhill."""
    if not binary:
        return target - score, (target - score) * (target - score) * np.float32(0.5)
    sign, one = np.float32(1 if target > 0 else -1), np.float32(1)
    margin = sign * score
    odds = np.exp(-abs(margin))
    return sign * (odds if margin > 0 else one) / (one + odds), np.log(one + odds) + max(-margin, np.float32(0))


@sized
def _descend(
    counts: tuple[Count],
    objective: Objective,
    batch: Batch,
    users: Users,
    shared: F32Array,
    sums: U32Array,
    sum_scale: np.float32,
    steps: Steps,
) -> None:
    (n_lines,) = counts
    offsets, columns, values = batch.ratings
    features, pairs, damping, width = objective.features, objective.pairs, objective.damping, len(n_lines) * LANES
    is_factor, is_weight = v.lines(objective.masks, 0, n_lines), v.lines(objective.masks, width, n_lines)
    shift, scale, zero = np.float32(objective.shift), np.float32(objective.scale), is_factor * 0
    for number in range(len(batch.rows)):
        row, user = batch.rows[number], batch.users[number]
        begin, end = offsets[row], offsets[row + 1]
        history_end = end if objective.history_value else begin
        norm = np.float32(objective.history_value / math.sqrt(max(end - begin, 1)))
        found = _add_row(n_lines, shared, features, steps.first_key + user, (zero, zero))
        for entry in range(begin, history_end):
            feature = v.one(pairs, 2 * v.one(columns, entry)) + objective.history_offset
            found = _add_feature(n_lines, shared, feature, norm, found)
        z, squares = found
        within = v.total(v.products(is_factor, z * z - squares)) * np.float32(0.5)
        v.store(users.values, (2 * user + 1) * width, v.add_product(z, is_weight, within))

        own = v.lines(users.values, 2 * user * width, n_lines)
        lengths, ridge = lengths_and_ridge(n_lines, users.ridge, steps, max(end - begin, 1), RUN)
        loss, whole_error, whole_pull = np.float32(0), np.float32(0), zero
        for first in range(begin, end, RUN):
            last = min(first + RUN, end)
            start = z + own, v.add_product(squares, own, own)
            run_loss, run_error, run_pull = np.float32(0), np.float32(0), zero
            for entry in range(first, last):
                item, context = v.one(pairs, 2 * v.one(columns, entry)), v.one(pairs, 2 * v.one(columns, entry) + 1)
                found = _add_row(n_lines, shared, features, item, start)
                t, all_squares = _add_row(n_lines, shared, features, context, found)
                terms = v.add_product(t * is_weight, is_factor * np.float32(0.5), t * t - all_squares)
                score = v.total(v.products(terms, is_factor + is_weight)) + np.float32(objective.intercept)
                error, own_loss = _error_and_loss(objective.binary, (v.one(values, entry) - shift) * scale, score)
                slope = v.add_product(is_weight, is_factor, t)
                run_loss, run_error = run_loss + own_loss, run_error + error
                run_pull = v.add_product(run_pull, slope, error)
                pull = slope * (error * sum_scale), is_factor * (error * sum_scale)
                _push_row(n_lines, shared, sums, damping, features, item, pull)
                _push_row(n_lines, shared, sums, damping, features, context, pull)
            loss, whole_error, whole_pull = loss + run_loss, whole_error + run_error, whole_pull + run_pull
            gradient = v.subtract_product(run_pull, is_factor * run_error, own)
            gain = v.total(v.products(lengths, gradient * gradient))
            if gain > run_loss + run_loss:
                gradient = gradient * ((run_loss + run_loss) / gain)
            own = v.add_product(own, lengths, v.subtract_product(gradient, ridge * (last - first), own))
        v.store(users.values, 2 * user * width, own)
        users.losses[user] = loss

        pull = whole_pull * sum_scale, is_factor * (whole_error * sum_scale)
        _push_row(n_lines, shared, sums, damping, features, steps.first_key + user, pull)
        for entry in range(begin, history_end):
            feature = v.one(pairs, 2 * v.one(columns, entry)) + objective.history_offset
            _push_feature(n_lines, shared, sums, damping, feature, norm, pull)


def descend(
    _: Hardware,
    objective: Objective,
    batch: Batch,
    users: Users,
    shared: F32Array,
    sums: Sums,
    steps: Steps,
    thread_pool: ThreadPool,
) -> None:
    width = shared.shape[1]

    def job(first: int, last: int, copy: U32Array) -> None:
        some = batch._replace(rows=batch.rows[first:last], users=batch.users[first:last])
        _descend((width // LANES,), objective, some, users, shared, copy, np.float32(sums.scale), steps)

    seconds = batch.n_entries * descent_seconds(objective.features_per_entry, width)
    spread_with_sums(thread_pool, sums, shared.size, len(batch.rows), seconds, job)
