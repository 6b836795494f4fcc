"""Requests as curl would make them, for what tritonclient does not send."""

import contextlib
import http.client
import json


@contextlib.contextmanager
def opened(server, method, path, body=None, headers=None):
    """The response, unread. A body that is not text or bytes is sent as JSON."""
    if not isinstance(body, str | bytes | None):
        body = json.dumps(body)
    with contextlib.closing(http.client.HTTPConnection(server.url, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        with connection.getresponse() as response:
            yield response


def call(server, method, path, body=None, headers=None):
    """The status, and the JSON of the body if there is one."""
    with opened(server, method, path, body, headers) as response:
        return response.status, json.loads(response.read() or "null")
