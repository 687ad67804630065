"""What a job holds on Dask's workers, and how it waits for them."""

import asyncio
import concurrent.futures
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import Any, Generic, Self

from distributed import Client, Future

from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.settings import require_own
from coresift.dispatch.verbs import Result, outcome_of


class AsyncCall(Generic[Result]):
    """A transfer on the client's event loop. Unlike Dask's blocking calls, it outlives a timeout or Ctrl-C."""

    def __init__(self, client: Client, start: Callable[[], Awaitable[Result]]) -> None:
        async def outcome() -> list[Result] | Exception:
            try:
                return [await start()]
            except Exception as error:  # raised, a `CancelledError` would be turned into asyncio's
                return error

        loop: Any = client.loop
        self._outcome = asyncio.run_coroutine_threadsafe(outcome(), loop.asyncio_loop)

    def ends_within(self, seconds: float) -> bool:
        return bool(concurrent.futures.wait([self._outcome], seconds).done)

    def result(self) -> Result:
        if isinstance(outcome := outcome_of(self._outcome), Exception):
            raise outcome
        return outcome[0]


class FutureScope:
    """Makes futures, and releases them all at once. Dask then stops their tasks and forgets their results.

    Dropping them is not enough, since a traceback keeps its frames' futures alive, in a notebook for good.
    """

    def __init__(self, client: Client) -> None:
        require_own(client)
        self._client, self._futures = client, weakref.WeakSet[Future[Any]]()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with uninterrupted():
            self._futures.add(future := self._client.submit(function, *args, **kwargs, pure=False))
        return future

    def compute(self, values: list[Any], **options: Any) -> list[Future[Any]]:
        with uninterrupted():
            futures: list[Future[Any]] = self._client.compute(values, **options)
            self._futures.update(futures)
        return futures

    def scatter(self, value: Any, worker: str | None = None) -> Future[Any]:
        """Send a value to one worker. If that one dies meanwhile, raise `CancelledError`, as for any other loss."""
        arrived: list[Future[Any]] = []

        async def send() -> None:
            arrived.extend(
                await self._client.scatter([value], workers=worker and [worker], hash=False, asynchronous=True)
            )
            if not wanted:
                arrived[0].release()

        wanted = True
        try:
            # Cut short, the transfer would still end, and leave a value that no future stands for.
            AsyncCall(self._client, send).result()
            self._futures.update(arrived)
        except (KeyError, OSError) as error:
            raise CancelledError from error
        except BaseException:
            wanted = False
            for future in arrived:
                future.release()
            raise
        return arrived[0]

    def result(self, future: Future[Result]) -> Result:
        """As `Future.result`, whose transfer prints a traceback if Ctrl-C cuts it short."""

        async def fetch() -> Result:
            value: Result = await future
            return value

        return AsyncCall(self._client, fetch).result()

    def release(self) -> None:
        """It waits for no reply, so neither a busy scheduler nor a second Ctrl-C can hold it up."""
        with uninterrupted():
            for future in self._futures:
                future.release()
            self._futures.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
