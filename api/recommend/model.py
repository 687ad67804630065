"""What the ALS models share: fitting, refitting some users or items, and their files."""

import abc
import contextlib
import math
import numbers
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import File, expect, name_of
from coresift.data.ratings import RatingsBase, as_ratings
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.settings import Settings, flag, positive_integer
from coresift.kernels.als import MAX_FACTORS
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.checkpoint import Checkpoint, Progress
from coresift.recommend.history import History
from coresift.recommend.members import Members, check_factors
from coresift.recommend.refit import refit
from coresift.recommend.serving import Recommender
from coresift.recommend.storage import FORMAT, NOUNS, packed, unpacked
from coresift.recommend.training import ITEMS, MOST_BLOCKS, USERS, Half, Traffic, iterate

if TYPE_CHECKING:
    from distributed import Client

LARGEST_WEIGHT = 1e12  # of a confidence or a penalty: beyond it, float64 loses the other terms of the equations
RATING_BYTES = 16  # its place in the rows by user and by item
SPARE_STEPS = 100  # conjugate gradient is exact after one step for each factor; twice that and these serve rounding

Seed = int | np.random.Generator | np.random.RandomState | None
Callback = Callable[[int, float, float | None], object]


def weight(value: Any, name: str, *, positive: bool = False) -> float:
    if (checked := arrays.number(value, name, positive=positive)) > LARGEST_WEIGHT:
        raise ValueError(f"{name} must be at most {LARGEST_WEIGHT:g}, not {value}")
    return checked


