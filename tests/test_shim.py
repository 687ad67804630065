"""One planted fault of each kind that the shim is trusted to catch."""

import functools
import importlib.util
import platform
import subprocess
import sys

import numpy as np
import pytest

from coresift.kernels.gpu import XP_FUNCTIONS, Gpu
from coresift.kernels.program import Program
from tests.shim.arrays import FUNCTIONS, KernelFault
from tests.shim.build import fusing

BODIES = {
    "sound": "__shared__ u32 s[64]; s[t] = t; __syncthreads(); a[t] = __shfl_xor_sync(ALL_LANES, s[63 - t], 1);",
    "reads_ahead_of_barrier": "__shared__ u32 s[64]; s[t] = t; a[t] = s[t % 32];",
    "fused": "const double x = 1 + 0x1p-30 * (a[t] + 1); a[t] = x * x - (1 + 0x1p-29 * (a[t] + 1)) != 0;",
    "unfused": "const double x = 1 + 0x1p-30 * (a[t] + 1); a[t] = __dmul_rn(x, x) - (1 + 0x1p-29 * (a[t] + 1)) != 0;",
    "denormals": "const float x = __uint_as_float(a[t] + 5); a[t] = ((double)x > 0) + 2 * (widened(x) == 0x5p-149) "
    " + 4 * (__float_as_uint(narrowed(widened(x))) == 5);",
    "root": "a[t] = __float_as_uint(sqrtf(a[t] + 9.0f));",
    "quotient": "a[t] = __float_as_uint(9.0f / (a[t] + 3.0f));",
    "lanes_race": "a[0] = t;",
    "blocks_race": "if (t == 0) a[0] = blockIdx.x;",
    "reads_fresh_shared": "__shared__ u32 s[64]; a[t] = s[t];",
    "writes_past_end": "a[t + 1] = 0;",
    "reads_past_end": "a[0] = a[t + 1];",
    "reads_before_start": "a[0] = a[(int)t - 1];",
    "wild_pointer": "a[(u64)t << 40] = 0;",
    "overruns_shared": "__shared__ u32 s[63]; __shared__ u32 next[8]; next[0] = 0; s[t] = 0;",
    "misaligned": "*(u64*)(a + 1 + 2 * blockIdx.x) = 0;",
    "too_much_shared": "__shared__ u32 s[12289]; s[t] = 0;",
    "divergent_barrier": "if (t < 32) __syncthreads();",
    "divergent_shuffle": "if (t % 2) a[t] = __shfl_sync(ALL_LANES, t, 0);",
    "partial_mask": "a[t] = __ballot_sync(0xffffu, true);",
}
MMA = """
extern "C" __global__ void __launch_bounds__(32) deep(const u32* w, float* d) {
    w += 6 * t, d += 4 * t;
    mma_m16n8k16(d[0], d[1], d[2], d[3], w[0], w[1], w[2], w[3], w[4], w[5]);
}
extern "C" __global__ void __launch_bounds__(32) shallow(const u32* w, float* d) {
    w += 6 * t, d += 4 * t;
    mma_m16n8k8(d[0], d[1], d[2], d[3], w[0], w[1], w[4]);
}
"""
PROGRAM = Program(
    "#define t threadIdx.x\n"
    + MMA
    + "\n".join(
        f'extern "C" __global__ void __launch_bounds__(64) {name}(u32* a) {{ {body} }}' for name, body in BODIES.items()
    )
)


def run(name, grid=(1,), threads=64):
    gpu = Gpu()
    out = gpu.xp.zeros(64, np.uint32)
    gpu.launch(PROGRAM, name, grid, threads, out)
    return gpu.download(out).tolist()


