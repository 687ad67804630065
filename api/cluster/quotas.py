"""How many rows each part gives to each cluster.

A representative moves all its rows at once, so its cluster's quota in that part is rough. What the part's own rows
choose under the prices is smooth, but misses the clusters' sizes. The quotas are brought near that, with all totals
kept.
"""

import numpy as np
import scipy.optimize
import scipy.sparse

from coresift.kernels.types import F64Array

SCALINGS, TRACE = 100, 1e-3
ALIKE = 0.8


def are_alike(quotas: F64Array) -> bool:
    """Whether most parts give to most clusters. Parts that are regions have good quotas already, and poor prices."""
    return len(quotas) > 1 and bool((quotas > 0).mean() > ALIKE)


def refined(quotas: F64Array, wishes: F64Array) -> F64Array:
    """Both have a row for each part. The answer is whole, and zero where both are."""
    goal = wishes + TRACE * quotas
    for _ in range(SCALINGS):
        for axis in (0, 1):
            goal *= quotas.sum(axis, keepdims=True) / np.maximum(goal.sum(axis, keepdims=True), TRACE**4)
    parts, clusters = cells = np.nonzero(quotas + wishes)
    near, each = np.rint(goal[cells]), np.arange(len(parts))
    totals = np.append(quotas.sum(axis=1), quotas.sum(axis=0))
    entries = np.append(parts, len(quotas) + clusters), np.tile(each, 2)
    sums = scipy.sparse.csr_array((np.ones(2 * len(each)), entries), (len(totals), len(each)))
    # The fewest rows to add and to take: a flow, so the simplex method ends on whole numbers.
    added, taken = scipy.optimize.linprog(  # type: ignore[call-overload]
        np.tile(1 + 1 / (1 + near), 2),
        A_eq=scipy.sparse.hstack([sums, -sums]),
        b_eq=totals - sums @ near,
        bounds=np.column_stack([np.zeros(2 * len(each)), np.append(np.full(len(each), np.inf), near)]),
        method="highs-ds",
    ).x.reshape(2, -1)
    (found := np.zeros_like(quotas))[cells] = np.rint(near + added - taken)
    assert np.array_equal(np.append(found.sum(axis=1), found.sum(axis=0)), totals)
    return found
