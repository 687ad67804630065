"""Benchmark graphs: public files from a folder, or generated ones. Each is made simple and undirected."""

import functools

import numpy as np

import coresift as cs

FILES = {
    "facebook_combined": "facebook_combined.txt",
    "astro-ph": "astro-ph.graph",
    "email-Enron": "email-Enron.txt.gz",
    "web-NotreDame": "web-NotreDame.txt.gz",
    "NY roads": "NY.gr.xz",
}


def social(n, degree=20):
    """Chung and Lu's model, with a power law of exponent 2.5: little to compress, and six or so levels."""
    share = np.arange(1, n + 1) ** (-2 / 3)
    return np.random.default_rng(0).choice(n, (2, n * degree // 2), p=share / share.sum())


def web(n):
    """A sparse core, with half of all vertices as leaves on its hubs."""
    core = social(n // 2, degree=8)
    leaves = np.arange(n // 2, n)
    return np.hstack([core, [leaves, np.random.default_rng(1).choice(core[0], len(leaves))]])


def roads(n):
    """A square grid without three in ten of its streets."""
    v = np.arange(int(n**0.5) ** 2).reshape(int(n**0.5), -1)
    edges = np.array([np.append(v[1:], v[:, 1:]), np.append(v[:-1], v[:, :-1])])
    return edges[:, np.random.default_rng(0).random(edges.shape[1]) < 0.7]


GENERATED = {"social": (social, 20_000), "web": (web, 100_000), "roads": (roads, 60_000)}
LARGE = {"large social": (functools.partial(social, degree=38), 1_600_000)}  # 30 million edges: too many for a CPU


def simple(n, edges):
    """Return `n` and each edge once, without loops."""
    low, high = np.sort(edges, axis=0).astype(np.int64)
    keys = np.sort((low * n + high)[low != high])  # np.unique hashes, which takes far longer
    return n, np.array(np.divmod(keys[np.diff(keys, prepend=-1) != 0], n))


@functools.cache
def load(name, folder=None, scale=1.0):
    if name not in FILES:
        generate, n = (GENERATED | LARGE)[name]
        return simple(int(n * scale), generate(int(n * scale)))
    g = cs.read_graph(folder / "graphs" / FILES[name], directed=False)
    return simple(g.n_vertices, np.searchsorted(g.labels, g.edges()[:2]))


def as_graph(n, edges):
    """Return a new Graph, on which no call has prepared anything. Loops give lone vertices their place."""
    lone = np.flatnonzero(np.bincount(edges.ravel(), minlength=n) == 0)
    return cs.Graph.from_edges(np.append(edges[0], lone), np.append(edges[1], lone))
