"""The launcher checks what CuPy does not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coresift.kernels.gpu import MAX_STAGED_BYTES, PER_THREAD_STREAM, Gpu, as_numpy
from coresift.kernels.program import Program
from tests.shim.arrays import KernelFault

PROGRAM = Program(
    """
struct Pair {
    u32 small;  // leaves padding
    const u64* large;
};
extern "C" __global__ void __launch_bounds__(1) add(u64* out, Pair pair, u32 extra) {
    *out = pair.small + *pair.large + extra + TEN;
}
""",
    TEN=10,
)


@pytest.fixture(params=["shim", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def gpu(request):
    request.getfixturevalue(request.param)
    return Gpu()


@pytest.fixture
def pair(gpu):
    return gpu.struct(PROGRAM, "Pair", large=gpu.upload(np.array([2**40], np.uint64)), small=2)


@pytest.mark.parametrize(("grid", "expected"), [((1,), 2**40 + 15), ((0,), 0), ((1, 0), 0)])
def test_arguments_arrive_and_an_empty_grid_runs_nothing(gpu, pair, grid, expected):
    out = gpu.xp.zeros(1, np.uint64)
    gpu.launch(PROGRAM, "add", grid, 1, out, pair, 3)
    assert gpu.download(out).tolist() == [expected]


def test_wrong_arguments_are_refused(gpu, pair):
    out = gpu.allocate(1, np.uint64)
    for arguments, problem in [
        ((out, pair), "takes 3 arguments"),
        ((gpu.allocate(1, np.uint32), pair, 3), "out must be"),
        ((np.zeros(1, np.uint64), pair, 3), "out must be"),
        ((None, pair, 3), "out must be"),
        ((out, pair._replace(type="Other"), 3), "pair must be"),
        ((out, 1, 3), "pair must be"),
        ((out, pair, 3.0), "extra must be"),
    ]:
        with pytest.raises(TypeError, match=problem):
            gpu.launch(PROGRAM, "add", (1,), 1, *arguments)
    with pytest.raises(OverflowError):
        gpu.launch(PROGRAM, "add", (1,), 1, out, pair, np.int64(2**32))
    with pytest.raises(TypeError, match="has the fields"):
        gpu.struct(PROGRAM, "Pair", small=2)


def test_an_array_may_pass_to_another_stream(shim):
    with shim.stream(77):
        array = Gpu().upload(range(3))
    assert Gpu().download(array).tolist() == [0, 1, 2]


def test_an_array_may_pass_between_threads_with_their_own_default_streams(make_shim):
    make_shim(default_stream=PER_THREAD_STREAM)
    with ThreadPoolExecutor(1) as other:
        assert Gpu().download(other.submit(Gpu().upload, range(3)).result()).tolist() == [0, 1, 2]


def test_an_array_may_pass_between_gpus(make_shim):
    make_shim(cards=2)
    copy = Gpu(1).upload(Gpu(0).upload(range(3)))
    assert (copy.device.id, as_numpy(copy).tolist()) == (1, [0, 1, 2])


def test_a_host_array_may_change_once_it_is_uploaded(gpu):
    array = np.ones(MAX_STAGED_BYTES + 1, np.uint8)
    copy = gpu.upload(array)
    array[:] = 0
    assert gpu.download(copy).all()


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("coresift.kernels.gpu.MAX_STAGED_BYTES", 100)
    monkeypatch.setattr("coresift.kernels.gpu.PIECE_BYTES", 256)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(30,), (64,), (129,), (41, 13)])
def test_a_large_array_arrives_whole(gpu, small_pieces, shape, threads):
    array = np.random.default_rng(0).random(shape, np.float32).T
    np.testing.assert_array_equal(gpu.download(Gpu(threads=threads).upload(array)), array)


@pytest.mark.parametrize(("pinnable", "pieces"), [(512, {256: 31, 64: 1}), (511, {8000: 1})])
def test_a_large_array_goes_through_two_pinned_buffers_if_there_are_any(make_shim, small_pieces, pinnable, pieces):
    shim = make_shim(pinnable=pinnable)
    copy = Gpu().upload(np.arange(1000))
    assert (shim.meter.copies, shim.meter.bytes_pinned) == (pieces, 8000 * (len(pieces) > 1))
    assert Gpu().download(copy).tolist() == list(range(1000))


@pytest.mark.parametrize("skipped", ["tests.shim.streams.Event.synchronize", "coresift.kernels.gpu.Gpu.wait"])
def test_the_shim_catches_a_pinned_buffer_that_is_reused_or_freed_too_early(shim, small_pieces, monkeypatch, skipped):
    monkeypatch.setattr(skipped, lambda _: None)
    with pytest.raises(KernelFault, match="pinned buffer"):
        Gpu().download(Gpu().upload(np.arange(1000)))


def test_an_event_of_the_shim_covers_no_later_copy(shim):
    buffer, target = np.frombuffer(shim.cuda.alloc_pinned_memory(8)), shim.zeros(1, np.float64)
    event = shim.cuda.Event()
    event.record()
    target.set(buffer)
    event.synchronize()
    buffer[0] = 1
    with pytest.raises(KernelFault, match="pinned buffer"):
        target.get()


@pytest.mark.gpu
def test_an_array_may_pass_from_a_busy_stream_of_a_real_gpu(real_gpu):
    import cupy

    gpu = Gpu()
    with cupy.cuda.Stream(non_blocking=True):
        array = gpu.xp.zeros(2**24, np.int64)
        for _ in range(200):
            gpu.call(array.__iadd__, 1)
    assert (gpu.download(array) == 200).all()


def test_a_declaration_that_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="cannot check"):
        Program('extern "C" __global__ void __launch_bounds__(1) k(unsigned int a) {}')


def test_cupy_s_own_memory_limit_counts(shim):
    shim.get_default_memory_pool().set_limit(100_000)
    held = Gpu().allocate(51_200, np.uint8)
    assert Gpu().free_memory() == int(0.8 * (100_000 - held.nbytes))
