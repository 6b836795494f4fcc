"""One replica: Ingot's server in the process of a Ray actor, which hands it each HTTP request.

The nodes import this from their own installation, so later releases must take these arguments.
"""

import asyncio
import collections
import logging
import secrets
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import aiohttp
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot
from ingot.deploy._ray._store import Store

# The server logs to its parent, at the level that INGOT_LOG_LEVEL sets.
_logger = logging.getLogger("ingot.replica")

# The server sees every client on loopback, and would let it change the server. So these groups
# of routes ask for a header whose value nobody is told.
_CLOSED_ROUTES = "model-repository,shared-memory,trace,logging"

# These concern one connection, or are for the next one to set.
_NOT_FORWARDED = {
    *("connection", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"),
    *("content-length", "date", "server"),
}


class Replica:
    def __init__(
        self,
        *,
        name: str,
        endpoint_id: str,
        revision_id: str,
        size: int,
        threads: int,
        max_batch_size: int,
        max_body_size: int,
        access_token: str | None,
    ) -> None:
        store = Store(endpoint_id)
        # Ray's own log files take stderr.
        for handler in (_StoredLog(store), logging.StreamHandler()):
            logging.getLogger("ingot").addHandler(handler)
        _logger.setLevel(logging.INFO)

        self._name = name
        self._max_body_size = max_body_size
        self._server: ingot.Server | None = None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        try:
            self._server = ingot.Server(
                http_port=0,
                allow_grpc=False,
                allow_metrics=False,
                threads=threads,
                max_batch_size=max_batch_size,
                http_max_input_size=max_body_size,
                access_token=access_token,
                http_restricted_api=f"{_CLOSED_ROUTES}:closed-on-ray={secrets.token_hex()}",
            )
            with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
                executable = Path(folder, f"{name}.ingot")
                store.download(revision_id, size, executable)
                self._server.add(name, executable)
            self._server.start()
        except Exception as error:
            _logger.error("release %s did not start: %s", revision_id, error)
            raise
        self._url = f"http://127.0.0.1:{self._server.http_port}"
        _logger.info("serving release %s with threads=%d", revision_id, threads)

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        sent = await self._read_body(request)
        try:
            async with self._session.request(
                request.method,
                f"{self._url}/{quote(path.removeprefix('/'))}",
                headers=[pair for pair in request.headers.items() if pair[0] not in _NOT_FORWARDED],
                data=sent,
            ) as answer:
                body = await answer.read()
        except aiohttp.ClientError as error:
            return JSONResponse({"error": f"the replica's engine did not answer: {error}"}, 503)
        headers = {
            key: value for key, value in answer.headers.items() if key.lower() not in _NOT_FORWARDED
        }
        return Response(body, answer.status, headers)

    async def check_health(self) -> None:
        """Ray replaces a replica that keeps raising here, or keeps not returning."""
        try:
            url = f"{self._url}/v2/models/{self._name}/ready"
            async with self._session.get(url, raise_for_status=True):
                pass
        except aiohttp.ClientError as error:
            _logger.error("the engine failed its health check: %s", error)
            raise RuntimeError(f"the engine failed its health check: {error}") from None

    async def __del__(self) -> None:
        """Ray awaits this once the replica's requests have been answered."""
        await self._session.close()
        if self._server is not None:
            await asyncio.to_thread(self._server.stop)
        _logger.info("stopped")

    async def _read_body(self, request: Request) -> bytes:
        """Of one that is too large, keeps only enough for the server to refuse it.

        The rest is still read, since a client that is cut off while sending sees no answer.
        """
        pieces, size = [], 0
        async for piece in request.stream():
            if size <= self._max_body_size:
                pieces.append(piece)
                size += len(piece)
        return b"".join(pieces)


class _StoredLog(logging.Handler):
    """Keeps the end of this replica's log in the cluster, where it outlasts replica and node."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        replica = serve.get_replica_context().replica_tag
        self._store = store
        self._log_name = f"{time.time_ns():020}-{replica}"
        self._lines: collections.deque[str] = collections.deque(maxlen=200)
        origin = f"replica {replica} on {ray.util.get_node_ip_address()}"
        formatter = logging.Formatter(
            "%(asctime)s %(levelname)s %(origin)s: %(message).2000s\n",
            "%Y-%m-%dT%H:%M:%SZ",
            defaults={"origin": origin},
        )
        formatter.converter = time.gmtime
        self.setFormatter(formatter)
        store.drop_old_logs()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.append(self.format(record))
            self._store.write_log(self._log_name, "".join(self._lines))
        except Exception:
            self.handleError(record)
