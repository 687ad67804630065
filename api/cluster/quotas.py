"""Smooths the core-set method's *quotas*: how many rows each part gives to each cluster.

A representative moves all its rows at once, so the quotas that follow from the representatives are rough. A part's
*preferences*, how many of its own rows pay least at each centre under the prices, are smooth, but miss the clusters'
sizes. The quotas are brought near the preferences, with the total of every part and of every cluster kept.
"""

import numpy as np
import scipy

from coresift.kernels.types import F64Array

SCALINGS = 100  # rounds in which the preferences are scaled to the parts' totals and to the clusters' in turn
QUOTA_WEIGHT = 1e-3  # of the old quotas in the goal: with it, scaling can always reach the totals
MIN_DENSITY = 0.8  # the fraction of quotas that are not zero, above which the parts count as alike


def are_alike(quotas: F64Array) -> bool:
    """Whether most parts give to most clusters. Parts that are regions have good quotas already, and poor prices."""
    return len(quotas) > 1 and bool((quotas > 0).mean() > MIN_DENSITY)


def refine(quotas: F64Array, preferences: F64Array) -> F64Array:
    """Return whole quotas near the `preferences`, with the totals of `quotas`, and zero where both are zero.

    All three have a row for each part, and a column for each cluster.
    """
    goal = preferences + QUOTA_WEIGHT * quotas
    for _ in range(SCALINGS):
        for axis in (0, 1):
            goal *= quotas.sum(axis, keepdims=True) / np.maximum(goal.sum(axis, keepdims=True), QUOTA_WEIGHT**4)

    parts, clusters = np.nonzero(quotas + preferences)
    n_cells = len(parts)
    rounded = np.rint(goal[parts, clusters])
    totals = np.append(quotas.sum(axis=1), quotas.sum(axis=0))
    entries = np.append(parts, len(quotas) + clusters), np.tile(np.arange(n_cells), 2)
    sums = scipy.sparse.csr_array((np.ones(2 * n_cells), entries), (len(totals), n_cells))
    # Restore the totals by adding and taking the fewest rows. That is a flow, so the simplex method ends on integers.
    added, taken = scipy.optimize.linprog(  # type: ignore[call-overload]
        np.tile(1 + 1 / (1 + rounded), 2),
        A_eq=scipy.sparse.hstack([sums, -sums]),
        b_eq=totals - sums @ rounded,
        bounds=np.column_stack([np.zeros(2 * n_cells), np.append(np.full(n_cells, np.inf), rounded)]),
        method="highs-ds",
    ).x.reshape(2, -1)
    refined = np.zeros_like(quotas)
    refined[parts, clusters] = np.rint(rounded + added - taken)
    assert np.array_equal(np.append(refined.sum(axis=1), refined.sum(axis=0)), totals)
    return refined
