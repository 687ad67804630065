"""``coresift train``: `split`, the trials of `tune` and `evaluate`, and then a fit on all ratings, which is saved."""

import enum
import functools
import sys
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots
from coresift.cli.models import Kind, ModelOptions
from coresift.cli.terminal import print_table, say

if TYPE_CHECKING:
    from coresift.recommend.model import Model
    from coresift.recommend.trials import Trials
    from coresift.recommend.tuning import Goal

    Parts = tuple[cs.Ratings, cs.Ratings]
    """The ratings to fit, and those that are held out."""

SCORED_ITEMS = 10  # the k of precision@k and the others
MIN_HELD_OUT = 100  # ratings. On fewer, chance would pick the model

Split = enum.StrEnum("Split", "random time last")


def _check_outputs(read: list[Path], model: Path, checkpoint: Path | None, plot: Path | None) -> None:
    """Refuse, before the work, files that could not be written after it, or that are among those to `read`."""
    from coresift.io.output import check_target

    paths = [path for path in (model, checkpoint, plot) if path]
    for path in paths:
        check_target(path, plots.SUFFIXES if path is plot else [path.suffix.lower()])
        outputs.spare(path, read)
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--output, --checkpoint and --plot must be different files")
    if plot:
        plots.require_matplotlib()


def _why_not_tune(wanted: ModelOptions, parts: "Parts | None", has_checkpoint: bool) -> str | None:
    """Return the reason for a single fit, if there is one."""
    if wanted.must_tune:
        return None
    if wanted.tune is False:
        return "--no-tune is given" + ("" if wanted.model else "; without --model, that fits the ALS of 0.4.0")
    if parts is None:
        return "no ratings are held out"
    if has_checkpoint:
        return "--checkpoint resumes one fit (--tune overrides this)"
    if not wanted.model and wanted.settings.keys() & {"regularization", "alpha"}:
        return "--regularization or --alpha sets the loss (--tune overrides this)"
    if parts[1].n_ratings < MIN_HELD_OUT:
        return f"fewer than {MIN_HELD_OUT} ratings are held out (--tune overrides this)"
    return None


def _print_trials(trials: "Trials") -> None:
    from coresift.recommend.trials import ERRORS

    scored = [trial for trial in trials if trial.score is not None]
    title = trials.metric if trials.metric in ERRORS else f"{trials.metric}@{SCORED_ITEMS}"
    print_table(
        {
            "round": [trial.round for trial in scored],
            title: [trial.score for trial in scored],
            "model": [trial.call for trial in scored],
        },
        ".4f",
    )
    print(flush=True)
    say(*(f"skipped {trial.call}: {trial.skipped}" for trial in trials if trial.skipped))


def _search(goal: "Goal", rest: "cs.Ratings", test: "cs.Ratings", split: Split, must: bool) -> "Trials | None":
    """Run the trials, and print them. Unless it `must` be done, a search that cannot be is left out."""
    from coresift.data.ratings import as_ratings
    from coresift.recommend.evaluation import NothingToScoreError
    from coresift.recommend.tuning import run_trials

    say(f"tuning for {goal.metric} on {rest.n_ratings:,} ratings, to score on {test.n_ratings:,} (--split {split})")
    try:
        trials = run_trials(as_ratings(rest, "r"), as_ratings(test, "r"), goal, split.value)
    except (NothingToScoreError, cs.MemoryLimitError) as error:
        if must:
            raise
        say(f"not tuned: {error}")
        return None
    _print_trials(trials)
    return trials


def _print_scores(model: "Model[Any]", test: "cs.Ratings") -> None:
    """Print the model's scores on `test` beside the baseline's."""
    from coresift.recommend.evaluation import NothingToScoreError

    try:
        scores = cs.evaluate(model, test, SCORED_ITEMS, baseline=False)
        baseline = cs.evaluate(model, test, SCORED_ITEMS, baseline=True)
    except NothingToScoreError:
        say("no scores: none of the held-out ratings is of a relevant item")
        return
    errors = [name for name in scores if name in ("rmse", "mae")]
    names = errors + [name for name in scores if name not in errors]
    print_table(
        {
            "held out": [name if name in errors else f"{name}@{SCORED_ITEMS}" for name in names],
            "model": [float(scores[name]) for name in names],
            "baseline": [float(baseline[name]) for name in names],
            "which is": ["the mean rating" if name in errors else "the popular items" for name in names],
        },
        ".4f",
    )
    sys.stdout.flush()  # the longer fit is still to come
    if errors and "ndcg" in scores and scores["ndcg"] < baseline["ndcg"]:
        say("this model predicts ratings, and its lists lose to the popular items; for lists, try --kind implicit")


