from collections.abc import Mapping
from typing import Any, final

from numpy.typing import ArrayLike, NDArray

from ingot._native import Executable

@final
class Stop:
    def wait(self, timeout: float | None = None) -> bool: ...

@final
class Server:
    def __init__(self, keywords: list[tuple[str, bytes]], python: str, /) -> None: ...
    def start(self) -> None: ...
    def stop(self, grace: float | None = None) -> Stop: ...
    def stopped(self) -> Stop: ...
    def is_alive(self) -> bool: ...
    def port(self, protocol: str, /) -> int | None: ...
    def bind(
        self, name: str, version: int, config: str, instances: list[Any], strict: bool, /
    ) -> None: ...
    def add(
        self,
        name: str,
        version: int,
        config: str | None,
        model: str | bytes | Executable,
        dims: dict[str, int],
        options: dict[str, str],
    ) -> None: ...
    def add_repository(self, folder: str, /) -> None: ...
    def config_json(self, name: str, version: int | str | None) -> str: ...
    def config_text(self, name: str, version: int | str | None) -> str: ...

@final
class Doorbell:
    def fileno(self) -> int: ...
    def take_tickets(self) -> list[int]: ...

@final
class Answers:
    def __init__(
        self,
        server: Server,
        name: str,
        inputs: Mapping[str, ArrayLike],
        version: int | str | None,
        outputs: list[str],
        parameters: Mapping[str, bool | int | float | str] | None,
        timeout: float | None,
        id: str,
        streams: bool,
        bell: Doorbell | None,
        ticket: int,
    ) -> None: ...
    def take(self) -> dict[str, NDArray[Any]] | None: ...
    def cancel(self) -> None: ...
