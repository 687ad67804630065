import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coresift.dispatch import wire
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("array", "is_far", "coding", "most"),
    [
        (np.cumsum(RNG.integers(100, size=5000)), False, "differences", 0.13),
        (np.cumsum(RNG.integers(300, size=5000)).astype(np.uint32), True, "differences", 0.45),
        (np.arange(5000)[::-1], False, "plain", 1),
        (np.arange(-5, 5000), False, "plain", 1),
        (np.ones((3000, 4), np.float32), True, "lz4", 0.1),
        (np.ones((3000, 4), np.float32), False, "plain", 1),
        (RNG.random(5000), True, "plain", 1),
        (np.zeros(3000, "M8[s]"), True, "lz4", 0.1),
        (np.array(7), True, "plain", 1),
    ],
)
def test_a_column_is_coded_only_where_that_pays(array, is_far, coding, most):
    packed = wire.pack({"rows": [array], "words": np.array(["a", 1], object)}, Cpu(), is_far)
    (column,) = packed.columns
    assert (column.coding, column.data.nbytes <= most * array.nbytes) == (coding, True)
    (back,) = wire.unpack(packed, Cpu())["rows"]
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


@given(st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=30))
def test_ids_of_any_size_come_back(ids):
    array = np.repeat(sorted(ids), 600)
    packed = wire.pack(array, Cpu(), False)
    assert packed.columns[0].coding == "differences"
    assert np.array_equal(wire.unpack(packed, Cpu()), array)


def test_an_array_on_a_device_arrives_on_the_receivers(shim):
    gpu = Gpu()
    on_device, on_host = wire.unpack(wire.pack((gpu.upload(np.arange(4)), np.arange(2)), gpu, False), gpu)
    assert (gpu.download(on_device).tolist(), on_host.tolist()) == ([0, 1, 2, 3], [0, 1])
