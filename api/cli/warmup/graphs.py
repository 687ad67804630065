"""Small jobs that between them run the kernels for graphs."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import coresift as cs

VERTICES = 5000  # enough for compression, bounds and batched updates to be chosen


def _graphs(n: int = VERTICES) -> list[cs.Graph]:
    """Return a small world with hubs and leaves: undirected and directed, without and with weights."""
    rng = np.random.default_rng(0)
    source, target = (n * rng.random((2, 2 * n)) ** [[1], [3]]).astype(np.int64)
    lengths = rng.integers(1, 9, len(source))
    return [cs.Graph.from_edges(source, target, own, way) for own in (None, lengths) for way in (False, True)]


def _distances() -> None:
    for g in _graphs():
        cs.closeness(g, samples=8)
        cs.farness(g, None if not g.weighted else g.labels[:8])
        cs.top_closeness(g, 3)
        cs.betweenness(g, 8)
    cs.eccentricity(_graphs()[0])
    cs.farness(_graphs()[0], _graphs()[0].labels[:8], compress=True)
    cs.harmonic(cs.Graph.from_edges(np.arange(2000), np.arange(2000) + 1))  # a deep graph is numbered otherwise
    for g in _graphs(200):
        cs.betweenness(g)
        cs.eccentricity(g)
        cs.group_closeness(g, 2, weight=None)


def _changes() -> None:
    for g in _graphs()[:2]:
        source, target, _ = g.edges()
        with cs.DynamicCloseness(g, recompute=False) as changing:
            changing.apply(source[:40], target[:40], "delete", "ignore")
            changing.apply(source[:40], target[:40])


def _passes(folder: Path) -> None:
    for number, graph in enumerate(_graphs(300)):
        g: Any
        for g in (graph, cs.shard(graph, folder / f"graph-{number}", shards=2)):
            cs.pagerank(g.largest_component(), parts=2)
            for call in (cs.pagerank, cs.connected_components, cs.triangles):
                call(g)
            for method in ("stars", "stars_table", "async"):
                cs.connected_components(g, method=method)
            for method in ("pagerank", "salsa", "resource_allocation"):
                cs.who_to_follow(g, g.labels[:2], method=method)
            cs.pregel(g, g.labels / 2, lambda source, *_: source, "min", mode="async")
            for reduce in ("min", "mode"):
                for values in (g.labels, g.labels / 2):
                    cs.pregel(g, values, lambda source, *_: source, reduce, active=g.labels[0], max_rounds=2)
            for program in (cs.label_propagation, cs.core_numbers, cs.strong_components, cs.spanning_forest):
                program(g)


def _streamed_ranks(folder: Path) -> None:
    shards = cs.shard(_graphs(10 * VERTICES)[0], folder / "large")
    with cs.config(memory_limit="1MB"):
        cs.pagerank(shards, tol=0.1)


def _private() -> None:
    for g in _graphs(300)[:2]:
        public, (user, friend, other) = cs.PublicPrivate(g), g.labels[:3].tolist()
        private = [user, friend], [friend, other]
        public.reach(user, private)
        public.distance(user, private, [other])
        public.cluster(user, private)
        for measure in ("common_neighbors", "pagerank"):
            public.similar(user, private, 2, measure=measure)


def jobs(folder: Path) -> dict[str, Callable[[], None]]:
    return {
        "distances in graphs": _distances,
        "changing graphs": _changes,
        "passes over edges": functools.partial(_passes, folder),
        "PageRank from disk": functools.partial(_streamed_ranks, folder),
        "public-private graphs": _private,
    }
