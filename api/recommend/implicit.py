"""`ImplicitALS`: matrix factorisation for clicks, plays and purchases (Hu, Koren and Volinsky, ICDM 2008)."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from coresift import arrays
from coresift.dispatch.settings import positive_integer
from coresift.kernels.als import MOST_FACTORS, Rows, Singles, System
from coresift.kernels.distance import Indices
from coresift.partitioned.streaming import extent, pieces
from coresift.recommend.history import History, Pairs, where
from coresift.recommend.members import Members, check_factors
from coresift.recommend.model import LARGEST_WEIGHT, Model, Seed, weight
from coresift.recommend.ratings import Rated
from coresift.recommend.storage import NOUNS
from coresift.recommend.training import ITEMS, USERS, Half

START = 0.01  # factors start uniformly below this. `implicit` draws the same numbers from the same seed.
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
        One row for each id. A score is the inner product of two. The next fit starts from factors that were assigned.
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

    def _equations(self, columns: int, ratings: Rows) -> System:
        alpha, ridge = weight(self.alpha, "alpha", positive=True), weight(self.regularization, "regularization")
        lowest, highest = extent(ratings.values)
        largest = alpha * max(highest, -lowest, 0)
        if largest > LARGEST_WEIGHT * (1 + 1e-6):
            raise ValueError(f"alpha × value reaches {largest:g}, and may be at most {LARGEST_WEIGHT:g}; lower alpha")
        shrink = 2.0 ** -max(math.frexp(max(largest, ridge))[1] - UNSHRUNK_BITS, 0)
        return System(columns, True, self._steps, 0.0, alpha, ridge, shrink=shrink)

    def _system(self, side: int, ratings: Rows) -> System:
        return self._equations(self._side(1 - side).factors.shape[1], ratings)

    def _active(self, users: Indices) -> NDArray[np.bool_]:
        """Factors may also have been written by hand. Those of a user who only dislikes tend to 0."""
        members = self._side(USERS)
        many = len(users) > len(members) // 8  # then their rows are not worth copying
        nonzero = np.asarray((members.factors if many else members.factors[users]).any(axis=1))
        active = (users >= 0) & (nonzero[users] if many else nonzero)
        unsure = np.flatnonzero(active & (members.counts[users] == 0))
        active[unsure] = self._history.disliked.of(users[unsure]).counts == 0
        return np.asarray(active)

    def _drawn(self, rng: np.random.Generator, shape: tuple[int, int]) -> Singles:
        start = rng.random(shape, np.float32)
        return np.multiply(start, np.float32(START), out=start)

    def _starts_from(self, side: int, ids: NDArray[Any]) -> bool:
        return side in self._assigned

    def _halves(self, ratings: Rated, rows: tuple[Rows, Rows], rng: np.random.Generator) -> tuple[Half, Half]:
        system = self._equations(int(self.factors), rows[USERS])

        def half(side: int, ids: NDArray[Any]) -> Half:
            shape = len(ids), system.columns
            if not self._starts_from(side, ids):
                start = self._drawn(rng, shape)
            elif (start := self._side(side).singles).shape != shape:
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
        self, ratings: Rated, halves: tuple[Half, Half], factors: tuple[Singles, Singles], history: History
    ) -> None:
        super()._keep(ratings, halves, factors, history)
        self._assigned = frozenset()

    def _factors(self, side: int) -> NDArray[Any] | None:
        if (members := self._members[side]) is None:
            return None
        members.forget()  # the caller may write into them
        return members.factors

    def _assign(self, side: int, given: Any) -> None:
        name, members = f"{NOUNS[side]}_factors", self._members[side]
        if given is None:
            self._members[side], self._assigned = None, self._assigned - {side}
            return
        factors = arrays.as_table(given, name)
        check_factors(factors, name)
        if factors.shape[1] > MOST_FACTORS:
            raise ValueError(f"{name} must have at most {MOST_FACTORS:,} columns, not {factors.shape[1]:,}")
        factors = factors.astype(factors.dtype if factors.dtype.kind == "f" else np.float32)
        if members is not None and len(members) == len(factors):
            self._members[side] = Members(members.noun, members.ids.copy(), factors, members.counts, members.numbered)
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
            self._history = History.empty()
        else:
            rows = (pairs.whole(size if side == USERS else len(users)) for pairs in self._history)
            self._history = History._make(Pairs(where(own, (own.columns < size) | (side == USERS))) for own in rows)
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

    def _recalculated(self, side: int, ids: Any, ratings: Any) -> Singles:
        query = self._query(side, ids, f"{NOUNS[side]}id")
        factors = self._solved(side, self._given(side, query, ratings), self._settings())
        return factors[0] if query.single else factors

    def recalculate_user(self, userid: Any, user_items: Any) -> Singles:
        """Return the factors that `partial_fit_users` would store."""
        return self._recalculated(USERS, userid, user_items)

    def recalculate_item(self, itemid: Any, item_users: Any) -> Singles:
        """Return the factors that `partial_fit_items` would store."""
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
            What an earlier call for this user returned, to save work.
        N : int, default 10

        Returns
        -------
        score : float
            As `recommend` gives it with `recalculate_user`.
        contributions : list of (id, float)
            The `N` largest shares of the score.
        user_weights
        """
        size, items = positive_integer(N, "N"), self._side(ITEMS)
        user, item = self._query(USERS, userid, "userid"), items.known(itemid, "itemid")
        if not (user.single and item.single):
            raise TypeError("userid and itemid must be one id each")
        if arrays.is_sparse(user_items) and user_items.ndim == 2 and user_items.shape[0] != 1:
            row = user.ids[0] if self._side(USERS).numbered and user.ids.dtype == np.int64 else user.places[0]
            if not 0 <= row < user_items.shape[0]:
                raise ValueError(f"user_items has no row for the user {userid!r}")
            user_items = arrays.checked_sparse(user_items, "user_items").tocsr()[[row]]
        row = self._given(USERS, user, user_items)
        system = self._system(USERS, row)
        rated, confidence = items.singles[row.columns].astype(np.float64), system.scale * row.values.astype(np.float64)
        if user_weights is None:
            matrix = items.gram + system.ridge * np.eye(system.columns) + (rated.T * (np.abs(confidence) - 1)) @ rated
            user_weights = scipy.linalg.pinvh(matrix)
        elif np.shape(user_weights) != (system.columns,) * 2:
            raise ValueError("user_weights must be what an earlier call of explain returned")
        liked = confidence > 0
        shares = rated[liked] @ (user_weights @ items.singles[item.places[0]]) * confidence[liked]
        top = np.argsort(-shares, kind="stable")[:size]
        ids = items.ids[row.columns[liked][top]].tolist()
        return float(shares.sum()), list(zip(ids, shares[top].tolist(), strict=True)), user_weights
