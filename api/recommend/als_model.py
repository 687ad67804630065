"""`AlsModel`: the options and the fit of the models that alternate between the users and the items.

ALS solves the users' factors against the items', and then the reverse. Each half is a `Side`, and pairs of things are
indexed by `USERS` and `ITEMS`.
"""

import abc
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from coresift.data import arrays
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, flag, positive_integer
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.checkpoint import Checkpoint, FitState, stored_options
from coresift.recommend.factor_model import FactorModel
from coresift.recommend.parts import checked_parts
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.training import RATING_BYTES, Traffic, iterate, open_rows

if TYPE_CHECKING:
    from distributed import Client

SPARE_CG_STEPS = 100  # one step for each factor is exact in theory; twice that and these many allow for rounding

Callback = Callable[[int, float, float | None], object]


class Problem(NamedTuple):
    """A fit that is ready to run."""

    sides: tuple[Side, Side]
    adopt: Callable[[tuple[F32Array, F32Array]], None]
    """Replaces the model's state with that of this fit, given its factors."""
    chosen: Mapping[str, Any] = {}
    """The options that may depend on the data, as this fit has them. A checkpoint stores them."""


def _stops(first: int, last: int, every: int) -> Iterator[int]:
    """Yield the multiples of `every` after `first`, and then `last`, all counted from `first`."""
    if first < last:
        yield from range(every - first % every, last - first, every)
        yield last - first


def _warmed(side: Side, factors: F32Array) -> Side:
    """Return a side whose first rows start from `factors`."""
    start = np.asarray(side.start)
    start[: len(factors)] = factors
    return side._replace(start=start)


class AlsModel(FactorModel):
    """The base class of `ImplicitALS` and `ExplicitALS`."""

    solver: str
    cg_steps: int
    calculate_training_loss: bool

    traffic = Traffic(0, 0)

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {
            "solver": arrays.choice(self.solver, "solver", ("cg", "cholesky")),
            "cg_steps": positive_integer(self.cg_steps, "cg_steps"),
            "calculate_training_loss": flag(self.calculate_training_loss, "calculate_training_loss"),
        }

    @abc.abstractmethod
    def _pose(self, ratings: RatingsBase, rows: tuple[CSR, CSR], stored: Mapping[str, Any] | None) -> Problem:
        """Add equations and starting factors to the `rows` by user and by item. The model does not change.

        `stored` are the `stored_options` of the checkpoint from which the fit goes on, if there is one.
        """

    def _planned_fit(self, ratings: RatingsBase, stored: Mapping[str, Any] | None) -> tuple[int, int]:
        """Return the most factors that `_pose` may choose, and the bytes that a rating in memory takes in the fit."""
        return int(self.factors), RATING_BYTES

    @abc.abstractmethod
    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        """Return what the summed loss is divided by for `losses`."""

    def _effective_cg_steps(self, factors: int) -> int:
        """Return `NormalEquations.cg_steps`: 0 for Cholesky's method, and never more steps than can help."""
        options = self._checked_options()
        if self.solver != "cg":
            return 0
        return min(int(options["cg_steps"]), 2 * factors + SPARE_CG_STEPS)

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
            fit goes on from it, to the same result. Options that are None take the file's.
        parts : int, optional
            The number of partitions of the ratings, up to 1,024. By default, one for each worker if that is faster. It
            does not change the result.
        device, client : optional
            As in `coresift.config`, for this call.
        """
        settings = self._begin_fit(show_progress, device, client)
        checkpoint_every = positive_integer(checkpoint_every, "checkpoint_every")
        parts = checked_parts(parts)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")

        stored = None if checkpoint is None else stored_options(checkpoint)

        # With a callback, a matrix is copied: the callback could change it under the kernels.
        with (
            self._ratings_for_fit(r, settings, own=callback is not None) as ratings,
            self._open_problem(ratings, settings, stored) as problem,
        ):
            self._solve(problem, int(self.iterations), settings, callback, checkpoint, checkpoint_every, parts)
        return self

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        with self._open_problem(ratings, settings) as problem:
            self._solve(problem, int(self.iterations), settings)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """New rows start as in a fit. If the number of factors has changed, all do."""
        iterations = int(self.iterations)
        with self._open_problem(ratings, settings) as problem:
            if problem.sides[ITEMS].equations.columns == self._table(ITEMS).width:
                users, items = (_warmed(problem.sides[axis], self._table(axis).float32) for axis in (USERS, ITEMS))
                problem = problem._replace(sides=(users, items))
                iterations = self._warm_iterations(ratings)
            self._solve(problem, iterations, settings)

    def _solve(
        self,
        problem: Problem,
        iterations: int,
        settings: Settings,
        callback: Callback | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 1,
        parts: int | None = None,
    ) -> None:
        """Run the iterations that the checkpoint file lacks, and adopt their result."""
        sides, seed = problem.sides, self._checked_options()["random_state"]
        file = None if checkpoint is None else Checkpoint(checkpoint, sides, seed, problem.chosen)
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
                    problem.adopt(stop.factors)
                    self.losses = losses
                    callback(done - 1, time.perf_counter() - started, losses[-1] if divisor else None)
                    started = time.perf_counter()
        if callback is None or resumed_at == iterations:
            problem.adopt((np.asarray(factors[USERS]), np.asarray(factors[ITEMS])))
        self.losses = losses
        self.traffic = traffic

    @contextlib.contextmanager
    def _open_problem(
        self, ratings: RatingsBase, settings: Settings, stored: Mapping[str, Any] | None = None
    ) -> Iterator[Problem]:
        """Check that a fit has the memory that it needs, and set it up for the block."""
        factors, bytes_each = self._planned_fit(ratings, stored)
        like_ours = NormalEquations(factors, self._implicit, self._effective_cg_steps(factors), 0, 1, 0)
        with open_rows(ratings, like_ours, int(self.iterations), settings, bytes_each) as rows:
            yield self._pose(ratings, rows, stored)
