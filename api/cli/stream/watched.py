"""The graph whose scores a stream reports. Under a window, its vertices are those that have an edge there."""

from pathlib import Path
from typing import Any

import numpy as np

import coresift as cs
from coresift.cli.ranking import Measure, best_first, measured
from coresift.cli.stream.window import Window

FEWEST_TO_DROP = 1024  # vertices. Dropping them rebuilds the graph, so it waits for their number to double too


class Watched:
    """A state, and its window after exactly the events that the state holds."""

    def __init__(self, state: "cs.DynamicCloseness", window: Window | None) -> None:
        self.state, self.window = state, window
        self._kept = state.n_vertices

    def _present(self) -> Any:
        return slice(None) if self.window is None else self.state._connected(list(self.window.looped))

    def scores(self, measure: Measure) -> tuple[Any, Any, dict[str, Any]]:
        """Return the labels, the scores to rank by, and the columns to show."""
        state, present = self.state, self._present()
        labels = state.labels[present]

        def farness() -> "cs.Farness":
            return cs.Farness(*(sums[present] for sums in state.farness()))

        return labels, *measured(measure, len(labels), farness, lambda: state.harmonic()[present])

    def best_first(self, labels: Any, scores: Any, top: int | None = None) -> Any:
        """As `ranking.best_first`. Under a window, vertices leave and return, so equal scores go by their ids."""
        if self.window is None or not len(scores):
            return best_first(scores, top)
        contenders = np.flatnonzero(scores >= scores[best_first(scores, top)[-1]])
        ids = labels[contenders]
        contenders = contenders[np.argsort(ids.astype(str) if ids.dtype == object else ids, kind="stable")]
        return contenders[best_first(scores[contenders], top)]

    def drop_absent(self) -> None:
        """Remove from the state the vertices that are no longer in the window."""
        if self.window is not None and not (present := self._present()).all():
            self.state.remove_vertices(self.state.labels[~present])
        self._kept = self.state.n_vertices

    def tidy(self) -> None:
        """Keep the state's size to that of the window, however long the stream."""
        if self.state.n_vertices > 2 * self._kept + FEWEST_TO_DROP:
            self.drop_absent()

    def save(self, path: Path) -> None:
        self.drop_absent()
        self.state._save(path, *(self.window.stored() if self.window else ({}, {})))
