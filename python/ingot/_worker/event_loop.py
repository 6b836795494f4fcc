"""Runs a model's coroutines."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any

from .batch import Batch
from .errors import describe

# How many calls of a decoupled `execute` may be in progress. More wait in the server's queue.
_MAX_OVERLAP = 1024


class EventLoop:
    """One loop for the model's life, on a thread, so its tasks also run between batches."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._executions: set[asyncio.Task[None]] = set()
        self._held_back: Batch | None = None
        self._thread = threading.Thread(target=self._run, name="ingot-asyncio", daemon=True)
        self._thread.start()

    def execute(self, batch: Batch, coroutine: Coroutine[Any, Any, Any], overlaps: bool) -> None:
        """Takes over the batch, and returns at once. The task gets this thread's context."""
        batch.is_async = True
        batch.thread = self._thread.ident or 0
        self._loop.call_soon_threadsafe(self._start, batch, coroutine, overlaps)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self) -> None:
        """Cancels the tasks that remain, without waiting for them."""
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            # These two pass through the loop from a task, which has then already failed.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
                break
        tasks = asyncio.all_tasks(self._loop)
        for task in tasks:
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _start(self, batch: Batch, coroutine: Coroutine[Any, Any, Any], overlaps: bool) -> None:
        task = self._loop.create_task(_settle(batch, coroutine))
        self._executions.add(task)
        task.add_done_callback(self._end)
        if overlaps:
            # After the task's first step, so a model that never waits keeps the server's pace.
            self._loop.call_soon(self._admit_next, batch)

    def _admit_next(self, batch: Batch) -> None:
        if len(self._executions) < _MAX_OVERLAP:
            batch.free_instance()
        else:
            self._held_back = batch

    def _end(self, task: asyncio.Task[None]) -> None:
        self._executions.remove(task)
        if self._held_back is not None:
            self._held_back.free_instance()
            self._held_back = None


async def _settle(batch: Batch, coroutine: Coroutine[Any, Any, Any]) -> None:
    try:
        batch.accept(await coroutine)
    except GeneratorExit:
        raise
    except BaseException as error:
        batch.fail(f"execute raised {describe(error)}")
    batch.report()
