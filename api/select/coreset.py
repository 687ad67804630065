"""Randomized composable core-sets (Mirrokni and Zadimoghaddam, STOC 2015).

Greedy runs on random parts of the candidates, and again on the union of their picks. The answer is the best of that and
the parts' own.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import DaskPartition, Executor, SerialExecutor
from coresift.kernels.types import I64Array
from coresift.select.evaluate import loaded
from coresift.select.greedy import Greedy, best_of, narrowed, solve, values
from coresift.select.lazy import Problem
from coresift.select.prepared import DeviceObjective, PreparedObjective

LAST_ROUNDS = ("greedy", "pseudo_greedy", "full_pseudo_greedy")
MOST_DEFAULT_PARTS = 64
MOST_REPLICATION = 256  # drawing a candidate's parts takes time that grows with its square
RUNS = 8
COPY_BYTES = 32  # for each time that a candidate goes to a part
PART_BYTES = 400  # for its arrays and its task
START_BYTES = 24  # for each row of a set from which PseudoGreedy goes on
STARTS = 64  # about, for each K₂


class Design(NamedTuple):
    parts: int
    size: int
    """Of each part's core-set."""
    replication: int
    last_round: str

    def held_bytes(self, term: PreparedObjective, k: int) -> int:
        """Return the memory of the parts, of the union of their core-sets, and of PseudoGreedy's starts."""
        values_of_k2 = {"greedy": 0, "pseudo_greedy": k.bit_length() + 1}.get(self.last_round, k)
        parts = COPY_BYTES * self.replication * term.n + PART_BYTES * self.parts
        return parts + term.among_bytes(self.parts * self.size) + START_BYTES * k * STARTS * values_of_k2


class Coreset(NamedTuple):
    picks: I64Array
    value: float
    """Of its first k."""


def default_parts(n: int, size: int) -> int:
    """A part is then about as large as the union."""
    return min(max(math.isqrt(n // size), 1), MOST_DEFAULT_PARTS)


def random_parts(candidates: I64Array, parts: int, replication: int, rng: np.random.Generator) -> list[I64Array]:
    """Send each candidate to `replication` different parts, independently of the others."""
    homes = np.empty((0, len(candidates)), np.int64)
    for copy in range(replication):
        home = rng.integers(parts - copy, size=len(candidates))
        for taken in np.sort(homes, axis=0):
            home += home >= taken
        homes = np.vstack([homes, home])
    order = np.argsort(homes.T.ravel(), kind="stable")
    return np.split(candidates[order // replication], np.cumsum(np.bincount(homes.ravel(), minlength=parts))[:-1])


def two_rounds(
    run: Executor, term: PreparedObjective, problem: Problem, design: Design, settings: Settings
) -> I64Array:
    rng, rules, term = np.random.default_rng(problem.seed), problem.rules, term.with_demand_loaded(settings)
    parts = [part for part in random_parts(problem.candidates, design.parts, design.replication, rng) if len(part)]
    if not parts:
        return problem.candidates
    coresets = _first_round(run, term, problem._replace(rules=rules.resized(design.size)), parts, rules.k)

    union = np.unique(np.concatenate([each.picks for each in coresets]))
    if not len(union):
        return union
    rows, last = narrowed(problem, union)
    merged = loaded(term.among(rows), settings)
    bench = run.replicate(merged, DeviceObjective)
    answers = [solve(run, bench, last, merged.seconds)[0]]
    (worth,) = run.each(values, [answers], bench=bench, selected=last.selected)
    if design.last_round != "greedy":
        starts = list(
            pseudo_starts(np.searchsorted(rows, coresets[0].picks), rules.k, design.last_round == LAST_ROUNDS[2])
        )
        batches = [starts[first : first + RUNS] for first in range(0, len(starts), RUNS)]
        for picks, value in run.map(_best_completion, batches, bench=bench, problem=last, sharers=run.slots):
            answers.append(picks)
            worth.append(value)
    own = [each for each in coresets if rules.allow(each.picks[: rules.k])]
    answers = [*(rows[picks] for picks in answers), *(each.picks[: rules.k] for each in own)]
    return best_of(answers, [*worth, *(each.value for each in own)], problem.tie)


def _first_round(
    run: Executor, term: PreparedObjective, problem: Problem, parts: list[I64Array], k: int
) -> list[Coreset]:
    sharers = min(run.slots, len(parts)) if run.device.gpu is None else 1
    if not term.lazy:
        shared = {"bench": run.replicate(term, DeviceObjective), "problem": run.replicate(problem)}
        return run.map(_coreset, parts, **shared, k=k, sharers=sharers)

    import dask

    narrow = [narrowed(problem, part) for part in parts]
    pieces = [
        DaskPartition(
            dask.delayed(tuple)([term.among(rows).delayed(), dask.delayed(own, traverse=False)]), len(own.candidates)
        )
        for rows, own in narrow
    ]
    found = run.map(_loaded_coreset, pieces, k=k, sharers=sharers)
    return [each._replace(picks=rows[each.picks]) for each, (rows, _) in zip(found, narrow, strict=True)]


def _coreset(
    part: I64Array, run: SerialExecutor, bench: DeviceObjective, problem: Problem, k: int, sharers: int
) -> Coreset:
    picks, _ = solve(run, bench, problem._replace(candidates=part), 0, sharers)
    run.tick(len(part))
    return Coreset(picks, values([picks[:k]], run, bench, problem.selected)[0])


def _loaded_coreset(piece: tuple[PreparedObjective, Problem], run: SerialExecutor, k: int, sharers: int) -> Coreset:
    term, problem = piece
    return _coreset(problem.candidates, run, DeviceObjective(term, run.device.open()), problem, k, sharers)


def pseudo_starts(first: I64Array, k: int, full: bool) -> Iterator[I64Array]:
    """Yield each distinct set from which PseudoGreedy goes on greedily. `first` is the first part's core-set.

    For K₂ in 1..k, K′ = ⌈K₂/4⌉ and K₁ = k − K₂, a start is the union of a subset L of the eight runs of K′ in `first`.
    It gets K₁ + (4 − |L|)K′ more rows, which brings it to k or a little more, and is then cut to k.
    """
    seen: set[tuple[int, ...]] = {()}  # plain greedy on the union
    for k2 in range(1, k + 1) if full else sorted({k, *(2**i for i in range(k.bit_length()))}):
        length = -(-k2 // 4)
        runs = [first[i * length : (i + 1) * length].tolist() for i in range(RUNS)]
        for size in range(1, RUNS + 1):
            if k - k2 + (4 - size) * length < 0:
                break
            for subset in itertools.combinations(runs, size):
                if (start := tuple(itertools.chain(*subset))[:k]) not in seen:
                    seen.add(start)
                    yield np.array(start, np.int64)


def _best_completion(
    starts: Sequence[I64Array], run: SerialExecutor, bench: DeviceObjective, problem: Problem, sharers: int
) -> Coreset:
    completed = []
    for start in starts:
        rest = problem._replace(
            candidates=np.setdiff1d(problem.candidates, start),
            selected=np.append(problem.selected, start),
            rules=problem.rules.resized(problem.rules.k - len(start)),
        )
        completed.append(np.append(start, Greedy(run, bench, rest, 0, sharers).picks()))
        run.tick(1)
    worth = values(completed, run, bench, problem.selected)
    return Coreset(best_of(completed, worth, problem.tie), max(worth))
