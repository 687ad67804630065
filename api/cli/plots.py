"""Pictures of results."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from coresift.cli.terminal import printable, shortened

SUFFIXES = (".png", ".svg", ".pdf")
MOST_LEADERS = 25  # more labels would overlap
MOST_MARKERS = 60  # more would run together
MOST_DOTS = 20_000
MOST_NUMBERED = 50  # more numbers would hide their clusters
MOST_TICKS = 5  # more labels of many digits would overlap
POWER_ITERATIONS = 20
LOG_SPAN = 20  # on a linear axis, one value this many times the usual ones would flatten them


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs matplotlib: pip install '.[plot]' in coresift's checkout")


def _draw_distribution(axes: Any, scores: Any, measure: str) -> None:
    """Draw a histogram. A heavy tail, such as PageRank's, gets a log scale on both axes."""
    import numpy as np

    bins, positive = min(60, max(10, len(scores) // 5)), scores[scores > 0]
    axes.set(title=f"All {len(scores):,} vertices", xlabel=measure, ylabel="vertices")
    if not len(positive) or positive.max() <= LOG_SPAN * np.median(positive):
        axes.hist(scores, bins=bins)
        axes.locator_params(axis="x", nbins=MOST_TICKS)
        return
    axes.hist(positive, bins=np.geomspace(positive.min(), positive.max(), bins + 1), log=True)
    axes.set(xscale="log", xlabel=f"{measure} (log scale)", ylabel="vertices (log scale)")
    if zeros := len(scores) - len(positive):
        axes.set_title(f"{len(positive):,} vertices; {zeros:,} more score 0")


def plot_ranking(file: IO[bytes], path: Path, title: str, measure: str, leaders: list[Any], scores: Any) -> None:
    """Draw the scores of `leaders`, which come first in `scores`, beside the distribution of all scores."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    best, spread = figure.subplots(1, 2)
    names = [shortened(str(leader)) for leader in leaders[:MOST_LEADERS]]
    best.barh(range(len(names)), scores[: len(names)])
    best.set_yticks(range(len(names)), names, parse_math=False)
    best.invert_yaxis()
    best.set(title=f"Top {len(names)}", xlabel=measure, ylabel="vertex")
    best.locator_params(axis="x", nbins=MOST_TICKS)
    _draw_distribution(spread, scores, measure)
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _draw_gains(each: Any, total: Any, gains: Any, value: float) -> None:
    from matplotlib.ticker import MaxNLocator

    picks, marker = range(1, len(gains) + 1), "o" if len(gains) <= MOST_MARKERS else None
    each.plot(picks, gains, marker=marker, markersize=4)
    each.set(title="Gain of each pick", ylabel="gain")
    if len(positive := gains[gains > 0]) and positive.max() > LOG_SPAN * positive.min():
        if len(positive) == len(gains):
            each.set_yscale("log")
        else:
            each.set_yscale("symlog", linthresh=positive.min())
        each.set_ylabel("gain (log scale)")
    total.plot(picks, gains.cumsum() + (value - gains.sum()), marker=marker, markersize=4)
    total.set(title="Value so far", ylabel="value")
    for axes in (each, total):
        axes.set_xlabel("picks")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)


def plot_gains(file: IO[bytes], path: Path, title: str, gains: Any, value: float) -> None:
    """Draw the gain of each pick, and the value so far, which ends at `value`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    each, total = figure.subplots(1, 2)
    _draw_gains(each, total, gains, value)
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _draw_losses(axes: Any, losses: list[float]) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.plot(range(1, len(losses) + 1), losses, marker="o" if len(losses) <= MOST_MARKERS else None, markersize=4)
    axes.set(xlabel="iteration", ylabel="training loss")
    if max(losses) > LOG_SPAN * min(losses) > 0:
        axes.set(yscale="log", ylabel="training loss (log scale)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_trials(axes: Any, trials: Any) -> None:
    scored = [trial for trial in trials if trial.score is not None]
    axes.plot([trial.score for trial in scored], [trial.model for trial in scored], "o", alpha=0.6)
    axes.invert_yaxis()
    axes.margins(y=0.2)
    axes.set_xlabel(f"held-out {trials.metric} of each trial")


def plot_training(file: IO[bytes], path: Path, title: str, losses: list[float], trials: Any) -> None:
    """Draw the training loss after each iteration, and the scores of the trials: whichever there are."""
    from matplotlib.figure import Figure

    panels = [(draw, values) for draw, values in [(_draw_losses, losses), (_draw_trials, trials)] if values]
    figure = Figure(figsize=(2 + 5 * len(panels), 4.5), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    for axes, (draw, values) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw(axes, values)
        axes.grid(alpha=0.3)
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _flattened(rows: Any, picks: Any, metric: str, names: list[str]) -> tuple[Any, list[str]]:
    """Return two coordinates for each row, and their names."""
    import numpy as np

    if metric == "precomputed":
        return rows[:, picks[[0, -1]]], [f"distance to row {pick}" for pick in picks[[0, -1]]]
    if metric == "haversine":
        return rows[:, ::-1], ["longitude", "latitude"]
    if len(names) == rows.shape[1] <= 2:
        return np.column_stack([rows, np.zeros(len(rows))])[:, :2], [*names, ""][:2]
    # Power iteration, which also serves sparse and very wide rows.
    rows, axes = rows.astype(np.float64), np.random.default_rng(0).normal(size=(rows.shape[1], 2))
    for _ in range(POWER_ITERATIONS):
        along = rows @ axes
        axes = np.linalg.qr(rows.T @ (along - along.mean(axis=0)))[0]
    return np.column_stack([rows @ axes, np.zeros(rows.shape[0])])[:, :2], ["principal axis 1", "principal axis 2"]


def _draw_picks(axes: Any, table: Any, picks: Any, metric: str, names: list[str]) -> None:
    import numpy as np

    n = table.shape[0]
    sample = np.sort(np.random.default_rng(0).choice(n, min(n, MOST_DOTS), replace=False))
    places, labels = _flattened(table[np.append(picks, sample)], picks, metric, names)
    size = min(20, max(2, 10_000 // len(sample)))
    shown = f"{n:,} rows" if n == len(sample) else f"{len(sample):,} of {n:,} rows"
    (x, y), first = places.T, len(picks)
    axes.scatter(x[first:], y[first:], s=size, color="0.7", linewidths=0, rasterized=True, label=shown)
    axes.scatter(x[:first], y[:first], s=40, color="C3", edgecolors="white", label=f"{len(picks):,} picks")
    axes.set_xlabel(shortened(labels[0]), parse_math=False)
    axes.set_ylabel(shortened(labels[1]), parse_math=False)
    axes.set_aspect("equal", "datalim")
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)


def plot_picks(file: IO[bytes], path: Path, title: str, table: Any, picks: Any, metric: str, names: list[str]) -> None:
    """Draw the picks over a sample of the rows."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    _draw_picks(figure.subplots(), table, picks, metric, names)
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def plot_map_and_gains(
    file: IO[bytes],
    path: Path,
    title: str,
    gains: Any,
    value: float,
    table: Any,
    picks: Any,
    metric: str,
    names: list[str],
) -> None:
    """Draw what `plot_picks` draws, beside what `plot_gains` does."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    axes = figure.subplot_mosaic([["map", "each"], ["map", "total"]], width_ratios=[2, 1])
    _draw_picks(axes["map"], table, picks, metric, names)
    _draw_gains(axes["each"], axes["total"], gains, value)
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _colours(middles: Any) -> Any:
    """Give each cluster the colour whose nearest use is farthest away, so that neighbours differ."""
    import numpy as np
    from matplotlib import colormaps

    shades = colormaps["tab20"](np.arange(20))
    palette, chosen = np.concatenate([shades[::2], shades[1::2]]), []
    gaps = np.full((len(palette), len(middles)), np.inf)
    for j, middle in enumerate(middles):
        chosen.append(colour := int(gaps[:, j].argmax()))
        gaps[colour] = np.minimum(gaps[colour], np.hypot(*(middles - middle).T))
    return palette[chosen]


def plot_clusters(
    file: IO[bytes], path: Path, title: str, table: Any, labels: Any, metric: str, names: list[str]
) -> None:
    """Draw a sample of the rows, coloured by cluster, with each cluster's number on a row in its middle."""
    import numpy as np
    from matplotlib.figure import Figure

    n, (numbers, firsts) = len(labels), np.unique(labels, return_index=True)
    sample = np.union1d(firsts, np.random.default_rng(0).choice(n, min(n, MOST_DOTS), replace=False))
    places, axis_names = _flattened(table[sample], firsts, metric, names)
    own = np.searchsorted(numbers, labels[sample])
    members = np.split(places[np.argsort(own, kind="stable")], np.bincount(own).cumsum()[:-1])
    middles = np.array([dots[np.hypot(*(dots - np.median(dots, axis=0)).T).argmin()] for dots in members])
    colours, sizes = _colours(middles), np.bincount(labels)[numbers]
    figure = Figure(figsize=(8, 6), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    axes, size = figure.subplots(), min(20, max(2, 10_000 // len(sample)))
    axes.scatter(places[:, 0], places[:, 1], s=size, color=colours[own], linewidths=0, rasterized=True)
    if len(numbers) <= MOST_NUMBERED:
        for number, middle, colour in zip(numbers, middles, colours, strict=True):
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "alpha": 0.85}
            axes.annotate(str(number), tuple(middle), ha="center", va="center", fontsize=7, bbox=box)
    span = " to ".join(f"{count:,}" for count in sorted({sizes.min(), sizes.max()}))
    shown = "" if n == len(sample) else f"; {len(sample):,} of {n:,} rows shown"
    axes.set_title(f"{len(numbers):,} clusters of {span} rows{shown}", fontsize="medium")
    axes.set_xlabel(shortened(axis_names[0]), parse_math=False)
    axes.set_ylabel(shortened(axis_names[1]), parse_math=False)
    axes.set_aspect("equal", "datalim")
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def of(plot: Callable[..., None], *arguments: Any) -> Callable[[IO[bytes], Path], None]:
    """Return one of the functions above with all but its file given."""
    return lambda picture, path: plot(picture, path, *arguments)
