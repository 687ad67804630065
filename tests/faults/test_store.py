"""A store whose writer is killed, or whose disk is full, keeps every write that returned, and no half of any."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and limits the disk")


@pytest.mark.parametrize(("fault", "count"), [("kill", 25), ("disk", 8), ("file-size", 8)])
def test_returned_writes_survive(tmp_path, fault, count):
    from bench import store_faults

    if fault == "disk" and not store_faults.can_make_a_disk(tmp_path):
        pytest.skip("this system lets no user mount a small disk")
    found = store_faults.run(fault, tmp_path, count)
    assert (found["faults"], found["wrong"], found["runs left"]) == (count, 0, 1)
    assert found["writes"] > count
