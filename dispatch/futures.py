"""Dask futures that are safe under Ctrl-C: waits that can be interrupted, and leave nothing on the workers."""

import asyncio
import concurrent.futures
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import Any, Generic, Self

from distributed import Client, Future

from coresift.dispatch.interrupts import interruptible_result, uninterrupted
from coresift.dispatch.settings import refuse_inherited
from coresift.dispatch.verbs import Result


class AsyncCall(Generic[Result]):
    """A coroutine that runs on the client's event loop, while the calling thread waits for it.

    Unlike Dask's blocking calls, it goes on when the wait ends by a timeout or Ctrl-C.
    """

    def __init__(self, client: Client, start: Callable[[], Awaitable[Result]]) -> None:
        async def outcome() -> list[Result] | Exception:
            try:
                return [await start()]
            except Exception as error:  # returned, because raising would turn a `CancelledError` into asyncio's
                return error

        loop: Any = client.loop
        self._outcome = asyncio.run_coroutine_threadsafe(outcome(), loop.asyncio_loop)

    def ends_within(self, seconds: float) -> bool:
        return bool(concurrent.futures.wait([self._outcome], seconds).done)

    def when_done(self, callback: Callable[[], None]) -> None:
        self._outcome.add_done_callback(lambda _: callback())

    def result(self) -> Result:
        outcome = interruptible_result(self._outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]


class FutureScope:
    """Makes futures, and releases them all at once. Dask then stops their tasks and forgets their results.

    Dropping them is not enough, since a traceback keeps its frames' futures alive, in a notebook for good.
    """

    def __init__(self, client: Client) -> None:
        refuse_inherited(client)
        self._client = client
        self._futures = weakref.WeakSet[Future[Any]]()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with uninterrupted():
            future: Future[Any] = self._client.submit(function, *args, **kwargs, pure=False)
            self._futures.add(future)
        return future

    def compute(self, values: list[Any], **options: Any) -> list[Future[Any]]:
        with uninterrupted():
            futures: list[Future[Any]] = self._client.compute(values, **options)
            self._futures.update(futures)
        return futures

    def adopt(self, future: Future[Any]) -> Future[Any]:
        """Return another reference to a future's value, which lasts when the first is released."""
        with uninterrupted():
            copy: Future[Any] = Future(future.key, self._client)
            self._futures.add(copy)
        return copy

    def scatter(
        self, value: Any, worker: str | None = None, wait: Callable[[AsyncCall[None]], None] = AsyncCall.result
    ) -> Future[Any]:
        """Send a value to one worker. If that one dies meanwhile, raise `CancelledError`, as for any other loss."""
        arrived: list[Future[Any]] = []
        workers = [worker] if worker else None
        wanted = True

        async def send() -> None:
            arrived.extend(await self._client.scatter([value], workers=workers, hash=False, asynchronous=True))
            if not wanted:
                arrived[0].release()

        try:
            # After Ctrl-C the transfer still ends. A blocking scatter would then leave a value that nobody can release.
            wait(AsyncCall(self._client, send))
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
        """Wait for a future's value. `Future.result` would print a traceback if Ctrl-C cut its transfer short."""

        async def fetch() -> Result:
            value: Result = await future
            return value

        return AsyncCall(self._client, fetch).result()

    def release(self) -> None:
        """Release all futures. It waits for no reply, so neither a busy scheduler nor a second Ctrl-C holds it up."""
        with uninterrupted():
            for future in self._futures:
                future.release()
            self._futures.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
