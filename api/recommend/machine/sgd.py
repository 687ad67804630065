"""Stochastic gradient descent on a factorization machine, by the loop and the schedule of all models that use SGD.

A user's id has the user's own weights, and every other feature has shared ones. So a rank needs only its own users'
ratings, and those may be in shards or on the workers. An item's raters are no features here: they are on all ranks.

All shared weights step at one rate. A field is slowed by a *pace* below 1: its values are multiplied by that during the
fit, and its parameters afterwards.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings
from coresift.kernels import fm
from coresift.kernels.fm.host import descent_seconds
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.recommend.machine.problem import (
    HISTORY_FIELDS,
    ID_FIELDS,
    Field,
    Problem,
    Solution,
    Task,
    are_numbers,
    as_scipy,
    bounds_of,
    by_field,
    embed,
    pose,
    side_by_side,
    write_start,
)
from coresift.recommend.rating_rows import empty_rows, stack_rows
from coresift.recommend.sgd_training import Descent, Fit, Size, opened, require_memory, train, whole_lines
from coresift.recommend.shared_weights import MIN_SUM_RANGE
from coresift.recommend.sides import ITEMS, USERS

# These were chosen on validation splits of real ratings.
PRIOR_COUNT = 100.0  # a feature's factors bear the penalty of so many ratings more than it has
HISTORY_PRIOR_COUNT = 1000.0  # otherwise a rare item's feature would only learn its few users by heart
WEIGHT_RIDGE = 2.0
USER_WEIGHT_RATE, SHARED_WEIGHT_RATE = 0.25, 2.0  # times the learning rate
HISTORY_PACE = 0.15  # the steps of all a user's items add up
COLUMN_PACE = 0.6  # where a rating has one feature from columns. The steps of several add up too
START_LENGTH = 0.3  # of the random first factors of an item's features
MAX_GRADIENT = 1.0  # errors are standardised, and mostly cancel
MAX_LOSS = 50.0  # a hundred times that of predicting the mean
POWER_STEPS = 4  # an eigenvalue matters only if it stands out

ENTRY_BYTES = 48  # for a feature of a row: in its field, among all rows, and in temporary copies
EVENT_BYTES = 96  # for a rating with a context, likewise
ID_BYTES = 96  # for a row or a feature, beside its factors


class _Design(NamedTuple):
    """The shared features, and the ratings as the kernel reads them."""

    fields: list[Field]
    features: CSR
    """Of the unknown user and the users, of the unknown item and the items, and of the contexts."""
    pairs: U32Array
    """As in `fm.Objective`, which lacks the first of those rows."""
    by_user: CSR
    row_counts: I64Array
    """How many ratings each row of `features` has."""


def _design(problem: Problem) -> _Design:
    by_user, by_item = problem.rows
    (n_users, n_items), (context_fields, contexts) = problem.sizes, problem.contexts
    history = Field(HISTORY_FIELDS[USERS], n_items, empty_rows(n_users + 1))  # the kernel finds it in the ratings
    blocks = [[history] * problem.options.histories + problem.own_fields(USERS)[1:], problem.own_fields(ITEMS)]
    blocks.append(context_fields)
    sizes = n_users + 1, n_items + 1, int(contexts.max(initial=0)) + 1
    firsts = np.cumsum([0, *(bounds_of(block)[-1] for block in blocks)])
    features = stack_rows(list(map(side_by_side, blocks, sizes, firsts)))
    if events := problem.events:
        offsets = sorts.offsets_of(events.users, by_user.n)
        items, values, contexts = (sorts.group_by_key(events.users, offsets, own) for own in (*events[1:3], contexts))
        by_user = CSR(offsets, np.arange(len(items), dtype=np.uint32), values)
        item_counts, context_counts = np.bincount(items), np.bincount(contexts)
    else:
        items, contexts = np.arange(by_item.n), np.zeros(by_item.n, np.int64)
        item_counts, context_counts = by_item.counts, np.array([problem.n_cases])
    pairs = np.column_stack([items + sizes[USERS], contexts + sizes[USERS] + n_items]).astype(np.uint32)
    user_counts = np.pad(by_user.counts, (1, n_users - by_user.n))
    row_counts = np.concatenate([user_counts, np.pad(item_counts, (1, n_items - len(item_counts))), context_counts])
    return _Design([field for block in blocks for field in block], features, pairs, by_user, row_counts)


def _by_feature(design: _Design, for_history: float, for_ids: float, for_columns: float) -> F32Array:
    special = {HISTORY_FIELDS[USERS]: for_history, ID_FIELDS[ITEMS]: for_ids}
    values = np.array([special.get(field.name, for_columns) for field in design.fields], np.float32)
    return np.repeat(values, [field.size for field in design.fields])


def _uses(problem: Problem, design: _Design) -> F64Array:
    """Return the sum of each feature's values, in size, over all ratings. A history's counts its item's ratings."""
    features, (n_users, n_items) = design.features, problem.sizes
    sizes = np.abs(features.values) * np.repeat(design.row_counts, features.counts)
    uses = np.bincount(features.columns, sizes, bounds_of(design.fields)[-1])
    if problem.options.histories:
        uses[:n_items] = design.row_counts[n_users + 2 :][:n_items]
    return np.asarray(uses, np.float64)


