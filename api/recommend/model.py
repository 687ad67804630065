"""`Model`, the base of every model: its options, its fit and its file. `Recommender` serves it."""

import abc
import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import File, name_of
from coresift.data.errors import InputError, Option
from coresift.data.ratings import RatingsBase, as_ratings_in_place
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.settings import Settings, flag, using
from coresift.recommend import model_file
from coresift.recommend.id_table import IdTable
from coresift.recommend.scorer import Table
from coresift.recommend.serving import Recommender
from coresift.recommend.sides import ITEMS, USERS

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
        """As `_fit`, going on from what was learned. The ids of `ratings` begin with the model's, in their order."""
        self._fit(ratings, settings)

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

    @contextlib.contextmanager
    def _ratings_for_fit(self, r: Any, settings: Settings, own: bool = False) -> Iterator[RatingsBase]:
        """Yield the argument `r` as ratings. Unless they must be our `own`, a matrix is copied only after the fit."""
        with using(settings):
            ratings = r if isinstance(r, RatingShards) else as_ratings_in_place(r, "r", own=own)
        yield ratings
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
        return model

    def _restore_options(self, header: Mapping[str, Any]) -> None:
        """An option that an older file lacks keeps its default."""
        for name in self._checked_options().keys() & header["options"].keys():
            setattr(self, name, header["options"][name])
        self._checked_options()
