"""Ratings for the benchmarks: real files from the data folder, and generated ones with heavy tails."""

import functools
import importlib.metadata
import sys
from types import SimpleNamespace

import numpy as np
import scipy.sparse

import coresift as cs

FILES = {
    "lastfm": "lastfm/user_artists.dat",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "movietweetings": "movietweetings/ratings.dat",
}
SHAPES = {
    "generated-100k": (2_000, 10_000, 100_000),
    "generated-10m": (70_000, 10_700, 10_000_000),
    "generated-20m": (138_000, 27_000, 20_000_000),
    "generated-17m": (360_000, 290_000, 17_000_000),
    "generated-99m": (480_000, 17_770, 99_000_000),
}
TASTES = 40
USERS_AT_ONCE = 4096


def import_myfm():
    """myfm asks pkg_resources for its own version, and setuptools no longer has that module."""
    stand_in = SimpleNamespace(get_distribution=importlib.metadata.distribution, DistributionNotFound=ImportError)
    sys.modules["pkg_resources"] = stand_in
    try:
        return importlib.import_module("myfm")
    finally:
        del sys.modules["pkg_resources"]


def generated(users, items, count, seed=0):
    """Stars from 1 to 5. Activity is log-normal and popularity follows Zipf's law. Half of a user's picks come from
    the items of one taste, which they rate higher."""
    rng = np.random.default_rng(seed)
    popularity = np.cumsum(1 / (np.arange(items) + 20.0))
    activity, tastes = rng.lognormal(0, 1.1, users), rng.integers(TASTES, size=users)
    names, merit = rng.permutation(items).astype(np.int32), rng.normal(3.2, 0.5, items)
    wanted = np.clip(np.round(activity * count / activity.sum()), 1, items // 3).astype(np.int64)
    while (missing := count - wanted.sum()) != 0:
        free = np.flatnonzero(wanted < items // 3 if missing > 0 else wanted > 1)
        wanted[rng.choice(free, min(abs(missing), len(free)), replace=False)] += np.sign(missing)
    offsets = np.concatenate([[0], np.cumsum(wanted)])
    columns, values = np.empty(count, np.int32), np.empty(count, np.float32)
    for top in range(0, users, USERS_AT_ONCE):
        own, pairs = wanted[top : top + USERS_AT_ONCE], np.empty(0, np.int64)
        while (short := own - np.bincount(pairs >> 32, minlength=len(own))).any():
            who = np.repeat(np.arange(len(own)), short)
            ranks = np.searchsorted(popularity, rng.random(len(who)) * popularity[-1])
            liked = np.minimum(ranks - ranks % TASTES + tastes[top + who], items - 1)
            pairs = np.sort(
                np.concatenate([pairs, who << 32 | names[np.where(rng.random(len(who)) < 0.5, liked, ranks)]]),
                kind="stable",
            )
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        some, picked = slice(offsets[top], offsets[top + len(own)]), pairs.astype(np.int32)
        fits = np.argsort(names)[picked] % TASTES == tastes[top + (pairs >> 32)]
        columns[some], values[some] = picked, np.clip(np.round(rng.normal(merit[picked] + fits, 0.7)), 1, 5)
    return scipy.sparse.csr_matrix((values, columns, offsets), (users, items))


def stars(users, items, count, seed=0):
    """Half stars for the pairs of `generated`, with about the spread of MovieLens: two biases, `TASTES` factors of
    which the k-th explains 1/k as much as the first, and noise."""
    matrix, rng = generated(users, items, count, seed).tocoo(), np.random.default_rng([seed, 1])
    shares = 1 / np.arange(1, TASTES + 1)
    x, y = (rng.standard_normal((n, TASTES), np.float32) for n in (users, items))
    y *= np.sqrt(0.25 * shares / shares.sum())
    user_biases, item_biases = rng.normal(0, 0.4, users), rng.normal(3.5, 0.45, items)
    for first in range(0, count, 2**16):
        rows, columns = matrix.row[first : first + 2**16], matrix.col[first : first + 2**16]
        liking = user_biases[rows] + item_biases[columns] + np.einsum("ij,ij->i", x[rows], y[columns])
        matrix.data[first : first + 2**16] = np.clip(np.round(2 * rng.normal(liking, 0.75)) / 2, 0.5, 5)
    return matrix


@functools.lru_cache(1)
def gowalla(folder):
    """Return the training and the test matrix, of ones."""
    if folder is None:
        return [half.to_sparse().sign() for half in cs.split(load("generated-100k", None))]
    halves = (cs.read_ratings(folder / "ratings" / "gowalla" / f"{half}.txt.gz") for half in ("train", "test"))
    pairs = [half.to_arrays()[:2] for half in halves]
    shape = tuple(1 + ids.max() for ids in pairs[0])
    return [scipy.sparse.csr_matrix((np.ones(len(ids[0]), np.float32), ids), shape) for ids in pairs]


@functools.lru_cache(1)
def load(name, folder):
    if name in SHAPES:
        return cs.Ratings.from_sparse(generated(*SHAPES[name]))
    return cs.read_ratings(folder / "ratings" / FILES[name])