@pytest.mark.parametrize("backwards", [False, True])
def test_a_sound_kernel_gives_one_answer(make_shim, backwards):
    make_shim(backwards=backwards)
    assert run("sound") == [63 - (t ^ 1) for t in range(64)]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("writes_past_end", "access out of bounds"),
        ("reads_past_end", "access out of bounds"),
        ("reads_before_start", "access out of bounds"),
        ("wild_pointer", "access out of bounds"),
        ("overruns_shared", "index out of bounds"),
        ("misaligned", "misaligned"),
        ("too_much_shared", "48 KiB"),
        ("divergent_barrier", "divergent barrier"),
        ("divergent_shuffle", "divergent warp"),
        ("partial_mask", "without all lanes"),
    ],
)
def test_a_fault_is_reported_and_the_shim_goes_on(shim, name, fault):
    with pytest.raises(KernelFault, match=fault):
        run(name)
    assert run("sound")[0] == 62


@pytest.mark.parametrize("name", ["reads_ahead_of_barrier", "lanes_race"])
def test_a_race_between_threads_differs_between_the_two_orders(make_shim, name):
    make_shim(backwards=False)
    forwards = run(name)
    make_shim(backwards=True)
    assert run(name) != forwards


def test_blocks_run_in_changing_orders(shim):
    assert len({run("blocks_race", (16,))[0] for _ in range(8)}) > 1


def test_fresh_memory_is_poisoned(shim):
    gpu = Gpu()
    assert set(gpu.download(gpu.allocate(5, np.uint32))) == set(run("reads_fresh_shared")) == {0xA5A5A5A5}


@pytest.mark.parametrize(("grid", "threads"), [((1, 65536), 64), ((1, 1, 65536), 64), ((1,), 65), ((1,), 0)])
def test_launch_limits_hold(shim, grid, threads):
    with pytest.raises(KernelFault, match="beyond the limits"):
        run("sound", grid, threads)


def test_an_array_of_another_card_is_out_of_bounds(make_shim):
    make_shim(cards=2)
    with pytest.raises(KernelFault, match="out of bounds"):
        Gpu(1).launch(PROGRAM, "sound", (1,), 64, Gpu(0).allocate(64, np.uint32))


