"""`FactorizationMachine`: ratings, or yes and no, from any features (Rendle, ICDM 2010)."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, pairs
from coresift.data.archive import expect
from coresift.data.errors import InputError, Option
from coresift.data.labels import matched_by_index
from coresift.data.rating_columns import as_times
from coresift.data.rating_parts import row_of_each_entry
from coresift.data.ratings import Ratings, RatingsBase, as_ratings
from coresift.data.roles import Column
from coresift.dispatch.settings import Settings, flag, positive_integer, using
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host.scores import dots
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_scorer import BIAS, RatingScale
from coresift.recommend.factor_table import are_valid_factors
from coresift.recommend.fold_in import fold_in
from coresift.recommend.id_table import IdTable
from coresift.recommend.machine import gibbs, inputs
from coresift.recommend.machine.centred import SCALES, Logit, Probit, centre, expected_rows, scores_in_context
from coresift.recommend.machine.inputs import TIME, Described, Inputs, NewEvents
from coresift.recommend.machine.problem import (
    Parameters,
    Problem,
    Solution,
    distinct_contexts,
    field_name,
)
from coresift.recommend.model import as_weight
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_model import RatingModel, mean_and_deviation
from coresift.recommend.rating_rows import check_not_empty
from coresift.recommend.serving import PAIR_BYTES
from coresift.recommend.sides import ITEMS, NO_GRAM, USERS
from coresift.recommend.worker_history import history_of
from coresift.recommend.worker_matrix import range_of, scan

if TYPE_CHECKING:
    from distributed import Client

SOLVERS = ("gibbs", "sgd")
ROLES = ("user", "item", "value", "time")
BINARY_SOLVES = 12  # for a new row: each minimises a quadratic bound on its loss
NUMBERS_AT_ONCE = 2**16  # of the embeddings of contexts that are predicted together


class _Arrivals(NamedTuple):
    """What a call of `fit` or `update` brings beside its ratings."""

    described: tuple[Described | None, Described | None] = None, None
    events: NewEvents | None = None
    roles: Mapping[str, Any] = {}


def _are_binary(pieces: Any) -> bool:
    return all([np.isin(piece, (-1, 0, 1)).all() for piece in pieces])  # noqa: C419 (a scanner takes all pieces)


def _share_of_yes(pieces: Any) -> float:
    """By Laplace's rule, so that it is neither 0 nor 1."""
    yes, size = np.array([(np.count_nonzero(piece > 0), len(piece)) for piece in pieces]).sum(axis=0)
    return float((yes + 1) / (size + 2))


def _refuse_unless_binary(are_binary: bool) -> None:
    if not are_binary:
        raise InputError("with ", Option("binary", True), ", each value must be 1 for yes, or 0 or -1 for no")


