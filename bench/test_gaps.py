"""The survey: every public call's lead over its fastest peer, on tiny, usual and ten times larger inputs."""

import pytest

from bench.gaps import SIZES, TINY_ALLOWANCE, measure, of_files, of_graphs, of_networkx, of_ratings, of_rows
from bench.size import sized


@pytest.mark.parametrize("size", sized(SIZES, SIZES[:1]))
def test_gaps(figure, size):
    """A case with a wrong result gets no figure, and fails the test once the others have theirs."""
    wrong, behind = {}, []
    for subject in (of_graphs, of_networkx, of_rows, of_ratings, of_files):
        for case in subject.cases(size):
            try:
                gap = measure(case)
            except AssertionError as error:
                wrong[case.call] = error
                continue
            figure(f"{case.call}, {size}", f"against {gap.peer}", gap.peer_seconds / gap.seconds, "×")
            behind.append(gap.seconds > gap.peer_seconds + TINY_ALLOWANCE * (size == "tiny"))
    figure(f"every call, {size}", "cases", len(behind))
    figure(f"every call, {size}", "slower than the peer", sum(behind))
    assert not wrong
