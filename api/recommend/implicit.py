"""`ImplicitALS`: matrix factorisation for clicks, plays and purchases (Hu, Koren and Volinsky, ICDM 2008)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.labels import aligned, is_labelled
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.als import MAX_FACTORS, NormalEquations
from coresift.kernels.als.starts import Start, uniform_start
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.als_model import AlsModel
from coresift.recommend.explanation import split_score
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_table import FactorTable, check_factors
from coresift.recommend.history import History
from coresift.recommend.id_table import Lookup
from coresift.recommend.model import MAX_WEIGHT, as_weight
from coresift.recommend.rating_rows import keep_entries, stack_rows
from coresift.recommend.sides import ITEMS, NOUNS, USERS, Side
from coresift.recommend.worker_matrix import range_of, scan

MAX_START = 0.01  # factors start uniformly below this. `implicit` draws the same numbers from the same seed.
MAX_WEIGHT_EXPONENT = 20  # equations with weights above 2 to this power are scaled down, so that they fit float32


def _absolute_sum(pieces: Iterator[F32Array]) -> float:
    return math.fsum(np.abs(piece).sum(dtype=np.float64) for piece in pieces)


class ImplicitALS(AlsModel):
    """Recommends from counts of what users did, with the loss of the `implicit` package.

    A rating's confidence is ``|alpha × value|``, and it says "likes" if the value is positive and "does not" if it is
    negative. Each pair without a rating says "does not" with confidence 1. The loss adds each confidence times the
    squared error of the pair's score against 1 or 0, and `regularization` times the squares of all factors.

    Parameters
    ----------
    factors : int, default 100
        From 1 to 1,024.
    regularization : float, default 0.01
    alpha : float, default 1.0
    iterations : int, default 15
    random_state : int, numpy.random.Generator or None, default 0
    solver : {"cg", "cholesky"}, default "cg"
        `cg_steps` steps of conjugate gradient from each row's last factors, in float32; or an exact solve in float64.
    cg_steps : int, default 3
    calculate_training_loss : bool, default False
        Whether to fill `losses`.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    user_factors, item_factors : numpy.ndarray or None
        One row for each id. A score is the inner product of two. They may be written into, or assigned: a DataFrame or
        a mapping by its ids. The next fit starts from factors that were assigned.
    losses : list of float
        After each iteration, the loss divided by the sum of all confidences.
    traffic : Traffic
        The bytes of factors that the last iteration ``sent`` between parts, and those of a ``broadcast``.

    Examples
    --------
    >>> import coresift as cs
    >>> plays = cs.Ratings.from_arrays(["ann", "ann", "bo", "cy"], ["jazz", "soul", "jazz", "punk"], [9, 4, 7, 5])
    >>> model = cs.ImplicitALS(factors=2).fit(plays)
    >>> model.recommend("bo", N=1)[0]
    array(['soul'], dtype=object)
    """

    alpha: float
    _implicit = True
    _assigned: frozenset[int] = frozenset()
    """The axes whose factors were assigned since the last fit."""

    def __init__(
        self,
        factors: int = 100,
        regularization: float = 0.01,
        alpha: float = 1.0,
        iterations: int = 15,
        random_state: Seed = 0,
        *,
        solver: str = "cg",
        cg_steps: int = 3,
        calculate_training_loss: bool = False,
    ) -> None:
        super().__init__(
            factors=factors,
            regularization=regularization,
            alpha=alpha,
            iterations=iterations,
            random_state=random_state,
            solver=solver,
            cg_steps=cg_steps,
            calculate_training_loss=calculate_training_loss,
        )

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {"alpha": as_weight(self.alpha, "alpha", positive=True)}

    def _equations(self, columns: int, ratings: CSR) -> NormalEquations:
        alpha = as_weight(self.alpha, "alpha", positive=True)
        ridge = as_weight(self.regularization, "regularization")
        lowest, highest = range_of(ratings)
        confidence = alpha * max(highest, -lowest, 0)
        if confidence > MAX_WEIGHT * (1 + 1e-6):  # the values were rounded to float32
            problem = f"alpha × value reaches {confidence:g}, and may be at most {MAX_WEIGHT:g}; lower "
            raise InputError(problem, Option("alpha"))
        _, exponent = math.frexp(max(confidence, ridge))
        shrink = 2.0 ** -max(exponent - MAX_WEIGHT_EXPONENT, 0)
        return NormalEquations(
            columns, True, self._effective_cg_steps(), shift=0.0, scale=alpha, ridge=ridge, shrink=shrink
        )

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        return self._equations(self._table(1 - axis).factors.shape[1], ratings)

    def _random_start(self, rng: np.random.Generator, shape: tuple[int, int]) -> Start:
        return uniform_start(rng, shape, MAX_START)

    def _starts_from_own_factors(self, axis: int, ids: NDArray[Any]) -> bool:
        """Return whether a fit of these `ids` starts from the model's factors, and not from random ones."""
        return axis in self._assigned

    def _make_sides(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Side, Side]:
        equations = self._equations(int(self.factors), rows[USERS])

        def make_side(axis: int, ids: NDArray[Any]) -> Side:
            shape = len(ids), equations.columns
            if not self._starts_from_own_factors(axis, ids):
                return Side(rows[axis], equations, self._random_start(rng, shape))
            start = self._table(axis).float32.copy()
            if start.shape != shape:
                raise ValueError(
                    f"{NOUNS[axis]}_factors has shape {start.shape}, but this fit needs {shape}; "
                    "set it to None to start afresh"
                )
            return Side(rows[axis], equations, start)

        return make_side(USERS, ratings.user_ids), make_side(ITEMS, ratings.item_ids)

    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        """Return the sum of the confidences of all pairs, rated or not."""
        users, items = sides
        rated = scan(users.ratings, _absolute_sum)
        return users.equations.scale * rated + (users.ratings.n * items.ratings.n - len(users.ratings.values))

    def _adopt_fit(
        self, ratings: RatingsBase, sides: tuple[Side, Side], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        super()._adopt_fit(ratings, sides, factors, history)
        self._assigned = frozenset()

    def _table(self, axis: int) -> FactorTable:
        """The two sides are assigned one at a time, so only their use can check that they match."""
        users, items = self._tables
        if users is not None and items is not None and users.width != items.width:
            raise ValueError("user_factors and item_factors must have as many columns as each other")
        return super()._table(axis)

    @property
    def user_factors(self) -> NDArray[Any] | None:
        return self._lend_factors(USERS)

    @user_factors.setter
    def user_factors(self, factors: Any) -> None:
        self._assign_factors(USERS, factors)

    @property
    def item_factors(self) -> NDArray[Any] | None:
        return self._lend_factors(ITEMS)

    @item_factors.setter
    def item_factors(self, factors: Any) -> None:
        self._assign_factors(ITEMS, factors)

    def _lend_factors(self, axis: int) -> NDArray[Any] | None:
        table = self._tables[axis]
        return None if table is None else table.lend_factors()

    def _assign_factors(self, axis: int, given: Any) -> None:
        """Give one side a copy of the caller's factors, or drop that side if `given` is None."""
        if given is None:
            self._tables[axis] = None
            self._assigned -= {axis}
            return
        name = f"{NOUNS[axis]}_factors"
        old = self._tables[axis]
        if is_labelled(given):
            ids = np.arange(len(given)) if old is None or old.numbered else old.ids
            given = aligned(given, ids, name, NOUNS[axis])
        factors = _copy_of_factors(given, name)
        if old is not None and len(old) == len(factors):
            new = FactorTable(NOUNS[axis], old.ids.copy(), factors, old.counts, old.numbered)
            new.fitted_size = old.fitted_size
            new.ids_lost = old.ids_lost
            self._tables[axis] = new
        elif old is None or old.numbered:
            self._resize(axis, factors)
        else:
            raise ValueError(f"{name} must have one row for each of the {len(old):,} ids, not {len(factors):,}")
        self._assigned |= {axis}

    def _resize(self, axis: int, factors: NDArray[Any]) -> None:
        """Give a numbered side another number of rows. The rows that remain keep their counts and their history."""
        size = len(factors)
        old, users = self._tables[axis], self._tables[USERS]
        counts = np.pad(np.empty(0, np.int64) if old is None else old.counts, (0, size))[:size]
        if old is None or users is None:
            self._history = History()
        elif axis == USERS:
            self._history = History(stack_rows(list(self._history.batches(size))))
        else:
            batches = self._history.batches(len(users))
            self._history = History(stack_rows([keep_entries(batch, batch.columns < size) for batch in batches]))
        self._tables[axis] = FactorTable(NOUNS[axis], np.arange(size), factors, counts, numbered=True)

    def recalculate_user(self, userid: Any, user_items: Any) -> F32Array:
        """Return the factors that these ratings alone give. The model does not change."""
        return self._recalculate(USERS, userid, user_items)

    def recalculate_item(self, itemid: Any, item_users: Any) -> F32Array:
        """Like `recalculate_user`, for items."""
        return self._recalculate(ITEMS, itemid, item_users)

    def _recalculate(self, axis: int, ids: Any, ratings: Any) -> F32Array:
        settings = self._begin_call()
        asked = self._table_or_empty(axis).look_up(ids, f"{NOUNS[axis]}id")
        factors = self._fold_in(axis, self._known_ratings(axis, asked, ratings), settings)
        return factors[0] if asked.single else factors

    def explain(
        self, userid: Any, user_items: Any, itemid: Any, user_weights: Any = None, N: int = 10
    ) -> tuple[float, list[tuple[Any, float]], Any]:
        """Split a user's score for an item among the items that the user likes.

        Parameters
        ----------
        userid, itemid : id
        user_items : Ratings or SciPy sparse matrix
            The whole matrix, or the user's row alone.
        user_weights : optional
            What an earlier call for this user returned, to save work. Any other weights are computed afresh.
        N : int, default 10

        Returns
        -------
        score : float
            As `recommend` gives it with `recalculate_user`.
        contributions : list of (id, float)
            The `N` largest shares of the score.
        user_weights
        """
        settings = self._begin_call()
        size = positive_integer(N, "N")
        items = self._table(ITEMS)
        user = self._table_or_empty(USERS).look_up(userid, "userid")
        item = items.look_up_known(itemid, "itemid")
        if not (user.single and item.single):
            raise TypeError("userid and itemid must be one id each")
        if arrays.is_sparse(user_items) and user_items.ndim == 2 and user_items.shape[0] != 1:
            user_items = self._row_of_matrix(user, user_items, settings)
        ratings = self._known_ratings(USERS, user, user_items)
        equations = self._equations_for(USERS, ratings)
        liked, shares, user_weights = split_score(ratings, equations, items, item.indices[0], user_weights, settings)
        top = np.argsort(-shares, kind="stable")[:size]
        contributions = zip(items.ids[liked[top]].tolist(), shares[top].tolist(), strict=True)
        return float(shares.sum()), list(contributions), user_weights

    def _row_of_matrix(self, user: Lookup, user_items: Any, settings: Settings) -> Any:
        """Return one user's row of a matrix of all users. It may have rows that the model does not know yet."""
        is_row_number = self._table_or_empty(USERS).numbered and user.ids.dtype == np.int64
        row = user.ids[0] if is_row_number else user.indices[0]
        if not 0 <= row < user_items.shape[0]:
            raise ValueError(f"user_items has no row for the user {user.ids.tolist()[0]!r}")
        if user_items.format != "csr":
            settings.require(24 * user_items.nnz, "converting user_items to rows")
        return arrays.checked_sparse(user_items, "user_items").tocsr()[[row]]


def _copy_of_factors(given: Any, name: str) -> NDArray[Any]:
    """Check assigned factors, and copy them. Floats of up to 64 bits keep their type, and integers become float32."""
    factors: NDArray[Any] = arrays.as_table(given, name)
    check_factors(factors, name)
    if factors.shape[1] > MAX_FACTORS:
        raise ValueError(f"{name} must have at most {MAX_FACTORS:,} columns, not {factors.shape[1]:,}")
    dtype = np.dtype(f"f{min(factors.itemsize, 8)}" if factors.dtype.kind == "f" else np.float32)
    current().require(factors.size * dtype.itemsize, f"holding {name}")
    return factors.astype(dtype, order="C")
