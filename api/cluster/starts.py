"""The ranks of `KMeans`: a fit from several starts, and the passes of `predict` and `score`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coresift.cluster import seeding
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE
from coresift.kernels.distance.centres import Labels
from coresift.kernels.types import F64Array
from coresift.neighbors.lloyd import Descent, Fit, Lloyd


class Starts(NamedTuple):
    """The checked arguments of a fit."""

    k: int
    init: str | F64Array
    """One of `seeding.METHODS`, or the first centres."""
    n_init: int
    seed: int
    max_steps: int
    tolerance: float
    on_sphere: bool = False


def _contenders(fits: list[Fit]) -> list[Fit]:
    """Return the fits that tie with the least cost. The first is the best, and only these can ever be."""
    least = min(fit.cost for fit in fits)
    return [fit for fit in fits if fit.cost <= least * (1 + TIE)]


def _labels_to_send(lloyd: Lloyd, k: int) -> Labels:
    """Those of several ranks go in the narrowest type, since they are all that the client has to take in."""
    labels = lloyd.part.labels()
    return labels if lloyd.comm.size == 1 else labels.astype(np.min_scalar_type(k - 1))


def best_fit(lloyd: Lloyd, executor: SerialExecutor, starts: Starts) -> tuple[Fit | None, Labels]:
    """Return the best fit, from the first rank only, and this rank's labels under it.

    A checkpoint has the number of finished starts, the best of them, and the start under way. All ranks have the same,
    so only the first saves it.
    """
    comm = lloyd.comm
    n_done, fits, descent = comm.all_gather(comm.resumed)[0] or (0, [], None)
    last = None

    def after_step(under_way: Callable[[], Descent | None]) -> None:
        executor.tick(1)
        comm.checkpoint(lambda: None if comm.rank else (n_done, fits, under_way()))

    for rng in np.random.default_rng(starts.seed).spawn(starts.n_init)[n_done:]:
        if descent is None:
            init = starts.init
            descent = Descent(seeding.METHODS[init](lloyd, executor, starts.k, rng) if isinstance(init, str) else init)
        last = lloyd.descend(descent, starts.max_steps, starts.tolerance, after_step, starts.on_sphere)
        n_done, fits, descent = n_done + 1, _contenders([*fits, last]), None
        after_step(lambda: None)

    best = fits[0]
    lloyd.check_range(best.cost)
    if best is not last:  # the rows have the labels of the last
        lloyd.assign(best.centres)
    return None if comm.rank else best, _labels_to_send(lloyd, starts.k)


def labels_for(lloyd: Lloyd, _: SerialExecutor, centres: F64Array) -> Labels:
    lloyd.assign(centres)
    return _labels_to_send(lloyd, len(centres))


def cost_for(lloyd: Lloyd, _: SerialExecutor, centres: F64Array) -> float:
    lloyd.assign(centres)
    return lloyd.cost()
