"""A pass of SGD on a GPU: one launch, unless it would take too long."""

import functools

from coresift.kernels.fm import Objective
from coresift.kernels.fm.host import descent_seconds
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.sgd import RUN, Batch, Steps, Sums, Users
from coresift.kernels.sgd.cuda import PER_LANE, PRODUCTS_PER_SECOND, USER_THREADS, WARP


@functools.cache
def _program(per_lane: int) -> Program:
    text = read_sources("sgd/cuda/sums.cuh", "fm/cuda/descent.cu")
    return Program(text, THREADS=USER_THREADS, PER_LANE=per_lane, RUN=RUN)


def programs() -> list[Program]:
    return list(map(_program, PER_LANE))


def descend(
    gpu: Gpu,
    objective: Objective,
    batch: Batch,
    users: Users,
    shared: DeviceArray,
    sums: Sums,
    steps: Steps,
    thread_pool: ThreadPool,
) -> None:
    width, n_rows = shared.shape[1], batch.rows.shape[0]
    program = _program(next(count for count in PER_LANE if count * WARP > objective.factors))
    machine = gpu.struct(
        program,
        "Machine",
        **objective.features._asdict(),
        pairs=objective.pairs,
        damping=objective.damping,
        shared=shared,
        sums=sums.copies,
        sum_scale=sums.scale,
        factors=objective.factors,
        width=width,
    )
    history = objective.history_value, objective.history_offset
    targets = objective.shift, objective.scale, objective.intercept, int(objective.binary)
    seconds = descent_seconds(objective.features_per_entry, width) * batch.n_entries
    for first, last in Pace(gpu, thread_pool).runs(n_rows, int(PRODUCTS_PER_SECOND * seconds / max(n_rows, 1))):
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
            rate=steps.rate,
            half_count=steps.half_count,
            first_key=steps.first_key,
        )
        grid = (-(-(last - first) * WARP // USER_THREADS),)
        gpu.launch(program, "descend", grid, USER_THREADS, machine, some, *history, *targets)
