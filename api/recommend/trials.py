"""`Trials`: the table of what `tune` tried."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from coresift.data import frames

ERRORS = ("rmse", "mae")
"""The metrics of which less is better."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """One model with one setting, fitted on a part of the ratings and scored on the rest."""

    round: int
    """From 1."""
    model: str
    """The name of its class."""
    options: Mapping[str, Any]
    """The arguments of that class."""
    score: float | None = None
    skipped: str | None = None
    """Why it has no score, such as the memory that it needs."""
    seconds: float = dataclasses.field(default=0.0, compare=False)

    @property
    def arguments(self) -> str:
        """`options`, as they are written in a call."""
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())

    @property
    def call(self) -> str:
        """The call that makes the model."""
        return f"{self.model}({self.arguments})"

    def loss(self, metric: str) -> float:
        """Return a number that is lowest for the best trial."""
        if self.score is None:
            return math.inf
        return self.score if metric in ERRORS else -self.score


class Trials(Sequence[Trial]):
    """The trials of one search, best first. Of equal ones the earlier comes first, and skipped ones come last.

    Attributes
    ----------
    metric : str
        What each `score` is.
    """

    def __init__(self, metric: str, trials: Iterable[Trial]) -> None:
        self.metric = metric
        self._trials = sorted(trials, key=lambda trial: trial.loss(metric))

    def __len__(self) -> int:
        return len(self._trials)

    def __getitem__(self, index: Any) -> Any:
        return self._trials[index]

    def __repr__(self) -> str:
        lines = [f"round  {self.metric:>9}  model"]
        for trial in self:
            score = "skipped" if trial.score is None else f"{trial.score:.4f}"
            reason = f": {trial.skipped}" if trial.skipped else ""
            lines.append(f"{trial.round:5}  {score:>9}  {trial.call}{reason}")
        return "\n".join(lines)

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with a row for each trial.

        The columns are ``round``, ``model``, ``options`` (as text), one that is named after the metric, ``seconds`` and
        ``skipped``. A skipped trial has its reason there, and the score NaN.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default "pandas"
        """
        columns = {
            "round": np.array([trial.round for trial in self]),
            "model": np.array([trial.model for trial in self], object),
            "options": np.array([trial.arguments for trial in self], object),
            self.metric: np.array([trial.score for trial in self], np.float64),
            "seconds": np.array([trial.seconds for trial in self]),
            "skipped": np.array([trial.skipped or "" for trial in self], object),
        }
        return frames.to_frame(columns, library)
