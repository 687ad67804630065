"""`ItemModel`: the base of the models that learn a weight for each pair of items, and no factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.ratings import RatingsBase
from coresift.kernels.sparse import CSR
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.model import Model
from coresift.recommend.model_file import Archive
from coresift.recommend.neighbor_scorer import Neighbors, NeighborScorer
from coresift.recommend.scorer import Scorer
from coresift.recommend.sides import ITEMS, USERS


class ItemModel(Model[IdTable]):
    """Scores an item by the sum, over a user's items, of the rating times the weight between the two."""

    _implicit = True
    _neighbors: Neighbors
    """A fit sets it."""

    def _scorer(self) -> Scorer[Any]:
        return NeighborScorer(self._tables, self._history, self._neighbors)

    def _adopt_neighbors(self, ratings: RatingsBase, rows: tuple[CSR, CSR], neighbors: Neighbors) -> None:
        """Replace the model's state with that of a fit on `rows`, which are by user and by item."""
        self._tables = [*self._id_tables(ratings, rows)]
        self._history, self._neighbors = History(rows[USERS]), neighbors

    def to_sparse(self) -> "scipy.sparse.csr_matrix[Any]":
        """Return a matrix whose row i has the weights of item i's neighbours. Both axes follow `item_ids`."""
        self._table(ITEMS)  # raises before a fit
        return self._neighbors.to_sparse()

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {}, {"neighbors": self._neighbors.indices, "weights": self._neighbors.weights}

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        indices, weights, n = archive["neighbors"], archive["weights"], len(tables[ITEMS])
        expect(indices.dtype == np.int64 and weights.dtype == np.float32)
        expect(indices.ndim == 2 and indices.shape == weights.shape and len(indices) == n)
        expect(indices.min() >= -1 and indices.max() < n and (np.isfinite(weights) | (indices < 0)).all())
        self._tables, self._neighbors = [*tables], Neighbors(indices, weights)
