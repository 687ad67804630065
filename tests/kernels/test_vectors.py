import os
import subprocess
import sys
from pathlib import Path

import pytest

from coresift.kernels import vectors

NARROW = "import sys, pytest; from coresift.kernels.vectors import SINGLES; sys.exit(SINGLES != 16 or pytest.main())"


@pytest.mark.skipif(not vectors.HAS_BYTE_PRODUCTS, reason="this CPU has no AVX2")
def test_bytes_and_the_tile_of_als_are_right_with_avx2_alone():
    files = [Path(__file__).with_name(f"test_{family}_contract.py") for family in ("centres", "als")]
    command = [sys.executable, "-c", NARROW, "-q", *files, "-k", "(bytes and 260) or (cpu and gram)"]
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    done = subprocess.run(command, env=os.environ | cpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_tile_is_right_on_a_cpu_without_wide_vectors():
    files = [Path(__file__).with_name(f"test_{family}_contract.py") for family in ("distance", "gain")]
    command = [sys.executable, "-c", NARROW, "-q", *files, "-k", "cpu and (facility_at or rows_at or gains_at)"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
