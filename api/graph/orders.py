"""Refuses the programs of `pregel` whose result could depend on the order of their messages.

That cannot happen if each vertex keeps the least or the greatest of all it hears, and a message depends only on its arc
and, monotonically, on its source's value. The options show all of that but the last, so `send` is tried on a sample. A
function that falls only between the sampled values, or for other weights, is not caught.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.graph.overflow import MIN_SENTINEL, extremes, is_integer
from coresift.graph.triplets import MessageProgram
from coresift.kernels.types import F64Array

SAMPLED_VALUES = 2**10  # from each array of values
SAMPLED_WEIGHTS = 8  # from the least to the greatest


def order_error(reason: str) -> ValueError:
    return ValueError(f"mode='async' is refused, since the result could depend on the order of the messages: {reason}")


def check_options(program: MessageProgram, values: NDArray[Any], update: Any, when: str, max_rounds: Any) -> None:
    reasons = {
        f"reduce is {program.reduce!r}, and not 'min' or 'max'": program.reduce not in ("min", "max"),
        "an update of your own sees which messages arrive together": update is not None,
        f"when is {when!r}, and not 'source'": when != "source",
        "max_rounds would stop it halfway": max_rounds is not None,
        "send may read the target's value; if it does not, pass uses='source'": program.uses_target,
        "values holds NaN": values.dtype.kind == "f" and bool(np.isnan(values).any()),
    }
    for reason, holds in reasons.items():
        if holds:
            raise order_error(reason)
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        raise ValueError("with mode='async', values must fit int64")


def _sample(values: NDArray[Any], count: int) -> NDArray[Any]:
    """Return evenly spaced rows, with the least and the greatest value of each column."""
    ends = [values.min(axis=0, keepdims=True), values.max(axis=0, keepdims=True)]
    return np.concatenate([values[:: len(values) // count + 1], *ends])


def _rising(values: list[NDArray[Any]]) -> NDArray[Any]:
    """Return some of the values, and others between them, which a vertex may have had on the way. Each column rises."""
    sample = np.concatenate([_sample(array, SAMPLED_VALUES) for array in values])
    is_finite = (np.abs(sample.astype(np.float64)) < MIN_SENTINEL).reshape(len(sample), -1).all(axis=1)
    finite = sample[is_finite]
    lowest, highest = extremes(finite if len(finite) else np.zeros_like(sample))
    between = np.linspace(lowest, highest, SAMPLED_VALUES).astype(sample.dtype)
    # `send` may wrap around on the integers that stand for infinity, which is corrected elsewhere.
    return np.sort(np.concatenate([finite if is_integer(sample) else sample, between]), axis=0)


def check_monotone(program: MessageProgram, values: list[NDArray[Any]], weights: F64Array) -> None:
    """Refuse a `send` whose message falls as its source's value rises, among some arrays of values and weights."""
    rising = _rising(values)
    if not (program.uses_source and len(rising)):
        return
    for weight in np.unique(_sample(weights, SAMPLED_WEIGHTS)) if len(weights) else [1.0]:
        try:
            with np.errstate(all="ignore"):
                messages = np.asarray(program.send(rising.copy(), None, np.full(len(rising), weight)))
            falls = (messages[1:] < messages[:-1]).reshape(len(rising) - 1, -1).any(axis=1)
        except Exception:  # it may never get these values; on those that it does get, its errors come through
            continue
        if falls.any():
            i = int(falls.argmax())
            raise order_error(
                f"send gives {messages[i]} for {rising[i]}, but only {messages[i + 1]} for {rising[i + 1]}"
            )
