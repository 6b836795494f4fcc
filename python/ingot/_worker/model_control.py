"""Loading and unloading other models. A failure raises TritonModelException."""

from __future__ import annotations

import numpy as np

from .errors import expect, expect_text
from .session import required_session
from .tensor import Tensor
from .transfer import Payload


def load_model(
    model_name: str | bytes, config: str = "", files: dict[str, bytes] | None = None
) -> None:
    """Returns once it is ready. `config` is JSON, and `files` has keys like "file:1/model.py"."""
    session = required_session()
    payload = Payload(session.connection)
    contents = {} if files is None else expect(files, dict, "files")
    query = {
        "type": "load_model",
        "model": expect_text(model_name, "model_name"),
        "config": expect_text(config, "config"),
        "files": payload.add(
            Tensor(path.removeprefix("file:"), np.frombuffer(content, np.uint8))
            for path, content in contents.items()
        ),
    }
    session.note_batch(query, blocks=True)
    session.connection.ask(query, payload)


def unload_model(model_name: str | bytes, unload_dependents: bool = False) -> None:
    query = {
        "type": "unload_model",
        "model": expect_text(model_name, "model_name"),
        "dependents": bool(unload_dependents),
    }
    session = required_session()
    session.note_batch(query, blocks=True)
    session.connection.ask(query)


def is_model_ready(model_name: str | bytes, model_version: str | bytes | int = "") -> bool:
    version = str(model_version) if hasattr(model_version, "__index__") else model_version
    query = {
        "type": "is_model_ready",
        "model": expect_text(model_name, "model_name"),
        "version": expect_text(version, "model_version"),
    }
    return bool(required_session().connection.ask(query).get("value"))
