"""``coresift train``: `split`, `fit` and `evaluate`, and then a fit on all ratings, which is saved."""

import enum
import sys
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots
from coresift.cli.terminal import print_table, say

SCORED_ITEMS = 10  # the k of precision@k and the others

Kind = enum.StrEnum("Kind", "implicit explicit")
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


def _new_model(kind: Kind, settings: dict[str, Any], with_losses: bool = False) -> "cs.ImplicitALS | cs.ExplicitALS":
    """Options that are None keep the model's defaults."""
    given = {name: value for name, value in settings.items() if value is not None}
    if kind is Kind.explicit and "alpha" in given:
        raise ValueError("--alpha applies only to --kind implicit")
    model_class = cs.ImplicitALS if kind is Kind.implicit else cs.ExplicitALS
    return model_class(**given, calculate_training_loss=with_losses)


def _print_scores(model: "cs.ImplicitALS | cs.ExplicitALS", test: "cs.Ratings") -> None:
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


def _score(
    model: "cs.ImplicitALS | cs.ExplicitALS",
    rest: "cs.Ratings",
    test: "cs.Ratings",
    split: Split,
    progress: bool | None,
) -> bool:
    """Fit on the `rest` of the ratings, and print the scores on `test`. Return False if either is empty."""
    if not (rest.n_ratings and test.n_ratings):
        say("no scores: there are too few ratings to hold any out")
        return False
    say(f"fitting on {rest.n_ratings:,} ratings, to score on {test.n_ratings:,} (--split {split})")
    _print_scores(model.fit(rest, progress), test)
    return True


def train(
    files: options.RatingPaths,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    columns: options.RatingOptions,
    kind: Annotated[
        Kind | None,
        typer.Option(case_sensitive=False, help="Counts, or ratings. Default: by the values and their name."),
    ] = None,
    factors: Annotated[int | None, typer.Option(min=1, help="Default: 100 if implicit, 20 if explicit.")] = None,
    regularization: Annotated[
        float | None, typer.Option(min=0, help="Default: 0.01 if implicit, 0.05 if explicit.")
    ] = None,
    alpha: Annotated[float | None, typer.Option(min=0, help="The weight of an implicit count. Default: 1.")] = None,
    iterations: Annotated[int | None, typer.Option(min=1, help="Default: 15.")] = None,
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
    checkpoint: Annotated[Path | None, typer.Option(help="Lets the fit on all ratings resume after a stop.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the training loss to .png, .svg or .pdf.")] = None,
    progress: Annotated[bool | None, typer.Option(help="Show a bar. Default: on a terminal.")] = None,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Fit a model for recommendations to ratings or counts, and score it on held-out ones."""
    from coresift.data.drafts import replacing
    from coresift.dispatch.settings import unlimited

    if holdout is None and inputs.holds_shards(files):
        holdout = 0.0  # a split needs all ratings in memory
    if holdout is not None and not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be a share from 0 to below 1, such as 0.2, not {holdout:g}")
    settings = {
        "factors": factors,
        "regularization": regularization,
        "alpha": alpha,
        "iterations": iterations,
        "random_state": seed,
    }
    _check_outputs(inputs.files_in(files), output, checkpoint, plot)
    title = inputs.title_of(files)

    with place.taken():
        start = perf_counter()
        ratings, notes = inputs.ratings_in(files, columns, reading)
        if holdout != 0 and split is Split.time and not ratings.has_times:
            raise ValueError(f"{files[0]}: --split time needs a column of times; give --time, or another --split")
        notes.append(f"{title}: {inputs.size_of(ratings)}; read in {perf_counter() - start:.2f} s")
        if kind is None:
            guess = cs.guess_kind(ratings)
            kind = Kind(guess.kind)
            notes.append(f"kind: {kind}, because {guess.reason} (--kind overrides this)")
        model = _new_model(kind, settings, with_losses=plot is not None)
        train_and_test = cs.split(ratings, holdout, method=split.value, random_state=seed) if holdout != 0 else None
        say(*notes)

        scored = train_and_test is not None and _score(_new_model(kind, settings), *train_and_test, split, progress)
        del train_and_test  # free them for the fit on all ratings
        start = perf_counter()
        model.fit(ratings, progress, checkpoint=checkpoint)
        seconds = perf_counter() - start
        with unlimited():  # a finished fit is not to be lost to the limit
            model.save(output)  # while the workers, which may have the ratings, are still there

    if plot:
        with replacing(plot) as picture:
            plots.plot_losses(picture, plot, f"{title}, {kind}", list(model.losses), model.iterations)
    fitted = "fitted again" if scored else "fitted"
    say(f"{output}: saved the {kind} model, {fitted} on all {ratings.n_ratings:,} ratings in {seconds:.2f} s")
