"""The share of the memory limit that is left for an executor."""

import dataclasses

from coresift.dispatch.settings import Settings


def less(settings: Settings, held: int, least_share: float) -> Settings:
    """Return settings whose limit is lower by the bytes that the caller holds, but not below a share of it."""
    if (limit := settings.memory_limit) is None:
        return settings
    return dataclasses.replace(settings, memory_limit=max(limit - held, int(limit * least_share), 1))
