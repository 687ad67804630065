import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]


def test_a_cut_link_costs_a_worker_and_no_bit():
    probe = [*PRIVATE_NETWORK, "sh", "-c", "ip link add br0 type bridge && ip link add v0 type veth peer name v1"]
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])) or subprocess.run(probe).returncode:
        pytest.skip("this system gives no network namespaces with a bridge")
    command = [*PRIVATE_NETWORK, sys.executable, "-m", "tests.faults.namespaces"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=240)
    assert json.loads(output) == {"same": True, "workers": 2}
