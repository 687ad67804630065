"""The steps of SGD that both backends share."""

from coresift.kernels.sgd import Objective, SquaredError

# Of one core, for an entry, and for each weight of a row besides.
ERROR_SECONDS = 2e-9, 5e-11
RANK_SECONDS = 5e-8, 2e-10


def entry_seconds(objective: Objective, width: int) -> float:
    """Estimate what one entry of an epoch costs one core, with rows of `width` shared weights."""
    fixed, per_weight = ERROR_SECONDS if isinstance(objective, SquaredError) else RANK_SECONDS
    return fixed + per_weight * width
