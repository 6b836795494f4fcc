"""What an endpoint needs of the place where it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

# What a platform must remember of an endpoint, as JSON. It is stored in the endpoint's record, so
# every later release must read it.
State = dict[str, Any]


@dataclass(frozen=True)
class Release:
    """One version of what an endpoint serves."""

    executable: Path  # The endpoint's own .ingot file. It lasts until another release is served.
    replicas: int
    target: str | None  # That of the instance type, if one was given.
    instance_type: str | None
    image_uri: str
    model_data: str  # The path or s3:// address that the executable came from.
    options: Mapping[str, Any]  # The platform's own. An unknown key is an error.


@dataclass(frozen=True)
class Status:
    state: Literal["InService", "Creating", "Updating", "OutOfService"]
    ready_replicas: int
    reason: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)  # More keys for `describe`.


class Platform(Protocol):
    """Serves the executable as the model that has the endpoint's name, over HTTP.

    `folder` is the endpoint's own, and lasts as long as it does. Any process may make any of these
    calls, but those that change one endpoint never overlap.
    """

    def create(self, name: str, folder: Path, release: Release, timeout: float) -> State:
        """Returns once every replica answers. If it raises, it has left nothing running.

        The state's "url" is the address, such as "http://127.0.0.1:8000".
        """

    def update(
        self, name: str, folder: Path, state: State, release: Release, timeout: float
    ) -> State:
        """Fails no request. If it raises, the earlier release is serving."""

    def status(self, name: str, folder: Path, state: State) -> Status: ...

    def logs(self, name: str, folder: Path, state: State) -> str: ...

    def delete(self, name: str, folder: Path, state: State) -> None:
        """Succeeds too if part or all of the endpoint is gone already.

        `state` is empty if the caller of `create` was killed. So before it starts anything,
        `create` writes to `folder` what it takes to find that again.
        """
