"""Finds each demand row's nearest pick under facility location, for `Selection.labels`."""

import math

import numpy as np

from coresift.data.metric_rows import MetricRows
from coresift.dispatch.settings import Settings
from coresift.kernels.distance import NEARER, Points
from coresift.kernels.types import I64Array
from coresift.neighbors.nearest import Effort, find
from coresift.neighbors.searcher import reserve_result
from coresift.select.dense_facility import DenseFacility
from coresift.select.prepared import PreparedObjective
from coresift.select.sparse_facility import SparseFacility


def facility_of(objective: PreparedObjective) -> DenseFacility | SparseFacility | None:
    """Return the first summand that is facility location."""
    return next((part for _, part in objective.summands() if isinstance(part, DenseFacility | SparseFacility)), None)


def nearest_picks(facility: DenseFacility | SparseFacility, picks: I64Array, settings: Settings) -> I64Array:
    """Return, for each demand row, the position of the first of its nearest `picks`; or −1 if it has none."""
    if isinstance(facility, DenseFacility) and facility.has_rows and len(picks):
        facility = facility.prepare(settings)
        picked, settings = MetricRows(facility.space, facility.candidates).subset(picks, settings)
        demand = MetricRows(facility.space, facility.demand).gather(settings)
        settings = reserve_result(picked, demand, 2, False, settings)
        return find(picked, demand, 1, math.inf, Effort(), settings)[0].first().indices

    n = facility.n_demand if isinstance(facility, SparseFacility) else facility.demand_rows
    labels, least = np.full(n, -1), np.full(n, np.inf)
    for position, pick in enumerate(picks.tolist()):
        if isinstance(facility, SparseFacility):
            rows, distances = facility.stored(pick)
        else:
            assert isinstance(facility.candidates, Points)
            rows, distances = np.arange(n), facility.candidates.rows[pick]
        is_nearer = distances < least[rows] * NEARER
        labels[rows[is_nearer]], least[rows[is_nearer]] = position, distances[is_nearer]
    return labels
