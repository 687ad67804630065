"""Closeness of all vertices of road networks, by a hierarchy. The files have no lengths, so those are drawn."""

import functools
import time

import igraph
import numpy as np
import pytest
import scipy.sparse.csgraph

import coresift as cs
from bench import graphs, processes
from bench.machine import AVX2, median_seconds
from bench.size import sized

LENGTHS = {
    "hops": lambda rng, m: None,
    "integer lengths": lambda rng, m: np.ceil(rng.lognormal(7, 0.8, m)),  # in decimetres: a median street of 110 m
    "fractional lengths": lambda rng, m: rng.lognormal(4.7, 0.8, m),
}
RADIUS = 20_000  # 2 km
CHECKED, FOR_IGRAPH = 8, 50  # sources
WARM_UP_VERTICES = 10_000


def network(name, folder, small):
    if small or not folder:
        return "generated roads", graphs.load("roads", None, 0.4 if small else 4)[1]
    g = cs.read_graph(folder / "graphs" / f"{name}.gr.xz", directed=False)
    return name, np.searchsorted(g.labels, g.edges()[:2])


def drawn(kind, edges):
    return LENGTHS[kind](np.random.default_rng(0), edges.shape[1])


def timed(edges, kind, threads, rounds, measure=cs.farness, **options):
    """Return the median seconds of a whole call on a new Graph, and check its result against SciPy on a sample."""
    lengths = drawn(kind, edges)
    with cs.config(device="cpu", threads=threads):
        part = edges.max(axis=0) < WARM_UP_VERTICES
        corner = cs.Graph.from_edges(*edges[:, part], None if lengths is None else lengths[part])
        for method in ("search", "hierarchy"):
            measure(corner, **options | {"method": method})
        times = []
        for _ in range(rounds):
            g = cs.Graph.from_edges(*edges, lengths)
            start = time.perf_counter()
            found = measure(g, **options)
            times.append(time.perf_counter() - start)

    sample = np.random.default_rng(1).choice(g.n_vertices, CHECKED)
    limit = options.get("cutoff", np.inf)
    distances = scipy.sparse.csgraph.dijkstra(g.to_sparse().astype(float), False, sample, limit=limit)
    if measure is cs.harmonic:
        np.testing.assert_allclose(found[sample], (1 / np.where(distances > 0, distances, np.inf)).sum(axis=1), 1e-11)
    else:
        expected = distances.sum(axis=1, where=np.isfinite(distances))
        np.testing.assert_allclose(found.total[sample], expected, 1e-11 if kind == "fractional lengths" else 0)
    return float(np.median(times))


@pytest.fixture(scope="module")
def ny(folder):
    return network("NY", folder, sized(False, True))


@pytest.fixture
def on_avx2(monkeypatch):
    """Returns `timed`, as run by a process that compiles for AVX2 alone."""
    for name, value in AVX2.items():
        monkeypatch.setenv(name, value)
    return functools.partial(processes.apart, timed)


@pytest.mark.parametrize("kind", ["integer lengths", "fractional lengths"])
def test_lengths(figure, ny, threads, kind, request):
    name, edges = ny
    work = f"closeness, all of {name} with {kind}"
    figure(work, "time", seconds := timed(edges, kind, threads, 3), "s")
    figure(work, "time on AVX2", request.getfixturevalue("on_avx2")(edges, kind, threads, 3), "s")

    peer, lengths = igraph.Graph(edges=edges.T.tolist()), drawn(kind, edges).tolist()
    sources = np.random.default_rng(0).choice(peer.vcount(), FOR_IGRAPH).tolist()
    theirs = median_seconds(lambda: peer.closeness(sources, weights=lengths), 0)[0] * peer.vcount() / FOR_IGRAPH
    figure(work, "against igraph on one thread, extrapolated", theirs / seconds, "×")


def test_hops(figure, ny, threads, request):
    name, edges = ny
    work = f"closeness, all of {name} in hops"
    figure(work, "time", seconds := timed(edges, "hops", threads, 3), "s")
    figure(work, "against the search", timed(edges, "hops", threads, 1, method="search") / seconds, "×")
    avx2 = request.getfixturevalue("on_avx2")
    figure(work, "time on AVX2", seconds := avx2(edges, "hops", threads, 3), "s")
    figure(work, "against the search on AVX2", avx2(edges, "hops", threads, 1, method="search") / seconds, "×")


def test_harmonic_and_a_radius(figure, ny, threads):
    name, edges = ny
    run = functools.partial(timed, edges, "integer lengths", threads, 3)
    figure(f"harmonic, all of {name} with integer lengths", "time", run(cs.harmonic), "s")
    figure(work := f"closeness within 2 km, all of {name}", "time", seconds := run(cutoff=RADIUS), "s")
    figure(work, "against the search", run(cutoff=RADIUS, method="search") / seconds, "×")


@pytest.mark.full
@pytest.mark.parametrize("kind", ["hops", "integer lengths"])
def test_florida(figure, folder, threads, kind):
    if not folder:
        pytest.skip("needs --data")
    work = f"closeness, all of FLA {'in' if kind == 'hops' else 'with'} {kind}"
    figure(work, "time", timed(network("FLA", folder, False)[1], kind, threads, 1), "s")
