"""Inputs of about a given number of bytes, in the forms that strain a memory limit. Each gets a folder too."""

import numpy as np
import scipy.sparse

import coresift as cs


def _rows(size, columns, dtype):
    n = max(size // (columns * np.dtype(dtype).itemsize), 30)
    return (np.random.default_rng(0).random((n, columns), np.float32) * 200).astype(dtype)


def _mapped_rows(size, folder):
    np.save(folder / "rows.npy", _rows(size, 32, np.float32))
    return np.load(folder / "rows.npy", "r")


def _pairs(count, rows, columns):
    return (np.random.default_rng(0).random((2, count)) ** 2 * [[rows], [columns]]).astype(np.int64)


def _graph(size, edges_per_vertex):
    n = max(size // 8 // edges_per_vertex, 30)
    return cs.Graph.from_edges(*_pairs(size // 8, n, n))


def _ratings(size, per_user, per_item):
    count = size // 12
    pairs = _pairs(count, max(count // per_user, 30), max(count // per_item, 30))
    return cs.Ratings.from_arrays(*pairs, pairs.sum(axis=0) % 5 + 1)


def _matrix(size, per_row):
    count = size // 5
    n = max(count // per_row, 30)
    return scipy.sparse.csr_array((np.ones(count, np.uint8), tuple(_pairs(count, n, n).astype(np.int32))), (n, n))


ROWS = {
    "tall": lambda size, folder: _rows(size, 4, np.float32),
    "wide": lambda size, folder: _rows(size, 1024, np.float32),
    "mapped": _mapped_rows,
    "uint8": lambda size, folder: _rows(size, 128, np.uint8),
    "float16": lambda size, folder: _rows(size, 128, np.float16),
}
GRAPHS = {
    "tall": lambda size, folder: _graph(size, 2),
    "wide": lambda size, folder: _graph(size, 100),
    "mapped": lambda size, folder: cs.shard(_graph(size, 30), folder / "graph"),
    "uint8": lambda size, folder: _matrix(size, 30),
}
RATINGS = {
    "tall": lambda size, folder: _ratings(size, 3, 1000),
    "wide": lambda size, folder: _ratings(size, 500, 10),
    "mapped": lambda size, folder: cs.shard(_ratings(size, 100, 100), folder / "ratings"),
    "uint8": lambda size, folder: _matrix(size, 50),
}
