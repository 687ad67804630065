"""Orders a few scored candidates so that the picks are also unlike each other. λ is the weight of diversity.

    MMR     (1 − λ) score + λ (least distance to a pick)         Carbonell and Goldstein, SIGIR 1998
    DPP     (1 − λ) score + λ log(variance given the picks)      Chen, Zhang and Zhou, NeurIPS 2018
    GIST    (1 − λ) mean score + λ (least distance in the set)   Fahrbach et al., NeurIPS 2025

The first two are greedy gains, which only fall. So a candidate meets new picks only while it could still win.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coresift.kernels.distance import TIE, Array, Metric, exact_seconds
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, JACCARD, MISMATCH, ScaledRows, distance, pairs
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import inner, step, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

MMR, DPP, GIST = range(3)
MIN_VARIANCE = 1e-10  # less is rounding: the picks span the candidate, and its score alone ranks it
THRESHOLD_STEP = 1.02  # GIST's 1 + ε

Pool = tuple[int, ScaledRows, int, F64Array]
"""One query's candidates: the number of columns, all rows, the first of its own, and their scores."""
Scratch = tuple[F64Array, I64Array, F64Array]
"""For each candidate: its least distance or its variance, the picks that it has met, and its Cholesky row."""


class Candidates(NamedTuple):
    """Query q has the rows and the scores from ``bounds[q]`` up to ``bounds[q + 1]``."""

    metric: Metric
    columns: int
    rows: ScaledRows
    scores: F64Array
    bounds: I64Array


@inner
def _between(metric: int, pool: Pool, i: int, j: int) -> float:
    columns, rows, first, _ = pool
    return distance(metric, columns, rows, np.uint64(first + i), rows, np.uint64(first + j))


@step
def _similarity(metric: int, gap: float, bandwidth: float) -> float:
    """Return a positive definite kernel: 1 − d where a distance is a share, and else exp(−d / bandwidth)."""
    return 1 - gap if metric == COSINE or MISMATCH <= metric <= JACCARD else math.exp(-gap / bandwidth)


@step
def _gain(method: int, weight: float, score: float, spread: float) -> float:
    return (1 - weight) * score + weight * (math.log(max(spread, MIN_VARIANCE)) if method == DPP else spread)


@step
def _greedy(metric: int, method: int, pool: Pool, weight: float, scratch: Scratch, picks: I64Array) -> None:
    """Fill `picks`, whose first is given."""
    scores = pool[3]
    spreads, met, factor = scratch
    bandwidth = 0.0
    for i in range(len(scores)):
        gap = _between(metric, pool, i, picks[0])
        spreads[i], met[i] = gap, 1
        bandwidth += gap / len(scores)
    bandwidth = bandwidth if bandwidth > 0 else 1.0
    for i in range(len(scores) if method == DPP else 0):
        factor[i, 0] = _similarity(metric, spreads[i], bandwidth)
        spreads[i] = 1 - factor[i, 0] ** 2
    for count in range(1, len(picks)):
        met[picks[count - 1]] = -1
        to_beat = -np.inf
        for i in range(len(scores)):
            while 0 <= met[i] < count and _gain(method, weight, scores[i], spreads[i]) > to_beat:
                rank, pick = met[i], picks[met[i]]
                gap = _between(metric, pool, i, pick)
                if method == MMR:
                    spreads[i] = min(spreads[i], gap)
                else:
                    covariance = _similarity(metric, gap, bandwidth)
                    for earlier in range(rank):
                        covariance -= factor[i, earlier] * factor[pick, earlier]
                    factor[i, rank] = covariance / math.sqrt(spreads[pick]) if spreads[pick] > MIN_VARIANCE else 0.0
                    spreads[i] -= factor[i, rank] ** 2
                met[i] += 1
            if met[i] == count:
                gain = _gain(method, weight, scores[i], spreads[i])
                if gain > to_beat:
                    picks[count], to_beat = i, gain + TIE * abs(gain)


@step
def _gist(metric: int, pool: Pool, by_score: I64Array, weight: float, trial: I64Array, picks: I64Array) -> None:
    """For rising thresholds, take the best candidates that are farther than it apart. Keep the best full set."""
    scores = pool[3]
    threshold, to_beat = -1.0, -np.inf
    while True:
        count, total, least = 0, 0.0, np.inf
        for i in by_score:
            gap = np.inf
            for pick in trial[:count]:
                gap = min(gap, _between(metric, pool, i, pick))
                if gap <= threshold:
                    break
            if gap > threshold:
                trial[count] = i
                count, total, least = count + 1, total + scores[i], min(least, gap)
                if count == len(picks):
                    break
        if count < len(picks):
            return
        value = (1 - weight) * total / count + weight * least
        if value > to_beat:
            to_beat = value + TIE * abs(value)
            for rank in range(count):
                picks[rank] = trial[rank]
        threshold = least * THRESHOLD_STEP


@functools.cache
def _kernel(metric: int, method: int) -> Callable[..., None]:
    def rerank(
        columns: int,
        rows: ScaledRows,
        scores: F64Array,
        bounds: I64Array,
        by_score: I64Array,
        weight: float,
        scratch: Scratch,
        out: I64Array,
    ) -> None:
        """Query q has the candidates from ``bounds[q]`` up to ``bounds[q + 1]``. Its row of `out` gets the picks.

        `by_score` lists each query's candidates, best first. Only GIST needs it.
        """
        for query in range(len(out)):
            first, last = bounds[query], bounds[query + 1]
            pool, picks = (columns, rows, first, scores[first:last]), out[query, : last - first]
            if len(picks):
                picks[0] = pool[3].argmax()
            if len(picks) > 1 and method == GIST:
                _gist(metric, pool, by_score[first - bounds[0] : last - bounds[0]], weight, scratch[1], picks)
            elif len(picks) > 1:
                _greedy(metric, method, pool, weight, scratch, picks)

    return variant(rerank, metric, method)


def order(candidates: Candidates, bounds: I64Array, most: int, method: int, weight: float, out: I64Array) -> None:
    """Rerank the queries that have these `bounds`, and up to `most` candidates each."""
    metric, columns, rows, scores, _ = candidates
    by_score = np.empty(0, np.int64)
    if method == GIST:
        by_score = np.concatenate([np.argsort(-scores[a:b], kind="stable") for a, b in itertools.pairwise(bounds)])
    scratch = np.empty(most), np.empty(most, np.int64), np.empty((most, out.shape[1] if method == DPP else 0))
    _kernel(int(metric), method)(columns, rows, scores, bounds, by_score, weight, scratch, out)


def order_all(candidates: Candidates, k: int, method: int, weight: float, thread_pool: ThreadPool) -> I64Array:
    """Return a row of `k` picks for each query, padded with −1."""
    sizes = np.diff(candidates.bounds)
    out = np.full((len(sizes), k), -1)

    def job(first: int, last: int) -> None:
        most = int(sizes[first:last].max())
        order(candidates, candidates.bounds[first : last + 1], most, method, weight, out[first:last])

    seconds = len(candidates.scores) * k * exact_seconds(candidates.metric, candidates.columns)
    spread_range(thread_pool, len(sizes), seconds, job)
    return out


def lengths_of(rows: Array) -> F64Array:
    """Return the Euclidean lengths of a few rows."""
    n, width = rows.shape
    out = np.empty((1, n))
    pairs(EUCLIDEAN, 0, (np.zeros((1, width)), out[0]), (rows, out[0]), np.arange(n), 0, n, out)  # no scale is read
    return out.ravel()
