import queue
from collections.abc import Generator, Iterator, Mapping
from typing import Any, TypeVar, cast

from ingot.pytriton.client._base import Array, BaseModelClient, Call, Outputs, Parameters
from ingot.pytriton.client._connection import Headers, finish
from ingot.pytriton.client.exceptions import (
    PyTritonClientClosedError,
    PyTritonClientInferenceServerError,
)
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

Self = TypeVar("Self", bound="ModelClient")


class ModelClient(BaseModelClient):
    """A blocking client of one model. Use it from one thread."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        finish(self._close())

    def wait_for_server(self, timeout_s: float) -> None:
        finish(self._connection.wait_for_server(timeout_s))

    def wait_for_model(self, timeout_s: float) -> None:
        finish(self._wait_for_model(timeout_s))

    @property
    def model_config(self) -> TritonModelConfig:
        return self._model_config or finish(self._config())

    @property
    def is_batching_supported(self) -> bool:
        return self.model_config.max_batch_size > 0

    def load_model(
        self, config: str | None = None, files: Mapping[str, bytes] | None = None
    ) -> None:
        """`config` is JSON, and `files` maps "file:VERSION/NAME" to contents."""
        self._change("load_model", config=config, files=files)

    def unload_model(self) -> None:
        self._change("unload_model")

    def _change(self, method: str, **options: object) -> None:
        name, timeout_s = self._model_name, self._init_timeout_s
        finish(self._connection.call(method, name, timeout_s=timeout_s, **options))

    def infer_sample(
        self,
        *inputs: Array,
        parameters: Parameters | None = None,
        headers: Headers | None = None,
        **named_inputs: Array,
    ) -> Any:
        """Takes and gives arrays without the batch axis."""
        return self._send(Call(True, inputs, named_inputs, parameters, headers))

    def infer_batch(
        self,
        *inputs: Array,
        parameters: Parameters | None = None,
        headers: Headers | None = None,
        **named_inputs: Array,
    ) -> Any:
        return self._send(Call(False, inputs, named_inputs, parameters, headers))

    def _send(self, call: Call) -> Outputs | Iterator[Outputs]:
        return finish(self._infer(call))


class DecoupledModelClient(ModelClient):
    """Its infer methods give an iterator of responses, for one request at a time.

    Closing the iterator or the client, or dropping the iterator, cancels the request.
    """

    _is_decoupled = True

    def _send(self, call: Call) -> Iterator[Outputs]:
        responses = self._stream(call)
        next(responses)
        return cast(Iterator[Outputs], responses)

    def _stream(self, call: Call) -> Generator[Outputs | None]:
        """Yields None once the request is sent, and from then on cleans up when it is dropped."""
        request = finish(self._request(call))
        client = self._connection.client
        if not self._streaming.acquire(blocking=False):
            raise PyTritonClientInferenceServerError("Inference is already in progress")
        answers: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()
        try:
            with self._translating_errors():
                client.start_stream(
                    lambda result, error: answers.put((result, error)),
                    headers=self._headers_of(call),
                )
                client.async_stream_infer(**request, enable_empty_final_response=True)
            yield None
            is_final = False
            while not is_final:
                result = self._next_result(answers)
                is_final = result.get_response().parameters["triton_final_response"].bool_param
                outputs = self._outputs(call, result)
                if outputs or not is_final:
                    yield outputs
        finally:
            if not self._is_closed:  # Or `close` may be doing it on another thread.
                client.stop_stream(cancel_requests=True)
            self._streaming.release()

    def _next_result(self, answers: "queue.SimpleQueue[tuple[Any, Exception | None]]") -> Any:
        with self._translating_errors():
            try:
                result, error = answers.get(timeout=self._inference_timeout_s)
            except queue.Empty:
                raise TimeoutError from None
            if error is None:
                return result
            if self._is_closed:
                raise PyTritonClientClosedError("DecoupledModelClient is closed") from error
            raise error

    async def _close(self) -> None:
        self._is_closed = True
        if self._opened is not None:
            self._opened.client.stop_stream(cancel_requests=True)
        await super()._close()
