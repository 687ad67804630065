"""Vertices in the order of a measure, for the commands on graphs."""

import enum
from collections.abc import Callable
from typing import Annotated, Any

import typer

import coresift as cs


class Measure(enum.StrEnum):
    closeness = "closeness"
    harmonic = "harmonic"
    farness = "farness"


SHOWN = 10

Top = Annotated[int | None, typer.Option(min=1, help="Keep the best N. Default: show 10, write all.")]
MeasureOption = Annotated[Measure, typer.Option(case_sensitive=False, help="What to compute.")]


def measured(
    measure: Measure, n_vertices: int, farness: Callable[[], "cs.Farness"], harmonic: Callable[[], Any]
) -> tuple[Any, dict[str, Any]]:
    """Return the scores to rank by, and the columns to show."""
    if measure is Measure.harmonic:
        scores = harmonic()
        return scores, {"harmonic": scores}
    # Farness is ranked as closeness is: alone, it would put isolated vertices first.
    sums = farness()
    scores = sums.closeness(n_vertices)
    if measure is Measure.farness:
        return scores, {"farness": sums.total, "reached": sums.reached}
    return scores, {"closeness": scores}


def best_first(scores: Any, top: int | None = None) -> Any:
    """Return the indices of the `top` highest scores, or of all. Equal scores keep their order."""
    import numpy as np

    if top is None or top >= len(scores):
        return np.argsort(-scores, kind="stable")
    contenders = np.flatnonzero(scores >= np.partition(scores, -top)[-top])
    return contenders[best_first(scores[contenders])[:top]]


def ranked(labels: Any, scores: Any, columns: dict[str, Any], top: int | None = None) -> dict[str, Any]:
    """Return the table's columns, best vertex first."""
    import numpy as np

    order = best_first(scores, top)
    return {"rank": np.arange(1, len(order) + 1)} | {
        name: values[order] for name, values in {"vertex": labels, **columns}.items()
    }
