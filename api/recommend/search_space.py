"""The settings that `tune` may try for each model.

A model's `Space` is a grid with a `Knob` for each axis, the most telling first. Its origin is the model's defaults, or
for `ItemSimilarity` a setting that makes better lists than those.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from coresift.data import arrays
from coresift.data.ratings import Ratings
from coresift.recommend import ease
from coresift.recommend.decay import Decay, checked_half_life, latest_time, time_span
from coresift.recommend.implicit_loss import is_plain, settle
from coresift.recommend.model import Model
from coresift.recommend.rating_rows import check_not_empty
from coresift.recommend.sides import USERS

REACH = 4  # steps from a default, in each direction
PENALTY_STEP = 1.3  # of `ImplicitALS`, as a factor. It is a threshold on singular values, so its optimum is narrow
HALF_LIVES = (1 / 16, 1 / 4, 1 / 64, 1 / 256)  # as shares of the time that the ratings span
SIZES = ("factors", "neighbors", "k")  # the options that decide a model's memory. Their knobs ascend

Options = dict[str, Any]
Point = tuple[int, ...]
"""For each knob of a space, the index of a value."""


class Knob(NamedTuple):
    """An option, and the values that it may take. None leaves its default."""

    name: str
    values: tuple[Any, ...]
    start: int = 0
    is_ordered: bool = True
    """Whether a step leads only to the two adjacent values, or else to any."""
    may_gain: bool = True
    """False if a step only saves memory."""

    def steps_from(self, index: int) -> list[int]:
        steps = (index + 1, index - 1) if self.is_ordered else range(len(self.values))
        return [step for step in steps if step != index and 0 <= step < len(self.values)]


class Task(NamedTuple):
    """What the knobs depend on."""

    ratings: Ratings
    weightings: tuple[str, ...]
    """Those that suit the values, the likeliest first."""
    looks_ahead: bool
    """Whether the held-out ratings are later than these, so that it may pay to let old ones fade."""


def _moved(point: Point, axis: int, index: int) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


class Space(NamedTuple):
    """The settings of one model."""

    kind: type[Model[Any]]
    knobs: list[Knob]
    fixed: Options
    complete: Callable[[Options], Options] = dict
    """Turns the knobs' values into the model's options."""

    @property
    def origin(self) -> Point:
        return tuple(knob.start for knob in self.knobs)

    def options(self, point: Point) -> Options:
        values = {knob.name: knob.values[index] for knob, index in zip(self.knobs, point, strict=True)}
        return self.complete({name: value for name, value in values.items() if value is not None} | self.fixed)

    def neighbors(self, point: Point) -> Iterator[tuple[int, Point]]:
        """Yield the points that are one step away and may score better, each after the axis of that step."""
        for axis, knob in enumerate(self.knobs):
            if knob.may_gain:
                yield from ((axis, _moved(point, axis, index)) for index in knob.steps_from(point[axis]))

    def lighter(self, point: Point) -> Point | None:
        """Return a point that is one step away and takes less memory, if there is one."""
        for axis, knob in enumerate(self.knobs):
            if knob.name in SIZES and point[axis]:
                return _moved(point, axis, point[axis] - 1)
        return None


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _geometric(name: str, default: float, step: float) -> Knob:
    return Knob(name, tuple(_rounded(default * step**power) for power in range(-REACH, REACH + 1)), REACH)


def _factors(default: int) -> Knob:
    """More than twice the default costs much, and gains little."""
    fewer = [count for count in (default // 8, default // 4, default // 2) if count]
    return Knob("factors", (*fewer, default, 2 * default), len(fewer))


def _half_life(task: Task) -> list[Knob]:
    if not (task.looks_ahead and (span := time_span(task.ratings))):
        return []
    return [Knob("half_life", (None, *(_rounded(share * span) for share in HALF_LIVES)), is_ordered=False)]


def _weighting(task: Task) -> Knob:
    return Knob("weighting", task.weightings, is_ordered=False)


def _als_defaults(ratings: Ratings, options: Options) -> Mapping[str, Any]:
    """Return the options of the loss that `ImplicitALS` with these `options` would choose."""
    given = {"weighting": "linear"} | {name: options[name] for name in ["confidence"] if name in options}
    if half_life := checked_half_life(options.get("half_life")):  # only then does the weighting matter
        given["weighting"] = options["weighting"]
        ratings = Decay(half_life, latest_time(ratings, "r"), given["weighting"] == "binary")(ratings)
    rows = ratings._sides(adding=True)
    check_not_empty(rows[USERS], ratings.n_ratings)
    return settle(given, rows, has_faded=bool(half_life))[0].options


def _with_penalty(ratings: Ratings, options: Options) -> Options:
    """The knob is a multiple of the default for the confidence, so that a step in one does not spoil the other."""
    return options | {"penalty": _rounded(options["penalty"] * _als_defaults(ratings, options)["penalty"])}


def _ease_knobs(task: Task) -> list[Knob]:
    counts = task.ratings._distinct(adding=True).counts
    penalty = ease.BASE_PENALTY + ease.PENALTY_PER_RATING * counts.sum() / max((counts > 0).sum(), 1)
    return [
        *_half_life(task),
        _geometric("regularization", penalty, 2),
        Knob("normalization", (0.0, 0.1, 0.2, 0.3, 0.4, 0.5), 2),
        _weighting(task),
        Knob("neighbors", (ease.AUTO_NEIGHBORS, None), 1, may_gain=False),
    ]


def _knobs(default: Model[Any], task: Task, fixed: Options) -> list[Knob]:
    """Return the knobs of a model, given an instance with its `default` options."""
    options = default.get_params()

    def around(step: float, *names: str) -> list[Knob]:
        return [_geometric(name, options[name], step) for name in names]

    match default._name_in_file():
        case "PopularItems":
            return _half_life(task)
        case "ImplicitALS" if is_plain(fixed):
            return [*_half_life(task), _weighting(task)]
        case "ImplicitALS":
            chosen = _als_defaults(task.ratings, {})
            loss = [_geometric("confidence", chosen["confidence"], 2), _geometric("penalty", 1, PENALTY_STEP)]
            return [*_half_life(task), *loss, _weighting(task), _factors(chosen["factors"])]
        case "EASE":
            return _ease_knobs(task)
        case "ItemSimilarity":
            return [
                *_half_life(task),
                Knob("shrinkage", (0, 3, 10, 30, 100), 2),
                Knob("measure", ("rp3beta", "asymmetric_cosine", "cosine", "jaccard"), is_ordered=False),
                Knob("k", (10, 20, 50, 100, 200, 400), 3),
                _weighting(task),
            ]
        case "ExplicitALS" | "SVDpp":
            penalties = [*around(1.5, "regularization"), *around(2, "bias_regularization", "prior_count")]
            return [*penalties, _factors(options["factors"])]
        case "CLiMF":
            return [*around(2, "regularization", "learning_rate", "prior_count"), _factors(options["factors"])]
    return [_factors(options["factors"])]  # Gibbs sampling learns its own penalties


def space_of(model: Model[Any], task: Task, seed: int, kept: Mapping[str, Any]) -> Space:
    """Return the settings to try for `model`. They hold `kept`, and its options that are not the defaults."""
    default = type(model)()
    defaults = default.get_params()
    fixed = {name: value for name, value in model.get_params().items() if value != defaults[name]} | dict(kept)
    knobs = [knob for knob in _knobs(default, task, fixed) if knob.name not in fixed]
    if "random_state" in fixed:  # trials must not share a generator
        fixed["random_state"] = arrays.seed_of(fixed["random_state"])
    elif seed and "random_state" in defaults:
        fixed["random_state"] = seed
    if any(knob.name == "penalty" for knob in knobs):
        return Space(type(model), knobs, fixed, functools.partial(_with_penalty, task.ratings))
    return Space(type(model), knobs, fixed)