class Model(Recommender):
    """Options are attributes, which the next `fit` reads."""

    factors: int
    regularization: float
    iterations: int
    random_state: Seed
    solver: str
    cg_steps: int
    calculate_training_loss: bool

    _extra_columns: ClassVar[int] = 0
    _fewest_iterations: ClassVar[int] = 1
    _refits_from_history: ClassVar[bool] = True
    """Whether a partial fit solves a row from its earlier ratings too."""

    def __init__(self, **options: Any) -> None:
        self.__dict__.update(options)
        self._members = [None, None]
        self._scale: list[float] = []
        """What a fit has found out about its values."""
        self.losses: list[float] = []
        self.traffic = Traffic(0, 0)
        self._options(self._fewest_iterations)

    def _options(self, fewest_iterations: int = 0) -> dict[str, Any]:
        """Check the options, and return them as plain values. A generator is left out."""
        if (factors := positive_integer(self.factors, "factors")) > MAX_FACTORS:
            raise ValueError(f"factors must be at most {MAX_FACTORS:,}, not {factors:,}")
        none = not fewest_iterations and isinstance(self.iterations, numbers.Integral) and self.iterations == 0
        drawn = self.random_state is None or isinstance(self.random_state, np.random.Generator | np.random.RandomState)
        return {
            "factors": factors,
            "regularization": weight(self.regularization, "regularization"),
            "iterations": 0 if none else positive_integer(self.iterations, "iterations"),
            "random_state": None if drawn else arrays.seed_of(self.random_state),
            "solver": arrays.choice(self.solver, "solver", ("cg", "cholesky")),
            "cg_steps": positive_integer(self.cg_steps, "cg_steps"),
            "calculate_training_loss": flag(self.calculate_training_loss, "calculate_training_loss"),
        } | self._own_options()

    @abc.abstractmethod
    def _own_options(self) -> dict[str, Any]:
        """Check and return the options that only this kind of model has."""

    def __repr__(self) -> str:
        users, items = self._members
        fitted = "not fitted" if users is None or items is None else f"{len(users):,} users, {len(items):,} items"
        return f"<{type(self).__name__}: {self.factors} factors, {fitted}>"

    @property
    def _steps(self) -> int:
        options = self._options()
        return min(int(options["cg_steps"]), 2 * int(options["factors"]) + SPARE_STEPS) * (self.solver == "cg")

    @abc.abstractmethod
    def _halves(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Half, Half]:
        """Return both sides' equations and starts. The model does not change."""

    @abc.abstractmethod
    def _loss_divisor(self, halves: tuple[Half, Half]) -> float: ...

    def _keep(
        self, ratings: RatingsBase, halves: tuple[Half, Half], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        """Take on the state of a fit."""
        sides = list(zip(NOUNS, (ratings.user_ids, ratings.item_ids), factors, halves, strict=True))
        for noun, _, own, _ in sides:
            check_factors(own, f"the fit diverged; raise regularization, since {noun}_factors")
        members = [
            Members(noun, ids, own, self._counts(half.ratings), ratings._numbered) for noun, ids, own, half in sides
        ]
        members[USERS].ids_lost = ratings._ids_lost
        self._members, self._history, self._counts_complete = [*members], history, True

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
        r : Ratings, shards or SciPy sparse matrix
            A matrix has a row for each user, and its ids are its row and column numbers.
        show_progress : bool, optional
            By default, as `coresift.config` says.
        callback : callable, optional
            Called as ``callback(iteration, seconds, loss)`` after each iteration, whose factors the model then holds.
            The loss is None without `calculate_training_loss`.
        checkpoint : path, optional
            A file that gets the state after every `checkpoint_every` iterations, and after the last. If it exists, the
            fit goes on from it, to the same result.
        parts : int, optional
            How many parts share the ratings, up to 1,024. By default, one for each worker if that pays. Results are the
            same.
        device, client : optional
            As in `coresift.config`, for this call.
        """
        options = self._options(self._fewest_iterations)
        progress = None if show_progress is None else flag(show_progress, "show_progress")
        settings, iterations = self._begin(device=device, client=client, progress=progress), options["iterations"]
        every = positive_integer(checkpoint_every, "checkpoint_every")
        if parts is not None and (parts := positive_integer(parts, "parts")) > MOST_BLOCKS:
            raise ValueError(f"parts must be at most {MOST_BLOCKS:,}, not {parts:,}")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")
        # A callback could change a matrix under the kernels.
        ratings: RatingsBase = r if isinstance(r, RatingShards) else as_ratings(r, "r", own=callback is not None)
        halves = self._prepared(ratings, settings)
        history = History(halves[USERS].ratings)
        file = None if checkpoint is None else Checkpoint(checkpoint, halves, options["random_state"])
        state = (file and file.read(iterations)) or Progress(0, (halves[USERS].start, halves[ITEMS].start), [])
        divisor = self._loss_divisor(halves) if self.calculate_training_loss else None
        first, traffic = state.done, Traffic(0, 0)
        losses = state.losses + [math.nan] * (first - len(state.losses)) if divisor else []

        def saved(done: int) -> bool:
            return done == iterations or (file is not None and done % every == 0)

        def wanted(number: int) -> bool:
            return callback is not None or saved(first + number + 1)

        resumed = halves[USERS]._replace(start=state.factors[USERS]), halves[ITEMS]._replace(start=state.factors[ITEMS])
        with contextlib.closing(iterate(resumed, iterations - first, wanted, bool(divisor), parts, settings)) as steps:
            started = time.perf_counter()
            for done, (loss, factors, traffic) in enumerate(steps, first + 1):  # noqa: B007  (the last one is kept)
                losses = losses if loss is None or divisor is None else [*losses, loss / divisor]
                state = state if factors is None else Progress(done, factors, losses)
                if file and saved(done):
                    file.write(state)
                if callback:
                    self._keep(ratings, halves, state.factors, history)
                    self.losses = losses
                    callback(done - 1, time.perf_counter() - started, losses[-1] if divisor else None)
                    started = time.perf_counter()
        if callback is None or first == iterations:
            self._keep(ratings, halves, state.factors, history)
        self.losses, self.traffic = losses, traffic
        if ratings is not r and callback is None:
            del halves, resumed  # the rows by item make room for the copy
            history.detach()
        return self

    def _prepared(self, ratings: RatingsBase, settings: Settings) -> tuple[Half, Half]:
        stored = isinstance(ratings, RatingShards)
        factor_bytes = 4 * 4 * (ratings.n_users + ratings.n_items) * (int(self.factors) + 16)
        needed = RATING_BYTES * ratings.n_ratings * (not stored) + factor_bytes
        (settings.unlimited if stored else settings).require(needed, f"fitting {self.factors:,} factors to {ratings}")
        (rows, by_item), seed = ratings._sides(self._implicit), self.random_state
        if not len(rows.values):
            raise ValueError("r has no ratings" + " other than 0" * bool(ratings.n_ratings))
        rng = np.random.default_rng(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
        return self._halves(ratings, (rows, by_item), rng)

    def partial_fit_users(self, userids: Any, user_items: Any, *, replace: bool = False) -> None:
        """Add ratings of some users, new users too, and solve their factors afresh. Known items keep their factors.

        Parameters
        ----------
        userids : id, or sequence of ids
        user_items : Ratings or SciPy sparse matrix
            Their new ratings, or all of them. A matrix has one row for each of `userids`. A value takes the place of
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

        The file holds the ids, the factors, and each user's ratings.
        """
        sides = [self._side(USERS), self._side(ITEMS)]
        header = self._header() | {"numbered": [bool(side.numbered) for side in sides]}
        header |= {"first_sizes": [side.first_size for side in sides], "ids_lost": bool(sides[USERS].ids_lost)}
        header |= {"counts_complete": self._counts_complete}
        FORMAT.write(path, header, **packed(sides, self._history, self._implicit))

    def _header(self) -> dict[str, Any]:
        return {"implicit": self._implicit, "options": self._options(), "scale": self._scale, "losses": self.losses}

    @classmethod
    def load(cls, path: File) -> Self:
        """Read a model that `save` wrote."""
        with FORMAT.reading(path) as (header, archive):
            if header["implicit"] == cls._implicit:
                return cls._restored(header, archive)
        raise ValueError(f"{name_of(path)}: holds an {'Ex' if cls._implicit else 'Im'}plicitALS, not an {cls.__name__}")

    @classmethod
    def _restored(cls, header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> Self:
        model = cls()
        for name in model._options():
            setattr(model, name, header["options"][name])
        model._options()
        model._scale, model.losses = list(map(float, header["scale"])), list(map(float, header["losses"]))
        expect(len(model._scale) == 2 * cls._extra_columns)
        if "unfitted" in header:
            return model
        users, items, model._history = unpacked(archive, header, cls._extra_columns)
        model._members, model._counts_complete = [users, items], bool(header.get("counts_complete", True))
        return model
