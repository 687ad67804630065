"""`Model`, the base of the ALS models: their options, fits, partial fits and files. `Recommender` serves them.

ALS solves the users' factors against the items', and then the reverse. Each half is a `Side`, and pairs of things are
indexed by `USERS` and `ITEMS`. A fitted model has a `FactorTable` for each, and a `History` of the users' ratings.
"""

import abc
import contextlib
import math
import numbers
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from coresift.data import arrays
from coresift.data.archive import File, expect, name_of
from coresift.data.errors import InputError, Option
from coresift.data.ratings import Ratings, RatingsBase, WorkerRatings, as_ratings_in_place
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.settings import Settings, flag, positive_integer, using
from coresift.kernels.als import MAX_FACTORS, NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend import model_file
from coresift.recommend.checkpoint import Checkpoint, FitState
from coresift.recommend.factor_table import MAX_FACTOR_MAGNITUDE, FactorTable, are_valid_factors
from coresift.recommend.history import History
from coresift.recommend.parts import MAX_BLOCKS
from coresift.recommend.rating_rows import check_not_empty
from coresift.recommend.refit import refit
from coresift.recommend.serving import Recommender
from coresift.recommend.sides import ITEMS, NOUNS, USERS, Side
from coresift.recommend.training import RATING_BYTES, Traffic, iterate, open_matrix, rows_in_memory
from coresift.recommend.worker_history import history_of

if TYPE_CHECKING:
    from distributed import Client

MAX_WEIGHT = 1e12  # of a confidence or a penalty: beyond it, float64 loses the other terms of the equations
FACTOR_BYTES = 16  # a fit holds up to four float32 copies of each factor
FACTOR_PADDING = 16  # columns that a row may gain, since the kernels pad it to whole vectors
SPARE_CG_STEPS = 100  # one step for each factor is exact in theory; twice that and these many allow for rounding

Seed = int | np.random.Generator | np.random.RandomState | None
Callback = Callable[[int, float, float | None], object]


def as_weight(value: Any, name: str, *, positive: bool = False) -> float:
    """Check the option `name`, which is a confidence or a penalty, and return it as a float."""
    weight = arrays.number(value, name, positive=positive)
    if weight > MAX_WEIGHT:
        raise InputError(Option(name), f" must be at most {MAX_WEIGHT:g}, not {value}")
    return weight


def _stops(first: int, last: int, every: int) -> Iterator[int]:
    """Yield the multiples of `every` after `first`, and then `last`, all counted from `first`."""
    if first < last:
        yield from range(every - first % every, last - first, every)
        yield last - first


