"""`AlternatingLeastSquares`: `ImplicitALS` under the name, arguments and habits of the `implicit` package."""

import numbers
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from coresift.data import arrays
from coresift.data.archive import File, arrays_of
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.history import History
from coresift.recommend.implicit import START, ImplicitALS
from coresift.recommend.model import Callback, Seed
from coresift.recommend.serving import Ranked, candidates
from coresift.recommend.storage import FORMAT
from coresift.recommend.training import ITEMS, USERS, Half

LEAST_NORM = 1e-10  # programs divide by the norms
THEIR_OPTIONS = ("factors", "regularization", "alpha", "iterations", "use_cg", "cg_steps", "random_state")


def _with_suffix(file: File) -> File:
    return f"{os.fspath(file).removesuffix('.npz')}.npz" if isinstance(file, str | os.PathLike) else file


class ItemOutOfRangeError(IndexError, ValueError):
    """A column number that the model's matrix does not have. `implicit` raises `IndexError` for it."""


def _warn_of_format(matrix: Any) -> None:
    """Warn as `implicit` does: with its own category, if the program has imported that to filter or catch it."""
    if arrays.is_sparse(matrix) and matrix.format != "csr":
        category = getattr(sys.modules.get("implicit.utils"), "ParameterWarning", scipy.sparse.SparseEfficiencyWarning)
        warnings.warn(
            f"user_items is a {matrix.format.upper()} matrix, which is converted to CSR", category, stacklevel=3
        )


def _completed(found: Ranked, items: I64Array, N: int) -> Ranked:
    """Fill lists of numbers up to `N` with the `items` that they lack, which score −inf."""
    ids, scores = found
    if ids.ndim == 1:
        missing = 0, min(N, len(items)) - len(ids)
        ids, scores = np.pad(ids, missing, constant_values=-1), np.pad(scores, missing, constant_values=-np.inf)
    rows = np.atleast_2d(ids)
    for short in np.flatnonzero((rows[:, -1:] < 0).any(axis=1)):
        row = rows[short]
        row[row < 0] = np.setdiff1d(items[: len(row)], row)[: np.count_nonzero(row < 0)]
    return ids, scores


