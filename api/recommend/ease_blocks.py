"""EASE with sparse weights, from inverses of overlapping blocks of items (after Steck, NeurIPS 2019).

An item's large weights go to items that share users with it, and hardly depend on the others. So the items are divided
into groups of similar ones. Each group, with the outside items that are most tied to it, is a *block*, whose EASE is
solved exactly. Each item of the group keeps its largest positive weights from there. The work is linear in the items.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coresift import dispatch
from coresift.dispatch.costs import Profile
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import dense
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.ease_weights import FLOP_SECONDS, GPU_COPIES, Regression, inverse_bytes, weights_from
from coresift.recommend.neighbor_scorer import Neighbors
from coresift.recommend.rating_rows import empty_rows
from coresift.recommend.scorer import Lists, Mask

BLOCK_PER_NEIGHBOR = 10  # items in a block, for each weight that an item keeps
MIN_BLOCK = 1000  # items: smaller blocks would save little time
GROUP_SHARE = 4  # a block is this many times its group
MIN_STEP = 4  # items that join a group at once. Later, it grows by half at each step
SLOT_BYTES = 36  # for a weight, with the temporary copies
PROFILE = Profile(host_share=0.3)  # the host gathers each block, and picks its largest weights


class _Block(NamedTuple):
    rows: I64Array
    """Its items' rows in the problem, with the group first."""
    group_size: int


def _largest(values: F32Array, allowed: Mask, count: int) -> I64Array:
    """Return the indices of up to `count` of the largest positive values that are allowed."""
    indices = np.flatnonzero(allowed & (values > 0))
    if len(indices) > count:
        indices = indices[values[indices] >= np.partition(values[indices], -count)[-count]]
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def _find_blocks(problem: Regression, size: int, tick: Callable[[int], None]) -> list[_Block]:
    """Grow each group from the most rated item that is left, by the items whose cosines with it add up highest."""
    by_item, cpu = problem.by_item, Cpu()
    by_item = by_item._replace(values=np.abs(by_item.values))
    by_user = sorts.transposed(by_item, problem.n_users)
    n, backend = by_item.n, dense.get_backend(cpu)
    if n <= size:
        return [_Block(np.arange(n), n)]
    norms = np.sqrt(np.add.reduceat(np.square(by_item.values), by_item.offsets[:-1])).clip(
        min=np.finfo(np.float32).tiny
    )
    seeds = iter(np.argsort(-by_item.counts, kind="stable"))
    is_free, blocks = np.ones(n, np.bool_), []
    while n_free := int(np.count_nonzero(is_free)):
        ties = np.zeros((1, n), np.float32)
        group = np.empty(0, np.int64)
        while missing := min(size // GROUP_SHARE, n_free) - len(group):
            count = min(max(len(group) // 2, MIN_STEP), missing)
            new = _largest(ties[0] / norms, is_free, count)
            if not len(new):
                new = np.fromiter(
                    itertools.islice((seed for seed in seeds if is_free[seed]), count if len(group) else 1), np.int64
                )
            is_free[new] = False
            group = np.append(group, new)
            users = np.zeros((1, problem.n_users), np.float32)
            joined = CSR(np.array([0, len(new)]), new.astype(np.uint32), 1 / norms[new])
            backend.add_sparse_product(cpu, joined, by_item, users, ONE_THREAD)
            backend.add_sparse_product(cpu, users, by_user, ties, ONE_THREAD)
        ties[0, group] = 0
        outside = _largest(ties[0], np.ones(n, np.bool_), size - len(group))
        blocks.append(_Block(np.append(group, outside), len(group)))
        tick(0)
    return blocks


def _solve_blocks(
    numbers: I64Array, executor: SerialExecutor, problem: Regression, blocks: list[_Block], size: int
) -> list[Lists]:
    """Return the lists of each block's group, by the model's indices."""
    hardware, cpu, found = executor.device.open(), Cpu(), []
    for rows, group_size in (blocks[number] for number in numbers):
        own, inner = problem.some(rows), executor.nested()
        weights = weights_from(own, group_size, hardware, inner)
        allowed = np.ones(len(rows), np.bool_)
        best, scores = decode_keys(
            dense.get_backend(cpu).best_in_rows(cpu, weights, allowed, empty_rows(group_size), size, inner)
        )
        found.append((np.where(scores > 0, own.items[best], -1), np.where(scores > 0, scores, np.float32(-np.inf))))
        executor.tick(1)
    return found


def sparse_weights(problem: Regression, n_items: int, k: int, settings: Settings) -> Neighbors:
    """Return up to `k` weights from each of the model's `n_items`."""
    n = problem.by_item.n
    size, block_size = min(k, n), min(max(BLOCK_PER_NEIGHBOR * k, MIN_BLOCK), n)
    n_at_once = min(settings.thread_count, 1 if n == block_size else GROUP_SHARE * n // block_size)
    needed = SLOT_BYTES * n_items * size + n_at_once * (inverse_bytes(block_size) + 2 * problem.nbytes)
    settings.require(needed, f"EASE with {k:,} neighbours for {n:,} items")
    with dispatch.host_threads(settings) as threads:
        blocks = _find_blocks(problem, block_size, threads.tick)
    seconds = np.array([len(block.rows) ** 3 * FLOP_SECONDS for block in blocks])
    gpu_bytes = GPU_COPIES * 4 * block_size**2 + 2 * problem.nbytes
    with dispatch.executor(settings, seconds.sum(), gpu_bytes, ("dense",), profile=PROFILE) as executor:
        shared: dict[str, Any] = {
            "problem": executor.broadcast(problem),
            "blocks": executor.broadcast(blocks),
            "size": size,
        }
        parts = executor.partition(np.arange(len(blocks)), seconds)
        found = dispatch.map_with_blas(executor, _solve_blocks, parts, **shared)
    neighbors = Neighbors(np.full((n_items, size), -1), np.full((n_items, size), -np.inf, np.float32))
    for block, lists in zip(blocks, itertools.chain.from_iterable(found), strict=True):
        group = problem.items[block.rows[: block.group_size]]
        neighbors.indices[group], neighbors.weights[group] = lists
    return neighbors
