"""Every public call stays within the memory limit, or is refused before it passes it.

``--memory-limit=50`` sets the limit in MB. The inputs grow with it.
"""

import re

import pytest

import coresift as cs
from tests.memory import clusters, diversity, files, graphs, programs, recommendations, selection, shards, store
from tests.memory.measure import MARGIN, peaks

CALLS = {
    name: call
    for part in (graphs, programs, selection, diversity, clusters, recommendations, shards, store, files)
    for name, call in part.CALLS.items()
}
WITHOUT_WORK = {
    "Counters",
    "Farness",
    "InputError",
    "MemoryLimitError",
    "Selection",
    "SetFunction",
    "config",
    "local_cluster",
}


@pytest.mark.parametrize(("name", "form"), [(name, form) for name, call in CALLS.items() for form in call.forms])
def test_a_call_keeps_to_the_limit(request, tmp_path, name, form):
    limit = int(request.config.option.memory_limit * 1e6)
    found = list(peaks(CALLS[name], form, limit, tmp_path))
    request.node.user_properties.append(("share of the limit", max(peak for _, peak, _ in found) / limit))
    assert all(peak <= MARGIN * limit for _, peak, _ in found), found
    assert not found[0][2], "even the smallest input was refused"


def test_every_public_call_has_a_row():
    assert set(cs.__all__) - {word for name in CALLS for word in re.findall(r"\w+", name)} <= WITHOUT_WORK
