"""`FactorModel`: the base of the models that learn a row of factors for each user and each item."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import expect
from coresift.data.errors import InputError, Option
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, flag, positive_integer
from coresift.kernels.als import MAX_FACTORS
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.factor_scorer import ImplicitScorer
from coresift.recommend.factor_table import MAX_FACTOR_MAGNITUDE, FactorTable, are_valid_factors, check_factors
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.model import Model
from coresift.recommend.model_file import Archive
from coresift.recommend.refit import Refittable, refit
from coresift.recommend.scorer import Scorer
from coresift.recommend.sides import ITEMS, NOUNS, USERS

Seed = int | np.random.Generator | np.random.RandomState | None
MIN_WARM_SHARE = 0.2  # of a fit's iterations. After so many, an update by a few percent is as good as a fit


class FactorModel(Model[FactorTable], Refittable):
    """A model whose score is an inner product."""

    factors: int
    iterations: int
    random_state: Seed

    _extra_columns: ClassVar[int] = 0
    """How many columns a row has beside its factors."""
    _max_factors: ClassVar[int] = MAX_FACTORS
    """The most that a row in a file may have."""
    _min_iterations: ClassVar[int] = 1
    _refits_from_history: ClassVar[bool] = True
    """Whether a partial fit solves a row from its earlier ratings too."""
    _against_divergence: ClassVar[tuple[str, str]] = "raise", "regularization"
    """What to do with which option, if a fit diverges."""

    def __init__(self, **options: Any) -> None:
        self.losses: list[float] = []
        super().__init__(**options)
        self._check_iterations()

    def _checked_options(self) -> dict[str, Any]:
        """A random generator becomes None."""
        no_seed = isinstance(self.random_state, np.random.Generator | np.random.RandomState | None)
        return {
            "factors": self._checked_factors(),
            "iterations": self._checked_iterations(),
            "random_state": None if no_seed else arrays.seed_of(self.random_state),
        }

    def _checked_factors(self) -> int | None:
        factors = positive_integer(self.factors, "factors")
        if factors > MAX_FACTORS:
            raise InputError(Option("factors"), f" must be at most {MAX_FACTORS:,}, not {factors:,}")
        return factors

    def _checked_iterations(self) -> int | None:
        """A fitted model still serves with its `iterations` set to 0."""
        is_zero = isinstance(self.iterations, numbers.Integral) and self.iterations == 0
        return 0 if is_zero else positive_integer(self.iterations, "iterations")

    def _check_iterations(self) -> None:
        if self._min_iterations:
            positive_integer(self.iterations, "iterations")

    def _begin_fit(self, *arguments: Any) -> Settings:
        self._check_iterations()
        return super()._begin_fit(*arguments)

    def _warm_iterations(self, ratings: RatingsBase) -> int:
        """Return how many iterations an update to `ratings` needs: the share of a fit's that its new pairs make up."""
        n_earlier = int(self._history.counts(np.arange(ratings.n_users)).sum())
        return math.ceil(int(self.iterations) * max(1 - n_earlier / ratings.n_ratings, MIN_WARM_SHARE))

    def _summary(self) -> str:
        return f"{self.factors} factors"

    def _generator(self) -> np.random.Generator:
        seed = self.random_state
        return np.random.default_rng(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)

    def _scorer(self) -> Scorer[Any]:
        return ImplicitScorer(self._tables, self._history, self._counts_complete)

    def _adopt_factors(
        self, ratings: RatingsBase, rows: tuple[CSR, CSR], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        """Replace the model's state with that of a fit on `rows`, which are by user and by item."""
        for noun, matrix in zip(NOUNS, factors, strict=True):
            if not are_valid_factors(matrix):
                verb, option = self._against_divergence
                rule = f"{noun}_factors must be finite, and at most {MAX_FACTOR_MAGNITUDE:g} in size"
                raise InputError(f"the fit diverged: {rule}; {verb} ", Option(option))
        users, items = (
            FactorTable(NOUNS[axis], ids, factors[axis], self._rating_counts(rows[axis]), ratings._numbered)
            for axis, ids in [(USERS, ratings.user_ids), (ITEMS, ratings.item_ids)]
        )
        users.ids_lost = ratings._ids_lost
        self._tables = [users, items]
        self._history = history
        self._counts_complete = True

    def partial_fit_users(self, userids: Any, user_items: Any, *, replace: bool = False) -> None:
        """Add ratings of some users, new users too, and solve their factors afresh. Known items keep their factors.

        Parameters
        ----------
        userids : id, or sequence of ids
        user_items : Ratings or SciPy sparse matrix
            Their new ratings, or all of them. A matrix has one row for each of `userids`. A value replaces
            the one that the model has for its pair. New items join the model, with factors solved from these ratings.
        replace : bool, default False
            Whether to forget these users' earlier ratings.
        """
        refit(self, USERS, userids, user_items, flag(replace, "replace"), self._refits_from_history)

    def partial_fit_items(self, itemids: Any, item_users: Any, *, replace: bool = False) -> None:
        """Like `partial_fit_users`, for items. A matrix has a row for each item, and its columns follow `user_ids`."""
        refit(self, ITEMS, itemids, item_users, flag(replace, "replace"), self._refits_from_history)

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        factors = {f"{NOUNS[axis]}_factors": self._table(axis).factors for axis in (USERS, ITEMS)}
        for name, matrix in factors.items():
            check_factors(matrix, name)
        return {"losses": self.losses, "counts_complete": self._counts_complete}, factors

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        users, items = (FactorTable.restore(table, archive[f"{table.noun}_factors"]) for table in tables)
        extra = self._extra_columns
        expect(extra < users.factors.shape[1] == items.factors.shape[1] <= self._max_factors + extra)
        self._tables = [users, items]
        self.losses = list(map(float, header["losses"]))
        self._counts_complete = bool(header.get("counts_complete", True))
