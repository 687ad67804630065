"""Set functions from their definitions, in plain NumPy and SciPy, and a case of each objective to compare with them."""

import itertools

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

import coresift as cs

METRICS = ["euclidean", "sqeuclidean", "manhattan", "cosine", "haversine", "hamming", "jaccard"]


def distances(a, b, metric):
    a, b = np.asarray(a, float), np.asarray(b, float)
    if metric == "haversine":
        (north, east), (other_north, other_east) = np.radians(a.T[:, :, None]), np.radians(b.T)
        across = np.cos(north) * np.cos(other_north) * np.sin((east - other_east) / 2) ** 2
        return 2 * 6371.0088 * np.arcsin(np.sqrt(np.minimum(np.sin((north - other_north) / 2) ** 2 + across, 1)))
    if metric == "jaccard":
        a, b = a != 0, b != 0
    found = cdist(a, b, {"manhattan": "cityblock"}.get(metric, metric))
    return np.where(found < 1e-15, 0, found) if metric == "cosine" else found


def rows_for(metric, n, columns=5, seed=0):
    rng = np.random.default_rng(seed)
    if metric == "haversine":
        return rng.uniform([-90, -180], [90, 180], (n, 2))
    if metric in ("hamming", "jaccard"):
        return rng.random((n, 8 * columns)) < 0.3
    if metric == "mismatch":
        return rng.integers(0, 4, (n, columns))
    return rng.normal(size=(n, columns)) + 3 * rng.normal(size=(6, columns))[rng.integers(6, size=n)]


def facility(matrix, cap, weights=1.0):
    return lambda picks: (weights * (cap - matrix[:, picks].min(axis=1, initial=cap))).sum()


def coverage(member, weights=1):
    return lambda picks: (weights * member[picks].any(axis=0)).sum()


def cut(similar, redundancy):
    return lambda picks: similar[:, picks].sum() - redundancy * similar[np.ix_(picks, picks)].sum()


def log_det(kernel, noise):
    return lambda picks: np.linalg.slogdet(np.eye(len(picks)) + kernel[np.ix_(picks, picks)] / noise)[1]


def gains(value, picks, candidates):
    before = value(list(picks))
    return np.array([value([*picks, c]) - before if c not in picks else 0 for c in candidates], float)


def greedy(value, n, k, selected=(), groups=None, quota=None, costs=None, budget=np.inf, by_ratio=False, among=None):
    picks, spent = [], 0.0
    costs = np.zeros(n) if costs is None else costs
    while len(picks) < k:
        allowed = [
            c
            for c in (range(n) if among is None else sorted(among))
            if c not in picks and c not in selected and spent + costs[c] <= budget
            if groups is None or sum(groups[p] == groups[c] for p in picks) < quota
        ]
        scores = gains(value, [*selected, *picks], allowed) / (costs[allowed] if by_ratio else 1)
        if not allowed or scores.max() < -1e-9 or (budget < np.inf and scores.max() <= 0):
            break
        picks.append(allowed[np.argmax(scores >= scores.max() - 1e-9 * abs(scores.max()))])
        spent += costs[picks[-1]]
    return picks


def matrix_greedy(matrix, cap, k):
    """Facility location, fast enough for thousands of rows."""
    nearest, picks = np.full((len(matrix), 1), cap), []
    for _ in range(k):
        scores = np.maximum(nearest - matrix, 0).sum(axis=0)
        scores[picks] = -1
        picks.append(int(np.argmax(scores >= scores.max() * (1 - 1e-9))))
        nearest = np.minimum(nearest, matrix[:, picks[-1:]])
    return picks


def optimum(value, n, k, allowed=lambda picks: True):
    subsets = (list(picks) for size in range(k + 1) for picks in itertools.combinations(range(n), size))
    return max(value(picks) for picks in subsets if allowed(picks))


class Squares:
    """A user's objective: the root of a sum."""

    monotone = True

    def __init__(self, sizes):
        self.sizes, self.n = sizes, len(sizes)

    def gains(self, selected, candidates):
        return np.sqrt(self.sizes[selected].sum() + self.sizes[candidates]) - np.sqrt(self.sizes[selected].sum())


