"""Benchmark rows and sets: public files from a folder, or generated ones of the same shape."""

import numpy as np
import scipy.sparse


def clustered(n, columns, clusters=100, seed=0):
    """Unit Gaussians around centres that are uniform in ±10, as scikit-learn's ``make_blobs`` draws them."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-10, 10, (clusters, columns)).astype(np.float32)
    rows = rng.standard_normal((n, columns), np.float32)
    for first in range(0, n, 2**14):
        rows[first : first + 2**14] += centres[rng.integers(clusters, size=min(2**14, n - first))]
    return rows


def gaussian(n, columns, seed=0):
    return np.random.default_rng(seed).standard_normal((n, columns), np.float32)


def letter(folder):
    if folder is None:
        return clustered(20_000, 16, 26).round().astype(np.float64)
    return np.loadtxt(folder / "points" / "letter.arff", comments=("@", "%"), delimiter=",", usecols=range(16))


def baskets(n, items, seed=0):
    """About ten items each, of Zipf's popularity."""
    rng, share = np.random.default_rng(seed), 1 / np.arange(1, items + 1)
    sizes = rng.geometric(0.1, n)
    entries = np.repeat(np.arange(n), sizes), rng.choice(items, sizes.sum(), p=share / share.sum())
    return scipy.sparse.csr_matrix((np.ones(sizes.sum(), bool), entries), (n, items)).astype(np.float64)


def retail(folder):
    if folder is None:
        return baskets(88_162, 16_470)
    sets = [np.array(line.split(), int) for line in (folder / "sets" / "retail.dat").read_text().splitlines()]
    bounds = np.cumsum([0, *map(len, sets)])
    return scipy.sparse.csr_matrix((np.ones(bounds[-1]), np.concatenate(sets), bounds))
