"""An `Exchange` on Dask: rounds of tasks whose messages go from worker to worker.

Each part's tasks are restricted to one worker, so Dask moves only messages. The client keeps the parts and a log of the
rounds. When a worker is lost, it sends the parts again and replays the log.
"""

import itertools
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import dask
from distributed import Client, Future, KilledWorker

from coresift.dispatch.devices import Device
from coresift.dispatch.futures import AsyncCall, FutureScope
from coresift.dispatch.parts import Broadcast
from coresift.dispatch.verbs import Exchange, RoundResult, SerialExecutor
from coresift.dispatch.watch import MAX_PAUSE_SECONDS, POLL_SECONDS, live_workers
from coresift.dispatch.worker import Pin, run_on_worker

Round = tuple[Callable[..., RoundResult], dict[str, Any]]
"""A task, and its shared arguments."""


def _run_part(
    _: Sized, executor: SerialExecutor, part: Any, work: Round, index: int, last: RoundResult | None, inbox: list[Any]
) -> RoundResult:
    """Run a round's task on part `index`. `inbox` lacks the part's message to itself, which is still in `last`."""
    task, shared = work
    if last is not None and last.outbox:
        inbox = [*inbox[:index], last.outbox[index], *inbox[index:]]
    return task(part, executor, None if last is None else last.kept, inbox, **shared)


def _message(output: RoundResult, receiver: int) -> Any:
    return output.outbox[receiver]


def _result(output: RoundResult) -> Any:
    return output.result


class _RoundFutures(NamedTuple):
    """What a round leaves on the workers, with one entry for each part."""

    outputs: list[Future[RoundResult]]
    results: list[Future[Any]]
    inboxes: list[list[Future[Any]]]

    def release(self) -> None:
        for future in itertools.chain(self.outputs, *self.inboxes, self.results):
            future.release()


class DaskExchange(Exchange):
    """An exchange whose parts are on Dask workers.

    `placement` returns the workers to use, and `retry` calls a function again if a worker is lost.
    """

    def __init__(
        self,
        client: Client,
        device: Device,
        parts: Sequence[Broadcast],
        has_mail: bool,
        placement: Callable[[], list[str]],
        retry: Callable[[Callable[[], list[Any]]], list[Any]],
    ) -> None:
        self._client = client
        self._device = device
        self._parts = parts
        self._has_mail = has_mail
        self._placement = placement
        self._retry = retry
        self._scope = FutureScope(client)
        self._log: list[Round] = []
        self._last: _RoundFutures | None = None
        # These have one entry for each part.
        self._workers: list[str] = []
        self._sent: list[Future[Any]] = []
        self._pins: list[Future[Pin]] = []

    def round(self, task: Callable[..., RoundResult], /, **shared: Any) -> list[Any]:
        def attempt() -> list[Any]:
            try:
                if not self._pins:
                    self._send_parts()
                    for work in self._log:
                        self._run_round(work)
                return self._run_round((task, shared))
            except BaseException:
                self.close()
                raise

        results = self._retry(attempt)
        self._log.append((task, shared))
        return results

    def _submit(self, index: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Submit a call to the worker of part `index`."""
        return self._scope.submit(function, *args, **kwargs, workers=[self._workers[index]])

    def _send_parts(self) -> None:
        self._workers = list(itertools.islice(itertools.cycle(self._placement()), len(self._parts)))
        for index, (part, worker) in enumerate(zip(self._parts, self._workers, strict=True)):
            recipe = part._value.delayed() if hasattr(part._value, "delayed") else None
            if recipe is None:
                self._sent.append(self._scope.scatter(part, worker))
            else:
                self._sent += self._scope.compute(
                    [dask.delayed(Broadcast)(recipe, part._prepare)], workers=[worker], allow_other_workers=True
                )
            self._pins.append(self._submit(index, Pin, self._sent[-1]))

    def _run_round(self, work: Round) -> list[Any]:
        indices = range(len(self._workers))
        outputs = [self._submit_part(index, work) for index in indices]
        results = [self._submit(index, _result, outputs[index]) for index in indices]
        senders = indices if self._has_mail else ()
        inboxes = [
            [self._submit(sender, _message, outputs[sender], receiver) for sender in senders if sender != receiver]
            for receiver in indices
        ]
        if self._last is not None:
            # Released here and not between rounds, because Dask holds back a request that closely follows another.
            self._last.release()
        self._last = _RoundFutures(outputs, results, inboxes)
        try:
            return self._fetch(results)
        except KilledWorker as error:
            raise CancelledError from error

    def _submit_part(self, index: int, work: Round) -> Future[RoundResult]:
        last = None if self._last is None else self._last.outputs[index]
        inbox = [] if self._last is None else self._last.inboxes[index]
        shared = {"part": self._pins[index], "work": work, "index": index, "last": last, "inbox": inbox}
        all_threads = True
        return self._submit(index, run_on_worker, _run_part, (), self._device, all_threads, **shared)

    def _fetch(self, results: list[Future[Any]]) -> list[Any]:
        """Return the results, or raise `CancelledError` as soon as one of the parts' workers is lost.

        The workers are watched during the transfer too: a result that is lost with its worker is never made again.
        """

        async def fetch() -> list[Any]:
            return [await result for result in results]

        transfer = AsyncCall(self._client, fetch)
        paused_polls = 0
        while not transfer.ends_within(POLL_SECONDS):
            threads = live_workers(self._client)
            paused_polls = 0 if all(threads.get(worker) for worker in self._workers) else paused_polls + 1
            if not set(self._workers) <= set(threads) or paused_polls * POLL_SECONDS > MAX_PAUSE_SECONDS:
                raise CancelledError
        return transfer.result()

    def close(self) -> None:
        self._scope.release()
        self._sent = []
        self._pins = []
        self._last = None
