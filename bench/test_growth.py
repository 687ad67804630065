"""Each job on one thread or one GPU, and at a tenth of its size."""

import functools

import numpy as np
import pytest

import coresift as cs
from bench import machine
from bench.jobs import JOBS, TINY, size_of
from bench.processes import measured


@pytest.mark.parametrize("kind", ["cpu", *["cuda"] * bool(machine.cards())])
@pytest.mark.parametrize("title", JOBS)
def test_ten_times_the_input(figure, title, kind):
    job = JOBS[title]
    size = size_of(job, job.n)
    with cs.config(device=kind, threads=1):
        job.call(job.make(TINY))
        figure(title, "size", size)
        for share, suffix in [(1, ""), (10, " of a tenth")]:
            found, seconds, peak = measured(functools.partial(job.call, job.make(size // share)))
            assert not np.isnan(found).any()
            figure(title, f"{kind}, local: time{suffix}", seconds, "s")
            figure(title, f"{kind}, local: peak{suffix}", peak, "bytes")
