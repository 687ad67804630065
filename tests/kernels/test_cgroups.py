"""A container's limits, from folders laid out as Linux does."""

import pytest

from coresift.dispatch.settings import Settings
from coresift.kernels import cgroups, memory

V2_GROUP = {"memory.max": "max", "memory.current": 700, "memory.stat": "anon 500\ninactive_file 150\nactive_file 50"}
V1_STAT = "inactive_file 0\ntotal_inactive_file 150\ntotal_active_file 50"


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def forget():
        cgroups._limited_groups.cache_clear()
        cgroups.cpu_quota.cache_clear()
        monkeypatch.setattr(memory, "_last_reading", memory._Reading(0, 0))

    def lay_out(membership, groups):
        for folder, files in groups.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / folder / name).write_text(f"{content}\n")
        (tmp_path / "membership").write_text(membership)
        monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
        monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
        forget()

    yield lay_out
    forget()


@pytest.mark.parametrize("limited", [".", "jobs", "jobs/mine"])
def test_a_limit_at_any_depth_of_version_2_holds(lay_out, limited):
    groups = dict.fromkeys([".", "jobs", "jobs/mine"], V2_GROUP | {"cpu.max": "max 100000"})
    groups[limited] = V2_GROUP | {"memory.max": 2000, "cpu.max": "250000 100000"}
    lay_out("0::/jobs/mine\n", groups | {"jobs/other": V2_GROUP | {"memory.max": 600}})
    assert (Settings().free_memory(), Settings().thread_count) == (1500, 3)


@pytest.mark.parametrize("folder", ["docker/abc", "."], ids=["seen from the host", "seen from the container"])
def test_a_limit_of_version_1_holds(lay_out, folder):
    memory = {"memory.limit_in_bytes": 2000, "memory.usage_in_bytes": 700, "memory.stat": V1_STAT}
    cpu = {"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 100_000}
    lay_out(
        "9:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/\n", {f"memory/{folder}": memory, f"cpu/{folder}": cpu}
    )
    assert (Settings().free_memory(), Settings().thread_count) == (1500, 1)


@pytest.mark.parametrize("membership", ["", "9:memory:/\n4:cpu:/\n"])
def test_without_limits_the_machine_counts(lay_out, membership):
    cpu = {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100_000}
    lay_out(membership, {"memory": {"memory.limit_in_bytes": 2**63 - 4096}, "cpu": cpu})
    assert (cgroups.free_memory(), Settings().thread_count) == (cgroups.NO_LIMIT, 64)
