import os
import subprocess
import sys
from pathlib import Path

NARROW = "import sys, pytest; from coresift.kernels.vectors import SINGLES; sys.exit(SINGLES != 16 or pytest.main())"


def test_the_tile_is_right_on_a_cpu_without_wide_vectors():
    files = [Path(__file__).with_name(f"test_{family}_contract.py") for family in ("distance", "gain")]
    command = [sys.executable, "-c", NARROW, "-q", *files, "-k", "cpu and (facility_at or rows_at or gains_at)"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