class AlternatingLeastSquares(ImplicitALS):
    """`ImplicitALS` for programs that were written for ``implicit.als.AlternatingLeastSquares``.

    As there, a second `fit` goes on from the first, `save` adds ``.npz`` to a name, and there is no seed by default.
    A partial fit solves from the ratings that it is given alone, and `iterations` may be 0.

    Parameters
    ----------
    factors, regularization, alpha, iterations, calculate_training_loss, random_state
        As in `ImplicitALS`.
    dtype : {float32, float64, float16}, default float32
        The type in which the model holds its factors. They are computed in float32.
    use_native : bool, default True
        The kernels are always compiled.
    use_cg : bool, default True
        False is ``solver="cholesky"``.
    use_gpu : bool, optional
        True is ``device="cuda"``, and False is ``device="cpu"``. By default, as `coresift.config` says.
    num_threads : int, default 0
        0 is as `coresift.config` says.

    Examples
    --------
    >>> import scipy.sparse
    >>> from coresift import AlternatingLeastSquares
    >>> plays = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
    >>> model = AlternatingLeastSquares(factors=8).fit(plays)
    >>> model.recommend(0, plays[0], N=5)[0]
    array([2], dtype=int32)
    """

    _fewest_iterations, _refits_from_history = 0, False

    def __init__(
        self,
        factors: int = 100,
        regularization: float = 0.01,
        alpha: float = 1.0,
        dtype: DTypeLike = np.float32,
        use_native: bool = True,
        use_cg: bool = True,
        use_gpu: bool | None = None,
        iterations: int = 15,
        calculate_training_loss: bool = False,
        num_threads: int = 0,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            factors,
            regularization,
            alpha,
            iterations,
            random_state,
            calculate_training_loss=bool(calculate_training_loss),
        )
        self.dtype, self.use_native, self.use_cg = np.dtype(dtype), use_native, use_cg
        self.use_gpu, self.num_threads = use_gpu, num_threads
        self.fit_callback: Callback | None = None
        if self.dtype not in (np.float16, np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or float16, not {self.dtype}")
        self._settings()

    @property
    def use_cg(self) -> bool:
        return self.solver == "cg"

    @use_cg.setter
    def use_cg(self, value: bool) -> None:
        self.solver = "cg" if value else "cholesky"

    def _settings(self, **changes: Any) -> Settings:
        if not isinstance(self.num_threads, numbers.Integral) or self.num_threads < 0:
            raise ValueError(f"num_threads must be an integer of at least 0, not {self.num_threads!r}")
        device = None if self.use_gpu is None else "cuda" if self.use_gpu else "cpu"
        return current(**changes | {"device": changes.get("device") or device, "threads": self.num_threads or None})

    def _drawn(self, rng: np.random.Generator, shape: tuple[int, int]) -> F32Array:
        return (
            (rng.random(shape) * START).astype(np.float32) if self.dtype == np.float64 else super()._drawn(rng, shape)
        )

    def _starts_from(self, side: int, ids: NDArray[Any]) -> bool:
        members = self._members[side]
        same = members is not None and members.factors.shape[1] == self.factors and np.array_equal(members.ids, ids)
        return same or super()._starts_from(side, ids)

    def _keep(
        self, ratings: RatingsBase, halves: tuple[Half, Half], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        held = factors[USERS].astype(self.dtype, copy=False), factors[ITEMS].astype(self.dtype, copy=False)
        super()._keep(ratings, halves, held, history)

    def fit(  # type: ignore[override]
        self, user_items: Any, show_progress: bool | None = None, callback: Callback | None = None, **options: Any
    ) -> Self:
        """As `ImplicitALS.fit`."""
        _warn_of_format(user_items)
        return super().fit(
            user_items, None if show_progress is None else bool(show_progress), callback or self.fit_callback, **options
        )

    def _seen_counts(self, users: I64Array) -> I64Array:
        if not self._history and self._active(users).any():
            raise ValueError(
                "this model has only factors, and does not know what its users have seen; pass user_items to "
                "recommend, or filter_already_liked_items=False"
            )
        return super()._seen_counts(users)

    def _narrow(self, side: int, found: Ranked) -> Ranked:
        """`implicit`'s compiled evaluation takes only 32-bit numbers."""
        return found[0].astype(np.int32) if self._side(side).numbered else found[0], found[1]

    def recommend(  # type: ignore[override]
        self,
        userid: Any,
        user_items: Any = None,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Any = None,
        recalculate_user: bool = False,
        items: Any = None,
        **place: Any,
    ) -> Ranked:
        """As `ImplicitALS.recommend`. As in `implicit`, `items` must be columns of the fitted matrix, and all of them
        are listed: those that were seen or have no ratings come last, with the score −inf."""
        catalogue = self._side(ITEMS)
        if items is not None:
            asked = catalogue.find(items, "items")
            if catalogue.numbered and (asked.places < 0).any():
                unknown = asked.ids.tolist()[np.argmax(asked.places < 0)]
                raise ItemOutOfRangeError(f"items holds {unknown!r}, but the items are 0 to {len(catalogue) - 1}")
            items = asked.ids
        options = bool(filter_already_liked_items), filter_items, bool(recalculate_user), items
        found = super().recommend(userid, user_items, N, *options, **place)
        if items is not None and catalogue.numbered:
            found = _completed(found, np.flatnonzero(candidates(catalogue, items, filter_items)), N)
        return self._narrow(ITEMS, found)

    def similar_items(self, *arguments: Any, **options: Any) -> Ranked:
        """As `ImplicitALS.similar_items`."""
        return self._narrow(ITEMS, super().similar_items(*arguments, **options))

    def similar_users(self, *arguments: Any, **options: Any) -> Ranked:
        """As `ImplicitALS.similar_users`."""
        return self._narrow(USERS, super().similar_users(*arguments, **options))

    def _norms(self, side: int) -> NDArray[Any]:
        factors = self._side(side).factors
        squares = np.einsum("ij,ij->i", factors, factors, dtype=np.result_type(factors, np.float32))
        return np.asarray(np.maximum(np.sqrt(squares), LEAST_NORM))

    def _gram(self, side: int) -> NDArray[Any]:
        self._begin()
        return self._side(side).gram.astype(self.dtype)

    user_norms = property(lambda self: self._norms(USERS))
    item_norms = property(lambda self: self._norms(ITEMS))
    XtX = property(lambda self: self._gram(USERS))
    YtY = property(lambda self: self._gram(ITEMS))

    def to_cpu(self) -> Self:
        """Run later calls on the CPU, and return this model."""
        self.use_gpu = False
        return self

    def to_gpu(self) -> Self:
        """Run later calls on a GPU, and return this model."""
        self.use_gpu = True
        return self

    def save(self, fileobj_or_path: File) -> None:
        """As `ImplicitALS.save`. Before a fit, the file holds the constructor's arguments."""
        if self._members != [None, None]:
            super().save(_with_suffix(fileobj_or_path))
            return
        self._settings()
        arguments: dict[str, Any] = {"dtype": np.dtype(self.dtype).name, "use_native": bool(self.use_native)}
        arguments |= {"use_gpu": None if self.use_gpu is None else bool(self.use_gpu), "threads": int(self.num_threads)}
        FORMAT.write(_with_suffix(fileobj_or_path), self._header() | {"unfitted": arguments})

    @classmethod
    def _restored(cls, header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> Self:
        model = super()._restored(header, archive)
        if own := header.get("unfitted"):
            model.dtype, model.use_native = np.dtype(own["dtype"]), own["use_native"]
            model.use_gpu, model.num_threads = own["use_gpu"], own["threads"]
        return model

    @classmethod
    def load(cls, fileobj_or_path: File) -> Self:
        """Read a model that this class saved, or that `implicit` did."""
        named = _with_suffix(fileobj_or_path)
        file = named if isinstance(named, str) and Path(named).exists() else fileobj_or_path
        with arrays_of(file, FORMAT.what) as archive:
            if theirs := "cg_steps" in list(archive):
                model = cls()
                for name in set(THEIR_OPTIONS) & set(archive):
                    setattr(model, name, archive[name].item())
                if "user_factors" in list(archive):
                    model.user_factors, model.item_factors = archive["user_factors"], archive["item_factors"]
        model = model if theirs else super().load(file)
        if (users := model._members[USERS]) is not None:
            model.dtype = users.factors.dtype
        return model
