"""Loading and unloading other models. A failure raises TritonModelException."""

from __future__ import annotations

import numpy as np

from .errors import expect
from .session import required_session
from .tensor import Tensor
from .transfer import Payload


def load_model(model_name: str, config: str = "", files: dict[str, bytes] | None = None) -> None:
    """Returns once it is ready. `config` is JSON, and `files` has keys like "file:1/model.py"."""
    session = required_session()
    payload = Payload(session.connection)
    contents = {} if files is None else expect(files, dict, "files")
    query = {
        "type": "load_model",
        "model": expect(model_name, str, "model_name"),
        "config": expect(config, str, "config"),
        "files": payload.add(
            Tensor(path.removeprefix("file:"), np.frombuffer(content, np.uint8))
            for path, content in contents.items()
        ),
    }
    session.note_batch(query, blocks=True)
    session.connection.ask(query, payload)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    query = {
        "type": "unload_model",
        "model": expect(model_name, str, "model_name"),
        "dependents": bool(unload_dependents),
    }
    session = required_session()
    session.note_batch(query, blocks=True)
    session.connection.ask(query)


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    query = {
        "type": "is_model_ready",
        "model": expect(model_name, str, "model_name"),
        "version": str(model_version),
    }
    return bool(required_session().connection.ask(query).get("value"))
