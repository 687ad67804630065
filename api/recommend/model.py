"""`Model`, the base of every model: its options, its fit and its file. `Recommender` serves it."""

import abc
import contextlib
import copy
import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import File, expect, name_of
from coresift.data.errors import InputError, Option
from coresift.data.ratings import Ratings, RatingsBase, as_ratings_in_place
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.settings import Settings, flag, using
from coresift.recommend import model_file
from coresift.recommend.decay import Decay, HalfLife, checked_half_life, faded_likes, latest_time
from coresift.recommend.id_table import IdTable
from coresift.recommend.merging import new_ratings_of, with_history
from coresift.recommend.scorer import Table
from coresift.recommend.serving import Recommender
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.trials import Trials

if TYPE_CHECKING:
    from distributed import Client

MAX_WEIGHT = 1e12  # of a confidence or a penalty: beyond it, float64 loses the other terms of the equations


def as_weight(value: Any, name: str, *, positive: bool = False) -> float:
    """Check the option `name`, which is a confidence or a penalty, and return it as a float."""
    weight = arrays.number(value, name, positive=positive)
    if weight > MAX_WEIGHT:
        raise InputError(Option(name), f" must be at most {MAX_WEIGHT:g}, not {value}")
    return weight


class Model(Recommender[Table]):
    """The base class of all models. Options are attributes, which the next `fit` reads.

    A subclass checks its options, fits, gives a `Scorer`, and says which arrays its file holds.
    """

    weighting: str | None = None
    half_life: HalfLife = None
    """Options of some models of counts. `_fit` and `_update` get values that have faded, and weigh them."""
    trials: Trials | None = None
    """What `tune` tried, if it chose this model. A file does not hold them."""

    def __init__(self, **options: Any) -> None:
        self.__dict__.update(options)
        self._tables = [None, None]
        self._checked_options()

    @abc.abstractmethod
    def _checked_options(self) -> dict[str, Any]:
        """Check the options, and return them as values that JSON can hold."""

    @abc.abstractmethod
    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        """Learn from ratings in memory, in shards or on the workers. Replace the model's state only at the end."""

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """As `_fit`, going on from what was learned. The ids of `ratings` begin with the model's, in their order.

        It is called on a shallow copy of the model, so it may set attributes at any time, but must change no array.
        """
        self._fit(ratings, settings)

    def _around_fit(self, ratings: RatingsBase, settings: Settings) -> contextlib.AbstractContextManager[None]:
        """Return the context in which the model learns from `ratings`, in a fit or in an update."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return what a file holds beside the options, the ids and the history: fields of its header, and arrays."""

    @abc.abstractmethod
    def _restore_learned(self, header: Mapping[str, Any], archive: model_file.Archive, tables: list[IdTable]) -> None:
        """Set `_tables`, and take back what `_learned` gave. Check with `expect` all that a kernel will trust."""

    def _summary(self) -> str:
        """Return the main options, for ``repr``."""
        return ", ".join(f"{name}={value!r}" for name, value in list(self.get_params().items())[:2])

    def __repr__(self) -> str:
        users, items = self._tables
        fitted = "not fitted" if users is None or items is None else f"{len(users):,} users, {len(items):,} items"
        return f"<{type(self).__name__}: {', '.join(filter(None, [self._summary(), fitted]))}>"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, as scikit-learn's estimators do."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **options: Any) -> Self:
        """Change options for the next `fit`, and return the model. If one is refused, none changes."""
        if unknown := sorted(set(options) - set(self.get_params())):
            known = ", ".join(self.get_params())
            raise ValueError(f"{type(self).__name__} has no option {unknown[0]!r}; its options are {known}")
        checked = self.clone(**options)
        for name in options:
            setattr(self, name, getattr(checked, name))
        return self

    def clone(self, **changes: Any) -> Self:
        """Return a model that is not fitted, with the same options but for `changes`."""
        return type(self)(**self.get_params() | changes)

    def _begin_fit(self, show_progress: bool | None, device: str | None, client: "Client | None") -> Settings:
        self._checked_options()
        progress = None if show_progress is None else flag(show_progress, "show_progress")
        return self._begin_call(device=device, client=client, progress=progress)

    def _decay_until(self, ratings: Ratings, name: str, earliest: float = -math.inf) -> Decay | None:
        """Return the decay up to the last event of the argument `name`, or None if there is no `half_life`."""
        if (half_life := checked_half_life(self.half_life)) is None:
            return None
        return Decay(half_life, max(latest_time(ratings, name), earliest), self.weighting == "binary")

    def _adopt_decay(self, decay: Decay | None) -> None:
        """Take note of how the ratings of the fit that has just ended had faded."""
        self._decay = decay
        if decay:
            items = self._table(ITEMS)
            items.faded_likes = faded_likes(self._history, len(self._table(USERS)), len(items))

    @contextlib.contextmanager
    def _ratings_for_fit(self, r: Any, settings: Settings, own: bool = False) -> Iterator[RatingsBase]:
        """Yield the argument `r` as ratings. Unless they must be our `own`, a matrix is copied only after the fit."""
        decay, earlier = None, self._history
        with using(settings):
            if isinstance(r, RatingShards) and self.half_life is None:
                ratings: RatingsBase = r
            else:
                ratings = as_ratings_in_place(r, "r", own=own)
                if decay := self._decay_until(ratings, "r"):
                    ratings = decay(ratings)
        try:
            with self._around_fit(ratings, settings):
                yield ratings
        finally:
            if self._history is not earlier:  # a fit with a callback may have changed the model, and then failed
                with using(settings):
                    self._adopt_decay(decay)
        if arrays.is_sparse(r) and not own:
            self._history.detach()

    def fit(
        self, r: Any, show_progress: bool | None = None, *, device: str | None = None, client: "Client | None" = None
    ) -> Self:
        """Learn from ratings, and return the model. A fit that does not finish changes nothing.

        Parameters
        ----------
        r : Ratings, shards, a frame or a SciPy sparse matrix
            A matrix has a row for each user, and its ids are its row and column numbers.
        show_progress : bool, optional
            By default, as `coresift.config` says.
        device, client : optional
            As in `coresift.config`, for this call.
        """
        settings = self._begin_fit(show_progress, device, client)
        with self._ratings_for_fit(r, settings) as ratings, using(settings):
            self._fit(ratings, settings)
        return self

    def update(
        self,
        new_ratings: Any,
        show_progress: bool | None = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Learn from new ratings and all earlier ones, and return the model. An update that fails changes nothing.

        New users and items join the model, after the others. Models with factors go on from those that they have.

        Parameters
        ----------
        new_ratings : Ratings, shards, a frame or a SciPy sparse matrix
            Only those that the model has not seen. A count adds to the earlier one of its pair, and stars replace
            the earlier ones. A matrix follows `user_ids` and `item_ids`. All ratings must fit in memory together.
        show_progress, device, client : optional
            As in `fit`.

        Examples
        --------
        >>> import coresift as cs
        >>> model = cs.PopularItems().fit(cs.Ratings.from_arrays(["ann", "bo"], ["tea", "jam"]))
        >>> model.update(cs.Ratings.from_arrays(["bo", "cy"], ["pie", "pie"])).recommend("ann")[0]
        array(['pie', 'jam'], dtype=object)
        """
        settings = self._begin_fit(show_progress, device, client)
        self._table(USERS)  # raises before a fit
        if not (self._history and self._counts_complete):
            raise ValueError("this model has only factors, and not the ratings behind them; fit it on all ratings")
        if (self.half_life is None) != (self._decay is None):
            raise InputError(Option("half_life"), " was set or unset after the fit; fit the model on all ratings")
        with using(settings):
            new = new_ratings_of(self, new_ratings)
            if new.n_ratings:
                draft = copy.copy(self)
                decay = self._decay_until(new, "new_ratings", self._decay.now if self._decay else -math.inf)
                ratings = with_history(self, new, decay)
                with draft._around_fit(ratings, settings):
                    draft._update(ratings, settings)
                draft._adopt_decay(decay)
                self.__dict__ = vars(draft)
        return self

    @classmethod
    def _name_in_file(cls) -> str:
        """Return the name of the public class that reads this model's file."""
        return next(own.__name__ for own in cls.__mro__ if own.__name__ in model_file.MODULES)

    def _header(self) -> dict[str, Any]:
        """Return the part of a file's header that does not depend on a fit."""
        return {"model": self._name_in_file(), "options": self._checked_options()}

    def save(self, path: File) -> None:
        """Write the model, whole or not at all, as a NumPy ``.npz`` archive with no pickle in it.

        The file holds the ids, what the model has learned, and each user's ratings. Those that are in shards or on
        workers pass through this process a batch at a time.
        """
        tables = self._table(USERS), self._table(ITEMS)
        fields, learned = self._learned()
        if self._decay:
            fields = fields | {"decay": dataclasses.astuple(self._decay)}
        if (likes := tables[ITEMS].faded_likes) is not None:
            learned = learned | {"faded_likes": likes}
        model_file.write(path, self._header() | fields, tables, self._history, learned)

    @classmethod
    def load(cls, path: File) -> Self:
        """Read a model that `save` wrote."""
        with model_file.FORMAT.reading(path) as (header, archive):
            if (held := model_file.model_name(header)) == cls._name_in_file():
                return cls._restore(header, archive)
        raise ValueError(f"{name_of(path)}: holds the model {held}, not {cls.__name__}; load_model reads any")

    @classmethod
    def _restore(cls, header: dict[str, Any], archive: model_file.Archive) -> Self:
        """Make a model from an open file."""
        model = cls()
        model._restore_options(header)
        if "unfitted" in header:  # only `AlternatingLeastSquares` saves such a file
            return model
        tables, model._history = model_file.read(header, archive)
        model._restore_learned(header, archive, tables)
        model._restore_decay(header, archive)
        return model

    def _restore_decay(self, header: Mapping[str, Any], archive: model_file.Archive) -> None:
        if "decay" in header:
            half_life, now, is_binary = map(float, header["decay"])
            expect(0 < half_life < math.inf and math.isfinite(now))
            self._decay = Decay(half_life, now, bool(is_binary))
        if "faded_likes" in list(archive):
            items, likes = self._table(ITEMS), archive["faded_likes"]
            expect(likes.dtype == np.float64 and likes.ndim == 1 and len(likes) <= len(items))
            expect(((likes >= 0) & (likes <= len(self._table(USERS)))).all())
            items.faded_likes = likes

    def _restore_options(self, header: Mapping[str, Any]) -> None:
        """An option that an older file lacks keeps its default."""
        for name in self._checked_options().keys() & header["options"].keys():
            setattr(self, name, header["options"][name])
        self._checked_options()
