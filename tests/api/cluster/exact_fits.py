"""Capacity problems whose demands fill every cluster exactly, and first-fit decreasing to judge them by."""

import numpy as np

import coresift as cs


def problem(seed, most_rows=50):
    """Return rows, whole demands, and capacities of the same sum. A packing need not exist."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(4, most_rows + 1))
    k = int(rng.integers(2, min(n // 2, 12) + 1))
    x = [
        rng.integers(100, size=(n, 2)),
        rng.integers(3, size=(n, 2)),  # equal distances
        rng.random((n, 2)) + 1e6 * rng.integers(3, size=(n, 1)),  # groups far apart
        rng.lognormal(0, 2, (n, 2)),
    ][rng.integers(4)]
    demands = rng.integers(rng.integers(2), rng.choice([4, 30, 1000]), n)
    if rng.random() < 0.3:
        return x, demands, np.bincount(rng.integers(k, size=n), demands, k).astype(np.int64)
    demands[demands.argmin()] += -demands.sum() % k
    return x, demands, np.full(k, demands.sum() // k)


def first_fit_decreasing_packs(demands, capacities):
    free = capacities.tolist()
    for demand in sorted(demands.tolist(), reverse=True):
        first = next((j for j, left in enumerate(free) if demand <= left), None)
        if first is None:
            return False
        free[first] -= demand
    return True


def is_packed(seed, x, demands, capacities, **options):
    """Fit under an objective and in a unit that the seed chooses, mostly k-means, and check any packing."""
    objective, unit = {1: "kmedian", 2: "kcenter"}.get(seed % 20, "kmeans"), [1, 0.1][seed // 20 % 2]
    model = cs.BalancedClustering(len(capacities), objective, capacity=capacities * unit, **options)
    try:
        labels = model.fit_predict(x, demand=demands * unit)
    except ValueError as error:
        if not any(reason in str(error) for reason in ("no packing", "cannot be met", "above the capacity")):
            raise
        return False
    assert np.array_equal(np.bincount(labels, demands, len(capacities)), capacities)
    return True
