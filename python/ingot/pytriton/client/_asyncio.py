import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any, TypeVar

from ingot.pytriton.client._base import Array, BaseModelClient, Call, Outputs, Parameters
from ingot.pytriton.client._connection import Headers
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

Self = TypeVar("Self", bound="AsyncioModelClient")


class AsyncioModelClient(BaseModelClient):
    """A client of one model for one event loop, whose requests may overlap."""

    _is_asyncio = True

    async def __aenter__(self: Self) -> Self:
        if not self._lazy_init:
            try:
                await self._config()
            except BaseException:
                await self.close()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._close()

    async def wait_for_model(self, timeout_s: float) -> None:
        await self._wait_for_model(timeout_s)

    @property
    def model_config(self) -> Awaitable[TritonModelConfig]:
        return self._config()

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

    def _send(self, call: Call) -> Awaitable[Outputs] | AsyncIterator[Outputs]:
        return self._infer(call)


class AsyncioDecoupledModelClient(AsyncioModelClient):
    """Its infer methods give an asynchronous iterator of responses.

    Closing the iterator or the client cancels the request.
    """

    _is_decoupled = True

    async def _send(self, call: Call) -> AsyncGenerator[Outputs]:
        request = await self._request(call)
        # As in PyTriton, an output that a response lacks is None.
        absent: dict[str, Any] = {spec.name: None for spec in (await self._config()).outputs or ()}

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield request

        answers = self._connection.client.stream_infer(requests(), headers=self._headers_of(call))
        try:
            while (result := await self._next_result(answers)) is not None:
                yield absent | self._outputs(call, result)
        finally:
            answers.cancel()

    async def _next_result(self, answers: Any) -> Any:
        with self._translating_errors():
            try:
                result, error = await asyncio.wait_for(anext(answers), self._inference_timeout_s)
            except StopAsyncIteration:
                return None
            if error is not None:
                raise error
            return result
