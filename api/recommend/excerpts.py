"""Serves many users on the workers. Each worker gets an *excerpt* of the model: all items, and some of the users.

An excerpt is a model of the same class, so a task calls on it what the client would call on the whole. What its users
have rated joins it on the worker, and does not pass through the client if the workers have it.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.rating_parts import sent, task_settings
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.types import I64Array
from coresift.recommend.factor_table import FactorTable
from coresift.recommend.fitted import FittedModel
from coresift.recommend.history import History
from coresift.recommend.ranking import seconds_per_query
from coresift.recommend.sides import ITEMS, USERS

USER_WORK = 100  # ranking the items for a user costs about as much as so many of their ratings, or more


def serving_executor(
    model: FittedModel, n_users: int, settings: Settings
) -> contextlib.AbstractContextManager[Executor]:
    items = model._table(ITEMS).float32
    return dispatch.executor(settings, n_users * seconds_per_query(*items.shape), 2 * items.nbytes, ("als",))


def _run_task(
    part: list[Any], executor: SerialExecutor, task: Callable[..., Any], items: FittedModel, **shared: Any
) -> Any:
    (table, users), history, own = part
    model = copy.copy(items)
    model._tables = [table, items._table(ITEMS)]
    model._history = history or History()
    with task_settings(executor):
        return task(model, users, own, executor, **shared)


def map_excerpts(
    executor: Executor,
    task: Callable[..., Any],
    model: FittedModel,
    users: I64Array,
    bounds: I64Array,
    parts: Sequence[Any],
    with_history: bool = True,
    **shared: Any,
) -> Partitions:
    """Return ``task(excerpt, its_users, part, executor, **shared)`` for each interval of `users`, and each of `parts`.

    `users` are indices in the model, and `its_users` in the excerpt. In both, an unknown user is −1.
    """
    table = model._table(USERS)

    def of_users(first: int, last: int) -> tuple[FactorTable, I64Array]:
        some, positions = users[first:last], np.arange(last - first)
        excerpt = FactorTable(table.noun, positions, table.float32_rows(some), table.counts[some], numbered=True)
        return excerpt, np.where(some < 0, -1, positions)

    tables = sent(executor, (Recipe(of_users, *run) for run in itertools.pairwise(bounds)))
    histories = model._history.excerpts(executor, users, bounds) if with_history else [None] * len(tables)
    joined = [Recipe(listed, *each) for each in zip(tables, histories, parts, strict=True)]
    items = executor.broadcast(model._without_users())
    return executor.map(_run_task, joined, all_threads=True, task=task, items=items, **shared)
