"""Converts a model for the `ingot` command, whose side is src/cli/conversion.cpp.

The arguments are the model's path and its example, as NAME=FILE.npy. Descriptor 3 is a socket. It
brings the options as a line of JSON, and takes back a line with the ONNX model's path or an error.
The model lasts until the socket closes, so nothing is left behind however the command ends.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ingot._arguments import compile_arguments
from ingot._compile import _converted
from ingot._convert.source import failing_as
from ingot._errors import Error, InvalidArgument


def _example(arguments: list[str]) -> dict[str, Any] | None:
    example = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if name in example:
            raise InvalidArgument(f"input '{name}' is given twice")
        with failing_as(f"cannot read '{path}'"), Path(path).open("rb") as file:
            example[name] = np.lib.format.read_array(file)
    return example or None


def _convert(request: dict[str, Any], channel: socket.socket) -> None:
    arguments = compile_arguments(
        "host", *(request[key] for key in ("dims", "shapes", "options", "cache", "threads"))
    )
    arguments["constants"] = {
        name: np.frombuffer(bytes.fromhex(tensor["bytes"]), tensor["dtype"]).reshape(
            tensor["shape"]
        )
        for name, tensor in request["constants"].items()
    }
    path = Path(sys.argv[1])
    if request["allow_code"]:
        # A pickle names its classes by modules, which tend to lie here or beside it.
        sys.path += [str(Path.cwd()), str(path.absolute().parent)]
    example = _example(sys.argv[2:])
    with (
        _converted(path, example, arguments, request["allow_code"], request["verify"]) as (
            model,
            _,
        ),
        tempfile.TemporaryDirectory(prefix="ingot-") as folder,
    ):
        if isinstance(model, bytes):
            result = Path(folder) / "converted.onnx"
            result.write_bytes(model)
            model = str(result)
        _reply(channel, model=model)
        threading.Event().wait()


def _reply(channel: socket.socket, **fields: str) -> None:
    # JSON cannot carry a path that is not UTF-8.
    channel.sendall(json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n")


def _interrupt_at_close(channel: socket.socket) -> None:
    channel.recv(1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("ingot: %(message)s"))
    logger = logging.getLogger("ingot")
    logger.addHandler(handler)
    logger.propagate = False

    channel = socket.socket(fileno=3)
    channel.set_inheritable(False)
    request = json.loads(channel.makefile("rb").readline())
    try:
        threading.Thread(target=_interrupt_at_close, args=(channel,), daemon=True).start()
        try:
            _convert(request, channel)
        except Error as error:
            _reply(channel, error=str(error))
            threading.Event().wait()
    except (KeyboardInterrupt, BrokenPipeError):
        # A framework takes a second to tear itself down.
        os._exit(0)


if __name__ == "__main__":
    main()
