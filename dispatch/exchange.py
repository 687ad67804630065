"""Rounds of tasks on Dask, whose messages go from worker to worker."""

import itertools
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker

from coresift.dispatch.devices import Device
from coresift.dispatch.futures import AsyncCall, FutureScope
from coresift.dispatch.settings import require_own
from coresift.dispatch.verbs import Exchange, Replica, RoundResult, SerialExecutor
from coresift.dispatch.worker import Pin, run_on_worker

ROLL_CALL_SECONDS = 0.5  # between looks for a lost worker, whose tasks would wait for ever
PAUSE_SECONDS = 30  # a worker that stays short of memory for longer counts as lost

Round = tuple[Callable[..., RoundResult], dict[str, Any]]


def roll_call(client: Client) -> dict[str, int]:
    """Return each worker's threads, or 0 if Dask has paused it."""
    require_own(client)
    if client.scheduler is None:
        raise RuntimeError("the Dask client is closed, or has lost its scheduler")
    # `scheduler_info` answers from a cache, which the client's own timer may refill with only the first few workers.
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {address: worker["nthreads"] * (worker["status"] == "running") for address, worker in workers.items()}


def _take_turn(
    _: Sized, run: SerialExecutor, part: Any, work: Round, place: int, last: RoundResult | None, inbox: list[Any]
) -> RoundResult:
    if last is not None and last.outbox:
        inbox = [*inbox[:place], last.outbox[place], *inbox[place:]]
    return work[0](part, run, None if last is None else last.kept, inbox, **work[1])


def _message(turn: RoundResult, to: int) -> Any:
    return turn.outbox[to]


def _result(turn: RoundResult) -> Any:
    return turn.result


class DaskExchange(Exchange):
    """Tasks are bound to their workers, so that Dask moves only messages. The parts and the log of rounds stay here."""

    def __init__(
        self,
        client: Client,
        device: Device,
        parts: Sequence[Replica],
        has_mail: bool,
        seated: Callable[[], list[str]],
        retry: Callable[[Callable[[], list[Any]]], list[Any]],
    ) -> None:
        self._client, self._device, self._parts, self._seated, self._retry = client, device, parts, seated, retry
        self._has_mail, self._claims = has_mail, FutureScope(client)
        self._log: list[Round] = []
        self._homes: list[str] = []
        self._sent: list[Future[Any]] = []
        self._pins: list[Future[Pin]] = []
        self._turns: list[Future[RoundResult]] = []
        self._results: list[Future[Any]] = []
        self._mail: list[list[Future[Any]]] = []

    def round(self, task: Callable[..., RoundResult], /, **shared: Any) -> list[Any]:
        def attempt() -> list[Any]:
            try:
                if not self._pins:
                    self._settle()
                return self._play((task, shared))
            except BaseException:
                self.close()
                raise

        results = self._retry(attempt)
        self._log.append((task, shared))
        return results

    def _submit(self, home: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._claims.submit(function, *args, **kwargs, workers=[home])

    def _settle(self) -> None:
        """Send the parts, and bring them up to date."""
        self._homes = list(itertools.islice(itertools.cycle(self._seated()), len(self._parts)))
        for part, home in zip(self._parts, self._homes, strict=True):
            if (value := part.delayed()) is None:
                self._sent.append(self._claims.scatter(part, home))
            else:
                self._sent += self._claims.compute([value], workers=[home], allow_other_workers=True)
            self._pins.append(self._submit(home, Pin, self._sent[-1]))
        for work in self._log:
            self._play(work)

    def _play(self, work: Round) -> list[Any]:
        places, turns = range(len(self._homes)), []
        for i, home in enumerate(self._homes):
            last, inbox = (self._turns[i], self._mail[i]) if self._turns else (None, [])
            given = {"part": self._pins[i], "work": work, "place": i, "last": last, "inbox": inbox}
            turns.append(self._submit(home, run_on_worker, _take_turn, (), self._device, True, **given))
        spent, self._turns = [*self._turns, *itertools.chain(*self._mail), *self._results], turns
        self._results = [self._submit(home, _result, turn) for home, turn in zip(self._homes, turns, strict=True)]
        self._mail = [
            [self._submit(self._homes[i], _message, turns[i], to) for i in places if i != to and self._has_mail]
            for to in places
        ]
        for future in spent:  # not between rounds: Dask holds back a message that closely follows another
            future.release()
        try:
            return self._await(self._results)
        except KilledWorker as error:
            raise CancelledError from error

    def _await(self, results: list[Future[Any]]) -> list[Any]:
        """The roll call goes on while results are fetched: one that is lost with its worker can never be made again."""

        async def fetch() -> list[Any]:
            return [await result for result in results]

        fetching, absences = AsyncCall(self._client, fetch), 0
        while not fetching.ends_within(ROLL_CALL_SECONDS):
            workers = roll_call(self._client)
            absences = 0 if all(workers.get(home) for home in self._homes) else absences + 1
            if not set(self._homes) <= set(workers) or absences * ROLL_CALL_SECONDS > PAUSE_SECONDS:
                raise CancelledError
        return fetching.result()

    def close(self) -> None:
        self._claims.release()
        self._sent, self._pins, self._turns, self._results, self._mail = [], [], [], [], []
