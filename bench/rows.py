"""Benchmark rows and sets: public files from a folder, or generated ones of the same shape."""

import gzip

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


def like_embeddings(n, columns, seed=0):
    """Unit rows in topics of 200, which vary as much as the rows in them. Component i has the variance 1 / i."""
    rng, spectrum = np.random.default_rng(seed), np.arange(1, columns + 1, dtype=np.float32) ** -0.5
    rows = rng.standard_normal((n, columns), np.float32)
    rows += rng.standard_normal((n // 200, columns), np.float32)[rng.integers(n // 200, size=n)]
    rows = rows * spectrum @ np.linalg.qr(rng.standard_normal((columns, columns)))[0].astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def mnist(folder):
    if folder is None:
        return None
    pixels = gzip.decompress((folder / "images" / "t10k-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)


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


def bunny(folder):
    if folder is None:
        directions = gaussian(35_947, 3)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)
    lines = (folder / "points" / "stanford-bunny.obj").read_text().splitlines()
    return np.array([line.split()[1:] for line in lines if line.startswith("v ")], np.float32)


def towns(folder):
    """Latitude and longitude."""
    if folder is None:
        return clustered(115_475, 2, 300).astype(np.float64) * 2 + [38, -95]
    return np.loadtxt(folder / "points" / "usa115475.tsp", skiprows=7, comments="EOF", usecols=(1, 2)) / [1000, -1000]


def fingerprints(n, bits=2048, families=2000, seed=0):
    """About 50 bits each, some far more common than others; a row shares most of them with its family."""
    rng, share = np.random.default_rng(seed), 1 / np.arange(10, bits + 10)
    set_bits = rng.choice(bits, (families, 55), p=share / share.sum())[rng.integers(families, size=n)]
    own = rng.random(set_bits.shape) < 0.35
    set_bits[own] = rng.choice(bits, own.sum(), p=share / share.sum())
    table = np.zeros((n, bits), np.bool_)
    np.put_along_axis(table, set_bits, True, axis=1)
    return table


def plane(folder, which):
    """birch1 or s1."""
    if folder is None:
        return clustered(*{"birch1": (100_000, 2, 100), "s1": (5000, 2, 15)}[which]).astype(np.float64)
    return np.loadtxt(folder / "points" / f"{which}.txt")
