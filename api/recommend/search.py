"""A pattern search over models and their settings, in rounds of trials that run side by side.

The first round tries each model's defaults. In each later one, the models that are near the lead share the trials, and
each steps from its best point along one knob. A value that the model has not had yet goes first, so a step that gained
is followed up, and a knob that is settled gives way to the next.

Invariant: a round depends only on the scores of the earlier ones, and so not on threads or workers.
"""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.chunks import n_workers
from coresift.data.errors import InputError
from coresift.data.rating_parts import task_settings
from coresift.data.ratings import Ratings
from coresift.dispatch.settings import Settings, using
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.memory import MemoryLimitError
from coresift.recommend.evaluation import evaluate
from coresift.recommend.model import Model
from coresift.recommend.rating_model import RatingModel
from coresift.recommend.search_space import Point, Space
from coresift.recommend.trials import ERRORS, Trial, Trials

MIN_ROUND = 4  # trials
USUAL_ROUNDS = 8  # a larger budget makes the rounds wider, which can keep more workers busy
TRIALS_IN_TURN = 2  # that a model takes of a round before the next model: both directions of a knob
RANKING_MARGIN, ERROR_MARGIN = 0.08, 0.01  # shares of the leader's score: about what a change of settings can gain
MAX_SHARING_RATINGS = 2**19  # a fit on more keeps all threads busy by itself
RATING_SECONDS = 1e-5  # of one core, for each rating of a trial
RATING_GPU_BYTES = 256  # with the factors, roughly
FLOAT32 = np.finfo(np.float32)


class Validation(NamedTuple):
    """How a trial is scored."""

    train: Ratings
    test: Ratings
    metric: str
    k: int
    threshold: float | None

    @property
    def nbytes(self) -> int:
        return sum(part._rows.nbytes + 8 * part.has_times * part.n_ratings for part in (self.train, self.test))

    def score(self, model: Model[Any]) -> float:
        threshold = self.threshold
        if self.metric in ERRORS:  # no list is needed
            threshold = float(FLOAT32.max)
            model = model.clone(ranking="rating") if "ranking" in model.get_params() else model
        elif threshold is None and isinstance(model, RatingModel):  # the same items must be relevant for all models
            threshold = float(FLOAT32.tiny)
        return evaluate(model.fit(self.train), self.test, self.k, threshold=threshold)[self.metric]


class _Outcome(NamedTuple):
    score: float | None
    seconds: float
    error: ValueError | None = None