def case(name, n, seed=0):
    """Return an objective on `n` candidates, and its value from the definition."""
    rng, (kind, _, detail) = np.random.default_rng(seed), name.partition("-")
    x = rows_for(detail, n, seed=seed)
    apart = distances(x, x, detail if detail in METRICS else "hamming" if detail == "mismatch" else "euclidean")
    sparse = (rng.random((n, n)) < 0.3) | np.eye(n, dtype=bool)
    if kind == "facility":
        if detail == "separate":
            demand, weights = rows_for("", n + 7, seed=seed + 1).astype(np.float32), rng.random(n + 7).round(1)
            f = cs.FacilityLocation(demand, candidates=x, weights=weights, max_distance=8)
            return f, facility(distances(demand, x, "euclidean"), 8.0, weights)
        if detail == "dense":
            apart = rng.random((n + 3, n))
            f = cs.FacilityLocation(apart, "precomputed")
        elif detail == "sparse":
            f = cs.FacilityLocation(scipy.sparse.coo_array((apart[sparse], sparse.nonzero())), "precomputed")
            apart = np.where(sparse, apart, np.inf)
        else:
            f = cs.FacilityLocation(x, "hamming" if detail == "mismatch" else detail)
        return f, facility(apart, f.max_distance)
    if kind == "coverage":
        member = rng.random((n, 300)) < (0.3 if detail == "bits" else 0.02)
        weights = rng.random(300) if detail == "weighted" else None
        f = cs.Coverage(scipy.sparse.csr_array(member), weights=weights)
        return f, coverage(member, 1 if weights is None else weights)
    if kind == "features":
        amounts, weights = rng.random((n, 40)) * (rng.random((n, 40)) < 0.5), rng.random(40)
        concave = {"sqrt": np.sqrt, "log": np.log1p, "sigmoid": lambda s: s / (1 + s)}[detail]
        return cs.FeatureBased(amounts, detail, weights=weights), lambda p: weights @ concave(amounts[p].sum(axis=0))
    if kind == "cut":
        if detail == "graph":
            similar = np.triu(sparse * rng.integers(1, 5, (n, n)), 1)
            return cs.GraphCut(scipy.sparse.csr_array(similar + similar.T)), cut(similar + similar.T, 1)
        f = cs.GraphCut(x, detail, redundancy=0.8, max_distance=float(apart.mean()) + 1)
        return f, cut(np.maximum(apart.mean() + 1 - apart, 0), 0.8)
    if kind == "logdet":
        kernel = {"rbf": np.exp(-(apart**2) / 18), "cosine": 1 - apart}.get(detail, x @ x.T)
        options = {"bandwidth": 3} if detail == "rbf" else {}
        return cs.LogDet(kernel if detail == "precomputed" else x, detail, noise=0.5, **options), log_det(kernel, 0.5)
    scores = rng.random(n) + 0.1
    if kind == "modular":
        return cs.Modular(scores), lambda picks: scores[picks].sum()
    if kind == "own":
        return cs.Modular(np.zeros(n)) + Squares(scores), lambda picks: np.sqrt(scores[picks].sum())
    (f, first), (g, second) = case("facility-euclidean", n, seed), case("coverage-lists", n, seed)
    return f + 2.5 * g + cs.Modular(scores), lambda picks: first(picks) + 2.5 * second(picks) + scores[picks].sum()


CASES = [
    *(f"facility-{detail}" for detail in [*METRICS, "mismatch", "separate", "dense", "sparse"]),
    *("coverage-lists", "coverage-weighted", "coverage-bits", "features-sqrt", "features-log", "features-sigmoid"),
    *("cut-graph", "cut-euclidean", "logdet-rbf", "logdet-linear", "logdet-cosine", "logdet-precomputed"),
    *("modular", "own", "sum"),
]


def farthest(matrix, k, given, groups=None, quota=None):
    """Return the next picks, and the distance of each to those before it."""
    picks, gaps = [], []
    nearest = matrix[given].min(axis=0)
    nearest[given] = -1
    for _ in range(k):
        picks.append(int(np.argmax(nearest >= nearest.max() * (1 - 1e-9))))
        gaps.append(nearest[picks[-1]])
        nearest = np.minimum(nearest, matrix[picks[-1]])
        nearest[picks[-1]] = -1
        if groups is not None and np.count_nonzero(groups[picks] == groups[picks[-1]]) == quota:
            nearest[groups == groups[picks[-1]]] = -1
    return picks, gaps


def dispersion(matrix, picks, objective):
    pairs = matrix[np.ix_(picks, picks)][np.triu_indices(len(picks), 1)]
    return pairs.sum() if objective == "max_sum" else pairs.min(initial=np.inf)


def max_dispersion(matrix, k, objective, among=None):
    sets = itertools.combinations(range(len(matrix)) if among is None else among, k)
    return max(dispersion(matrix, list(picks), objective) for picks in sets)


def points_case(name, n, columns=9, seed=0):
    """Return rows for a metric, its public name, and the matrix of distances."""
    rows, metric = rows_for(name, n, columns, seed), {"mismatch": "hamming", "precomputed": "manhattan"}.get(name, name)
    matrix = distances(rows, rows, metric)
    return (matrix, name, matrix) if name == "precomputed" else (rows, metric, matrix)


ALL_METRICS = [*METRICS, "mismatch", "precomputed"]


def in_chunks(rows, chunks):
    """Dask is imported only here, so that the tests for a real GPU are collected on a host without it."""
    import dask.array

    return dask.array.from_array(rows, chunks)
