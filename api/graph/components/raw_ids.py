"""Numbers the ids of a Dask frame's edges when no process can hold them all, by a sample sort.

Each *block* of rows is first reduced to its distinct ids, and to the forest that its edges make of those. A sample then
cuts the ids into buckets of about equal bytes. Each bucket sorts what the blocks send it, and answers with the indices.
So a vertex has the index that it would have in a `Graph`, and a hub costs its bucket one entry for each block.
"""

import bisect
import functools
import itertools
import pickle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.ids import Ids, rank_by_hashing
from coresift.data.parked import Parked
from coresift.data.pipeline import lean_pool
from coresift.data.records import Converter
from coresift.data.worker_parts import OpenPart
from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.components.buckets import Budget, Sending, Shuffler, cut_at, drained
from coresift.graph.components.forests import roots_of_ends
from coresift.kernels.edges.host import links
from coresift.kernels.edges.host.links import Links
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.sparse.integers import ranked_integers
from coresift.kernels.types import F64Array, I64Array, U32Array

SAMPLES = 256  # of each block. There are about as many buckets as blocks, so a bucket's size is then good to some 6%
INTEGER_COST = 0.5  # of an integer id, in entries of a batch: an edge has two
TEXT_BYTES = 16  # of text that count as one more entry: hashing and sorting hold several copies


class Block(NamedTuple):
    ids: Parked[Any]
    """Distinct, ascending and `_flat`."""
    roots: Parked[U32Array]
    """The root of each, as an index among them."""
    sample: Ids
    cost: float
    """Of the ids, in entries of a batch."""


def _costs(ids: Ids) -> F64Array:
    if isinstance(ids, np.ndarray):
        return np.full(len(ids), INTEGER_COST)
    return np.asarray(pc.binary_length(ids), np.float64) / TEXT_BYTES + 1


def _flat(ids: Ids) -> NDArray[Any]:
    """Return ids as an array that can be parked or sent: text as bytes. Arrow would pickle all of a slice's base."""
    if isinstance(ids, np.ndarray):
        return ids
    return np.frombuffer(pickle.dumps(pa.concat_arrays([ids])) if len(ids) else b"", np.uint8)


def restored(flat: NDArray[Any]) -> Ids:
    """Undo `_flat`."""
    return pickle.loads(flat.data) if flat.dtype == np.uint8 else flat


def _ranked(pieces: list[Ids]) -> tuple[Ids, U32Array]:
    """Return the distinct ids of some pieces, none of them empty, ascending; and the index of each entry among them."""
    if isinstance(pieces[0], np.ndarray):
        return ranked_integers(np.concatenate(pieces))
    indices = np.empty(sum(map(len, pieces)), np.uint32)
    return rank_by_hashing([piece.cast(pa.large_string()) for piece in pieces], indices), indices


def check_one_kind(columns: list[Ids]) -> None:
    """Refuse ids that have no common order."""
    are_integers = all(isinstance(ids, np.ndarray) and ids.dtype == np.int64 for ids in columns)
    if not (are_integers or all(isinstance(ids, pa.Array) for ids in columns)):
        raise TypeError(
            "the ids in a Dask frame must all be text, or all be integers that fit int64; pass text_ids=True"
        )


def _block(ends: list[Ids], budget: Budget, number: int) -> Block:
    """`number` shifts the sample, so that blocks with the same ids do not all give the same."""
    ids, indices = _ranked(ends)
    roots = roots_of_ends(len(ids), indices, SerialExecutor(Device(None), lambda _: None))
    costs = _costs(ids).cumsum()
    marks = (np.arange(SAMPLES) + np.random.default_rng(number).random()) * costs[-1] / SAMPLES
    sample = ids.take(costs.searchsorted(marks).clip(max=len(ids) - 1))
    return Block(budget.park(_flat(ids)), budget.park(roots), sample, float(costs[-1]))