def _try(model: Model[Any], executor: SerialExecutor, validation: Validation, threads: int, sharers: int) -> _Outcome:
    """Score a model with at least so many `threads`, in its share of the memory."""
    started = time.perf_counter()
    with task_settings(executor) as settings:
        settings = settings.beside(validation.nbytes)
        limit = settings.memory_limit if sharers == 1 else max(settings.free_memory() // sharers, 1)
        threads = max(threads, executor.threads)
        try:
            with using(dataclasses.replace(settings, threads=threads, memory_limit=limit, outer_tick=executor.tick)):
                outcome = _Outcome(validation.score(model.clone()), time.perf_counter() - started)
        except (MemoryLimitError, InputError) as error:  # a new one, since a traceback would keep the fit's arrays
            outcome = _Outcome(None, time.perf_counter() - started, type(error)(*error.args))
    executor.tick(1)
    return outcome


def _run_round(executor: Executor, models: list[Model[Any]], validation: Any, may_share: bool) -> list[_Outcome]:
    """Try the models side by side, if they `may_share` a process. One that lacks memory so is tried again by itself."""
    outcomes: dict[int, _Outcome] = {}
    sharers = min(math.ceil(executor.slots / n_workers(executor)), len(models))
    if may_share and sharers > 1:
        threads = executor.threads // sharers
        shared = dispatch.map_with_blas(executor, _try, models, validation=validation, threads=threads, sharers=sharers)
        outcomes = {i: one for i, one in enumerate(shared) if not isinstance(one.error, MemoryLimitError)}
        executor.tick(len(outcomes))
    if left := [i for i in range(len(models)) if i not in outcomes]:
        rest = [models[i] for i in left]
        alone = executor.map(_try, rest, all_threads=True, validation=validation, threads=1, sharers=1)
        outcomes.update(zip(left, alone.collect(), strict=True))
    return [outcomes[i] for i in range(len(models))]


class _Climb:
    """The search of one model's settings."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.losses: dict[Point, float] = {}

    @property
    def best_loss(self) -> float:
        return min(self.losses.values(), default=math.inf)

    def proposals(self) -> Iterator[Point]:
        """Yield points that have not been tried, the most promising first."""
        offered = set(self.losses)
        for point in self._steps():
            if point not in offered:
                offered.add(point)
                yield point

    def _steps(self) -> Iterator[Point]:
        for center in sorted(self.losses, key=self.losses.__getitem__):
            if self.losses[center] < math.inf:
                yield from (point for _, point in sorted(self.space.neighbors(center), key=self._times_tried))
            elif self.best_loss == math.inf and (lighter := self.space.lighter(center)):
                yield lighter

    def _times_tried(self, step: tuple[int, Point]) -> int:
        """Count the trials that had the value to which a knob steps."""
        axis, point = step
        return sum(tried[axis] == point[axis] for tried in self.losses)


def _in_turns(climbs: Sequence[_Climb]) -> Iterator[tuple[_Climb, Point]]:
    """Yield all proposals of the `climbs`, a few of each at a time."""
    queues = [(climb, climb.proposals()) for climb in climbs]
    while turn := [(climb, point) for climb, queue in queues for point in itertools.islice(queue, TRIALS_IN_TURN)]:
        yield from turn


def _next_round(climbs: list[_Climb], size: int, margin: float) -> list[tuple[_Climb, Point]]:
    """Models that have not fitted yet go first, then those within `margin` of the lead, and then the others."""
    ranked = sorted(climbs, key=lambda climb: climb.best_loss)
    cutoff = ranked[0].best_loss + margin * abs(ranked[0].best_loss)
    unfitted = [climb for climb in ranked if climb.best_loss == math.inf]
    near = [climb for climb in ranked if climb.best_loss <= cutoff and climb not in unfitted]
    near[1:] = sorted(near[1:], key=lambda climb: len(climb.losses))  # beside the leader, they take turns
    far = [climb for climb in ranked if cutoff < climb.best_loss < math.inf]
    return list(itertools.islice(itertools.chain.from_iterable(map(_in_turns, [unfitted, near, far])), size))


def search(spaces: Sequence[Space], validation: Validation, budget: int, settings: Settings) -> Trials:
    """Run up to `budget` trials. If all are skipped, raise the error of the first."""
    metric, n_ratings = validation.metric, validation.train.n_ratings
    margin = ERROR_MARGIN if metric in ERRORS else RANKING_MARGIN
    round_size = max(MIN_ROUND, budget // USUAL_ROUNDS)
    climbs = [_Climb(space) for space in spaces]
    trials: list[Trial] = []
    errors: list[ValueError] = []
    seconds, families = budget * n_ratings * RATING_SECONDS, ("als", "dense", "edges", "sgd")
    with (
        dispatch.executor(settings, seconds, RATING_GPU_BYTES * n_ratings, families) as executor,
        executor.progress(budget),
    ):
        executor.shows_progress = False  # a round gets no bar of its own
        shared = executor.broadcast(validation)
        steps = [(climb, climb.space.origin) for climb in climbs[:budget]]
        while steps:
            number = trials[-1].round + 1 if trials else 1
            options = [climb.space.options(point) for climb, point in steps]
            models = [climb.space.kind(**own) for (climb, _), own in zip(steps, options, strict=True)]
            outcomes = _run_round(executor, models, shared, n_ratings <= MAX_SHARING_RATINGS)
            for (climb, point), own, (score, taken, error) in zip(steps, options, outcomes, strict=True):
                trials.append(
                    Trial(number, climb.space.kind.__name__, own, score, str(error) if error else None, taken)
                )
                climb.losses[point] = trials[-1].loss(metric)
                errors += [error] if error else []
            steps = _next_round(climbs, min(round_size, budget - len(trials)), margin)
    if len(errors) == len(trials):
        raise errors[0]
    return Trials(metric, trials)
