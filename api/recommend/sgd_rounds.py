"""One rank's ratings as the batches of each round: held on its device if they fit, or else read for each epoch."""

import contextlib
from collections.abc import Callable

from coresift.data.partitions.streaming import MAX_RUN_EDGES, load_rows, prefetched
from coresift.kernels.hardware import Hardware
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sgd import Batch
from coresift.kernels.sgd.host.schedule import Schedule
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import I64Array
from coresift.recommend.shard_rows import read_rows

HELD_BYTES = 12  # for each rating that is held, with room for a piece that is being read
STREAMED_BYTES = 64  # for each rating of a piece: two pieces are alive at once, and one is copied as it is read


class Rounds:
    """The rounds of `schedule` over `ratings`, which may be on disk. They take at most `free_bytes`."""

    def __init__(self, hardware: Hardware, ratings: CSR, schedule: Schedule, free_bytes: int) -> None:
        self._hardware, self._ratings = hardware, ratings
        self._counts = ratings.counts
        self._rows = [schedule.rows(round_) for round_ in range(schedule.n_rounds)]
        self._max_entries = min(free_bytes // STREAMED_BYTES, MAX_RUN_EDGES)
        self._rows_at_once = AdaptiveSize(max(ratings.n, 1))
        self._held: list[Batch] = []
        if HELD_BYTES * len(ratings.values) <= free_bytes:
            with contextlib.suppress(MemoryError):
                self._held = self._hold()

    def _hold(self) -> list[Batch]:
        ratings = load_rows(self._ratings).mapped(self._hardware.upload)
        uploaded = map(self._hardware.upload, self._rows)
        return [
            Batch(ratings, own, own, int(self._counts[rows].sum()))
            for own, rows in zip(uploaded, self._rows, strict=True)
        ]

    def _stream(self, piece: CSR, users: I64Array, visit: Callable[[Batch], None]) -> None:
        def upload(first: int, last: int) -> Batch:
            upload, rows = self._hardware.upload, piece.run(first, last)
            return Batch(rows.mapped(upload), upload(range(rows.n)), upload(users[first:last]), len(rows.values))

        for batch in self._rows_at_once.runs(upload, 0, piece.n):
            visit(batch)
            del batch  # before the next is uploaded

    def visit(self, round_: int, visit: Callable[[Batch], None]) -> None:
        """Call `visit` on batches that have each of a round's rows once."""
        if self._held:
            visit(self._held[round_])
            return
        rows = self._rows[round_]
        cuts = [rows[first:last] for first, last in cut_blocks(self._counts[rows], self._max_entries)]
        for users, piece in zip(cuts, prefetched(read_rows(self._ratings, users) for users in cuts), strict=True):
            self._stream(piece, users, visit)