@lean_pool()
def read_blocks(convert: Converter, number: int, part: OpenPart, budget: Budget) -> list[Block]:
    """The task for a partition of the frame."""
    blocks: list[Block] = []
    for rows in map(convert, part()):
        if not rows.n_rows:
            continue
        ends = [rows.pieces[role] for role in convert.roles[:2]]
        check_one_kind(ends)
        costs = _costs(ends[0]) + _costs(ends[1])
        cuts = np.unique(even_cuts(costs, int(costs.sum()) // budget.batch + 1)).tolist()
        for first, last in itertools.pairwise(cuts):
            blocks.append(_block([ids[first:last] for ids in ends], budget, number << 32 | len(blocks)))
    return blocks


def _splitters(shuffler: Shuffler, samples: list[tuple[Ids, float]]) -> Ids:
    """Return the least id of each bucket, and then the greatest of the sample."""
    ids, indices = _ranked([sample for sample, _ in samples])
    costs = np.bincount(indices, np.repeat([cost / SAMPLES for _, cost in samples], SAMPLES))
    return ids.take(even_cuts(costs, shuffler.count_buckets(int(costs.sum()))).clip(max=len(ids) - 1))


def _cut_text(bounds: list[str], flat: NDArray[Any]) -> list[NDArray[Any]]:
    """As `cut_at`. Python and Arrow both order text by its code points."""
    ids = restored(flat)
    cuts = [0, *(bisect.bisect_left(ids, bound, key=lambda cell: cell.as_py()) for bound in bounds[1:-1]), len(ids)]
    return [_flat(ids[begin:end]) for begin, end in itertools.pairwise(cuts)]


class Numbered(NamedTuple):
    """A rank's share of a numbered frame."""

    bounds: I64Array
    """Bucket b has the vertices from ``bounds[b]`` up to ``bounds[b + 1]``."""
    labels: dict[int, Parked[Any]]
    """The ids of its buckets that are not empty, to be `restored`."""
    contracted: list[Parked[Links]]


def number(shuffler: Shuffler, blocks: list[Block]) -> Numbered:
    """Number the ids of all ranks' blocks, and empty this rank's list of them."""
    comm, budget = shuffler.comm, shuffler.budget
    samples = list(itertools.chain.from_iterable(comm.all_gather([(block.sample, block.cost) for block in blocks])))
    if not samples:
        return Numbered(np.zeros(1, np.int64), {}, [])
    check_one_kind([sample for sample, _ in samples])
    splitters = _splitters(shuffler, samples)
    is_text = isinstance(splitters, pa.Array)
    cut = (
        functools.partial(_cut_text, splitters.to_pylist()) if is_text else functools.partial(cut_at, bounds=splitters)
    )
    roots = [block.roots for block in blocks]
    inbox = shuffler.deal([block.ids for block in drained(blocks)], cut)
    labels: dict[int, Parked[Any]] = {}
    sizes = np.zeros(len(splitters), np.int64)

    def answer(bucket: int) -> Sending:
        """The indices count from the bucket's first, which is not known yet."""
        pieces = {origin: restored(flat) for origin, flat in inbox.take(inbox.by_bucket[bucket])}
        distinct, indices = _ranked(list(pieces.values()))
        labels[bucket], sizes[bucket + 1] = budget.park(_flat(distinct)), len(distinct)
        answers = np.split(indices, np.cumsum(list(map(len, pieces.values())))[:-1])
        return ((origin, bucket, own) for origin, own in zip(pieces, answers, strict=True))

    replies = shuffler.shuffle(list(inbox.by_bucket), lambda bucket: inbox.length(inbox.by_bucket[bucket]), answer)
    bounds = comm.all_reduce(sizes).cumsum()
    if bounds[-1] > MAX_VERTICES:
        raise ValueError(f"{bounds[-1]:,} ids are more than the limit of {MAX_VERTICES:,}")
    contracted = []
    for i, own_roots in enumerate(drained(roots)):
        contracted.append(budget.park(links.to_roots(shuffler.answers(replies, i, bounds), own_roots.load())))
        shuffler.executor.tick(0)
    return Numbered(bounds, labels, contracted)
