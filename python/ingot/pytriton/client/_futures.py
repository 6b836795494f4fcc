import atexit
import math
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ingot.pytriton.client._base import Array, Call, Outputs, Parameters
from ingot.pytriton.client._blocking import ModelClient
from ingot.pytriton.client._connection import Headers
from ingot.pytriton.client.exceptions import (
    PyTritonClientClosedError,
    PyTritonClientQueueFullError,
)
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

Self = TypeVar("Self", bound="FuturesModelClient")
Task = Callable[[ModelClient], Any]


class FuturesModelClient:
    """Sends requests from threads of its own, each with a ModelClient. Thread-safe.

    Not a ThreadPoolExecutor, because an HTTP client must be closed by the thread that used it.
    """

    def __init__(
        self,
        url: str,
        model_name: str,
        model_version: str | None = None,
        *,
        max_workers: int | None = 128,
        max_queue_size: int | None = 128,
        non_blocking: bool = False,
        init_timeout_s: float | None = None,
        inference_timeout_s: float | None = None,
    ) -> None:
        for name, limit in (("max_workers", max_workers), ("max_queue_size", max_queue_size)):
            if limit is not None and limit <= 0:
                raise ValueError(f"{name} must be greater than 0")
        # Never connects: the threads' clients are copies of it.
        self._original = ModelClient(
            url,
            model_name,
            model_version,
            init_timeout_s=init_timeout_s,
            inference_timeout_s=inference_timeout_s,
        )
        self._max_workers = max_workers or math.inf
        self._max_unfinished = self._max_workers + (max_queue_size or math.inf)
        self._patience_s = 0 if non_blocking else inference_timeout_s
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Task] | None] = queue.SimpleQueue()
        self._room = threading.Condition()  # Guards the three below.
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._is_closed = False
        atexit.register(self.close)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        self.close()

    def close(self, wait: bool = True) -> None:
        """Requests that were accepted are still sent."""
        with self._room:
            self._is_closed = True
            self._room.notify_all()
        for _ in self._threads:
            self._tasks.put(None)
        if wait:
            for thread in self._threads:
                if thread is not threading.current_thread():
                    thread.join()
            atexit.unregister(self.close)

    def wait_for_model(self, timeout_s: float) -> Future[None]:
        return self._submit(lambda client: client.wait_for_model(timeout_s))

    def model_config(self) -> Future[TritonModelConfig]:
        return self._submit(lambda client: client.model_config)

    def infer_sample(
        self,
        *inputs: Array,
        parameters: Parameters | None = None,
        headers: Headers | None = None,
        **named_inputs: Array,
    ) -> Future[Outputs]:
        call = Call(True, inputs, named_inputs, parameters, headers)
        return self._submit(lambda client: client._send(call))

    def infer_batch(
        self,
        *inputs: Array,
        parameters: Parameters | None = None,
        headers: Headers | None = None,
        **named_inputs: Array,
    ) -> Future[Outputs]:
        call = Call(False, inputs, named_inputs, parameters, headers)
        return self._submit(lambda client: client._send(call))

    def _submit(self, task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        with self._room:
            if not self._room.wait_for(
                lambda: self._is_closed or self._unfinished < self._max_unfinished, self._patience_s
            ):
                raise PyTritonClientQueueFullError("Queue is full: raise max_queue_size, or wait")
            if self._is_closed:
                raise PyTritonClientClosedError("FuturesModelClient is closed")
            if len(self._threads) < min(self._unfinished + 1, self._max_workers):
                thread = threading.Thread(target=self._work, name="pytriton-client", daemon=True)
                thread.start()
                self._threads.append(thread)
            self._unfinished += 1
            self._tasks.put((future, task))
        return future

    def _work(self) -> None:
        with ModelClient.from_existing_client(self._original) as client:
            while item := self._tasks.get():
                self._run(client, *item)
                del item  # Or an idle thread would keep a request's arrays.
        # Over HTTP the thread has an event loop of gevent's, whose descriptors would outlive it.
        if self._original._url.scheme == "http":
            sys.modules["gevent"].get_hub().destroy()

    def _run(self, client: ModelClient, future: Future[Any], task: Task) -> None:
        result = failure = None
        if is_wanted := future.set_running_or_notify_cancel():
            try:
                result = task(client)
                self._original._model_config = client._model_config or self._original._model_config
            except Exception as error:
                failure = error
        # Before the future is done, so that whoever waits for it finds room.
        with self._room:
            self._unfinished -= 1
            self._room.notify()
        if failure is not None:
            future.set_exception(failure)
        elif is_wanted:
            future.set_result(result)
