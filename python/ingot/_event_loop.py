import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from contextvars import Context


class EventLoop:
    """An asyncio loop on a thread of its own, which calls `on_alarm` when an eventfd is raised."""

    def __init__(self, name: str, alarm: int, on_alarm: Callable[[], None]) -> None:
        self._loop = asyncio.new_event_loop()
        self._on_alarm = on_alarm
        self._closing = False
        # A function that is stuck keeps the thread beyond the life of the original.
        self._alarm = os.dup(alarm)
        self._thread = threading.Thread(
            target=Context().run, args=[self._run], name=name, daemon=True
        )
        try:
            self._thread.start()
        except BaseException:
            self._release()
            raise

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls it on the loop, with the caller's context variables."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def close(self, timeout: float) -> None:
        """Cancels the loop's tasks, and waits for at most `timeout` seconds for them to end."""
        self._loop.call_soon_threadsafe(self._stop)
        self._thread.join(timeout)

    def _stop(self) -> None:
        self._closing = True
        self._loop.stop()

    def _hear_alarm(self) -> None:
        os.read(self._alarm, 8)
        self._on_alarm()

    def _run(self) -> None:
        loop = self._loop
        asyncio.set_event_loop(loop)
        loop.add_reader(self._alarm, self._hear_alarm)
        try:
            while not self._closing:
                # asyncio lets these out of any task, and they must not end the other calls.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks))
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            self._release()

    def _release(self) -> None:
        self._loop.close()
        os.close(self._alarm)
