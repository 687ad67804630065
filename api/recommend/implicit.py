"""`ImplicitALS`: matrix factorisation for clicks, plays and purchases (Hu, Koren and Volinsky, ICDM 2008)."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.labels import aligned, is_labelled
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.als import MAX_FACTORS, NormalEquations
from coresift.kernels.als.starts import Start, uniform_start
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.als_model import AlsModel, Problem
from coresift.recommend.decay import HalfLife, checked_half_life
from coresift.recommend.explanation import split_score
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_table import FactorTable, check_factors
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable, Lookup
from coresift.recommend.implicit_defaults import default_factors
from coresift.recommend.implicit_loss import (
    PLAIN_DEFAULTS,
    WEIGHT_BYTES,
    ImplicitLoss,
    Options,
    checked_loss_options,
    is_plain,
    is_scaled,
    settle,
)
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_rows import keep_entries, stack_rows
from coresift.recommend.sides import ITEMS, NOUNS, USERS, Side
from coresift.recommend.training import RATING_BYTES
from coresift.recommend.worker_history import history_of
from coresift.recommend.worker_matrix import scan

MAX_START = 0.01  # factors start uniformly below this. `implicit` draws the same numbers from the same seed.


def _absolute_sum(pieces: Iterator[F32Array]) -> float:
    return math.fsum(np.abs(piece).sum(dtype=np.float64) for piece in pieces)


class ImplicitALS(AlsModel):
    """Recommends from counts of what users did. Options that are None are set from the data.

    A rating says "likes" if its value is positive and "does not" if it is negative, with a confidence that follows its
    weight. Each pair without a rating says "does not" with confidence 1. The loss adds each confidence times the
    squared error of the pair's score against 1 or 0, and a penalty on each user's and each item's squared factors.

    Parameters
    ----------
    factors : int, optional
        From 1 to 1,024.
    regularization, alpha : float, optional
        Either one selects the loss of the `implicit` package: the confidence is ``|alpha × weight|``, and the penalty
        is `regularization` for all. The defaults are then 100 factors, 0.01, 1.0 and linear weighting.
    iterations : int, default 15
    random_state : int, numpy.random.Generator or None, default 0
    penalty : float, optional
        A row's penalty is ``penalty × (confidence × its number of ratings + the size of the other side)``.
    confidence : float, optional
        The mean confidence of a rating.
    weighting : {"linear", "log", "binary", "bm25"}, optional
        A rating's weight: its value, log(1 + value), 1, or a value that saturates and is less for popular items.
    half_life : float or timedelta, optional
        An event's value is halved for each such span by which it is older than the latest one. A number is in the unit
        of the ratings' times, which is seconds for dates. A duration stands for its seconds.
    solver : {"cg", "cholesky"}, default "cg"
        `cg_steps` steps of conjugate gradient from each row's last factors, in float32; or an exact solve in float64.
    cg_steps : int, default 3
    calculate_training_loss : bool, default False
        Whether to fill `losses`.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    chosen : dict
        `factors`, `weighting` and the two options of the loss, as the fit had them.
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

    factors: int | None  # type: ignore[assignment]
    regularization: float | None
    alpha: float | None
    penalty: float | None
    confidence: float | None

    _implicit = True
    _assigned: frozenset[int] = frozenset()
    """The axes whose factors were assigned since the last fit."""
    _fitted_loss: ImplicitLoss | None = None
    """None for factors that were only assigned, or come from a file of version 1."""

    def __init__(
        self,
        factors: int | None = None,
        regularization: float | None = None,
        alpha: float | None = None,
        iterations: int = 15,
        random_state: Seed = 0,
        *,
        penalty: float | None = None,
        confidence: float | None = None,
        weighting: str | None = None,
        half_life: HalfLife = None,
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
            penalty=penalty,
            confidence=confidence,
            weighting=weighting,
            half_life=half_life,
            solver=solver,
            cg_steps=cg_steps,
            calculate_training_loss=calculate_training_loss,
        )
        if is_plain(self._given()):  # then nothing depends on the data, and programs read these three at once
            for name in ("factors", "regularization", "alpha"):
                if getattr(self, name) is None:
                    setattr(self, name, PLAIN_DEFAULTS[name])

    def _checked_factors(self) -> int | None:
        return None if self.factors is None else super()._checked_factors()

    def _checked_options(self) -> dict[str, Any]:
        own = checked_loss_options(vars(self)) | {"half_life": checked_half_life(self.half_life)}
        return super()._checked_options() | own

    def _given(self) -> dict[str, Any]:
        """Return those options of the loss that are not None."""
        options = {"factors": self._checked_factors(), **checked_loss_options(vars(self))}
        return {name: value for name, value in options.items() if value is not None}

    def _options_for_fit(self, stored: Options | None) -> Options:
        """Add to the given options what follows from assigned factors, and from the `stored` ones of a checkpoint."""
        given = self._given()
        if is_plain(given):
            return PLAIN_DEFAULTS | given
        for axis in self._assigned:
            given.setdefault("factors", self._table(axis).width)
        if stored is None:
            return given
        earlier = ImplicitALS(**stored or PLAIN_DEFAULTS)._given()
        return given if is_scaled(given) and is_plain(earlier) else earlier | given

    @property
    def _loss(self) -> ImplicitLoss:
        """The loss by which more rows are solved. The plain one follows the attributes, as that of `implicit` does."""
        loss, given = self._fitted_loss, self._given()
        if loss is None:
            return ImplicitLoss.without_fit(given, len(self._table_or_empty(USERS)), len(self._table_or_empty(ITEMS)))
        if is_plain(loss.options):
            changes: Options = {name: given[name] for name in ("regularization", "alpha") if name in given}
            return loss._replace(options={**loss.options, **changes})
        return loss

    @property
    def chosen(self) -> dict[str, Any]:
        return {**self._loss.options, "factors": self._table(ITEMS).width}

    def _summary(self) -> str:
        items = self._tables[ITEMS]
        factors = self.factors or (items and items.width)
        return f"{factors} factors" if factors else ""

    def _weighted(self, axis: int, ratings: CSR) -> CSR:
        return self._loss.weighted(axis, ratings, self._table(1 - axis).counts)

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        columns = self._table(1 - axis).width
        return self._loss.equations(columns, self._effective_cg_steps(columns), ratings)[axis]

    def _random_start(self, rng: np.random.Generator, shape: tuple[int, int]) -> Start:
        return uniform_start(rng, shape, MAX_START)

    def _starts_from_own_factors(self, axis: int, ids: NDArray[Any]) -> bool:
        """Return whether a fit of these `ids` starts from the model's factors, and not from random ones."""
        return axis in self._assigned

    def _start(self, axis: int, ids: NDArray[Any], columns: int, rng: np.random.Generator) -> Start:
        shape = len(ids), columns
        if not self._starts_from_own_factors(axis, ids):
            return self._random_start(rng, shape)
        start = self._table(axis).float32.copy()
        if start.shape != shape:
            raise ValueError(
                f"{NOUNS[axis]}_factors has shape {start.shape}, but this fit needs {shape}; "
                "set it to None to start afresh"
            )
        return start

    def _planned_fit(self, ratings: RatingsBase, stored: Options | None) -> tuple[int, int]:
        options = self._options_for_fit(stored)
        factors = options.get("factors") or default_factors(ratings.n_ratings, ratings.n_users + ratings.n_items)
        return factors, RATING_BYTES + WEIGHT_BYTES * (options.get("weighting") != "linear")

    def _pose(self, ratings: RatingsBase, rows: tuple[CSR, CSR], stored: Options | None) -> Problem:
        loss, weights = settle(self._options_for_fit(stored), rows, self.half_life is not None)
        columns, rng = loss.options["factors"], self._generator()
        equations = loss.equations(columns, self._effective_cg_steps(columns), weights[USERS])
        users, items = (
            Side(weights[axis], equations[axis], self._start(axis, ids, columns, rng))
            for axis, ids in [(USERS, ratings.user_ids), (ITEMS, ratings.item_ids)]
        )
        history = history_of(rows[USERS])

        def adopt(factors: tuple[F32Array, F32Array]) -> None:
            self._adopt_factors(ratings, rows, factors, history)
            self._fitted_loss, self._assigned = loss, frozenset()

        return Problem((users, items), adopt, loss.options)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        self._assigned = frozenset()  # they are the start in any case, and need no row for the new ids
        super()._update(ratings, settings)

    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        """Return the sum of the confidences of all pairs, rated or not."""
        users, items = sides
        rated = scan(users.ratings, _absolute_sum)
        return users.equations.scale * rated + (users.ratings.n * items.ratings.n - len(users.ratings.values))

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, learned = super()._learned()
        if loss := self._fitted_loss:
            fields |= loss.packed()
        return fields, learned

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        if "chosen" in header:
            self._fitted_loss = ImplicitLoss.unpacked(header)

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
            new.faded_likes = old.faded_likes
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
        weights = self._weighted(USERS, self._known_ratings(USERS, user, user_items))
        equations = self._equations_for(USERS, weights)
        liked, shares, user_weights = split_score(weights, equations, items, item.indices[0], user_weights, settings)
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
        matrix = arrays.checked_sparse(user_items, "user_items").tocsr()
        entries = slice(*matrix.indptr[row : row + 2])
        offsets = np.array([0, entries.stop - entries.start], matrix.indices.dtype)
        return type(matrix)((matrix.data[entries], matrix.indices[entries], offsets), (1, matrix.shape[1]))


def _copy_of_factors(given: Any, name: str) -> NDArray[Any]:
    """Check assigned factors, and copy them. Floats of up to 64 bits keep their type, and integers become float32."""
    factors: NDArray[Any] = arrays.as_table(given, name)
    check_factors(factors, name)
    if factors.shape[1] > MAX_FACTORS:
        raise ValueError(f"{name} must have at most {MAX_FACTORS:,} columns, not {factors.shape[1]:,}")
    dtype = np.dtype(f"f{min(factors.itemsize, 8)}" if factors.dtype.kind == "f" else np.float32)
    current().require(factors.size * dtype.itemsize, f"holding {name}")
    return factors.astype(dtype, order="C")
