"""Turns partitions into Dask tasks. On a cluster, `map` and `group` only note what is to be made, and how.

So every result has a recipe that goes back to the caller's data. That is the one way to recover: forget all futures,
and submit the same partitions again.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, Self

import dask
from distributed import Client, Future
from distributed.comm.core import CommClosedError

from coresift.dispatch import ranks
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.devices import Device
from coresift.dispatch.futures import AsyncCall, FutureScope
from coresift.dispatch.parts import Broadcast, Partition, Partitions, Recipe, is_dask, size_of
from coresift.dispatch.remote_group import GroupJob, RunningGroup
from coresift.dispatch.watch import Watch
from coresift.dispatch.worker import Pin, Sent, run_on_worker


class _Result(Partition):
    owner: Callable[[], Partitions | None]
    """A weak reference. While the caller holds the owner, the workers keep the value."""


class Mapped(_Result):
    """The result of a task on part `number`."""

    def __init__(
        self, task: Callable[..., Any], part: Any, number: int, all_threads: bool, shared: dict[str, Any]
    ) -> None:
        self.task, self.part, self.number = task, part, number
        self.all_threads, self.shared = all_threads, shared
        self.size = size_of(part)


class RankResult(_Result):
    """What one rank of a group returns."""

    def __init__(self, job: GroupJob, rank: int) -> None:
        self.job, self.rank = job, rank
        self.size = size_of(job.parts[rank])


class Holdings:
    """What one executor has on the workers. Each future goes when the object that it stands for does."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.scope = FutureScope(client)
        self.broadcast = weakref.WeakKeyDictionary[Broadcast, dict[str | None, Future[Any]]]()
        """The first copy under None, and the pinned ones under their workers' addresses."""
        self.sent = weakref.WeakKeyDictionary[Recipe, Future[Sent]]()
        self.results = weakref.WeakKeyDictionary[Partitions, weakref.WeakKeyDictionary[Partition, Future[Any]]]()
        self.watch = Watch(client)
        """On the workers that ran a group: Dask cannot make a rank's result again."""
        self.n_losses = 0
        """Since the last progress."""

    def note_progress(self) -> None:
        self.n_losses = 0

    def release(self) -> None:
        self.scope.release()
        for futures in (self.broadcast, self.sent, self.results):
            futures.clear()
        self.watch.workers.clear()


def _preferring(worker: str | None) -> dict[str, Any]:
    """Return the options that send a task to `worker`, and still let an idle worker steal it.

    Without them, Dask would run all tasks on the worker that got a broadcast value first.
    """
    return {"workers": [worker], "allow_other_workers": True} if worker else {}


def _value_of(sent: Any) -> Any:
    return sent.value if isinstance(sent, Sent) else sent


