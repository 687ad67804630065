from concurrent.futures import ThreadPoolExecutor

import pytest

import coresift as cs
from coresift.dispatch.settings import Settings, current


def test_blocks_nest_and_a_call_overrules_them():
    with cs.config(device="cpu", threads=3):
        with pytest.raises(KeyError), cs.config(threads=1):  # noqa: PT012
            assert current() == Settings(device="cpu", threads=1)
            raise KeyError
        assert current(device="cuda:1") == Settings(device="cuda:1", threads=3)
    assert current() == Settings()


def test_a_block_holds_for_its_own_thread_only():
    with cs.config(threads=3), ThreadPoolExecutor(1) as pool:
        assert pool.submit(current).result() == Settings()


@pytest.mark.parametrize(
    ("given", "size"), [(5, 5), (2e9, 2 * 10**9), ("8GB", 8 * 10**9), (" 1.5 gib", 3 << 29), ("64k", 64000), ("9 B", 9)]
)
def test_memory_limit_in_bytes_or_text(given, size):
    assert current(memory_limit=given).memory_limit == size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("memory_limit", value) for value in (0, -1, "8 parsecs", "", float("nan"), True)),
        *(("threads", value) for value in (0, 1.5, True)),
        *(("device", value) for value in ("cuda:", "cuda:-1", 0)),
        ("progress", "yes"),
        ("client", 3),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"), cs.config(**{name: value}):
        pass
