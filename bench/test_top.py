"""`top_closeness` against all scores, on shapes where pruning gains little or nothing, and on real graphs."""

import statistics

import numpy as np
import pytest

import coresift as cs
from bench import graphs
from bench.jobs import fresh
from bench.machine import median_seconds
from bench.size import sized


def tree(n, reach):
    """Each vertex hangs on one of the `reach` before it."""
    children = np.arange(1, n)
    return np.array(
        [children - 1 - (np.random.default_rng(0).random(n - 1) * np.minimum(children, reach)).astype(int), children]
    )


def grid(rows, columns):
    v = np.arange(rows * columns).reshape(rows, columns)
    return np.array([np.append(v[1:], v[:, 1:]), np.append(v[:-1], v[:, :-1])])


def ring(n):
    return np.array([np.arange(n), np.roll(np.arange(n), 1)])


SHAPES = {
    "path": lambda: tree(100_000, 1),
    "deep tree": lambda: tree(sized(1_000_000), 10),
    "random tree": lambda: tree(sized(1_000_000), 10**9),
    "star": lambda: np.array([np.zeros(100_000, int), np.arange(1, 100_001)]),
    "small world with a long tail": lambda: np.hstack([graphs.social(20_000), tree(50_000, 1) + 19_999]),
    "ring": lambda: ring(sized(20_000, 5000)),
    "grid of 40 × 40": lambda: grid(40, 40),
    "grid of 130 × 130": lambda: grid(130, 130),
    "grid of 300 × 300": lambda: grid(sized(300, 100), 300),
    "grid of 3 × 10,000": lambda: grid(3, sized(10_000)),
}


def compare(figure, title, g):
    """The two calls take turns."""
    calls = (lambda: cs.top_closeness(fresh(g), 10)[1]), (lambda: cs.closeness(fresh(g)))
    (_, best), (seconds, scores) = (median_seconds(call, 0) for call in calls)
    np.testing.assert_array_equal(best, np.sort(scores)[:-11:-1])
    rounds = [[median_seconds(call, 0)[0] for call in calls] for _ in range(1 if seconds > 1 else 9)]
    top, everything = map(statistics.median, zip(*rounds, strict=True))
    figure(f"top 10 against all scores, {title}", "time of the top 10", top, "s")
    figure(f"top 10 against all scores, {title}", "share of the time for all", top / everything, "×")


@pytest.mark.parametrize("shape", SHAPES)
def test_shape(figure, shape):
    compare(figure, shape, cs.Graph.from_edges(*SHAPES[shape]()))


def test_graph(figure, folder, name):
    compare(figure, name, graphs.as_graph(*graphs.load(name, folder, sized(1, 0.25))))
