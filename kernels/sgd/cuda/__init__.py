"""The CUDA backend of SGD. A round is a launch for its rows and one for the shared weights, with no wait."""

import functools

from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.sgd import GROUP, MAX_SCORE, RUN, Batch, Objective, Shared, SquaredError, Steps, Sums, Users
from coresift.kernels.sgd.host import entry_seconds

STEP_THREADS = 256
USER_THREADS = 64  # a block waits for its longest user, so it has only two
WARP = 32
PER_LANE = (1, 2, 3, 5, 9, 33)  # the columns that a lane may own: enough for a power of two, and the biases
MAX_UNROLLED = 9  # of those. With more, the rows of several entries at once would not fit the registers
PRODUCTS_PER_SECOND = 2**37  # of one core's work: a small GPU gathers rows about 20 times as fast


@functools.cache
def _step_program() -> Program:
    return Program(read_sources("sgd/cuda/shared.cu"), THREADS=STEP_THREADS)


@functools.cache
def _users_program(per_lane: int) -> Program:
    text = read_sources("draws.cuh", "sgd/cuda/sums.cuh", "sgd/cuda/users.cu")
    unrolled = RUN if per_lane <= MAX_UNROLLED else 1
    return Program(
        text, THREADS=USER_THREADS, PER_LANE=per_lane, UNROLLED=unrolled, RUN=RUN, GROUP=GROUP, MAX_SCORE=MAX_SCORE
    )


def programs() -> list[Program]:
    """Return every program that this backend may compile."""
    return [_step_program(), *map(_users_program, PER_LANE)]


def descend(
    gpu: Gpu,
    objective: Objective,
    batch: Batch,
    users: Users,
    items: DeviceArray,
    sums: Sums,
    steps: Steps,
    thread_pool: ThreadPool,
) -> None:
    width, n_rows = users.ridge.shape[1], batch.rows.shape[0]
    n_items, stride = items.shape
    program = _users_program(next(count for count in PER_LANE if count * WARP >= width))
    if isinstance(objective, SquaredError):
        name = "descend_errors"
        options = [objective.shift, objective.scale, int(objective.histories), int(steps.is_first)]
    else:
        name = "descend_ranks"
        options = [objective.negatives, n_items, int(steps.stream), steps.first_key, steps.key_stride]
    row_products = int(PRODUCTS_PER_SECOND * entry_seconds(objective, stride) * batch.n_entries / max(n_rows, 1))
    for first, last in Pace(gpu, thread_pool).runs(n_rows, row_products):
        some = gpu.struct(
            program,
            "Pass",
            **batch.ratings._asdict(),
            rows=gpu.take(batch.rows, slice(first, last)),
            users=gpu.take(batch.users, slice(first, last)),
            n_rows=last - first,
            own=users.values,
            losses=users.losses,
            ridge=users.ridge,
            items=items,
            sums=sums.copies,
            adds=int(sums.copies.shape[0] > 0),
            sum_scale=sums.scale,
            width=width,
            stride=stride,
            rate=steps.rate,
            half_count=steps.half_count,
        )
        gpu.launch(program, name, (-(-(last - first) * WARP // USER_THREADS),), USER_THREADS, some, *options)


def step(gpu: Gpu, shared: Shared, sums: Sums, rate: float, share: float, _: ThreadPool) -> None:
    n_rows, width = shared.values.shape
    size = n_rows * width
    shape = size, width, sums.copies.shape[0] // max(size, 1)
    grid = (-(-size // STEP_THREADS),)
    gpu.launch(_step_program(), "step", grid, STEP_THREADS, *shared, sums.copies, *shape, 1 / sums.scale, rate, share)
