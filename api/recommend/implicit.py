"""`ImplicitALS`: matrix factorisation for clicks, plays and purchases (Hu, Koren and Volinsky, ICDM 2008)."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.labels import aligned, is_labelled
from coresift.data.partitions.streaming import pieces, value_range
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import current, positive_integer
from coresift.kernels.als import MAX_FACTORS, NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.history import History, stacked, where
from coresift.recommend.members import Members, check_factors
from coresift.recommend.model import LARGEST_WEIGHT, Model, Seed, weight
from coresift.recommend.storage import NOUNS
from coresift.recommend.training import ITEMS, USERS, Half

START = 0.01  # factors start uniformly below this. `implicit` draws the same numbers from the same seed.
WEIGHTS_TOLERANCE = 1e-7  # what float32 can tell apart
UNSHRUNK_BITS = 20  # larger weights are scaled down to this for float32


class ImplicitALS(Model):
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
        method = {"solver": solver, "cg_steps": cg_steps, "calculate_training_loss": calculate_training_loss}
        super().__init__(
            factors=factors,
            regularization=regularization,
            alpha=alpha,
            iterations=iterations,
            random_state=random_state,
            **method,
        )

    def _own_options(self) -> dict[str, Any]:
        return {"alpha": weight(self.alpha, "alpha", positive=True)}

    def _equations(self, columns: int, ratings: CSR) -> NormalEquations:
        alpha, ridge = weight(self.alpha, "alpha", positive=True), weight(self.regularization, "regularization")
        lowest, highest = value_range(ratings.values)
        largest = alpha * max(highest, -lowest, 0)
        if largest > LARGEST_WEIGHT * (1 + 1e-6):
            raise ValueError(f"alpha × value reaches {largest:g}, and may be at most {LARGEST_WEIGHT:g}; lower alpha")
        shrink = 2.0 ** -max(math.frexp(max(largest, ridge))[1] - UNSHRUNK_BITS, 0)
        return NormalEquations(columns, True, self._steps, 0.0, alpha, ridge, shrink=shrink)

    def _system(self, side: int, ratings: CSR) -> NormalEquations:
        return self._equations(self._side(1 - side).factors.shape[1], ratings)

    def _active(self, users: I64Array) -> NDArray[np.bool_]:
        """Factors may also have been written by hand. Those of a user who only dislikes tend to 0."""
        members = self._side(USERS)
        many = len(users) > len(members) // 8  # then their rows are not worth copying
        nonzero = np.asarray((members.factors if many else members.factors[users]).any(axis=1))
        active = (users >= 0) & (nonzero[users] if many else nonzero)
        unsure = np.flatnonzero(active & (members.counts[users] == 0))
        active[unsure] = self._history.counts(users[unsure]) == 0
        return np.asarray(active)

    def _informed(self, side: int) -> NDArray[np.bool_]:
        members = self._side(side)

        def find() -> NDArray[np.bool_]:
            if side == USERS:
                return self._active(np.arange(len(members)))
            informed = np.asarray(members.factors.any(axis=1))
            unsure = np.flatnonzero(informed & (members.counts == 0))
            if self._history:
                informed[unsure] = self._history.of_items(unsure, len(self._own(USERS)), len(members)).counts == 0
            return informed

        informed: NDArray[np.bool_] = members.derived("informed", find)
        return informed

    def _drawn(self, rng: np.random.Generator, shape: tuple[int, int]) -> F32Array:
        start = rng.random(shape, np.float32)
        return np.multiply(start, np.float32(START), out=start)

    def _starts_from(self, side: int, ids: NDArray[Any]) -> bool:
        return side in self._assigned

    def _halves(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Half, Half]:
        system = self._equations(int(self.factors), rows[USERS])

        def half(side: int, ids: NDArray[Any]) -> Half:
            shape = len(ids), system.columns
            if not self._starts_from(side, ids):
                start = self._drawn(rng, shape)
            elif (start := self._side(side).singles.copy()).shape != shape:
                name = f"{NOUNS[side]}_factors"
                raise ValueError(
                    f"{name} has shape {start.shape}, but this fit needs {shape}; set it to None to start afresh"
                )
            return Half(rows[side], system, start)

        return half(USERS, ratings.user_ids), half(ITEMS, ratings.item_ids)

    def _loss_divisor(self, halves: tuple[Half, Half]) -> float:
        (users, system, _), items = halves[USERS], halves[ITEMS].ratings
        confidence = math.fsum(np.abs(values).sum(dtype=np.float64) for values in pieces(users.values))
        return system.scale * confidence + (users.n * items.n - len(users.values))

    def _keep(
        self, ratings: RatingsBase, halves: tuple[Half, Half], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        super()._keep(ratings, halves, factors, history)
        self._assigned = frozenset()

    def _factors(self, side: int) -> NDArray[Any] | None:
        return None if (members := self._members[side]) is None else members.lend()

    def _assign(self, side: int, given: Any) -> None:
        name, members = f"{NOUNS[side]}_factors", self._members[side]
        if given is None:
            self._members[side], self._assigned = None, self._assigned - {side}
            return
        if is_labelled(given):
            ids = np.arange(len(given)) if members is None or members.numbered else members.ids
            given = aligned(given, ids, name, NOUNS[side])
        factors = arrays.as_table(given, name)
        check_factors(factors, name)
        if factors.shape[1] > MAX_FACTORS:
            raise ValueError(f"{name} must have at most {MAX_FACTORS:,} columns, not {factors.shape[1]:,}")
        dtype = np.dtype(f"f{min(factors.itemsize, 8)}" if factors.dtype.kind == "f" else np.float32)
        current().require(factors.size * dtype.itemsize, f"holding {name}")
        factors = factors.astype(dtype, order="C")
        if members is not None and len(members) == len(factors):
            self._members[side] = new = Members(
                NOUNS[side], members.ids.copy(), factors, members.counts, members.numbered
            )
            new.first_size, new.ids_lost = members.first_size, members.ids_lost
        elif members is None or members.numbered:
            self._renumber(side, factors)
        else:
            raise ValueError(f"{name} must have one row for each of the {len(members):,} ids, not {len(factors):,}")
        self._assigned |= {side}

    def _renumber(self, side: int, factors: NDArray[Any]) -> None:
        """Let a side have another number of rows, and keep what is known of the first ones."""
        size, before, users = len(factors), self._members[side], self._members[USERS]
        counts = np.pad(np.empty(0, np.int64) if before is None else before.counts, (0, size))[:size]
        if before is None or users is None:
            self._history = History()
        else:
            runs = self._history.runs(size if side == USERS else len(users))
            self._history = History(stacked([where(run, (run.columns < size) | (side == USERS)) for run in runs]))
        self._members[side] = Members(NOUNS[side], np.arange(size), factors, counts, True)

    @property
    def user_factors(self) -> NDArray[Any] | None:
        return self._factors(USERS)

    @user_factors.setter
    def user_factors(self, factors: Any) -> None:
        self._assign(USERS, factors)

    @property
    def item_factors(self) -> NDArray[Any] | None:
        return self._factors(ITEMS)

    @item_factors.setter
    def item_factors(self, factors: Any) -> None:
        self._assign(ITEMS, factors)

    def _side(self, side: int) -> Members:
        users, items = self._members
        if users is not None and items is not None and users.factors.shape[1] != items.factors.shape[1]:
            raise ValueError("user_factors and item_factors must have as many columns as each other")
        return super()._side(side)

    def _recalculated(self, side: int, ids: Any, ratings: Any) -> F32Array:
        settings, query = self._begin(), self._own(side).find(ids, f"{NOUNS[side]}id")
        factors = self._solved(side, self._given(side, query, ratings), settings)
        return factors[0] if query.single else factors

    def recalculate_user(self, userid: Any, user_items: Any) -> F32Array:
        """Return the factors that these ratings alone give. The model does not change."""
        return self._recalculated(USERS, userid, user_items)

    def recalculate_item(self, itemid: Any, item_users: Any) -> F32Array:
        """Like `recalculate_user`, for items."""
        return self._recalculated(ITEMS, itemid, item_users)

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
        settings, size, items = self._begin(), positive_integer(N, "N"), self._side(ITEMS)
        user, item = self._own(USERS).find(userid, "userid"), items.known(itemid, "itemid")
        if not (user.single and item.single):
            raise TypeError("userid and itemid must be one id each")
        if arrays.is_sparse(user_items) and user_items.ndim == 2 and user_items.shape[0] != 1:
            row = user.ids[0] if self._own(USERS).numbered and user.ids.dtype == np.int64 else user.places[0]
            if not 0 <= row < user_items.shape[0]:
                raise ValueError(f"user_items has no row for the user {userid!r}")
            settings.require(24 * user_items.nnz * (user_items.format != "csr"), "converting user_items to rows")
            user_items = arrays.checked_sparse(user_items, "user_items").tocsr()[[row]]
        row = self._given(USERS, user, user_items)
        system = self._system(USERS, row)
        settings.require(8 * system.columns * (3 * len(row.columns) + 8 * system.columns), "explaining a score")
        rated, confidence = items.singles[row.columns].astype(np.float64), system.scale * row.values.astype(np.float64)
        target, extra = items.singles[item.places[0]], np.abs(confidence) - 1
        if user_weights is not None:
            if np.shape(user_weights) != (system.columns,) * 2:
                raise ValueError("user_weights must be what an earlier call of explain returned")
            # They are the inverse of this user's normal equations, or else of another user's or an older model's.
            solved = (user_weights := arrays.as_table(user_weights, "user_weights")) @ target
            residual = items.gram @ solved + system.ridge * solved + rated.T @ (extra * (rated @ solved)) - target
            if not np.linalg.norm(residual) <= WEIGHTS_TOLERANCE * np.linalg.norm(target):
                user_weights = None
        if user_weights is None:
            matrix = items.gram + system.ridge * np.eye(system.columns) + (rated.T * extra) @ rated
            user_weights = scipy.linalg.pinvh(matrix)
        liked = confidence > 0
        shares = rated[liked] @ (user_weights @ target) * confidence[liked]
        top = np.argsort(-shares, kind="stable")[:size]
        ids = items.ids[row.columns[liked][top]].tolist()
        return float(shares.sum()), list(zip(ids, shares[top].tolist(), strict=True)), user_weights
