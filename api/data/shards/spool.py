"""Keeps edges or ratings in a scratch folder while they are read, so that `shard` stays within the memory limit.

What grows with the distinct ids comes on top of the limit.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import Ids
from coresift.data.shards.integers import BYTES_PER_ID
from coresift.data.shards.numbering import Numbering
from coresift.data.shards.spill import Spill
from coresift.data.stores import RUN_ROWS, Store
from coresift.kernels.memory import host_memory, require
from coresift.kernels.sparse import MAX_VERTICES


class Spool(Store[Spill]):
    """A store whose columns are files. They last for as long as `scratch` is left alone."""

    def __init__(self, id_groups: list[tuple[str, ...]], scratch: Path) -> None:
        super().__init__(id_groups)
        self._folder = Path(mkdtemp(prefix="spool-", dir=scratch))
        self._numberings = {group: Numbering(*(self._folder / role for role in group)) for group in id_groups}
        self._id_columns = {role: (self._numberings[group], i) for group in id_groups for i, role in enumerate(group)}

    def admit(self, origin: str, n_rows: int, n_ids: int, decoder_bytes: int) -> None:
        if n_ids:
            require(n_ids * BYTES_PER_ID, host_memory(), f"{origin}: reading {n_ids:,} ids")

    def append(self, origin: str, pieces: dict[str, Any]) -> None:
        for role, piece in pieces.items():
            if role in self._id_columns:
                numbering, column = self._id_columns[role]
                numbering.add(column, piece)
            else:
                self.columns[role] = self.columns.get(role) or Spill(self._folder / role)
                self.columns[role].append(piece)

    def declare(self, role: str, ids: Ids) -> None:
        numbering, column = self._id_columns[role]
        numbering.add(column, ids, np.empty(0, np.uint32))

    def number(self, group: tuple[str, ...], as_text: bool) -> NDArray[Any]:
        labels, columns = self._numberings[group].finish(as_text)
        if len(labels) > MAX_VERTICES:
            raise ValueError(f"{len(labels):,} ids are more than the limit of {MAX_VERTICES:,}")
        self.columns |= dict(zip(group, columns, strict=True))
        return labels

    def renumber(self, role: str, indices: NDArray[np.uint32]) -> None:
        self.columns[role] = self.columns[role].converted(indices.take)

    def indices(self, role: str) -> Iterator[NDArray[Any]]:
        return self.columns[role].runs(RUN_ROWS)

    def runs(self, roles: tuple[str, ...], size: int) -> Iterator[tuple[Any, ...]]:
        """Yield columns side by side, `size` rows at a time, with None for one that the files lack."""
        for role in roles:
            if role in self.columns and len(dtypes := self.columns[role].dtypes) > 1:
                self.columns[role] = self.columns[role].converted(lambda run: run.astype(np.result_type(*dtypes)))
        runs = [self.columns[role].runs(size) if role in self.columns else itertools.repeat(None) for role in roles]
        return zip(*runs, strict=False)
