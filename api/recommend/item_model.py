"""`ItemModel`: the base of the models that learn a weight for each pair of items, and no factors."""

import abc
from collections.abc import Mapping
from typing import Any

import scipy
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import expect
from coresift.data.errors import InputError, Option
from coresift.data.ratings import RatingsBase, WorkerRatings
from coresift.dispatch.settings import Settings
from coresift.kernels.sparse import CSR
from coresift.recommend.dense_scorer import DenseScorer, DenseWeights
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.item_scorer import Weigher
from coresift.recommend.model import Model
from coresift.recommend.model_file import Archive
from coresift.recommend.neighbor_scorer import Neighbors, NeighborScorer
from coresift.recommend.rating_rows import check_not_empty
from coresift.recommend.scorer import Scorer
from coresift.recommend.sides import ITEMS, NOUNS, USERS
from coresift.recommend.weighting import WEIGHTINGS, Summary


def as_exponent(value: Any, name: str) -> float:
    """Check the option `name`, which is a power from 0 to 1, and return it as a float."""
    exponent = arrays.number(value, name)
    if exponent > 1:
        raise InputError(Option(name), f" must be at most 1, not {value}")
    return exponent


class ItemModel(Model[IdTable]):
    """Scores an item by the sum, over a user's items, of the weighed rating times the weight between the two."""

    _implicit = True
    _weigher: Weigher
    _weights: Neighbors | DenseWeights

    @abc.abstractmethod
    def _learn(self, rows: tuple[CSR, CSR], weigher: Weigher, settings: Settings) -> Neighbors | DenseWeights:
        """Return the weights for ratings by user and by item, whose entries may be on disk."""

    def _weighting(self) -> str:
        """Return the one of `WEIGHTINGS` that the next fit uses."""
        return str(self._checked_options()["weighting"])

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        if isinstance(ratings, WorkerRatings):
            ratings = ratings._load()
        rows = ratings._sides(adding=True)
        check_not_empty(rows[USERS], ratings.n_ratings)
        weigher = Weigher.of(self._weighting(), rows, self.half_life is not None)
        weights = self._learn(rows, weigher, settings)
        users = IdTable(NOUNS[USERS], ratings.user_ids, self._rating_counts(rows[USERS]), ratings._numbered)
        items = IdTable(NOUNS[ITEMS], ratings.item_ids, weigher.item_likes, ratings._numbered)
        users.ids_lost = ratings._ids_lost
        self._tables, self._history = [users, items], History(rows[USERS])
        self._weigher, self._weights = weigher, weights

    def _scorer(self) -> Scorer[Any]:
        if isinstance(self._weights, Neighbors):
            return NeighborScorer(self._tables, self._history, self._weigher, self._weights)
        return DenseScorer(self._tables, self._history, self._weigher, self._weights)

    def to_sparse(self) -> "scipy.sparse.csr_matrix[Any]":
        """Return a matrix whose row i has the weights from item i to the others. Both axes follow `item_ids`."""
        n_items = len(self._table(ITEMS))  # raises before a fit
        return self._weights.to_sparse(n_items)

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields = {"weighting": self._weigher.weighting, "summary": self._weigher.summary._asdict()}
        return fields, self._weights.arrays()

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        summary = Summary(**header["summary"])
        expect(header["weighting"] in WEIGHTINGS and summary.is_valid)
        kind = Neighbors if "neighbors" in list(archive) else DenseWeights
        self._weights = kind.read(archive, len(tables[ITEMS]))
        self._weigher = Weigher(header["weighting"], summary, tables[ITEMS].counts)
        self._tables = [*tables]