def _score(model: "Model[Any]", rest: "cs.Ratings", test: "cs.Ratings", split: Split) -> bool:
    """Fit on the `rest` of the ratings, and print the scores on `test`. Return False if either is empty."""
    if not (rest.n_ratings and test.n_ratings):
        say("no scores: there are too few ratings to hold any out")
        return False
    name = type(model).__name__
    say(f"fitting {name} on {rest.n_ratings:,} ratings, to score on {test.n_ratings:,} (--split {split})")
    _print_scores(model.fit(rest), test)
    return True


def _fit(model: Any, ratings: Any, checkpoint: Path | None, with_losses: bool) -> Any:
    if with_losses and "calculate_training_loss" in model.get_params():
        model.set_params(calculate_training_loss=True)
    return model.fit(ratings, checkpoint=checkpoint) if checkpoint else model.fit(ratings)


def _plot(model: "Model[Any]", path: Path, title: str) -> None:
    from coresift.data.drafts import replacing

    losses = list(getattr(model, "losses", []))
    if not (losses or model.trials):
        say(f"no plot: {type(model).__name__} has no training loss, and there were no trials")
        return
    with replacing(path) as picture:
        plots.plot_training(picture, path, f"{title}, {type(model).__name__}", losses, model.trials)


def train(
    files: options.RatingPaths,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    columns: options.RatingOptions,
    wanted: ModelOptions,
    seed: Annotated[int, typer.Option(min=0, help="For the first factors and the split.")] = 0,
    holdout: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="To score on. Default: 0.2; with --split last, one item of each user; 0 for shards."
        ),
    ] = None,
    split: Annotated[
        Split, typer.Option(case_sensitive=False, help="Hold out any, the newest, or each user's last.")
    ] = Split.random,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Lets the fit of ALS on all ratings resume after a stop.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the loss and the trials to .png, .svg or .pdf.")] = None,
    progress: Annotated[bool | None, typer.Option(help="Show a bar. Default: on a terminal.")] = None,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Find the best model for recommendations on held-out ratings or counts, and fit it to all of them."""
    from coresift.dispatch.settings import unlimited
    from coresift.recommend.tuning import fit_best, model_of

    if holdout is not None and not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be a share from 0 to below 1, such as 0.2, not {holdout:g}")
    wanted.check(holdout, checkpoint is not None)
    if holdout is None and inputs.holds_shards(files) and not wanted.must_tune:
        holdout = 0.0  # a split needs all ratings in memory
    _check_outputs(inputs.files_in(files), output, checkpoint, plot)
    title = inputs.title_of(files)

    with place.taken(), cs.config(progress=progress):
        start = perf_counter()
        ratings, notes = inputs.ratings_in(files, columns, reading)
        if holdout != 0 and split is Split.time and not ratings.has_times:
            raise ValueError(f"{files[0]}: --split time needs a column of times; give --time, or another --split")
        notes.append(f"{title}: {inputs.size_of(ratings)}; read in {perf_counter() - start:.2f} s")
        if (kind := wanted.kind) is None:
            guess = cs.guess_kind(ratings)
            kind = Kind(guess.kind)
            notes.append(f"kind: {kind}, because {guess.reason} (--kind overrides this)")
        parts = cs.split(ratings, holdout, method=split.value, random_state=seed) if holdout != 0 else None
        goal = model = None
        if reason := _why_not_tune(wanted, parts, checkpoint is not None):
            notes.append(f"not tuned, because {reason}")
            model = wanted.single_model(kind, seed)
        else:
            goal = wanted.goal(kind, SCORED_ITEMS, seed, checkpoint is not None)
        say(*notes)  # after the last check of the options, so that an error is one line

        trials = _search(goal, *parts, split, wanted.must_tune) if goal and parts else None
        model = model_of(trials[0], goal) if goal and trials else model or wanted.single_model(kind, seed)
        scored = parts is not None and _score(model.clone(), *parts, split)
        del parts  # free them for the fit on all ratings
        start = perf_counter()
        fit = functools.partial(_fit, ratings=ratings, checkpoint=checkpoint, with_losses=plot is not None)
        model = fit_best(trials, goal, fit) if goal and trials else fit(model)
        seconds = perf_counter() - start
        with unlimited():  # a finished fit is not to be lost to the limit
            model.save(output)  # while the workers, which may have the ratings, are still there

    if plot:
        _plot(model, plot, title)
    name = model.trials[0].call if model.trials else type(model).__name__
    fitted = "fitted again" if scored else "fitted"
    say(f"{output}: saved {name}, {fitted} on all {ratings.n_ratings:,} ratings in {seconds:.2f} s")
    if model.trials and wanted.kind is None and kind is Kind.explicit and not hasattr(model, "rating_range"):
        say("this model makes lists; for one that predicts the ratings, give --kind explicit")
