"""Pictures of results."""

import importlib.util
from pathlib import Path
from typing import IO, Any

from coresift.cli.terminal import printable

SUFFIXES = (".png", ".svg", ".pdf")
MOST_LEADERS = 25  # more labels would overlap
LONGEST_LABEL = 30


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs matplotlib: pip install '.[plot]' in coresift's checkout")


def plot_ranking(file: IO[bytes], path: Path, title: str, measure: str, leaders: list[Any], scores: Any) -> None:
    """Draw the scores of `leaders`, which come first in `scores`, beside the distribution of all scores."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    best, spread = figure.subplots(1, 2)
    names = [printable(str(leader)) for leader in leaders[:MOST_LEADERS]]
    names = [name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…" for name in names]
    best.barh(range(len(names)), scores[: len(names)])
    best.set_yticks(range(len(names)), names, parse_math=False)
    best.invert_yaxis()
    best.set(title=f"Top {len(names)}", xlabel=measure, ylabel="vertex")
    spread.hist(scores, bins=min(60, max(10, len(scores) // 5)))
    spread.set(title=f"All {len(scores):,} vertices", xlabel=measure, ylabel="vertices")
    figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
