"""Saves the state of a fit between two iterations, so that a fit that was stopped can resume."""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import ArchiveFormat, expect
from coresift.data.errors import InputError, Option
from coresift.kernels.types import F32Array
from coresift.recommend.factor_table import check_factors
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.spilled import belong_on_disk
from coresift.recommend.worker_matrix import scan

FORMAT = ArchiveFormat("coresift_checkpoint_format", 2, "a checkpoint of a coresift fit")
MATRICES = "users", "items"
"""The names of both sides' factors in the file."""


class FitState(NamedTuple):
    """A fit after `done` iterations."""

    done: int
    factors: tuple[F32Array, F32Array]
    losses: list[float]


def _hash(first: Sequence[NDArray[Any]], rest: Iterator[NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for array in itertools.chain(first, rest):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _digest(sides: Sequence[Side]) -> str:
    """Return a hash of a fit's equations, the shapes of its factors, and its ratings."""
    options = np.array([[*side.equations.identity, *side.start.shape] for side in sides], np.float64)
    ratings = sides[USERS].ratings
    return scan(ratings, functools.partial(_hash, [options, ratings.offsets]), ("columns", "values"))


def stored_options(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return the options that a checkpoint's fit chose, or None if there is no file yet. Version 1 stores none."""
    if not Path(path).exists():
        return None
    with FORMAT.reading(Path(path), to_disk=MATRICES) as (header, _):  # so they need not fit
        return dict(header.get("chosen", {}))


class Checkpoint:
    """The checkpoint file of one fit. A fit resumes only from a file of the same ratings, equations and seed."""

    def __init__(
        self, path: str | os.PathLike[str], sides: Sequence[Side], seed: int | None, chosen: Mapping[str, Any]
    ) -> None:
        self._path = Path(path)
        if not os.access(self._path.resolve().parent, os.W_OK):
            raise InputError("its folder does not exist or is not writable", file=self._path)
        self._shapes = [side.start.shape for side in sides]
        self._to_disk = [
            name
            for name, side in zip(MATRICES, sides, strict=True)
            if belong_on_disk(side.ratings, side.start.shape[1])
        ]
        self._digest = _digest(sides)
        self._seed = seed
        self._chosen = dict(chosen)

    def read(self, iterations: int) -> FitState | None:
        """Return the state to resume a fit of so many `iterations` from, or None if there is no file yet."""
        if not self._path.exists():
            return None
        with FORMAT.reading(self._path, self._to_disk) as (header, archive):
            same_fit = (header["fit"], header["seed"]) == (self._digest, self._seed)
            factors = archive["users"], archive["items"]
            state = FitState(int(header["done"]), factors, list(map(float, header["losses"])))
            expect(not same_fit or [array.shape for array in factors] == self._shapes)
            expect(state.done >= 0 and all(array.dtype == np.float32 for array in factors))
            for array in factors:
                check_factors(array, "its factors")
        if not same_fit:
            problem = "is a checkpoint of other ratings or settings; delete it, or give another path as "
            raise InputError(problem, Option("checkpoint"), file=self._path)
        if state.done > iterations:
            problem = f"holds {state.done} iterations, more than the {iterations} asked for; raise "
            raise InputError(problem, Option("iterations"), ", or delete the file", file=self._path)
        return state

    def write(self, state: FitState) -> None:
        header = {"fit": self._digest, "seed": self._seed, "done": state.done, "losses": state.losses}
        FORMAT.write(
            self._path, header | {"chosen": self._chosen}, users=state.factors[USERS], items=state.factors[ITEMS]
        )
