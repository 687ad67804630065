"""`rerank` against maximal marginal relevance in plain NumPy, as retrieval libraries write it."""

import numpy as np
import pytest

import coresift as cs
from bench import rows
from bench.machine import median_seconds
from bench.size import sized

K = 10


def numpy_mmr(x, scores):
    units = x / np.linalg.norm(x, axis=1, keepdims=True)
    picks, similar = [scores.argmax()], np.full(len(x), -np.inf)
    while len(picks) < K:
        similar = np.maximum(similar, units @ units[picks[-1]])
        gains = 0.5 * scores - 0.5 * similar
        gains[picks] = -np.inf
        picks.append(gains.argmax())
    return picks


@pytest.mark.parametrize("n", [20, 100, 1000])
def test_rerank(figure, n):
    table = rows.like_embeddings(20_000, 384)
    nearest, distances = cs.nearest_neighbors(table[100:], n, table[:100], "cosine")
    batch, scores, work = table[100:][nearest], 1 - distances, f"rerank, {n:,} × 384, k = {K}"

    def each(function):
        seconds, picks = median_seconds(lambda: list(map(function, batch, scores)), sized(15, 3))
        return seconds / len(batch), picks

    (their_seconds, expected), (seconds, picks) = each(numpy_mmr), each(lambda *own: cs.rerank(*own, K))
    assert np.mean(np.array(picks) == expected) > 0.99  # NumPy's rounds in float32
    figure(work, "time", seconds, "s")
    figure(work, "against NumPy's MMR", their_seconds / seconds, "×")
    figure(work, "in a batch of 100", median_seconds(lambda: cs.rerank(batch, scores, K), 9)[0] / len(batch), "s")
    for method in ("dpp", "gist"):
        figure(work, method, each(lambda *own, method=method: cs.rerank(*own, K, method))[0], "s")
