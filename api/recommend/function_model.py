"""A user's own scoring function in the form of a model, so that `evaluate` judges it as it does ours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data import arrays
from coresift.data.labels import aligned, is_labelled
from coresift.dispatch.settings import Settings
from coresift.kernels.hardware import Cpu
from coresift.kernels.rankings import decode_keys
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.dense_rows import best_of_rows
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.popular import PopularItems, PopularScorer
from coresift.recommend.scorer import Lists, Mask, Scorer, Users
from coresift.recommend.sides import ITEMS, USERS

ScoreFunction = Callable[[NDArray[Any]], Any]
"""Takes the ids of some users, and returns a row for each, with a score for each item."""

RESULT = "m(users)"


class _FunctionScorer(PopularScorer):
    """The function is asked about every user and item of the training ratings, also those without any."""

    def __init__(self, tables: Sequence[IdTable | None], history: History, function: ScoreFunction) -> None:
        super().__init__(tables, history)
        self._function = function

    def is_warm(self, users: I64Array) -> Mask:
        return users >= 0

    def informative(self, axis: int) -> Mask:
        return np.ones(len(self.table(axis)), np.bool_)

    def _scores(self, users: I64Array) -> F32Array:
        user_ids, item_ids = self.table(USERS).ids[users], self.table(ITEMS).ids
        result = self._function(user_ids.copy())
        if is_labelled(result) and getattr(result, "ndim", 1) == 2:
            result = aligned(aligned(result, user_ids, RESULT, "user").T, item_ids, RESULT, "item").T
        result = arrays.as_table(result, RESULT)
        if result.shape != (shape := (len(user_ids), len(item_ids))):
            raise ValueError(
                f"{RESULT} must have the shape {shape}, not {result.shape}: a row for each user that it is given, "
                "and a column for each of train.item_ids"
            )
        with np.errstate(over="ignore"):
            scores = np.array(result, np.float32, order="C")
        if not scores.max() < np.inf:
            raise ValueError(f"{RESULT} holds NaN, or a score too large for float32; give -inf to leave an item out")
        return scores

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        def score(first: int, last: int) -> F32Array:
            return self._scores(users.indices[first:last])

        allowed = np.zeros(len(self.table(ITEMS)), np.bool_)
        allowed[candidates] = True
        seen = users.seen(np.arange(len(users.rows)))
        with dispatch.host_threads(settings) as threads:
            return decode_keys(best_of_rows(score, allowed, seen, size, Cpu(settings.memory_limit), threads))


class FunctionModel(PopularItems):
    """Its fit only takes note of the ids, of what each user has seen, and of the popular items for unknown users."""

    def __init__(self, function: ScoreFunction) -> None:
        super().__init__()
        self._function = function

    def _scorer(self) -> Scorer[Any]:
        return _FunctionScorer(self._tables, self._history, self._function)
