"""Lower bounds on every candidate's total distance to the demand rows, in time linear in the rows.

Let y be a demand row and z a candidate, both centred and scaled as for the filter, and d = |y − z|. *Lift* a row y to
u(y) = (y, |y|², 1). Then d² = u(y)ᵀ M u(z) for a fixed matrix M. So the means of d² and of d⁴ over the rows are a
linear and a quadratic form in u(z), which follow from the Gram matrix of the lifted rows. By Hölder's inequality,
mean(d) ≥ mean(d²)^1.5 / mean(d⁴)^0.5. That is tight enough to spare greedy its first pass over all pairs.
"""

import numpy as np

from coresift.kernels.distance import Metric
from coresift.kernels.gain import DeviceProblem, get_backend
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array

MIN_ROWS = 2000  # with fewer candidates or rows than this, and some more for each column, a whole pass is as cheap
ERROR = 1e-8  # of a form's positive terms: a margin for what cancels


def _times_m(lifted: F64Array) -> F64Array:
    """Multiply by M along the first axis: (y, s, t) becomes (−2 y, t, s)."""
    return np.concatenate([-2 * lifted[:-2], lifted[:-3:-1]])


def cost_lower_bounds(
    hardware: Hardware, problem: DeviceProblem, total_weight: float, candidates: I64Array, thread_pool: ThreadPool
) -> F64Array:
    """Return a lower bound on each candidate's weighted sum of distances: 0, unless a better one saves time."""
    backend, space = get_backend(hardware), problem.space
    min_rows = MIN_ROWS + backend.MOMENT_ROWS_PER_COLUMN * problem.demand.width
    if space.metric > Metric.COSINE or min(len(candidates), len(problem.demand)) < min_rows or not total_weight:
        return np.zeros(len(candidates))

    gram = backend.lifted_gram(hardware, problem, total_weight, thread_pool)
    forms = _times_m(gram[-1]), _times_m(_times_m(gram).T)
    squares, second, fourth = backend.lifted_forms(hardware, problem, candidates, *forms, thread_pool)
    mean_square, mean_fourth_power = gram[-1, -2], gram[-2, -2]  # of the lengths of the demand rows
    means = np.maximum(second - ERROR * (mean_square + squares), 0)
    if space.metric == Metric.EUCLIDEAN:
        means = means**1.5 / np.sqrt(fourth + ERROR * (mean_fourth_power + squares**2) + 1e-300)
    scale = {Metric.EUCLIDEAN: space.unit, Metric.SQEUCLIDEAN: space.unit**2, Metric.COSINE: 2.0}[space.metric]
    return np.asarray(means * (total_weight / scale))