def _alike_columns(problem: Problem, design: _Design, chosen: NDArray[np.bool_]) -> float:
    """Return how many of the `chosen` features move as one: the top eigenvalue of their mean x xᵀ, within a block."""
    matrix, shares = as_scipy(design.features, len(chosen)), (design.row_counts / problem.n_cases).astype(np.float32)
    vector, length = chosen * np.random.default_rng(0).random(len(chosen), np.float32), 0.0
    for _ in range(POWER_STEPS * bool(chosen.any())):
        vector = chosen * (matrix.T @ (shares * (matrix @ vector)))
        length = float(np.sum(vector**2)) ** 0.5
        vector /= length or 1
    return length


def _paces(problem: Problem, design: _Design, uses: F64Array) -> F32Array:
    """The steps of n columns add up to √n if they are unrelated. Those of numbers add up to n if they are alike."""
    is_number = are_numbers(design.fields)
    is_category = (_by_feature(design, 0, 0, 1) > 0) & ~is_number
    category_steps, number_steps = ((uses[own].sum() / problem.n_cases) ** 0.5 for own in (is_category, is_number))
    number_steps = max(number_steps, _alike_columns(problem, design, is_number))
    paces = _by_feature(design, HISTORY_PACE, 1, COLUMN_PACE / max(category_steps, 1))
    paces[is_number] = COLUMN_PACE / max(category_steps, number_steps, 1)
    return paces


def _descent(problem: Problem, design: _Design, paces: F32Array, damping: F64Array) -> Descent:
    options, scale = problem.options, problem.scale
    columns = np.arange(whole_lines(options.factors + 1))
    masks = np.array([columns < options.factors, columns == options.factors], np.float32)
    features = design.features.run(1, design.features.n)
    beside_users = slice(problem.sizes[USERS] + 1, None)
    per_entry = (design.row_counts * design.features.counts)[beside_users].sum() / problem.n_cases + options.histories
    objective = fm.Objective(
        features._replace(values=features.values * paces[features.columns]),
        design.pairs,
        damping.astype(np.float32),
        masks,
        options.factors,
        history_value=HISTORY_PACE * options.histories,
        history_offset=-(problem.sizes[USERS] + 1),
        shift=0.0 if options.binary else scale.mean,
        scale=1 / scale.deviation,
        intercept=problem.intercept,
        binary=options.binary,
        features_per_entry=float(per_entry),
    )
    penalty = options.regularization
    users = np.array([[penalty * PRIOR_COUNT, WEIGHT_RIDGE], [penalty, 0], [1, USER_WEIGHT_RATE]]) @ masks
    shared = np.array([[0, WEIGHT_RIDGE], [penalty, 0], [1, SHARED_WEIGHT_RATE]]) @ masks  # `counts` has the prior
    return Descent(objective, users, shared, options.learning_rate, MAX_GRADIENT, MAX_LOSS)


