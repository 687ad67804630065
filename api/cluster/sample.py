"""A smaller instance, whose centres and prices are near those of the whole."""

from typing import cast

import numpy as np

from coresift.cluster.assignment import Assigner, Centres, Instance
from coresift.cluster.bounds import Bounds
from coresift.kernels.distance import Cloud, Indices
from coresift.select.diverse.rows import Rows

THINNING, FEWEST_SAMPLED, SAMPLED_PER_CLUSTER = 6, 300, 2


def thinned(assigner: Assigner, places: Indices, rng: np.random.Generator) -> tuple[Indices, Instance] | None:
    """Return some rows, `places` among them, and their instance; or None if rows are few, or those centres fit as it
    is.

    Draws are evenly spaced through the centres' cells, and each stands for an equal share of the supply.
    """
    instance, supplies = assigner.instance, assigner.supplies
    n, k = len(supplies), instance.k
    if (size := n // THINNING // k * k) < max(FEWEST_SAMPLED, SAMPLED_PER_CLUSTER * k):
        return None
    labels = assigner.nearest(Centres(instance.cloud, places)).labels
    drawn = np.bincount(labels, supplies, k)
    if ((assigner.lowest <= drawn) & (drawn <= assigner.highest)).all():
        return None
    turn = rng.permutation(n)
    turn = turn[np.argsort(labels[turn].astype(np.min_scalar_type(k)), kind="stable")]
    step = (totals := np.cumsum(supplies[turn]))[-1] / size
    draws = turn[np.searchsorted(totals[:-1], (np.arange(size) + rng.random()) * step)]
    # A centre replaces a draw from its own cell, or else any.
    cells, firsts = np.unique(labels[draws], return_index=True)
    others = np.delete(places, cells)
    draws[firsts], draws[rng.choice(np.delete(np.arange(size), firsts), len(others), False)] = places[cells], others
    rows, counts = np.unique(draws, return_counts=True)
    fewest, most = np.rint(assigner.lowest / step), np.rint(assigner.highest / step)
    bounds = Bounds(
        fewest if fewest.sum() <= size else np.floor(assigner.lowest / step),
        most if most.sum() >= size else np.ceil(assigner.highest / step),
    )
    cloud = cast(Cloud, Rows(instance.space, instance.cloud).take(rows).points)
    weights = instance.weights[rows] / supplies[rows] * counts
    return rows, Instance(instance.space, cloud, instance.objective, weights, bounds, counts.astype(np.float64))
