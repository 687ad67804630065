"""The survey: every public call's lead over its fastest peer, on tiny, usual and ten times larger inputs."""

import networkit
import pytest
import threadpoolctl

import coresift as cs
from bench import processes
from bench.gaps import SIZES, TINY_ALLOWANCE, measure, of_files, of_graphs, of_networkx, of_ratings, of_rows
from bench.machine import AVX2
from bench.size import sized

PEERS_ON_AVX2 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ARROW_USER_SIMD_LEVEL": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
}


def survey(size):
    """Return the gap of each case, and the errors of those with a wrong result."""
    gaps, wrong = {}, {}
    for subject in (of_graphs, of_networkx, of_rows, of_ratings, of_files):
        for case in subject.cases(size):
            try:
                gaps[case.call] = measure(case)
            except AssertionError as error:
                wrong[case.call] = str(error)
    return gaps, wrong


def survey_on_threads(size, threads):
    networkit.setNumberOfThreads(threads)
    with cs.config(device="cpu", threads=threads), threadpoolctl.threadpool_limits(threads):
        return survey(size)


def report(figure, size, gaps, wrong):
    """A case with a wrong result gets no figure, and fails the test once the others have theirs."""
    for call, gap in gaps.items():
        figure(f"{call}, {size}", f"against {gap.peer}", gap.peer_seconds / gap.seconds, "×")
    behind = [gap.seconds > gap.peer_seconds + TINY_ALLOWANCE * (size == "tiny") for gap in gaps.values()]
    figure(f"every call, {size}", "cases", len(behind))
    figure(f"every call, {size}", "slower than the peer", sum(behind))
    assert not wrong


@pytest.mark.parametrize("size", sized(SIZES, SIZES[:1]))
def test_gaps(figure, size):
    report(figure, size, *survey(size))


@pytest.mark.full
def test_gaps_on_avx2(figure, threads, monkeypatch):
    """NumPy, OpenBLAS, Arrow and faiss are held to AVX2 too."""
    for name, value in (AVX2 | PEERS_ON_AVX2).items():
        monkeypatch.setenv(name, value)
    report(figure, "usual on AVX2", *processes.apart(survey_on_threads, "usual", threads))
