"""The client's side of a group on Dask: it starts the ranks, follows their progress, and keeps their last checkpoint.

That takes one scheduler task for each rank, however long the job runs. The client talks to the ranks through the
scheduler, unless it was told that it can reach the workers.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import pickle
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker

from coresift.dispatch import ranks
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.futures import AsyncCall, FutureScope
from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.watch import Watch, live_workers

REPORT_SECONDS = 0.25  # between the ranks' reports while they work
RESCUE_SECONDS = 10  # for a rank's state after a loss. One that takes longer goes back to its checkpoint
RESCUE_POLL_SECONDS = 0.01  # between looks for which worker is gone, while all the others stand still
PROGRESS_SECONDS = 30  # before a rank's own checkpoint counts as progress. It may be only what the rank resumed from

_log = logging.getLogger("coresift")


class GroupJob:
    """What a group runs, and how far it has got. It outlasts the ranks of one attempt."""

    def __init__(
        self,
        function: Callable[..., Any],
        parts: list[Any],
        shared: dict[str, Any],
        answers_requests: bool,
        resumes_alone: bool = False,
    ) -> None:
        self.function, self.parts, self.shared = function, parts, shared
        self.answers_requests = answers_requests
        self.resumes_alone = resumes_alone
        self.checkpoint: list[ranks.Pickled | None] = [None] * len(parts)
        """That of each rank."""
        self.ticks = 0


SubmitRank = Callable[[FutureScope, GroupJob, ranks.Launch, list[str]], Future[Any]]


class RunningGroup:
    """One attempt at a job, with rank i on ``workers[i % len(workers)]``. A loss raises `CancelledError`."""

    def __init__(
        self,
        client: Client,
        job: GroupJob,
        workers: list[str],
        advance: Callable[[int], None],
        on_checkpoint: Callable[[], None],
    ) -> None:
        self._client, self._job = client, job
        self._advance, self._on_checkpoint = advance, on_checkpoint
        self._token = uuid.uuid4().hex
        self._started = time.monotonic()
        self.addresses = list(itertools.islice(itertools.cycle(workers), len(job.parts)))
        self.watch = Watch(client, self.addresses)
        self.scope = FutureScope(client)
        self.futures: list[Future[Any]] = []
        self._unsaved: list[list[ranks.Pickled]] = [[] for _ in job.parts]

    def start(self, submit_rank: SubmitRank) -> None:
        """Open the mailboxes, check the transport, and submit the ranks."""
        job, workers = self._job, sorted(set(self.addresses))
        self._call(lambda: self._client.run(ranks.install, workers=workers, asynchronous=True))
        self._tell_all("open", addresses=self.addresses)
        if len(workers) > 1:
            self._tell_all("check")
        for rank in range(len(self.addresses)):
            launch = ranks.Launch(self._token, rank, job.function, job.answers_requests, job.resumes_alone)
            self.futures.append(submit_rank(self.scope, job, launch, self.addresses))

    def _call(self, start: Callable[[], Any]) -> Any:
        try:
            return self.watch.wait_for(AsyncCall(self._client, start))
        except (OSError, KilledWorker) as error:
            raise CancelledError(str(error)) from error

    async def _message(self, name: str, workers: list[str], on_error: str = "raise", **arguments: Any) -> Any:
        """Return each worker's reply."""
        client: Any = self._client
        handler, workers = f"coresift_{name}", sorted(set(workers))
        if not client.direct_to_workers:
            message = {"op": handler, "token": self._token, **arguments}
            return await client.scheduler.broadcast(msg=message, workers=workers, on_error=on_error)
        calls = (getattr(client.rpc(worker), handler)(token=self._token, **arguments) for worker in workers)
        return dict(zip(workers, await asyncio.gather(*calls, return_exceptions=on_error == "ignore"), strict=True))

    def _tell_all(self, name: str, **arguments: Any) -> dict[str, Any]:
        return dict(self._call(lambda: self._message(name, self.addresses, **arguments)))

    def follow(self, *requests: Any) -> list[Any]:
        """Wait until all ranks have ended or, given a request, until all have answered. Return the answers."""
        unsent = [pickle.dumps(request, pickle.HIGHEST_PROTOCOL) for request in requests]
        answers: dict[int, Any] = {}
        seconds = ranks.MIN_ALONE_SECONDS if self._job.resumes_alone else REPORT_SECONDS  # as often as they checkpoint
        while len(answers) < len(self.addresses):
            busy = [address for rank, address in enumerate(self.addresses) if rank not in answers]
            replies = self._call(lambda: self._message("poll", busy, seconds=seconds, requests=unsent))  # noqa: B023
            unsent, seconds = [], min(seconds * (1 + ranks.LOST_SHARE), REPORT_SECONDS)
            reports = {rank: report for reply in replies.values() for rank, report in reply.by_rank.items()}
            self._raise_any_error(reports)
            self._take_in(reports)
            for rank, report in reports.items():
                if report.answers or report.has_ended:
                    answers[rank] = report.answers[0] if report.answers else None
            self.watch.look_now_and_then()
        return [answers[rank] for rank in range(len(answers))]

    def _raise_any_error(self, reports: dict[int, ranks.Report]) -> None:
        """A rank's task may also fail before it starts, with the recipe of its part.

        One rank's error may look like a lost peer to the others, so theirs is raised last.
        """
        failed = [
            future
            for rank, future in enumerate(self.futures)
            if future.status in ("error", "cancelled") or (rank in reports and reports[rank].has_failed)
        ]
        for future in failed:
            with contextlib.suppress(PeerLost):
                self._call(lambda future=future: future)  # type: ignore[misc]
        if failed:
            self._call(lambda: failed[0])

    def _take_in(self, reports: dict[int, ranks.Report]) -> None:
        """Move the progress bar, log the notes, and keep the last checkpoint that all ranks have reached."""
        if 0 in reports and reports[0].ticks > self._job.ticks:
            self._advance(reports[0].ticks - self._job.ticks)
            self._job.ticks = reports[0].ticks
        for rank, report in reports.items():
            self._unsaved[rank] += report.checkpoints
            for note in report.notes:
                _log.info("%s", note)
            if self._job.resumes_alone and self._unsaved[rank]:
                self._job.checkpoint[rank] = self._unsaved[rank][-1]
                self._unsaved[rank].clear()
                if time.monotonic() - self._started > PROGRESS_SECONDS:
                    self._on_checkpoint()
        while all(self._unsaved):
            self._job.checkpoint = [saved.pop(0) for saved in self._unsaved]
            self._on_checkpoint()

    def rescue_survivors(self) -> None:
        """After a loss, take the present state of the other ranks as their checkpoints, if they resume alone.

        The scheduler may not know yet which worker is lost. So each is asked by itself, and given up once it is gone.
        """
        if not self._job.resumes_alone:
            return
        deadline = time.monotonic() + RESCUE_SECONDS
        asked = set(self.addresses) & set(live_workers(self._client))
        calls = {
            worker: AsyncCall(self._client, functools.partial(self._message, "rescue", [worker])) for worker in asked
        }
        for worker, call in calls.items():
            while not call.ends_within(RESCUE_POLL_SECONDS):
                if time.monotonic() > deadline or worker not in live_workers(self._client):
                    break
            else:
                with contextlib.suppress(OSError, KeyError, PeerLost):  # its ranks then go back too
                    for rank, report in call.result()[worker].by_rank.items():
                        (self._job.checkpoint[rank],) = report.checkpoints
                        _log.info("rank %d goes on from where it was", rank)

    def close_mailboxes(self) -> None:
        """It waits for no reply, since a worker may be gone."""
        if self._client.scheduler is not None:
            with uninterrupted():
                AsyncCall(self._client, lambda: self._message("close", self.addresses, on_error="ignore"))

    def close(self) -> None:
        self.scope.release()
        self.futures = []
        self.close_mailboxes()
