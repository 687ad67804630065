"""Options for the benchmarks, and the table of ratios that ends a run."""

from pathlib import Path

import pytest

from bench.graphs import FILES, GENERATED

SECONDS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption(
        "--data", type=Path, help="a folder with graphs/, points/, ratings/ and sets/; else all is generated"
    )
    parser.addoption("--threads", type=int, default=2, help="for coresift and for each peer")
    parser.addoption("--whole", action="store_true", help="let NetworKit finish the large graphs too")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", FILES if metafunc.config.option.data else GENERATED, scope="module")


@pytest.fixture(scope="session")
def threads(request):
    return request.config.option.threads


@pytest.fixture
def record(request, benchmark):
    """Returns a function that enters a verified timing, times `scale` and without `less` seconds, in the table."""

    def record(contender, scale=1, work=None, less=0.0):
        benchmark.group = work = work or request.getfixturevalue("name")
        benchmark.extra_info |= {"extrapolated_by": scale, "less": less}
        label, seconds = contender + " (extrapolated)" * (scale > 1), benchmark.stats["median"] * scale - less
        request.config.stash.setdefault(SECONDS, {}).setdefault(work, {})[label] = seconds

    return record


def pytest_terminal_summary(terminalreporter, config):
    for name, seconds in config.stash.get(SECONDS, {}).items():
        peers = [time for contender, time in seconds.items() if not contender.startswith("coresift")]
        terminalreporter.section(f"{name}: median seconds, and speed against the fastest peer", "-")
        for contender, time in seconds.items():
            terminalreporter.line(f"{contender:<32}{time:>12.4f}" + (f"{min(peers) / time:>10.1f}×" if peers else ""))
