"""Prints the best vertices whenever they change, as lines of tab-separated values."""

from typing import Any

from coresift.cli.ranking import Measure
from coresift.cli.stream.watched import Watched
from coresift.cli.terminal import printable


class Leaders:
    def __init__(self, watched: Watched, measure: Measure, top: int) -> None:
        self._watched, self._measure, self._top = watched, measure, top
        self._shown: list[tuple[Any, Any]] = []
        self._headed = False

    def look(self, event: int, time: str, last: bool = False) -> None:
        """Print a line if the leaders or their order have changed or, at the `last` look, their scores."""
        labels, scores, columns = self._watched.scores(self._measure)
        places = self._watched.best_first(labels, scores, self._top)
        places = places[scores[places] > 0]  # a vertex on its own leads nothing
        leaders = list(zip(labels[places].tolist(), columns[self._measure.value][places].tolist(), strict=True))
        if leaders == self._shown or (not last and [v for v, _ in leaders] == [v for v, _ in self._shown]):
            return
        if not self._headed:
            names = (f"{name}_{rank + 1}" for rank in range(self._top) for name in ("vertex", self._measure.value))
            print("event", "time", *names, sep="\t")
        self._shown, self._headed = leaders, True
        cells = [f"{cell:.6f}" if isinstance(cell, float) else str(cell) for leader in leaders for cell in leader]
        print("\t".join(map(printable, [str(event), time, *cells])), flush=True)
