"""Ranks the vertices of a changing graph, and prints the best whenever they change, as tab-separated lines."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coresift as cs
from coresift.cli.ranking import Measure, best_first, measured, ranked
from coresift.cli.terminal import printable
from coresift.data.events import Event, Insertions


def _ranking(state: "cs.DynamicCloseness", labels: NDArray[Any], scores: NDArray[Any], top: int | None) -> Any:
    """As `best_first`. Under a window, vertices leave and return in no fixed order, so equal scores go by their ids."""
    if state.window is None or not len(scores):
        return best_first(scores, top)
    contenders = np.flatnonzero(scores >= scores[best_first(scores, top)[-1]])
    ids = labels[contenders]
    contenders = contenders[np.argsort(ids.astype(str) if ids.dtype == object else ids, kind="stable")]
    return contenders[best_first(scores[contenders], top)]


def score_table(state: "cs.DynamicCloseness", measure: Measure) -> dict[str, Any]:
    """Return the columns of the final table: all vertices, best first."""
    state.compact()
    labels = state.labels
    scores, columns = measured(measure, len(labels), state.farness, state.harmonic)
    order = _ranking(state, labels, scores, None)
    return ranked(labels[order], scores[order], {name: column[order] for name, column in columns.items()})


class Leaders:
    """Prints the `top` vertices of a state, with the number and the time of the latest event."""

    def __init__(self, state: "cs.DynamicCloseness", measure: Measure, top: int) -> None:
        self._state = state
        self._measure = measure
        self._top = top
        self._first_event = state.n_events
        self._time = ""
        self._n_vertices: int | None = None
        """At the last look."""
        self._shown: list[tuple[Any, Any]] = []
        self._has_header = False

    @property
    def n_events(self) -> int:
        """The events of this run that the state holds."""
        return self._state.n_events - self._first_event

    def watch(self, events: Iterable[Event | Insertions | None]) -> Iterator[Event | Insertions | None]:
        """Pass events on, and note their times. Print the starting leaders once the first event has been read.

        That is no sooner, so that a file which cannot be read prints only its error.
        """
        for event in events:
            if self._n_vertices is None:
                self.look()
            if isinstance(event, Insertions):
                self._time = "" if event.time is None else str(event.time[-1])
            elif event is not None:
                self._time = event.time.text if event.time else ""
            yield event

    def look(self, changed: bool = True, last: bool = False) -> None:
        """Print a line if the leaders or their order have changed or, at the `last` look, their scores.

        `changed` says whether any edge has come or gone since the last look. If none has, ranking is mostly spared.
        """
        state = self._state
        if not changed and state.n_vertices == self._n_vertices:
            return
        labels = state.labels
        self._n_vertices = len(labels)
        scores, columns = measured(self._measure, len(labels), state.farness, state.harmonic)
        best = _ranking(state, labels, scores, self._top)
        best = best[scores[best] > 0]  # a vertex on its own leads nothing
        leaders = list(zip(labels[best].tolist(), columns[self._measure.value][best].tolist(), strict=True))
        same_order = [vertex for vertex, _ in leaders] == [vertex for vertex, _ in self._shown]
        if not same_order or (last and leaders != self._shown):
            self._print(leaders)

    def _print(self, leaders: list[tuple[Any, Any]]) -> None:
        if not self._has_header:
            names = (f"{name}_{rank + 1}" for rank in range(self._top) for name in ("vertex", self._measure.value))
            print("event", "time", *names, sep="\t")
            self._has_header = True
        self._shown = leaders
        cells = [f"{cell:.6f}" if isinstance(cell, float) else str(cell) for leader in leaders for cell in leader]
        print("\t".join(map(printable, [str(self.n_events), self._time, *cells])), flush=True)
