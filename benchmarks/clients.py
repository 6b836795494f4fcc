"""HTTP clients that send requests of many shapes, for models that take far longer than they do."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from urllib.parse import SplitResult, urlsplit

import numpy

from benchmarks.load_tools import Load, Message


def send(url: str, messages: Sequence[Message], clients: int) -> tuple[Load, list[bytes]]:
    """Each client sends the next message as soon as it has an answer. Returns the answers too."""
    return asyncio.run(_send(urlsplit(url), messages, clients))


async def _send(
    url: SplitResult, messages: Sequence[Message], clients: int
) -> tuple[Load, list[bytes]]:
    answers, latencies = [b""] * len(messages), []

    async def client(unsent: Iterator[tuple[int, bytes]]) -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port, limit=1 << 20)
        for index, request in unsent:
            sent = time.perf_counter()
            writer.write(request)
            answers[index] = await _read_answer(reader)
            latencies.append(time.perf_counter() - sent)
        writer.close()

    unsent = enumerate([_encode(url, message) for message in messages])
    start = time.perf_counter()
    await asyncio.gather(*(client(unsent) for _ in range(clients)))
    rate = len(messages) / (time.perf_counter() - start)
    return Load(len(messages), rate, *numpy.percentile(latencies, [50, 99])), answers


def _encode(url: SplitResult, message: Message) -> bytes:
    body, headers = message
    headers = {"Host": url.netloc, "Content-Length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {url.path} HTTP/1.1\r\n{lines}\r\n".encode() + body


async def _read_answer(reader: asyncio.StreamReader) -> bytes:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    body = await reader.readexactly(int(head.partition(b"\ncontent-length:")[2].split()[0]))
    if not head.startswith(b"http/1.1 200"):
        raise RuntimeError(f"a request failed: {head + body!r}")
    return body
