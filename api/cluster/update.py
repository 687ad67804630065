"""The update step of the search under bounds: better centres for a given assignment."""

import numpy as np
import scipy

from coresift.cluster.instance import Assignment, Centres, Instance
from coresift.cluster.packer import RADIUS_POWER
from coresift.data.points import values_at
from coresift.kernels.distance import TIE, Metric
from coresift.kernels.distance.host import cluster_stats
from coresift.kernels.hardware import ThreadPool

# Trying a member as the medoid takes a pass over its cluster, so trying all is quadratic.
MAX_EXHAUSTIVE = 200  # if no cluster is larger, all members are tried
MEDOIDS_TRIED = 24  # otherwise this many in each cluster, in each step
SITE_ROWS = 64  # of a matrix of distances, which are copied at once


def next_means(instance: Instance, centres: Centres, assignment: Assignment) -> Centres:
    """Return the clusters' means. One that is fixed or has no weight keeps its centre.

    An empty one takes a costly row.
    """
    space, points = instance.space, instance.points
    rows, clusters = assignment.rows, assignment.clusters
    weights = instance.weights[rows] * assignment.shares
    means, totals = cluster_stats.cluster_means(space, points, rows, clusters, weights, instance.k)
    if space.metric != Metric.SQEUCLIDEAN:  # the rows are directions, which may cancel out
        lengths = np.linalg.norm(means, axis=1)
        means = means / np.maximum(lengths, 1e-12)[:, None]
        totals = totals * (lengths > 1e-12)
    staying = (totals <= 0) | instance.is_fixed
    if staying.any():
        means[staying] = centres.points.rows[staying]
        empty = np.flatnonzero((np.bincount(clusters, minlength=len(means)) == 0) & ~instance.is_fixed)
        costliest = np.argsort(-assignment.costs * weights, kind="stable")[: len(empty)]
        means[empty] = values_at(points, rows[costliest])
    return Centres.from_means(means)


def next_medoids(
    instance: Instance, centres: Centres, assignment: Assignment, rng: np.random.Generator, thread_pool: ThreadPool
) -> Centres:
    """Replace each medoid by a member that serves its cluster better, if one is found.

    In large clusters only a few members are tried: about a third at random, and the others by their `priority`. That
    is their distance to where one step of Weiszfeld's method for the geometric median leads or, if the metric has no
    coordinates, to the present medoid.
    """
    space, points, k = instance.space, instance.points, instance.k
    rows, clusters = assignment.rows, assignment.clusters
    by_radius = instance.objective == "kcenter"
    weights = instance.weights[rows] * assignment.shares
    sizes = np.bincount(clusters, minlength=k)
    n_tried = len(rows) if by_radius or sizes.max() <= MAX_EXHAUSTIVE else MEDOIDS_TRIED

    priority = assignment.costs.copy()
    if n_tried < len(rows):
        if space.metric <= Metric.MANHATTAN:
            mean_is_best = space.metric in (Metric.SQEUCLIDEAN, Metric.COSINE)
            pulls = weights if mean_is_best else weights / np.maximum(priority, priority.mean() / 10 or 1.0)
            goals = Centres.from_means(cluster_stats.cluster_means(space, points, rows, clusters, pulls, k)[0])
            priority = cluster_stats.paired_distances(space, points, rows, goals.points, clusters)
        priority[rng.random(len(rows)) * sizes[clusters] < n_tried / 3] = -1

    order = np.lexsort((priority, clusters))
    bounds = np.append(0, np.cumsum(sizes))
    medoids = np.array(centres.medoids)
    is_medoid = np.zeros(len(points), np.bool_)
    is_medoid[medoids[medoids >= 0]] = True
    # A split row is a candidate only where most of it is, so that no two clusters take the same medoid.
    candidates = np.where(is_medoid[rows] | (assignment.shares <= 0.5) | instance.is_fixed[clusters], -1, rows)[order]
    weights = np.empty(0) if by_radius else weights[order]
    cluster_stats.improve_medoids(
        space, points, bounds, rows[order], weights, n_tried, candidates, medoids, thread_pool
    )
    return instance.centres_at(medoids)


def next_sites(instance: Instance, centres: Centres, assignment: Assignment) -> Centres:
    """Give the clusters that may move the distinct sites that serve them best together."""
    sites, moving = np.array(centres.medoids), np.flatnonzero(~instance.is_fixed)
    matrix, by_radius = instance.points.rows, instance.objective == "kcenter"
    weights = instance.weights[assignment.rows] * assignment.shares
    costs = np.zeros((len(moving), matrix.shape[1]))
    for own, cluster in zip(costs, moving, strict=True):
        entries = np.flatnonzero(assignment.clusters == cluster)
        for first in range(0, len(entries), SITE_ROWS):
            some = entries[first : first + SITE_ROWS]
            block = matrix[assignment.rows[some]]
            own[:] = (
                np.maximum(own, block.max(axis=0)) if by_radius else own + (weights[some, None] * block).sum(axis=0)
            )
    if by_radius:
        costs = (costs / (assignment.costs.max() or 1.0)).clip(max=1e9) ** RADIUS_POWER
    present = np.arange(len(moving)), sites[moving]
    costs[present] -= TIE * (costs[present].sum() or 1.0)  # so that a tie moves nothing
    costs[:, sites[instance.is_fixed]] = np.inf
    sites[moving] = scipy.optimize.linear_sum_assignment(costs)[1]
    return instance.centres_at(sites)