class Submission:
    """One attempt to make some partitions. On leaving it, Dask keeps only what the holdings or a running task need.

    `threads` and `placement` return the workers to deal tasks of one thread, and of all threads, to.
    """

    def __init__(
        self,
        holdings: Holdings,
        device: Device,
        threads: Callable[[], list[str]],
        placement: Callable[[], list[str]],
        advance: Callable[[int], None],
    ) -> None:
        self._holdings, self._device, self._advance = holdings, device, advance
        self._threads, self._placement = functools.cache(threads), functools.cache(placement)
        self._scope = FutureScope(holdings.client)
        self._converted: dict[Partition, Any] = {}
        self._groups: dict[GroupJob, RunningGroup] = {}
        self._to_keep: dict[_Result, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.release()
        for group in self._groups.values():
            group.scope.release()
        self._converted.clear()
        self._groups.clear()

    def fetch(self, parts: Sequence[Any]) -> list[AsyncCall[Any]]:
        """Submit the parts, and start to bring each one's value here. Only their inputs are kept on the workers."""

        async def value(source: Any) -> Any:
            return _value_of(await source) if isinstance(source, Future) else source

        made = [self._make(part, None) if isinstance(part, _Result) else self._convert(part, None) for part in parts]
        return [AsyncCall(self._holdings.client, functools.partial(value, each)) for each in self._compute(made)]

    def persist(self, parts: Sequence[Any]) -> list[Future[Any]]:
        """Make the results of a verb, and return futures for them that the job does not release."""
        client = self._holdings.client
        futures = self._compute([self._make(part, None) for part in parts])
        for small in [self._scope.submit(id, future) for future in futures]:  # to wait without fetching a value
            self._holdings.watch.wait_for(AsyncCall(client, lambda small=small: small))  # type: ignore[misc]
        return [Future(future.key, client) for future in futures]

    def _compute(self, values: list[Any], **options: Any) -> list[Any]:
        """Submit the Dask values among these as one graph, so that each chunk is loaded once, and freed after use."""
        lazy = [i for i, value in enumerate(values) if is_dask(value) and not isinstance(value, Future)]
        kept, self._to_keep = self._to_keep, {}
        graphs = [*(values[i] for i in lazy), *kept.values()]
        futures = self._scope.compute(graphs, **options) if graphs else []
        for result, future in zip(kept, futures[len(lazy) :], strict=True):
            self._keep(result, future)
        by_index = dict(zip(lazy, futures, strict=False))
        return [by_index.get(i, value) for i, value in enumerate(values)]

    def _keep(self, result: _Result, future: Future[Any]) -> None:
        self._converted[result] = future
        if (owner := result.owner()) is not None:
            own = self._holdings.results.setdefault(owner, weakref.WeakKeyDictionary())
            own[result] = self._holdings.scope.adopt(future)

    def _kept(self, result: _Result) -> Future[Any] | None:
        owner = result.owner()
        return self._holdings.results[owner].get(result) if owner and owner in self._holdings.results else None

    def _convert(self, given: Any, worker: str | None) -> Any:
        """Return a future or a Dask value in place of a partition, which had best be made on `worker`."""
        if not isinstance(given, Partition):
            return given
        if given not in self._converted:
            made = self._converted[given] = self._make(given, worker)
            if isinstance(given, _Result) and given.owner() is not None and self._kept(given) is None:
                if isinstance(made, Future):
                    self._keep(given, made)
                else:
                    self._to_keep[given] = made
        return self._converted[given]

    def _make(self, part: Partition, worker: str | None) -> Any:
        if isinstance(part, Recipe):
            if part.runs_on_workers:
                return part.delayed(lambda argument: self._convert(argument, worker))
            if part not in self._holdings.sent:
                watch = Watch(self._holdings.client, [worker] if worker else [])  # or a dead one takes Dask's timeout
                self._holdings.sent[part] = self._holdings.scope.scatter(Sent(part.compute()), worker, watch.wait_for)
            return self._holdings.sent[part]
        assert isinstance(part, Mapped | RankResult)
        if (kept := self._kept(part)) is not None:
            return kept
        if isinstance(part, Mapped):
            return self._make_mapped(part, worker)
        if part.job not in self._groups:
            self._groups[part.job] = self._run_group(part.job)
        return self._groups[part.job].futures[part.rank]

    def _make_mapped(self, mapped: Mapped, worker: str | None) -> Any:
        workers = self._placement() if mapped.all_threads else self._threads()
        follows_input = isinstance(mapped.part, _Result) and not mapped.all_threads
        worker = worker or (None if follows_input else workers[mapped.number % len(workers)])
        arguments = mapped.task, self._convert(mapped.part, worker), self._device, int(mapped.all_threads)
        shared = self._shared(mapped.shared, worker if mapped.all_threads else None)
        if any(is_dask(value) and not isinstance(value, Future) for value in (arguments[1], *shared.values())):
            return dask.delayed(run_on_worker, pure=False)(*arguments, **shared)
        return self._scope.submit(run_on_worker, *arguments, **shared, **_preferring(worker))

    def _shared(self, shared: dict[str, Any], worker: str | None) -> dict[str, Any]:
        return {
            name: self._broadcast(value, worker) if isinstance(value, Broadcast) else self._convert(value, None)
            for name, value in shared.items()
        }

    def _broadcast(self, value: Broadcast, worker: str | None) -> Future[Any]:
        """Return the value's future, pinned to `worker` if one is given.

        One worker gets the value, and the others fetch it. Dask's broadcast never returns if a worker dies in it.
        """
        copies, scope = self._holdings.broadcast.setdefault(value, {}), self._holdings.scope
        if None not in copies:
            copies[None] = scope.scatter(value)
        if worker not in copies:
            copies[worker] = scope.submit(Pin, copies[None], **_preferring(worker))
        return copies[worker]

    def start_group(self, job: GroupJob) -> RunningGroup:
        """Start a job's ranks. The caller must close them."""
        holdings = self._holdings
        group = RunningGroup(holdings.client, job, self._placement(), self._advance, holdings.note_progress)
        try:
            group.start(self._submit_rank)
        except BaseException:
            group.close()
            raise
        group.watch.workers |= holdings.watch.workers  # its parts may be the results of earlier groups
        return group

    def _run_group(self, job: GroupJob) -> RunningGroup:
        group = self.start_group(job)
        try:
            try:
                group.follow()
            except (CancelledError, CommClosedError, PeerLost):
                group.rescue_survivors()
                raise
        except BaseException:
            group.close()
            raise
        group.close_mailboxes()
        self._holdings.watch.workers.update(group.addresses)
        return group

    def _submit_rank(
        self, scope: FutureScope, job: GroupJob, launch: ranks.Launch, addresses: list[str]
    ) -> Future[Any]:
        worker = addresses[launch.rank]
        saved = job.checkpoint[launch.rank]
        checkpoint = None if saved is None else Recipe.of(saved)
        shared = self._shared(job.shared, worker) | {"launch": launch, "checkpoint": self._convert(checkpoint, worker)}
        part, *values = self._compute(
            [self._convert(job.parts[launch.rank], worker), *shared.values()], **_preferring(worker)
        )
        arguments = ranks.run_rank, part, self._device, addresses.count(worker)
        return scope.submit(run_on_worker, *arguments, **dict(zip(shared, values, strict=True)), workers=[worker])