class Model(Recommender):
    """The base class of `ImplicitALS` and `ExplicitALS`. Options are attributes, which the next `fit` reads."""

    factors: int
    regularization: float
    iterations: int
    random_state: Seed
    solver: str
    cg_steps: int
    calculate_training_loss: bool

    _extra_columns: ClassVar[int] = 0
    """How many columns a row has beside its factors."""
    _min_iterations: ClassVar[int] = 1
    _refits_from_history: ClassVar[bool] = True
    """Whether a partial fit solves a row from its earlier ratings too."""

    def __init__(self, **options: Any) -> None:
        self.__dict__.update(options)
        self._tables = [None, None]
        self._rating_scale = []
        self.losses: list[float] = []
        self.traffic = Traffic(0, 0)
        self._checked_options(self._min_iterations)

    def _checked_options(self, min_iterations: int = 0) -> dict[str, Any]:
        """Check the options, and return them as values that JSON can hold. A random generator becomes None."""
        factors = positive_integer(self.factors, "factors")
        if factors > MAX_FACTORS:
            raise InputError(Option("factors"), f" must be at most {MAX_FACTORS:,}, not {factors:,}")
        allowed_zero = min_iterations == 0 and isinstance(self.iterations, numbers.Integral) and self.iterations == 0
        no_seed = isinstance(self.random_state, np.random.Generator | np.random.RandomState | None)
        return {
            "factors": factors,
            "regularization": as_weight(self.regularization, "regularization"),
            "iterations": 0 if allowed_zero else positive_integer(self.iterations, "iterations"),
            "random_state": None if no_seed else arrays.seed_of(self.random_state),
            "solver": arrays.choice(self.solver, "solver", ("cg", "cholesky")),
            "cg_steps": positive_integer(self.cg_steps, "cg_steps"),
            "calculate_training_loss": flag(self.calculate_training_loss, "calculate_training_loss"),
        } | self._own_options()

    @abc.abstractmethod
    def _own_options(self) -> dict[str, Any]:
        """Check and return the options that only this kind of model has."""

    @abc.abstractmethod
    def _make_sides(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Side, Side]:
        """Add equations and starting factors to the `rows` by user and by item. The model does not change."""

    @abc.abstractmethod
    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        """Return what the summed loss is divided by for `losses`."""

    def __repr__(self) -> str:
        users, items = self._tables
        fitted = "not fitted" if users is None or items is None else f"{len(users):,} users, {len(items):,} items"
        return f"<{type(self).__name__}: {self.factors} factors, {fitted}>"

    def _effective_cg_steps(self) -> int:
        """Return `NormalEquations.cg_steps`: 0 for Cholesky's method, and never more steps than can help."""
        options = self._checked_options()
        if self.solver != "cg":
            return 0
        return min(int(options["cg_steps"]), 2 * int(options["factors"]) + SPARE_CG_STEPS)

    def fit(
        self,
        r: Any,
        show_progress: bool | None = None,
        callback: Callback | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 1,
        parts: int | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Fit the factors, and return the model. Without a callback, a fit that does not finish changes nothing.

        Parameters
        ----------
        r : Ratings, shards, a frame or a SciPy sparse matrix
            A matrix has a row for each user, and its ids are its row and column numbers. A Dask DataFrame stays on
            the workers.
        show_progress : bool, optional
            By default, as `coresift.config` says.
        callback : callable, optional
            Called as ``callback(iteration, seconds, loss)`` after each iteration, whose factors the model then holds.
            The loss is None without `calculate_training_loss`.
        checkpoint : path, optional
            A file that gets the state after every `checkpoint_every` iterations, and after the last. If it exists, the
            fit goes on from it, to the same result.
        parts : int, optional
            The number of partitions of the ratings, up to 1,024. By default, one for each worker if that is faster. It
            does not change the result.
        device, client : optional
            As in `coresift.config`, for this call.
        """
        self._checked_options(self._min_iterations)
        progress = None if show_progress is None else flag(show_progress, "show_progress")
        settings = self._begin_call(device=device, client=client, progress=progress)
        checkpoint_every = positive_integer(checkpoint_every, "checkpoint_every")
        if parts is not None:
            parts = positive_integer(parts, "parts")
            if parts > MAX_BLOCKS:
                raise ValueError(f"parts must be at most {MAX_BLOCKS:,}, not {parts:,}")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")

        with using(settings):  # with a callback, a matrix is copied: the callback could change it under the kernels
            ratings = r if isinstance(r, RatingShards) else as_ratings_in_place(r, "r", own=callback is not None)
        with self._open_sides(ratings, settings) as sides:
            self._fit_sides(ratings, sides, callback, checkpoint, checkpoint_every, parts, settings)
        if arrays.is_sparse(r) and callback is None:  # the history may still share memory with the caller's matrix
            self._history.detach()
        return self

    def _fit_sides(
        self,
        ratings: RatingsBase,
        sides: tuple[Side, Side],
        callback: Callback | None,
        checkpoint: str | os.PathLike[str] | None,
        checkpoint_every: int,
        parts: int | None,
        settings: Settings,
    ) -> None:
        """Run the iterations that the checkpoint file lacks, and adopt their result."""
        options = self._checked_options(self._min_iterations)
        iterations = options["iterations"]
        history = history_of(sides[USERS].ratings)
        file = None if checkpoint is None else Checkpoint(checkpoint, sides, options["random_state"])
        saved = None if file is None else file.read(iterations)
        resumed_at, factors, saved_losses = saved or (0, (sides[USERS].start, sides[ITEMS].start), [])
        divisor = self._loss_divisor(sides) if self.calculate_training_loss else None
        # A checkpoint may come from a fit that did not compute its losses.
        earlier_losses = saved_losses + [math.nan] * (resumed_at - len(saved_losses)) if divisor else []
        losses = earlier_losses
        traffic = Traffic(0, 0)

        def is_kept(done: int) -> bool:
            """Return whether the factors after `done` iterations are the result, or go to the checkpoint."""
            return done == iterations or (file is not None and done % checkpoint_every == 0)

        # The workers wait for this process only where it needs their factors.
        stops = _stops(resumed_at, iterations, 1 if callback else checkpoint_every if file else iterations)
        resumed = sides[USERS]._replace(start=factors[USERS]), sides[ITEMS]._replace(start=factors[ITEMS])
        loop = iterate(resumed, iterations - resumed_at, stops, bool(divisor), parts, settings)
        with contextlib.closing(loop):
            started = time.perf_counter()
            for stop in loop:
                done, factors, traffic = resumed_at + stop.done, stop.factors, stop.traffic
                if divisor:
                    losses = earlier_losses + [loss / divisor for loss in stop.losses]
                if file and is_kept(done):
                    file.write(FitState(done, stop.factors, losses))
                if callback:
                    self._adopt_fit(ratings, sides, stop.factors, history)
                    self.losses = losses
                    callback(done - 1, time.perf_counter() - started, losses[-1] if divisor else None)
                    started = time.perf_counter()
        if callback is None or resumed_at == iterations:
            self._adopt_fit(ratings, sides, (np.asarray(factors[USERS]), np.asarray(factors[ITEMS])), history)
        self.losses = losses
        self.traffic = traffic

    @contextlib.contextmanager
    def _open_sides(self, ratings: RatingsBase, settings: Settings) -> Iterator[tuple[Side, Side]]:
        """Check that a fit has the memory that it needs, and set up both of its sides for the block."""
        factor_bytes = FACTOR_BYTES * (ratings.n_users + ratings.n_items) * (int(self.factors) + FACTOR_PADDING)
        purpose = f"fitting {self.factors:,} factors to {ratings}"
        if isinstance(ratings, RatingShards):  # the ratings stay on disk, and the factors come on top of the limit
            settings.unlimited.require(factor_bytes, purpose)
        else:
            rating_bytes = 0 if isinstance(ratings, WorkerRatings) else RATING_BYTES * ratings.n_ratings
            settings.require(rating_bytes + factor_bytes, purpose)
        like_ours = NormalEquations(int(self.factors), self._implicit, self._effective_cg_steps(), 0, 1, 0)
        with contextlib.ExitStack() as stack:
            if isinstance(ratings, WorkerRatings):
                matrix = stack.enter_context(open_matrix(ratings, like_ours, int(self.iterations), settings))
                rows = matrix.rows(USERS), matrix.rows(ITEMS)
            elif isinstance(ratings, Ratings):
                rows = rows_in_memory(ratings, like_ours, int(self.iterations), settings)
            else:
                rows = ratings._sides(self._implicit)
            check_not_empty(rows[USERS], ratings.n_ratings)
            seed = self.random_state
            rng = np.random.default_rng(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
            yield self._make_sides(ratings, rows, rng)

    def _adopt_fit(
        self, ratings: RatingsBase, sides: tuple[Side, Side], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        """Replace the model's state with that of a fit."""
        for noun, matrix in zip(NOUNS, factors, strict=True):
            if not are_valid_factors(matrix):
                problem = (
                    f"the fit diverged: {noun}_factors must be finite, and at most {MAX_FACTOR_MAGNITUDE:g} in size"
                )
                raise InputError(problem, "; raise ", Option("regularization"))
        users, items = (
            FactorTable(NOUNS[axis], ids, factors[axis], self._rating_counts(sides[axis].ratings), ratings._numbered)
            for axis, ids in [(USERS, ratings.user_ids), (ITEMS, ratings.item_ids)]
        )
        users.ids_lost = ratings._ids_lost
        self._tables = [users, items]
        self._history = history
        self._counts_complete = True

    def partial_fit_users(self, userids: Any, user_items: Any, *, replace: bool = False) -> None:
        """Add ratings of some users, new users too, and solve their factors afresh. Known items keep their factors.

        Parameters
        ----------
        userids : id, or sequence of ids
        user_items : Ratings or SciPy sparse matrix
            Their new ratings, or all of them. A matrix has one row for each of `userids`. A value replaces
            the one that the model has for its pair. New items join the model, with factors solved from these ratings.
        replace : bool, default False
            Whether to forget these users' earlier ratings.
        """
        refit(self, USERS, userids, user_items, flag(replace, "replace"), self._refits_from_history)

    def partial_fit_items(self, itemids: Any, item_users: Any, *, replace: bool = False) -> None:
        """Like `partial_fit_users`, for items. A matrix has a row for each item, and its columns follow `user_ids`."""
        refit(self, ITEMS, itemids, item_users, flag(replace, "replace"), self._refits_from_history)

    def save(self, path: File) -> None:
        """Write the model, whole or not at all, as a NumPy ``.npz`` archive with no pickle in it.

        The file holds the ids, the factors, and each user's ratings. Those that are in shards or on workers pass
        through this process a batch at a time.
        """
        users, items = self._table(USERS), self._table(ITEMS)
        header = self._header() | {
            "numbered": [bool(users.numbered), bool(items.numbered)],
            "first_sizes": [users.fitted_size, items.fitted_size],
            "ids_lost": bool(users.ids_lost),
            "counts_complete": self._counts_complete,
        }
        model_file.FORMAT.write(path, header, **model_file.to_arrays(users, items, self._history, self._implicit))

    def _header(self) -> dict[str, Any]:
        """Return the part of a file's header that does not depend on the users and items."""
        options = self._checked_options()
        return {"implicit": self._implicit, "options": options, "scale": self._rating_scale, "losses": self.losses}

    @classmethod
    def load(cls, path: File) -> Self:
        """Read a model that `save` wrote."""
        with model_file.FORMAT.reading(path) as (header, archive):
            if header["implicit"] == cls._implicit:
                return cls._restore(header, archive)
        other_kind = "ExplicitALS" if cls._implicit else "ImplicitALS"
        raise ValueError(f"{name_of(path)}: holds an {other_kind}, not an {cls.__name__}; load_model reads either kind")

    @classmethod
    def _restore(cls, header: dict[str, Any], archive: model_file.Archive) -> Self:
        """Make a model from an open file."""
        model = cls()
        for name in model._checked_options():
            setattr(model, name, header["options"][name])
        model._checked_options()
        model._rating_scale = list(map(float, header["scale"]))
        model.losses = list(map(float, header["losses"]))
        expect(len(model._rating_scale) == (0 if cls._implicit else 4))
        if "unfitted" in header:  # only `AlternatingLeastSquares` saves such a file
            return model
        users, items, model._history = model_file.from_arrays(archive, header, cls._extra_columns)
        model._tables = [users, items]
        model._counts_complete = bool(header.get("counts_complete", True))
        return model
