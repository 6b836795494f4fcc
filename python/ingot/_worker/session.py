"""What the functions of `backend_utils` need to know of the worker that they are called in."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING

from .connection import Connection
from .errors import TritonModelException
from .frames import Message

if TYPE_CHECKING:
    from .batch import Batch

NO_SERVER = "there is no server: the model is not being run by one"


class Session:
    """One instance of a model, on one connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.model_dir = ""
        self.verbose = False
        self.decoupled = False
        self.declared_outputs: set[str] = set()
        """And those that the log has already called unknown."""
        self.shared_outputs: set[str] = set()
        """Those that the log has already called shared between responses."""
        self.is_serving = False
        """True between `initialize` and `finalize`."""
        self.batch: Batch | None = None
        """The one that is running, in a model that is not decoupled."""
        self.silent_since: dict[int, float] = {}
        """When each request that outlives its `execute` was last heard of, by key."""

    def note_batch(self, query: Message, blocks: bool) -> None:
        """Says in a query of this thread's on behalf of which batch it is made."""
        # If several batches may be open, a guess would give one client's call to another.
        is_ambiguous = self.decoupled or self.silent_since
        batch = context_batch.get(None) if is_ambiguous else self.batch
        if batch is not None:
            query["batch"] = batch.number
            query["holds"] = batch.is_held_by_call(blocks)


# Tasks inherit these and threads do not, so a worker that has a process also sets the fallback.
thread_session: contextvars.ContextVar[Session] = contextvars.ContextVar("thread_session")
context_batch: contextvars.ContextVar[Batch] = contextvars.ContextVar("context_batch")
_process_session: Session | None = None


def set_process_session(session: Session | None) -> None:
    global _process_session
    _process_session = session


def current_session() -> Session | None:
    return thread_session.get(_process_session)


def required_session() -> Session:
    session = current_session()
    if session is None:
        raise TritonModelException(NO_SERVER)
    return session


def get_model_dir() -> str:
    """The folder of the model's version."""
    return required_session().model_dir
