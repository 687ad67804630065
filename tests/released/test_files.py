"""What users stored with a release opens, whole, and gives what that release gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.released.files import READERS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def test_there_are_files_of_every_format():
    assert {path.name for path in RELEASES[0].iterdir()} == {*READERS, "expected.json"}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_file_gives_what_it_gave(release, name):
    expected = json.loads((release / "expected.json").read_text(encoding="utf-8"))[name]
    for found, then in zip(READERS[name](release / name), expected, strict=True):
        if np.asarray(then).dtype.kind == "f":  # float32 sums differ between processors
            np.testing.assert_allclose(np.asarray(found, float), then, rtol=1e-4, atol=1e-5, equal_nan=False)
        else:
            assert np.asarray(found).tolist() == then
