"""Serves many users on the workers. Each worker gets an *excerpt* of the scorer: all items, and some of the users.

A task calls on its excerpt what the client would call on the whole. What its users have rated joins it on the worker,
and does not pass through the client if the workers have it.
"""

import contextlib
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
from coresift.recommend.history import History
from coresift.recommend.scorer import Scorer

USER_WORK = 100  # ranking the items for a user costs about as much as so many of their ratings, or more


def serving_executor(
    scorer: Scorer[Any], n_users: int, settings: Settings
) -> contextlib.AbstractContextManager[Executor]:
    seconds, nbytes = scorer.cost()
    return dispatch.executor(settings, n_users * seconds, nbytes, (scorer.family,))


def _run_task(
    part: list[Any], executor: SerialExecutor, task: Callable[..., Any], items: Scorer[Any], **shared: Any
) -> Any:
    (taken, users), history, own = part
    with task_settings(executor):
        return task(items.with_users(taken, history or History()), users, own, executor, **shared)


def map_excerpts(
    executor: Executor,
    task: Callable[..., Any],
    scorer: Scorer[Any],
    users: I64Array,
    bounds: I64Array,
    parts: Sequence[Any],
    with_history: bool = True,
    **shared: Any,
) -> Partitions:
    """Return ``task(excerpt, its_users, part, executor, **shared)`` for each interval of `users`, and each of `parts`.

    `users` are indices in the model, and `its_users` in the excerpt. In both, an unknown user is −1.
    """

    def of_users(first: int, last: int) -> tuple[Any, I64Array]:
        some = users[first:last]
        return scorer.take_users(some), np.where(some < 0, -1, np.arange(len(some)))

    taken = sent(executor, (Recipe(of_users, *run) for run in itertools.pairwise(bounds)))
    histories: Sequence[Any] = [None] * len(taken)
    if with_history or scorer.reads_ratings:
        histories = scorer.history.excerpts(executor, users, bounds, values=scorer.reads_ratings)
    joined = [Recipe(listed, *each) for each in zip(taken, histories, parts, strict=True)]
    items = executor.broadcast(scorer.without_users())
    return executor.map(_run_task, joined, all_threads=True, task=task, items=items, **shared)