def test_products_are_fused_with_sums_unless_a_kernel_forbids_it(shim):
    if not fusing():
        pytest.skip("this processor has no fused multiply-add")
    assert (run("fused")[0], run("unfused")[0]) == (1, 0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the shim alters float32 arithmetic on x86 only")
@pytest.mark.parametrize("backwards", [False, True])
def test_float32_is_as_rough_as_on_a_card(make_shim, backwards):
    make_shim(backwards=backwards)
    assert run("denormals")[0] == 0b110  # lost in a cast, and kept by the prelude's functions
    for name in ("root", "quotient"):
        error = run(name)[0] - int(np.float32(3).view(np.uint32))
        assert error in ((-1, -2) if backwards else (1, 2))
    assert np.float32(1e-39) * np.float32(2) > 0  # the host's own arithmetic is as it was


def multiplied(a, b, c):
    """Return ``a @ b + c`` by one instruction. Each lane's numbers are chosen as the PTX manual's formulas say."""
    group, member = np.divmod(np.arange(32)[:, None], 4)
    i = np.arange(8)
    rows = np.where((i < 2) | ((i >= 4) & (i < 6)), group, group + 8)
    of_a = a[rows, member * 2 + (i & 1) + np.where(i < 4, 0, 8)]
    i = np.arange(4)
    of_b = b[member * 2 + (i & 1) + np.where(i < 2, 0, 8), group]
    where = np.where(i < 2, group, group + 8), member * 2 + (i & 1)
    gpu, products = Gpu(), []
    for name in ("deep", "shallow"):
        words = gpu.upload(np.hstack([of_a, of_b]).astype(np.float16).view(np.uint32))
        sums = gpu.upload(c[where].astype(np.float32))
        gpu.launch(PROGRAM, name, (1,), 32, words, sums)
        products.append(np.empty((16, 8)))
        products[-1][where] = gpu.download(sums)
    return products


def test_tensor_cores_take_the_fragments_of_the_manual(shim):
    a, b, c = (np.random.default_rng(0).integers(-99, 100, shape) / 4 for shape in [(16, 16), (16, 8), (16, 8)])
    np.testing.assert_array_equal(multiplied(a, b, c), [a @ b + c, a[:, :8] @ b[:8] + c])


def test_tensor_cores_truncate(shim):
    """Rounding would make each product, three quarters of the sum's last bit, count as one."""
    a, b = np.full((16, 16), 3 * 2.0**-13), np.full((16, 8), 2.0**-12)
    for sign in (1, -1):
        assert (np.array(multiplied(a, sign * b, np.full((16, 8), sign))) == sign).all()
        assert multiplied(a, sign * b, np.zeros((16, 8)))[0][0, 0] == sign * 48 * 2.0**-25


def test_freed_memory_stays_in_the_pool_until_it_is_given_back(make_shim):
    shim = make_shim(memory=4096)
    pool = shim.get_default_memory_pool()
    shim.empty(513, np.uint8)
    assert (pool.used_bytes(), pool.free_bytes(), shim.cuda.runtime.memGetInfo()[0]) == (0, 1024, 3072)
    pool.free_all_blocks()
    assert shim.cuda.runtime.memGetInfo()[0] == 4096
    pool.set_limit(1000)
    with pytest.raises(MemoryError):
        shim.empty(513, np.uint8)


def test_arrays_offer_no_more_than_cupy_s(shim):
    array = Gpu().upload(np.ones(3))
    assert array.astype(np.float64, copy=False) is array
    assert array.astype(np.float64) is not array
    for use in [np.nanquantile, np.maximum.accumulate]:
        with pytest.raises(TypeError):
            use(array, 0)
    with pytest.raises(ValueError, match="Unsupported dtype"):
        array.astype(object)


def test_the_meter_counts(shim):
    gpu = Gpu()
    out = gpu.upload(np.zeros(64, np.uint32))
    gpu.launch(PROGRAM, "lanes_race", (2,), 64, out)
    gpu.wait()
    gpu.wait()  # nothing is queued
    gpu.download(gpu.take(out, np.arange(3)))
    assert shim.meter.totals() == {"launches": 2, "syncs": 2, "bytes up": 256 + 24, "bytes down": 12}
    assert shim.meter.accesses == shim.meter.longest_launch == 128


def test_work_that_nothing_orders_is_reported(make_shim):
    shim = make_shim(cards=2)
    array = shim.zeros(1, np.uint32)
    with shim.stream(77), pytest.raises(KernelFault, match="two streams"):
        array.get()
    for use in (shim.asarray, type(array).get):
        with shim.cuda.Device(1), pytest.raises(KernelFault, match="another GPU"):
            use(array)


def test_a_copy_reads_the_host_late(shim):
    array, host = shim.empty(1, np.float64), np.zeros(1)
    array.set(host)
    host += 1
    assert array.get() == 1


def test_device_arrays_refuse_implicit_host_access(shim):
    array = Gpu().allocate(3, np.uint32)
    for access in [np.asarray, list, int, functools.partial(np.add, np.ones(1))]:
        with pytest.raises(TypeError):
            access(array)


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="CuPy is not installed")
def test_the_shim_offers_nothing_that_cupy_lacks(shim):
    names = [
        *XP_FUNCTIONS,
        *FUNCTIONS,
        "__version__",
        "cuda.nvrtc.getVersion",
        "empty",
        "asarray",
        "RawModule.get_function",
        "get_default_memory_pool",
    ]
    names += [f"cuda.MemoryPool.{name}" for name in dir(shim.get_default_memory_pool()) if not name.startswith("_")]
    names += [f"ndarray.{name}" for name in vars(shim.empty(1, np.uint8)) if not name.startswith("_")]
    names += [f"cuda.{name}" for name in vars(shim.cuda) if name != "nccl"]  # test_shim_nccl.py compares that
    names += [f"cuda.runtime.{name}" for name in vars(shim.cuda.runtime)]
    assert (
        subprocess.run([sys.executable, "-c", "import cupy; " + "; ".join(f"cupy.{n}" for n in names)]).returncode == 0
    )
