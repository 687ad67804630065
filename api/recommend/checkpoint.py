"""The state of a fit between two iterations, in a file."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coresift.data.archive import Format, expect
from coresift.data.partitions.streaming import pieces
from coresift.kernels.types import F32Array
from coresift.recommend.members import check_factors
from coresift.recommend.training import Half

FORMAT = Format("coresift_checkpoint_format", 1, "a checkpoint of a coresift fit")


class Progress(NamedTuple):
    done: int
    factors: tuple[F32Array, F32Array]
    losses: list[float]


class Checkpoint:
    """A fit resumes only from its own file: one of the same ratings, equations and seed."""

    def __init__(self, path: str | os.PathLike[str], halves: Sequence[Half], seed: int | None) -> None:
        self._path, self._shapes, digest = Path(path), [half.start.shape for half in halves], hashlib.sha256()
        if not os.access(self._path.resolve().parent, os.W_OK):
            raise ValueError(f"{path}: its folder does not exist or is not writable")
        digest.update(np.array([[*half.system, *half.start.shape] for half in halves], np.float64).data)
        for array in halves[0].ratings:
            for piece in pieces(array):
                digest.update(np.ascontiguousarray(piece).data)
        self._fit, self._seed = digest.hexdigest(), seed

    def read(self, iterations: int) -> Progress | None:
        if not self._path.exists():
            return None
        with FORMAT.reading(self._path) as (header, archive):
            ours, factors = (
                (header["fit"], header["seed"]) == (self._fit, self._seed),
                (archive["users"], archive["items"]),
            )
            progress = Progress(int(header["done"]), factors, list(map(float, header["losses"])))
            expect(not ours or [array.shape for array in factors] == self._shapes)
            expect(progress.done >= 0 and all(array.dtype == np.float32 for array in factors))
            for array in factors:
                check_factors(array, "its factors")
        if not ours:
            raise ValueError(f"{self._path}: is a checkpoint of other ratings or settings; delete it, or name another")
        if progress.done > iterations:
            raise ValueError(f"{self._path}: holds {progress.done} iterations, more than the {iterations} asked for")
        return progress

    def write(self, progress: Progress) -> None:
        header = {"fit": self._fit, "seed": self._seed, "done": progress.done, "losses": progress.losses}
        FORMAT.write(self._path, header, users=progress.factors[0], items=progress.factors[1])