class FactorizationMachine(RatingModel):
    """Predicts ratings, or yes and no, from the features of the user, the item and the context.

    Each feature has a weight and factors, and each pair of features adds the inner product of its factors. A user's
    features are the id, the rated items and any `user_features`; an item's are alike. They are stored once, and not
    for each rating.

    A column of numbers or dates is one standardised feature. One of text, truth values or a categorical type has a
    feature for each category, and so has one of lists, such as tags. Cells may be empty.

    Parameters
    ----------
    factors : int, default 16
        From 1 to 1,024. Gibbs sampling takes about the same time for any number up to the next multiple of 16.
    iterations : int, optional
        Sweeps or epochs. By default, 200 for ``"gibbs"`` and 30 for ``"sgd"``.
    solver : {"gibbs", "sgd"}, default "gibbs"
        Gibbs sampling needs no tuning and predicts best, but runs in one process with all ratings in memory.
        Stochastic gradient descent also runs from shards and on workers.
    random_state : int, numpy.random.Generator or None, default 0
    histories : bool, default True
        Whether a user's rated items are features, and with ``"gibbs"`` an item's raters too.
    context : sequence of str, optional
        The columns that describe each rating, such as the device. `fit` and `update` then take a frame. With
        `context` or `time_bins`, every row counts, also where a pair repeats, and all are held in memory.
    time_bins : int, optional
        Cut the ratings' times into so many periods with equally many ratings, and make those a column of the context.
    binary : bool, default False
        Whether values are 1 for yes, and 0 or −1 for no. Scores are then the probability of a yes.
    regularization, learning_rate : float, default 0.05 and 0.05
        Only ``"sgd"`` has them.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
        Those that have only features come last.
    intercept, user_biases, item_biases, user_factors, item_factors
        They add up to the prediction in the average context; for yes and no, to its probit or, with ``"sgd"``, its
        logit. All of an id's features are summed into them. ``"gibbs"`` has up to 8 sets of factors side by side.
    global_mean, rating_range
        As in `ExplicitALS`.
    losses : list of float
        The training loss for each rating, in each iteration. Sampling yes and no has none.

    Examples
    --------
    Nobody has rated the pie, but its kind tells.

    >>> import coresift as cs, pandas
    >>> stars = cs.Ratings.from_arrays([*range(9)] * 2, ["tea"] * 9 + ["jam"] * 9, [2] * 9 + [5] * 9)
    >>> kinds = pandas.DataFrame({"item": ["tea", "jam", "ale", "pie"], "kind": ["drink", "food", "drink", "food"]})
    >>> model = cs.FactorizationMachine(factors=2).fit(stars, item_features=kinds)
    >>> model.recommend(0)[0]
    array(['pie', 'ale'], dtype=object)
    """

    solver: str
    histories: bool
    context: Sequence[str] | None
    time_bins: int | None
    binary: bool
    regularization: float
    learning_rate: float

    _against_divergence = "lower", "learning_rate"
    _arrivals = _Arrivals()
    # A fit sets these, and `_scale`, whose mean is the intercept.
    _inputs: Inputs
    _parameters: Parameters
    _state: Parameters
    _ridges: list[list[float]]
    _mean: float

    def __init__(
        self,
        factors: int = 16,
        iterations: int | None = None,
        solver: str = "gibbs",
        random_state: Seed = 0,
        *,
        histories: bool = True,
        context: Sequence[str] | None = None,
        time_bins: int | None = None,
        binary: bool = False,
        regularization: float = 0.05,
        learning_rate: float = 0.05,
    ) -> None:
        super().__init__(
            factors=factors,
            iterations=iterations,
            solver=solver,
            random_state=random_state,
            histories=histories,
            context=context,
            time_bins=time_bins,
            binary=binary,
            regularization=regularization,
            learning_rate=learning_rate,
        )

    def _n_iterations(self) -> int:
        if self.iterations is None:
            return 200 if self.solver == "gibbs" else 30
        return positive_integer(self.iterations, "iterations")

    def _check_iterations(self) -> None:
        self._n_iterations()

    def _checked_iterations(self) -> int | None:
        return None if self.iterations is None else self._n_iterations()

    def _context_names(self) -> list[str]:
        names = [self.context] if isinstance(self.context, str) else () if self.context is None else self.context
        if not isinstance(names, Sequence | np.ndarray) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"context must be a list of the names of columns, not {type(self.context).__name__}")
        return list(dict.fromkeys(map(str, names)))

    def _checked_options(self) -> dict[str, Any]:
        names = self._context_names()
        return super()._checked_options() | {
            "solver": arrays.choice(self.solver, "solver", SOLVERS),
            "histories": flag(self.histories, "histories"),
            "context": self.context if self.context is None or isinstance(self.context, str) else names,
            "time_bins": None if self.time_bins is None else positive_integer(self.time_bins, "time_bins"),
            "binary": flag(self.binary, "binary"),
            "regularization": as_weight(self.regularization, "regularization"),
            "learning_rate": as_weight(self.learning_rate, "learning_rate", positive=True),
        }

    @property
    def intercept(self) -> float:
        return super().global_mean

    @property
    def global_mean(self) -> float:
        self._table(USERS)  # raises before a fit
        return self._mean

    def _receive(self, r: Any, features: Sequence[Any], allows_new: Sequence[Any], roles: Mapping[str, Any]) -> Any:
        """Read a call's arguments into `_arrivals`, and return its ratings."""
        users, items = (
            inputs.read_described(features[axis], axis, flag(allows_new[axis], name))
            for axis, name in [(USERS, "new_users"), (ITEMS, "new_items")]
        )
        events = None
        if names := self._context_names():
            events = inputs.read_events(r, pairs.rating_roles(*map(roles.get, ROLES)), names, bool(self.time_bins))
        elif frames.is_frame(r) or frames.is_dask_frame(r):
            r = Ratings.from_frame(r, **roles)
        if self.time_bins and not events:
            events = NewEvents.of_ratings(as_ratings(r, "r"))
        self._arrivals = _Arrivals((users, items), events, roles)
        return events.ratings if events else r

    def fit(  # type: ignore[override]
        self,
        r: Any,
        user_features: Any = None,
        item_features: Any = None,
        *,
        new_users: bool = False,
        new_items: bool = True,
        user: Column | None = None,
        item: Column | None = None,
        value: Column | Literal[False] | None = None,
        time: Column | Literal[False] | None = None,
        show_progress: bool | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Learn from ratings and features, and return the model. A fit that does not finish changes nothing.

        Parameters
        ----------
        r : Ratings, shards, a frame or a SciPy sparse matrix
        user_features, item_features : pandas, polars or Arrow table, optional
            A row for each of some users, or items. The ids are in a column with a usual name, such as ``user``,
            ``movieId`` or ``id``, or in a pandas index. All other columns are features.
        new_users, new_items : bool, default False and True
            Whether the features may name ids that `r` lacks. Those are then scored by their features alone.
        user, item, value, time : optional
            The columns of a frame `r`, as in `Ratings.from_frame`. They hold for `update` too.
        show_progress, device, client : optional
            As in `coresift.config`, for this call.
        """
        chosen = pairs.rating_roles(user, item, value, time)
        roles = {role: column for role, column in chosen.items() if column is not None}
        if roles and not (frames.is_frame(r) or frames.is_dask_frame(r)):
            raise TypeError(f"{next(iter(roles))} names a column, so r must be a frame, not {type(r).__name__}")
        draft = copy.copy(self)
        with using(self._begin_fit(show_progress, device, client)):
            ratings = draft._receive(r, (user_features, item_features), (new_users, new_items), roles)
            super(FactorizationMachine, draft).fit(ratings)
        self.__dict__ = vars(draft)
        return self

    def update(  # type: ignore[override]
        self,
        new_ratings: Any,
        user_features: Any = None,
        item_features: Any = None,
        *,
        new_users: bool = False,
        new_items: bool = True,
        show_progress: bool | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Learn from new ratings and all earlier ones, going on from the last fit, and return the model.

        Features are needed only for new ids and for those that have changed, with the columns of the fit. The
        arguments are as in `fit`. All ratings must fit in memory together. An update that fails changes nothing.
        """
        settings = self._begin_fit(show_progress, device, client)
        self._table(USERS)  # raises before a fit
        if {*self._context_names(), *[TIME] * bool(self.time_bins)} != set(self._inputs.context_names):
            raise InputError(Option("context"), " or ", Option("time_bins"), " has changed; fit the model again")
        draft = copy.copy(self)
        with using(settings):
            features, allows_new = (user_features, item_features), (new_users, new_items)
            ratings = draft._receive(new_ratings, features, allows_new, self._inputs.roles)
            super(FactorizationMachine, draft).update(ratings)
        if any(vars(draft).pop("_arrivals", _Arrivals()).described):
            raise ValueError("new_ratings has no ratings, and an update takes features only together with some")
        self.__dict__ = vars(draft)
        return self

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        self._learn(ratings, Inputs(), {}, settings)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """If `factors` has changed since the fit, there is nothing to go on from."""
        start = {name: own for name, own in self._state.items() if own.shape[1] == self.factors + 1}
        self._learn(ratings, self._inputs, start, settings)

    def _learn(self, ratings: RatingsBase, earlier: Inputs, start: Parameters, settings: Settings) -> None:
        arrivals = vars(self).pop("_arrivals", _Arrivals())
        (user_ids, users), (item_ids, items) = (
            inputs.describe(ids, ratings._numbered, earlier.features[axis], arrivals.described[axis], axis)
            for axis, ids in [(USERS, ratings.user_ids), (ITEMS, ratings.item_ids)]
        )
        events = earlier.events
        if arrivals.events:
            events = arrivals.events.after(events, (user_ids, item_ids), self.time_bins or 0)
        known = Inputs((users, items), events, arrivals.roles)
        ratings = as_ratings(ratings, "r")
        problem = self._pose(ratings._sides(adding=False), (len(user_ids), len(item_ids)), known, start)
        solution = gibbs.solve(problem, settings)
        with_described = copy.copy(ratings)
        with_described._user_ids, with_described._item_ids = user_ids, item_ids
        self._adopt_solution(with_described, problem, solution)
        self._inputs = known._replace(events=problem.events)

    def _pose(self, rows: tuple[CSR, CSR], sizes: tuple[int, int], known: Inputs, start: Parameters) -> Problem:
        check_not_empty(rows[USERS], 0)
        events = known.events and known.events.agreeing_with(rows[USERS])
        cases = rows[USERS]._replace(values=events.values) if events else rows[USERS]
        if self.binary:
            _refuse_unless_binary(scan(cases, _are_binary))
            mean, deviation = scan(cases, _share_of_yes), 1.0
            intercept = self._link().score_of(mean)
        else:
            (mean, deviation), intercept = scan(cases, mean_and_deviation), 0.0
        return Problem(
            rows,
            sizes,
            known.features,
            events,
            distinct_contexts(events),
            RatingScale(mean, deviation, *((0.0, 1.0) if self.binary else range_of(cases))),
            intercept,
            bool(self.binary),
            bool(self.histories),
            int(self.factors),
            self._n_iterations(),
            int(self._generator().integers(2**63)),
            start,
        )

    def _link(self) -> type[Probit] | type[Logit]:
        return Probit if self.solver == "gibbs" else Logit

    def _adopt_solution(self, ratings: RatingsBase, problem: Problem, solution: Solution) -> None:
        centred, scale = centre(problem, solution), problem.scale
        users, items = (
            rows._replace(offsets=np.pad(rows.offsets, (0, size - rows.n), "edge"))
            for rows, size in zip(problem.rows, problem.sizes, strict=True)
        )
        self._adopt_factors(ratings, (users, items), centred.rows, history_of(problem.rows[USERS]))
        if problem.binary:
            self._scale = self._link()(centred.offset, *scale[1:])
        else:
            self._scale = scale._replace(mean=scale.mean + centred.offset * scale.deviation)
        self._mean, self._parameters = scale.mean, centred.parameters
        self._ridges, self._state, self.losses = solution.ridges, solution.state, solution.losses

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        """They are for a row's difference from its `expected_rows`, and take the errors of those as their values."""
        curvature = 1.0
        if isinstance(self._scale, Probit | Logit):
            _refuse_unless_binary(_are_binary([ratings.values]))
            curvature = self._scale.curvature
        self._check_in_range(ratings)
        ridge, bias_ridge, per_entry = (own / curvature for own in self._ridges[axis])
        columns = self._table(1 - axis).width
        pinned, bias = columns + BIAS[1 - axis], columns + BIAS[axis]
        return NormalEquations(columns, False, 0, 0.0, 1.0, ridge, per_entry, pinned, bias, bias_ridge)

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """A row is solved from its history and its ratings. Its own columns of features play no part."""
        equations, other, scale = self._equations_for(axis, ratings), self._table(1 - axis).float32, self._scale
        settings.require(16 * other.shape[1] * ratings.n + 64 * len(ratings.columns), f"solving {ratings.n:,} rows")
        rows = expected = expected_rows(ratings, self._parameters, axis, other.shape[1])
        owners, columns = row_of_each_entry(ratings.offsets).astype(np.int64), ratings.columns.astype(np.int64)
        expected_scores = dots(expected, owners, other, columns)
        for _ in range(BINARY_SOLVES if isinstance(scale, Probit | Logit) else 1):
            if isinstance(scale, Probit | Logit):
                signs, scores = np.where(ratings.values > 0, 1, -1), dots(rows, owners, other, columns)
                targets = scores + signs * scale.slope(signs * (scores + scale.mean)) / scale.curvature
            else:
                targets = (ratings.values - np.float64(scale.mean)) / scale.deviation
            errors = targets - expected_scores + other[columns, BIAS[1 - axis]]  # the solver subtracts that bias itself
            solved = fold_in(ratings._replace(values=errors.astype(np.float32)), equations, NO_GRAM, other, settings)
            rows = expected + solved
            rows[:, equations.pinned] = 1
        return rows

    def _given_context(self, context: Any, times: Any) -> dict[str, Any]:
        """Return the arguments of `predict` by the names of their columns."""
        names = self._inputs.context_names
        given = {} if context is None else inputs.context_columns(context, [name for name in names if name != TIME])
        if times is not None and TIME not in names:
            raise InputError("times needs a model that was fitted with ", Option("time_bins"))
        return given if times is None else given | {TIME: times}

    def predict(self, users: Any, items: Any, context: Any = None, times: Any = None) -> Any:
        """Return each pair's rating, or its probability of a yes. A single value is paired with all the others.

        Parameters
        ----------
        users, items : id, or sequence of ids
            An unknown one is like one without ratings and features.
        context : frame, or mapping from a column's name to its values, optional
            A column that is left out has its average effect, as all have in `recommend` and `coresift.evaluate`.
        times : number or date, or sequence of them, optional
            For a model with `time_bins`. A time after the fit's is in its last period.
        """
        if context is None and times is None:
            return super().predict(users, items)
        settings = self._begin_call()
        tables = self._table(USERS), self._table(ITEMS)
        given = self._given_context(context, times)
        named = {f"column {name!r}": values for name, values in given.items()}
        users, items, *columns = matched_by_index("rating", users=users, items=items, **named)
        asked = tables[USERS].look_up(users, "users"), tables[ITEMS].look_up(items, "items")
        lengths = {name: len(own.ids) for name, own in zip(["users", "items"], asked, strict=True) if not own.single}
        lengths |= {name: len(own) for name, own in zip(named, columns, strict=True) if not inputs.is_single(own)}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the arguments must be equally long, but their lengths are {lengths}")
        count = max(lengths.values(), default=1)
        settings.require((PAIR_BYTES + inputs.CELL_BYTES * len(given)) * count, f"predicting {count:,} ratings")
        encoded = self._encoded_context(dict(zip(given, columns, strict=True)), count)
        factors, indices = [table.float32 for table in tables], [np.broadcast_to(own.indices, count) for own in asked]
        scores, at_once = np.empty(count), NUMBERS_AT_ONCE // tables[USERS].width
        for first in range(0, count, at_once):
            last = min(first + at_once, count)
            rows = {name: own.run(first, last) for name, own in encoded.items()}
            scores[first:last] = scores_in_context(
                factors, [own[first:last] for own in indices], rows, self._parameters
            )
        predicted = self._scale.to_ratings(scores)
        return predicted if lengths else float(predicted[0])

    def _encoded_context(self, given: Mapping[str, Any], count: int) -> dict[str, CSR]:
        """Return `count` rows of features for the field of each `given` column."""
        assert self._inputs.events
        encoded = {}
        for column in self._inputs.events.contexts.columns:
            if column.name in given:
                values, is_single = given[column.name], inputs.is_single(given[column.name])
                values = (np.ravel(values) if hasattr(values, "ndim") else [values]) if is_single else values
                is_time = column.name == TIME
                cells = (
                    inputs.time_cells(as_times(values, len(values)))
                    if is_time
                    else inputs.as_cells(values, column.name)
                )
                rows = np.zeros(count, np.int64) if is_single else np.arange(count)
                encoded[field_name("context", column.name)] = sorts.take_rows(column.encode(cells), rows)
        return encoded

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, learned = super()._learned()
        input_fields, input_arrays = self._inputs.packed()
        fields |= input_fields | {"link": type(self._scale).__name__, "mean": self._mean, "ridges": self._ridges}
        for group, parameters in [("parameters", self._parameters), ("state", self._state)]:
            fields[group] = list(parameters)
            learned |= {f"{group}_{number}": own for number, own in enumerate(parameters.values())}
        return fields, learned | input_arrays

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        self._scale, self._mean = SCALES[header["link"]](*self._scale), float(header["mean"])
        self._ridges = np.array(header["ridges"], np.float64).reshape(2, 3).tolist()
        self._inputs = Inputs.unpacked(header, archive, list(map(len, tables)))
        self._parameters, self._state = (
            {str(name): archive[f"{group}_{number}"] for number, name in enumerate(header[group])}
            for group in ("parameters", "state")
        )
        for own in [*self._parameters.values(), *self._state.values()]:
            expect(own.dtype == np.float32 and own.ndim == 2 and are_valid_factors(own))
        expect(all(own.shape[1] == self._table(USERS).width - 1 for own in self._parameters.values()))
        for column in self._inputs.events.contexts.columns if self._inputs.events else ():
            expect(len(self._parameters[field_name("context", column.name)]) == column.size + 1)
