"""A tiny job that checks a GPU against the CPU on first use: facility location's gains, and greedy steps on lists."""

from typing import Any

import numpy as np

from coresift.kernels.distance import Panels
from coresift.kernels.distance.probe import sample_points
from coresift.kernels.distance.probe import worst_rounding as worst_rounding
from coresift.kernels.gain import CandidatePool, DeviceProblem, GainLists, Kind, StepLimits, get_backend
from coresift.kernels.gain.host.facility import FacilityProblem, facility_oracles
from coresift.kernels.gain.host.lists import list_oracles
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD

TOLERANCE = 1e-11


def results(hardware: Hardware) -> dict[str, Any]:
    """Return the job's results by name. They must be the same on every device, to within `TOLERANCE`."""
    return _facility_location(hardware) | _moments(hardware) | _lists(hardware)


def _facility_location(hardware: Hardware) -> dict[str, Any]:
    space, points = sample_points()
    problem = FacilityProblem(space, points, points, np.ones(len(points)), space.diameter)
    oracle = facility_oracles(problem, hardware, ONE_THREAD)(0, 1)
    candidates = np.arange(8, 40)
    picked = oracle.extend(np.arange(8), ONE_THREAD)
    gains = oracle.gains(candidates, ONE_THREAD)
    bounds, _ = oracle.bounds(candidates, ONE_THREAD)
    return {"gains of picks": picked, "gains": gains, "bounds on gains": bounds >= gains * (1 - TOLERANCE)}


def _moments(hardware: Hardware) -> dict[str, Any]:
    space, points = sample_points()
    rows, weights = points.on(hardware), hardware.upload(np.arange(len(points), dtype=np.float64))
    problem = DeviceProblem(space, rows, rows, weights, Panels(None, None), None, None)
    backend = get_backend(hardware)
    gram = backend.lifted_gram(hardware, problem, 1.0, ONE_THREAD)
    scales = 1 / np.sqrt(gram.diagonal())  # so that all columns count, and one tolerance suits all entries
    both = np.outer(scales, scales)
    _, linear, quadratic = backend.lifted_forms(hardware, problem, np.arange(8, 40), scales, both, ONE_THREAD)
    return {"moments": gram * both, "linear forms": linear, "quadratic forms": quadratic}


def _lists(hardware: Hardware) -> dict[str, Any]:
    n, length, n_items = 40, 35, 60
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.permutation(n_items)[:length] for _ in range(n)]).astype(np.uint32)
    bounds = np.arange(n + 1, dtype=np.uint64) * np.uint64(length)
    values, weights = rng.random(len(items)), rng.random(n_items)
    lists = GainLists(Kind.SQRT.value, bounds[:-1], bounds[1:], items, values, weights, np.zeros(n_items))
    oracle = list_oracles(lists, hardware)(n, 1)
    gains = oracle.gains(np.arange(n), ONE_THREAD)
    one_group = np.zeros(n, np.uint32), np.array([n], np.uint32)
    pool = CandidatePool(np.arange(n, dtype=np.uint32), gains.copy(), np.ones(n), np.zeros(n), *one_group)
    picks = oracle.greedy_steps(
        pool, StepLimits(steps=4, tie=1e-9, spent=0.0, budget=np.inf, floor=0.0, first_outside=n)
    )
    return {"gains of lists": gains, "greedy picks": picks}
