import contextlib
from collections import UserDict
from dataclasses import dataclass

from ingot import _request


class Request(_request.Request):
    def traced_span(self, span_name: str) -> contextlib.AbstractContextManager[None]:
        """Records nothing, as in PyTriton for a request without a `span`. None has one here."""
        return contextlib.nullcontext()


@dataclass
class Response(UserDict[str, _request.Array]):
    data: dict[str, _request.Array]


Requests = list[Request]
Responses = list[Response]
