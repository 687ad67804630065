"""`AlternatingLeastSquares`: `ImplicitALS` with the name, arguments and conventions of the `implicit` package."""

import numbers
import os
import sys
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import DTypeLike, NDArray

from coresift.data import arrays
from coresift.data.archive import File, arrays_of
from coresift.data.ranked import Ranked
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current
from coresift.kernels.als.starts import Start
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.als_model import Callback
from coresift.recommend.factor_model import Seed
from coresift.recommend.history import History
from coresift.recommend.implicit import MAX_START, ImplicitALS
from coresift.recommend.model_file import FORMAT, Archive
from coresift.recommend.results import candidate_mask
from coresift.recommend.sides import ITEMS, USERS

MIN_NORM = 1e-10  # programs divide by `user_norms` and `item_norms`

IMPLICIT_FILE_OPTIONS = ("factors", "regularization", "alpha", "iterations", "use_cg", "cg_steps", "random_state")
"""The options that are read from a file that `implicit` saved."""


class ItemOutOfRangeError(IndexError, ValueError):
    """A column number that the model's matrix does not have. `implicit` raises `IndexError` for it."""


def _with_npz_suffix(file: File) -> File:
    return f"{os.fspath(file).removesuffix('.npz')}.npz" if isinstance(file, str | os.PathLike) else file


def _warn_unless_csr(matrix: Any) -> None:
    """Warn as `implicit` does: with its own category, if the program has imported that to filter or catch it."""
    if arrays.is_sparse(matrix) and matrix.format != "csr":
        category = getattr(sys.modules.get("implicit.utils"), "ParameterWarning", scipy.sparse.SparseEfficiencyWarning)
        message = f"user_items is a {matrix.format.upper()} matrix, which is converted to CSR"
        warnings.warn(message, category, stacklevel=3)


def _fill_up(found: Ranked, candidates: I64Array, N: int) -> Ranked:
    """Fill lists of column numbers up to `N` with the `candidates` that they lack. Those get the score −inf."""
    ids, scores = found
    if ids.ndim == 1:
        padding = 0, min(N, len(candidates)) - len(ids)
        ids = np.pad(ids, padding, constant_values=-1)
        scores = np.pad(scores, padding, constant_values=-np.inf)
    rows = np.atleast_2d(ids)
    for short in np.flatnonzero((rows[:, -1:] < 0).any(axis=1)):
        row = rows[short]
        row[row < 0] = np.setdiff1d(candidates[: len(row)], row)[: np.count_nonzero(row < 0)]
    return Ranked((ids, scores), found.queries, found.names)


