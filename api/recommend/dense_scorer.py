"""The scorer of models with a weight for every pair of items. Each item gets a score, and negative ones count."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.archive import expect
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import dense
from coresift.kernels.dense import Matrix
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import Keys, decode_keys
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.dense_rows import best_of_rows, rows_at_once
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.item_scorer import USUAL_RATINGS, ItemScorer, Weigher, listed_in_batches
from coresift.recommend.model_file import Archive, check_rows
from coresift.recommend.rating_rows import empty_rows, keep_entries
from coresift.recommend.scorer import Lists, Mask, Users
from coresift.recommend.sides import ITEMS

TERM_SECONDS = 1e-10  # of one core, for a number of the dense matrix that is multiplied
SPARSE_TERM_SECONDS = 1e-9  # and for one of a sparse factor
SPARSE_WEIGHT_BYTES = 40  # for a weight in `to_sparse`, with the temporary copies


class Factors(NamedTuple):
    """Weights of low rank are ``left @ matrix @ right + diagonal``, where the last cancels the product's diagonal."""

    left: CSR
    right: CSR
    diagonal: CSR


class DenseWeights(NamedTuple):
    """A weight for each pair of some `items`, which are numbered here by their positions."""

    items: I64Array
    """Ascending."""
    matrix: Matrix
    """The weights themselves, a row for each rated item; or the middle of the `factors`."""
    factors: Factors | None = None

    @property
    def nbytes(self) -> int:
        return int(self.matrix.nbytes) + sum(rows.nbytes for rows in self.factors or ())

    def seconds(self, n_rows: int, n_ratings: int) -> float:
        """Estimate one core's time to score some users."""
        rank = self.matrix.shape[0]
        if self.factors is None:
            return float((n_ratings + n_rows) * rank * TERM_SECONDS)
        return float(n_rows * (rank**2 * TERM_SECONDS / 2 + self.factors.right.columns.shape[0] * SPARSE_TERM_SECONDS))

    def scores(self, ratings: CSR, hardware: Hardware, thread_pool: ThreadPool) -> Matrix:
        """Return ``ratings @ weights``."""
        backend = dense.get_backend(hardware)
        if self.factors is None:
            return backend.dense_product(hardware, ratings, self.matrix, thread_pool)
        left, right, diagonal = self.factors
        ratings = ratings.mapped(hardware.upload)
        n_rows = ratings.offsets.shape[0] - 1
        overlaps = dense.zero_matrix(hardware, n_rows, self.matrix.shape[0])
        backend.add_sparse_product(hardware, ratings, left, overlaps, thread_pool)
        mixtures = backend.dense_product(hardware, overlaps, self.matrix, thread_pool)
        scores = dense.zero_matrix(hardware, n_rows, len(self.items))
        backend.add_sparse_product(hardware, mixtures, right, scores, thread_pool)
        backend.add_sparse_product(hardware, ratings, diagonal, scores, thread_pool)
        return scores

    def to_sparse(self, n_items: int) -> "scipy.sparse.csr_matrix[Any]":
        n = len(self.items)
        current().require(SPARSE_WEIGHT_BYTES * n**2, f"listing the weights of {n:,} items")
        weights = self.scores(dense.diagonal_matrix(np.ones(n)), Cpu(), ONE_THREAD)
        np.fill_diagonal(weights, 0)
        rows, columns = np.nonzero(weights)
        entries = weights[rows, columns], (self.items[rows], self.items[columns])
        return scipy.sparse.csr_matrix(entries, (n_items, n_items))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return what a model's file holds of them. The right factor has its entries where the left's transpose has."""
        arrays = {"weighted_items": self.items, "weights": self.matrix}
        if self.factors is None:
            return arrays
        left, right, diagonal = self.factors
        factors = {f"left_{name}": array for name, array in left._asdict().items()}
        return arrays | factors | {"right_values": right.values, "diagonal": diagonal.values}

    @classmethod
    def read(cls, archive: Archive, n_items: int) -> Self:
        items, matrix = archive["weighted_items"], archive["weights"]
        expect(items.dtype == np.int64 and items.ndim == 1 and len(items) and matrix.ndim == 2 and len(matrix))
        expect(np.diff(items, prepend=-1, append=n_items).min() > 0)
        if "diagonal" not in list(archive):
            return cls(items, _checked(matrix, len(items), len(items)))
        rank = len(matrix)
        offsets, columns = archive["left_offsets"], archive["left_columns"]
        check_rows(offsets, columns, len(items), rank)
        left = CSR(offsets, columns, _checked(archive["left_values"], len(columns)))
        right = sorts.transposed(left, rank)._replace(values=_checked(archive["right_values"], len(columns)))
        diagonal = dense.diagonal_matrix(_checked(archive["diagonal"], len(items)))
        return cls(items, _checked(matrix, rank, rank), Factors(left, right, diagonal))


def _checked(numbers: NDArray[Any], *shape: int) -> F32Array:
    """Return an array from a file, which must hold finite float32 numbers in this shape."""
    expect(numbers.dtype == np.float32 and numbers.shape == shape)
    expect(np.isfinite([numbers.min(initial=0), numbers.max(initial=0)]).all())
    return np.ascontiguousarray(numbers)


def _uploaded(weights: DenseWeights, hardware: Hardware) -> DenseWeights:
    factors = weights.factors and Factors(*(rows.mapped(hardware.upload) for rows in weights.factors))
    return weights._replace(matrix=hardware.upload(weights.matrix), factors=factors)


def _best_keys(
    batch: tuple[CSR, CSR], executor: SerialExecutor, weights: DenseWeights, allowed: Mask, size: int
) -> Keys:
    """Rank the items for a batch of ratings, and of the items that each row must not get."""
    ratings, excluded = batch
    hardware = executor.device.open()

    def score(first: int, last: int) -> Matrix:
        return weights.scores(ratings.run(first, last), hardware, executor)

    return best_of_rows(score, allowed, excluded, size, hardware, executor)


class DenseScorer(ItemScorer):
    """Scores by `DenseWeights`."""

    family = "dense"

    def __init__(
        self, tables: Sequence[IdTable | None], history: History, weigher: Weigher, weights: DenseWeights
    ) -> None:
        super().__init__(tables, history, weigher)
        self._weights = weights

    def cost(self) -> tuple[float, int]:
        return self._weights.seconds(1, USUAL_RATINGS), self._weights.nbytes

    def _positions(self) -> I64Array:
        """Return each item's position among those that have weights, or −1."""
        items, weighted = self.table(ITEMS), self._weights.items

        def find() -> I64Array:
            positions = np.full(len(items), -1)
            positions[weighted] = np.arange(len(weighted))
            return positions

        return items.cached("positions", find)

    def _by_position(self, ratings: CSR) -> CSR:
        """Return ratings as the weights take them."""
        positions = self._positions()[ratings.columns]
        renumbered = CSR(ratings.offsets, positions.astype(np.uint32), ratings.values.astype(np.float32))
        return renumbered if positions.min(initial=0) >= 0 else keep_entries(renumbered, positions >= 0)

    def _decoded(self, keys: Keys) -> Lists:
        positions, scores = decode_keys(keys)
        return np.where(positions < 0, -1, self._weights.items[positions]), scores

    def _lists(
        self,
        load: Callable[[I64Array], tuple[CSR, CSR]],
        entries: I64Array,
        allowed: Mask,
        size: int,
        settings: Settings,
    ) -> Lists:
        """`load` takes positions among the queries, which have so many `entries`, and returns a batch."""
        weights, kept = self._weights, self.table(ITEMS).cached("weights on GPUs", Kept)
        seconds = weights.seconds(len(entries), int(entries.sum()))
        with dispatch.executor(settings, seconds, weights.nbytes, (self.family,), kept=kept) as executor:
            shared = {
                "weights": kept.broadcast_if_room(executor, weights, _uploaded),
                "allowed": allowed[weights.items],
            }
            workers = executor.count_workers(seconds, 1, traffic=weights.nbytes)
            keys = listed_in_batches(executor, workers, _best_keys, load, entries, size, settings, **shared)
        return self._decoded(keys)

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        def load(some: I64Array) -> tuple[CSR, CSR]:
            users.on_batch()
            ratings = self._by_position(self._ratings(users.history, users.rows[some]))
            return ratings, ratings if users.hides_seen else empty_rows(len(some))

        allowed = np.zeros(len(self.table(ITEMS)), np.bool_)
        allowed[candidates] = True
        return self._lists(load, users.history.counts(users.rows), allowed, size, settings)

    def _top_inline(self, ratings: CSR, size: int) -> Lists:
        ratings, weights, cpu = self._by_position(ratings), self._weights, Cpu()
        allowed = self.table(ITEMS).cached("allowed", lambda: self.informative(ITEMS)[weights.items])
        scores = weights.scores(ratings, cpu, ONE_THREAD)
        return self._decoded(dense.get_backend(cpu).best_in_rows(cpu, scores, allowed, ratings, size, ONE_THREAD))

    def _similar_items(self, rows: I64Array, allowed: Mask, size: int, settings: Settings) -> Lists:
        def load(some: I64Array) -> tuple[CSR, CSR]:
            itself = self._by_position(CSR(np.arange(len(some) + 1), rows[some].astype(np.uint32), np.ones(len(some))))
            return itself, itself

        indices, weights = self._lists(load, np.ones(len(rows), np.int64), allowed, size, settings)
        return np.where(weights > 0, indices, -1), np.where(weights > 0, weights, np.float32(-np.inf))

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        positions, cpu = self._positions()[items], Cpu(current().memory_limit)
        known = np.flatnonzero((users >= 0) & (items >= 0) & (positions >= 0))
        known = known[np.argsort(users[known])]
        distinct, begins, owners = np.unique(users[known], return_index=True, return_inverse=True)
        bounds, step = np.append(begins, len(known)), rows_at_once(cpu, len(self._weights.items))
        scores = np.zeros(len(users))
        with dispatch.host_threads(current()) as threads:
            for first in range(0, len(distinct), step):
                ratings = self._by_position(self._ratings(self.history, distinct[first : first + step]))
                run = slice(bounds[first], bounds[first + ratings.n])
                rows = self._weights.scores(ratings, cpu, threads)
                scores[known[run]] = rows[owners[run] - first, positions[known[run]]]
        return scores
