"""`FactorizationMachine`: ratings, or yes and no, from any features (Rendle, ICDM 2010)."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, pairs
from coresift.data.errors import InputError, Option
from coresift.data.ratings import RatingsBase
from coresift.data.roles import Column
from coresift.dispatch.settings import Settings, flag, positive_integer, using
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.factor_model import Seed
from coresift.recommend.id_table import IdTable
from coresift.recommend.machine import gibbs, inputs, new_rows, sgd
from coresift.recommend.machine.centred import centre
from coresift.recommend.machine.context import context_names, given_columns, score_pairs
from coresift.recommend.machine.inputs import TIME, Arrivals, Inputs
from coresift.recommend.machine.learned import Learned
from coresift.recommend.machine.links import LINKS, SCALES
from coresift.recommend.machine.problem import Options, Parameters, Problem, Solution, Task
from coresift.recommend.model import as_weight
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_model import RatingModel
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.worker_history import history_of

if TYPE_CHECKING:
    from distributed import Client

SOLVERS = {"gibbs": gibbs.solve, "sgd": sgd.solve}


class FactorizationMachine(RatingModel):
    """Predicts ratings, or yes and no, from the features of the user, the item and the context.

    Each feature has a weight and factors, and each pair of features adds the inner product of its factors. A user's
    features are the id, the rated items and any `user_features`; an item's are alike. They are stored once, and not
    for each rating.

    A column of numbers or times is one standardised feature. One of text, truth values or a categorical type has a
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
    regularization, learning_rate : float, default 0.05 and 0.15
        Only ``"sgd"`` has them.
    ranking : {"choice", "rating"}, optional
        As in `ExplicitALS`. By default, ``"rating"`` if `binary`. Nobody has chosen an item that has only features, so
        under ``"choice"`` it is far down the lists.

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
    >>> model = cs.FactorizationMachine(factors=2, ranking="rating").fit(stars, item_features=kinds)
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
    _arrivals = Arrivals()
    _machine: Learned
    """A fit sets it, and `_scale`."""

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
        learning_rate: float = 0.15,
        ranking: str | None = None,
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
            ranking=ranking,
        )

    def _checked_ranking(self) -> str | None:
        return None if self.ranking is None else super()._checked_ranking()

    def _ranks_by_choice(self) -> bool:
        """What was answered with yes or no was shown to a user, and not chosen."""
        return not self.binary if self.ranking is None else super()._ranks_by_choice()

    def _n_iterations(self) -> int:
        if self.iterations is None:
            return 200 if self.solver == "gibbs" else 30
        return positive_integer(self.iterations, "iterations")

    def _check_iterations(self) -> None:
        self._n_iterations()

    def _checked_iterations(self) -> int | None:
        return None if self.iterations is None else self._n_iterations()

    def _checked_options(self) -> dict[str, Any]:
        names = context_names(self.context)
        return super()._checked_options() | {
            "solver": arrays.choice(self.solver, "solver", tuple(SOLVERS)),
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
        return self._machine.mean

    def _receive(self, r: Any, features: Sequence[Any], allows_new: Sequence[Any], roles: Mapping[str, Any]) -> Any:
        """Read a call's arguments into `_arrivals`, and return its ratings."""
        users, items = (
            inputs.read_described(features[axis], axis, flag(allows_new[axis], name))
            for axis, name in [(USERS, "new_users"), (ITEMS, "new_items")]
        )
        ratings, events = inputs.read_ratings(r, roles, context_names(self.context), bool(self.time_bins))
        self._arrivals = Arrivals((users, items), events, roles)
        return ratings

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
        if {*context_names(self.context), *[TIME] * bool(self.time_bins)} != set(self._machine.inputs.context_names):
            raise InputError(Option("context"), " or ", Option("time_bins"), " has changed; fit the model again")
        draft = copy.copy(self)
        with using(settings):
            features, allows_new = (user_features, item_features), (new_users, new_items)
            ratings = draft._receive(new_ratings, features, allows_new, self._machine.inputs.roles)
            super(FactorizationMachine, draft).update(ratings)
        if any(vars(draft).pop("_arrivals", Arrivals()).described):
            raise ValueError("new_ratings has no ratings, and an update takes features only together with some")
        self.__dict__ = vars(draft)
        return self

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        self._learn(ratings, Inputs(), {}, settings)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """If `factors` has changed since the fit, there is nothing to go on from."""
        start = {name: own for name, own in self._machine.state.items() if own.shape[1] == self.factors + 1}
        self._learn(ratings, self._machine.inputs, start, settings)

    def _options(self) -> Options:
        drawn = {"iterations": self._n_iterations(), "seed": int(self._generator().integers(2**63))}
        options: dict[str, Any] = self._checked_options() | drawn
        return Options(*(options[name] for name in Options._fields))

    def _learn(self, ratings: RatingsBase, earlier: Inputs, start: Parameters, settings: Settings) -> None:
        arrivals = vars(self).pop("_arrivals", Arrivals())
        known, (user_ids, item_ids) = earlier.joined_by(arrivals, ratings, self.time_bins or 0)
        task = Task(known, (len(user_ids), len(item_ids)), self._options(), start)
        problem, solution = SOLVERS[self.solver](ratings, task, settings)
        with_described = copy.copy(ratings)
        with_described._user_ids, with_described._item_ids = user_ids, item_ids
        self._adopt_solution(with_described, known, problem, solution)

    def _adopt_solution(self, ratings: RatingsBase, known: Inputs, problem: Problem, solution: Solution) -> None:
        centred, scale = centre(problem, solution), problem.scale
        users, items = (
            rows._replace(offsets=np.pad(rows.offsets, (0, size - rows.n), "edge"))
            for rows, size in zip(problem.rows, problem.sizes, strict=True)
        )
        self._adopt_factors(ratings, (users, items), centred.rows, history_of(problem.rows[USERS]))
        if self.binary:
            self._scale = LINKS[self.solver](centred.offset, *scale[1:])
        else:
            self._scale = scale._replace(mean=scale.mean + centred.offset * scale.deviation)
        kept = known._replace(events=problem.events)
        self._machine = Learned(kept, centred.parameters, solution.state, solution.ridges, scale.mean)
        self.losses = solution.losses

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        equations = new_rows.equations(ratings, self._scale, self._machine.ridges[axis], axis, self._table(axis).width)
        self._check_in_range(ratings)
        return equations

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        equations, other = self._equations_for(axis, ratings), self._table(1 - axis).float32
        return new_rows.solve(ratings, self._scale, equations, self._machine.parameters, axis, other, settings)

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
        known, parameters = self._machine.inputs, self._machine.parameters
        given = given_columns(context, times, known.context_names)
        scores, is_single = score_pairs((users, items), given, tables, known, parameters, settings)
        predicted = self._scale.to_ratings(scores)
        return float(predicted[0]) if is_single else predicted

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, learned = super()._learned()
        own_fields, own_arrays = self._machine.packed()
        return fields | own_fields | {"link": type(self._scale).__name__}, learned | own_arrays

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        self._scale = SCALES[header["link"]](*self._scale)
        self._machine = Learned.unpacked(header, archive, [self._table(USERS), self._table(ITEMS)])