class AlternatingLeastSquares(ImplicitALS):
    """`ImplicitALS` for programs that were written for ``implicit.als.AlternatingLeastSquares``.

    As there, a second `fit` goes on from the first, `save` adds ``.npz`` to a name, and there is no seed by default.
    A partial fit solves from the ratings that it is given alone, and `iterations` may be 0.

    Parameters
    ----------
    factors, regularization, alpha, iterations, calculate_training_loss, random_state
        As in `ImplicitALS`, with the defaults of `implicit`.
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

    _min_iterations = 0
    _refits_from_history = False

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
        self.dtype = np.dtype(dtype)
        self.use_native = use_native
        self.use_cg = use_cg
        self.use_gpu = use_gpu
        self.num_threads = num_threads
        self.fit_callback: Callback | None = None
        if self.dtype not in (np.float16, np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or float16, not {self.dtype}")
        self._settings()  # checks use_gpu and num_threads

    @property
    def use_cg(self) -> bool:
        return self.solver == "cg"

    @use_cg.setter
    def use_cg(self, value: bool) -> None:
        self.solver = "cg" if value else "cholesky"

    def _settings(self, **changes: Any) -> Settings:
        """Apply `use_gpu` and `num_threads`. A call's own `device` comes first."""
        if not isinstance(self.num_threads, numbers.Integral) or self.num_threads < 0:
            raise ValueError(f"num_threads must be an integer of at least 0, not {self.num_threads!r}")
        device = changes.get("device") or None
        if device is None and self.use_gpu is not None:
            device = "cuda" if self.use_gpu else "cpu"
        return current(**changes | {"device": device, "threads": self.num_threads or None})

    def _random_start(self, rng: np.random.Generator, shape: tuple[int, int]) -> Start:
        """`implicit` draws in the model's dtype, and a seed gives other numbers in float64 than in float32."""
        if self.dtype == np.float64:
            return (rng.random(shape) * MAX_START).astype(np.float32)
        return super()._random_start(rng, shape)

    def _starts_from_own_factors(self, axis: int, ids: NDArray[Any]) -> bool:
        """A second fit of the same ids goes on from the first."""
        table = self._tables[axis]
        same = table is not None and table.factors.shape[1] == self.factors and np.array_equal(table.ids, ids)
        return same or super()._starts_from_own_factors(axis, ids)

    def _adopt_factors(
        self, ratings: RatingsBase, rows: tuple[CSR, CSR], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        users, items = (own.astype(self.dtype, copy=False) for own in factors)
        super()._adopt_factors(ratings, rows, (users, items), history)

    def fit(  # type: ignore[override]
        self, user_items: Any, show_progress: bool | None = None, callback: Callback | None = None, **options: Any
    ) -> Self:
        """As `ImplicitALS.fit`."""
        _warn_unless_csr(user_items)
        show_progress = None if show_progress is None else bool(show_progress)
        return super().fit(user_items, show_progress, callback or self.fit_callback, **options)

    def _check_history(self, users: I64Array) -> None:
        if not self._history and self._scorer().is_warm(users).any():
            raise ValueError(
                "this model has only factors, and does not know what its users have seen; pass user_items to "
                "recommend, or filter_already_liked_items=False"
            )

    def _with_int32_ids(self, axis: int, found: Ranked) -> Ranked:
        """Convert row or column numbers to int32, the only type that `implicit`'s compiled evaluation takes."""
        if not self._table(axis).numbered:
            return found
        ids, scores = found
        return Ranked((ids.astype(np.int32), scores), found.queries, found.names)

    def recommend(  # type: ignore[override]
        self,
        userid: Any,
        user_items: Any = None,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Any = None,
        recalculate_user: bool = False,
        items: Any = None,
        **options: Any,
    ) -> Ranked | None:
        """As `ImplicitALS.recommend`, but `items` follows the conventions of `implicit`.

        They must be columns of the fitted matrix, and all of them are listed. Those that were seen or have no ratings
        come last, with the score −inf, and count as padding for ``to_frame``.
        """
        table = self._table(ITEMS)
        if items is not None:
            asked = table.look_up(items, "items")
            if table.numbered and (asked.indices < 0).any():
                unknown = asked.first_unknown()
                raise ItemOutOfRangeError(f"items holds {unknown!r}, but the items are 0 to {len(table) - 1}")
            items = asked.ids
        filter_seen, recalculate = bool(filter_already_liked_items), bool(recalculate_user)
        found = super().recommend(userid, user_items, N, filter_seen, filter_items, recalculate, items, **options)
        if options.get("output") is not None:
            return None
        if items is not None and table.numbered:
            found = _fill_up(found, np.flatnonzero(candidate_mask(table, items, filter_items)), N)
        return self._with_int32_ids(ITEMS, found)

    def similar_items(self, *arguments: Any, **options: Any) -> Ranked:
        """As `ImplicitALS.similar_items`."""
        return self._with_int32_ids(ITEMS, super().similar_items(*arguments, **options))

    def similar_users(self, *arguments: Any, **options: Any) -> Ranked:
        """As `ImplicitALS.similar_users`."""
        return self._with_int32_ids(USERS, super().similar_users(*arguments, **options))

    def _norms(self, axis: int) -> NDArray[Any]:
        factors = self._table(axis).factors
        squares = np.einsum("ij,ij->i", factors, factors, dtype=np.result_type(factors, np.float32))
        return np.asarray(np.maximum(np.sqrt(squares), MIN_NORM))

    def _gram(self, axis: int) -> NDArray[Any]:
        self._begin_call()
        return self._table(axis).gram.astype(self.dtype)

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
        file = _with_npz_suffix(fileobj_or_path)
        if self._tables != [None, None]:
            super().save(file)
            return
        self._settings()  # checks use_gpu and num_threads
        arguments = {
            "dtype": np.dtype(self.dtype).name,
            "use_native": bool(self.use_native),
            "use_gpu": None if self.use_gpu is None else bool(self.use_gpu),
            "threads": int(self.num_threads),
        }
        FORMAT.write(file, self._header() | {"unfitted": arguments})

    @classmethod
    def _restore(cls, header: dict[str, Any], archive: Archive) -> Self:
        if not (arguments := header.get("unfitted")):
            return super()._restore(header, archive)
        model = cls(
            dtype=arguments["dtype"],
            use_native=arguments["use_native"],
            use_gpu=arguments["use_gpu"],
            num_threads=arguments["threads"],
        )
        model._restore_options(header)
        return model

    @classmethod
    def _restore_from_implicit(cls, archive: Archive) -> Self:
        """Make a model from an open file that `implicit` saved."""
        model = cls()
        for name in set(IMPLICIT_FILE_OPTIONS) & set(archive):
            setattr(model, name, archive[name].item())
        if "user_factors" in list(archive):
            model.user_factors, model.item_factors = archive["user_factors"], archive["item_factors"]
        return model

    @classmethod
    def load(cls, fileobj_or_path: File) -> Self:
        """Read a model that this class saved, or that `implicit` did."""
        with_suffix = _with_npz_suffix(fileobj_or_path)
        file = with_suffix if isinstance(with_suffix, str) and Path(with_suffix).exists() else fileobj_or_path
        with arrays_of(file, FORMAT.what) as archive:
            is_from_implicit = "cg_steps" in list(archive)  # our own files keep their options in the header
            model = cls._restore_from_implicit(archive) if is_from_implicit else None
        if model is None:
            model = super().load(file)
        if (users := model._tables[USERS]) is not None:
            model.dtype = users.factors.dtype
        return model
