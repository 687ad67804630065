"""`AlsModel`: the options and the fit of the models that alternate between the users and the items.

ALS solves the users' factors against the items', and then the reverse. Each half is a `Side`, and pairs of things are
indexed by `USERS` and `ITEMS`.
"""

import abc
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from coresift.data import arrays
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, flag, positive_integer
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.checkpoint import Checkpoint, FitState
from coresift.recommend.factor_model import FactorModel
from coresift.recommend.history import History
from coresift.recommend.model import as_weight
from coresift.recommend.parts import checked_parts
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.training import Traffic, iterate, open_rows
from coresift.recommend.worker_history import history_of

if TYPE_CHECKING:
    from distributed import Client

SPARE_CG_STEPS = 100  # one step for each factor is exact in theory; twice that and these many allow for rounding

Callback = Callable[[int, float, float | None], object]


def _stops(first: int, last: int, every: int) -> Iterator[int]:
    """Yield the multiples of `every` after `first`, and then `last`, all counted from `first`."""
    if first < last:
        yield from range(every - first % every, last - first, every)
        yield last - first


class AlsModel(FactorModel):
    """The base class of `ImplicitALS` and `ExplicitALS`."""

    regularization: float
    solver: str
    cg_steps: int
    calculate_training_loss: bool

    traffic = Traffic(0, 0)

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {
            "regularization": as_weight(self.regularization, "regularization"),
            "solver": arrays.choice(self.solver, "solver", ("cg", "cholesky")),
            "cg_steps": positive_integer(self.cg_steps, "cg_steps"),
            "calculate_training_loss": flag(self.calculate_training_loss, "calculate_training_loss"),
        }

    @abc.abstractmethod
    def _make_sides(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Side, Side]:
        """Add equations and starting factors to the `rows` by user and by item. The model does not change."""

    @abc.abstractmethod
    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        """Return what the summed loss is divided by for `losses`."""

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
        settings = self._begin_fit(show_progress, device, client)
        checkpoint_every = positive_integer(checkpoint_every, "checkpoint_every")
        parts = checked_parts(parts)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")

        # With a callback, a matrix is copied: the callback could change it under the kernels.
        with (
            self._ratings_for_fit(r, settings, own=callback is not None) as ratings,
            self._open_sides(ratings, settings) as sides,
        ):
            self._fit_sides(ratings, sides, callback, checkpoint, checkpoint_every, parts, settings)
        return self

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        with self._open_sides(ratings, settings) as sides:
            self._fit_sides(
                ratings, sides, callback=None, checkpoint=None, checkpoint_every=1, parts=None, settings=settings
            )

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
        options = self._checked_options()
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
        like_ours = NormalEquations(int(self.factors), self._implicit, self._effective_cg_steps(), 0, 1, 0)
        with open_rows(ratings, like_ours, int(self.iterations), settings) as rows:
            yield self._make_sides(ratings, rows, self._generator())

    def _adopt_fit(
        self, ratings: RatingsBase, sides: tuple[Side, Side], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        self._adopt_factors(ratings, (sides[USERS].ratings, sides[ITEMS].ratings), factors, history)