def _start(problem: Problem, design: _Design, paces: F32Array, uses: F64Array, width: int) -> Fit:
    """The users step first, so only the items need random factors."""
    factors, (n_users, n_items) = problem.options.factors, problem.sizes
    shared, users = np.zeros((len(paces), width), np.float32), np.zeros((design.by_user.n, 2 * width), np.float32)
    rng = np.random.default_rng([problem.options.seed, 1])
    of_items = np.unique(design.features.run(n_users + 1, n_users + n_items + 2).columns)
    shared[of_items, :factors] = rng.standard_normal((len(of_items), factors), np.float32)
    shared *= paces[:, None] * np.float32(START_LENGTH / factors**0.5)
    write_start(shared[:, : factors + 1], design.fields, problem.start)
    shared *= ((uses > 0) / paces)[:, None]
    if (own := problem.start.get(ID_FIELDS[USERS])) is not None:
        users[: len(own) - 1, : factors + 1] = own[1 : len(users) + 1]
    return Fit(users, shared, [])


def _solution(problem: Problem, design: _Design, fit: Fit, paces: F32Array) -> Solution:
    options, (n_users, n_items) = problem.options, problem.sizes
    columns, rated = options.factors + 1, slice(1, len(fit.users) + 1)
    shared = fit.items[:, :columns] * paces[:, None]
    users, items = np.split(embed(design.features.run(0, n_users + n_items + 2), shared), [n_users + 1])
    own = np.zeros_like(users)
    own[rated], users[rated] = (half[:, :columns] for half in np.hsplit(fit.users, 2))  # only these have the histories
    users[:, -1] += np.einsum("ij,ij->i", users[:, :-1], own[:, :-1])
    users += own
    parameters = by_field(shared, design.fields)
    ridges = [options.regularization * PRIOR_COUNT, WEIGHT_RIDGE, options.regularization]
    losses = fit.losses if options.binary else [2 * loss for loss in fit.losses]
    return Solution((users, items), parameters, [ridges] * 2, parameters | {ID_FIELDS[USERS]: own}, losses)


def _size(ratings: RatingsBase, task: Task) -> Size:
    options, (n_users, n_items) = task.options, task.sizes
    n_events = len(task.inputs.events.values) if task.inputs.events else 0
    n_shared, width = n_items * (1 + options.histories) + task.n_features, whole_lines(options.factors + 1)
    per_entry = 1 + options.histories + task.inputs.features[ITEMS].n_entries / n_items + len(task.inputs.context_names)
    seconds = options.iterations * max(ratings.n_ratings, n_events) * descent_seconds(per_entry, width)
    others = ENTRY_BYTES * (task.n_entries + n_items) + EVENT_BYTES * n_events + ID_BYTES * (n_users + n_shared)
    return Size(seconds, 8 * width * n_users, 4 * width * n_shared, others, can_spill=False)


def solve(ratings: RatingsBase, task: Task, settings: Settings) -> tuple[Problem, Solution]:
    """Descend wherever the ratings are. If there are events, they are in memory."""
    options, size = task.options, _size(ratings, task)
    require_memory(ratings, size, options.factors, settings)
    with opened(ratings, False, size, ("sgd", "fm"), settings) as (executor, rows):
        problem = pose(rows, task)
        design = _design(problem)
        uses = _uses(problem, design)
        paces = _paces(problem, design, uses)
        damping = MIN_SUM_RANGE / np.maximum(uses, MIN_SUM_RANGE)
        counts = (uses + _by_feature(design, HISTORY_PRIOR_COUNT, PRIOR_COUNT, PRIOR_COUNT)) * damping * paces**2
        descent = _descent(problem, design, paces, damping)
        start = _start(problem, design, paces, uses, descent.width)
        fit = train(executor, design.by_user, counts, descent, start, options.iterations, options.seed)
    fit.refuse_if_diverged(options.learning_rate)
    return problem, _solution(problem, design, fit, paces)
