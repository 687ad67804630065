"""What the clusters of a fit hold, and so the bounds on the rows that may still join them."""

from typing import Any, NamedTuple

import numpy as np

from coresift.cluster.bounds import Bounds, as_bounds, for_each_cluster
from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.kernels.types import F64Array, I64Array


class Contents(NamedTuple):
    sizes: I64Array
    loads: F64Array | None
    """If the fit had demands."""
    load_margin: float = 0.0
    """Under equal loads: by how much one may pass their mean."""

    def plus(self, labels: Any, demands: F64Array | None) -> "Contents":
        k = len(self.sizes)
        loads = None if self.loads is None else self.loads + np.bincount(labels, demands, k)
        return self._replace(sizes=self.sizes + np.bincount(labels, minlength=k), loads=loads)


def bounds_of_room(contents: Contents, size_min: Any, size_max: Any, capacity: Any, demand: Any, n: int) -> Bounds:
    """Return the bounds on `n` new rows. Sizes or loads that the fit made equal are to stay so."""
    sizes, loads, margin = contents
    k = len(sizes)
    if (demand is None) != (loads is None):
        raise InputError(Option("demand"), " must be given if, and only if, the fit had demands")
    fewest, most, room = np.zeros(k), np.full(k, n), None
    if size_max is not None:
        most = for_each_cluster(size_max, "size_max", k, whole=True) - sizes
    if capacity is not None:
        room = for_each_cluster(capacity, "capacity", k, whole=False) - (sizes if loads is None else loads)
    elif loads is not None:
        demand = arrays.as_column(demand, "demand", n, "row")
        room = (loads.sum() + demand.sum()) / k + max(margin, demand.max()) - loads
    elif size_min is None and size_max is None:
        total = sizes.sum() + n
        fewest, most = total // k - sizes, -(-total // k) - sizes
    try:
        return as_bounds(fewest.clip(0), most.clip(0), None if room is None else room.clip(0), demand, n, k)
    except InputError as error:
        raise InputError("in the room that is left, ", *error.args, row=error.row) from None
