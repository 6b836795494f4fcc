"""The replicas of one release, each started again when it ends."""

import logging
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from ingot.deploy._local.replica import Replica

# A replica that lasts this long is not failing over and over.
_STEADY_SECS = 30.0

_logger = logging.getLogger(__name__)


def restart_delay(failures_in_a_row: int) -> float:
    """0, 0.5, 1, 2 and so on, up to 30 seconds."""
    return 0.0 if failures_in_a_row < 2 else min(30.0, 2.0 ** min(failures_in_a_row - 3, 5))


@dataclass
class Slot:
    command: list[str]
    replica: Replica | None = None
    start_at: float = 0.0
    starts: int = 0
    failures_in_a_row: int = 0
    failure: str = ""
    failure_code: str = "unavailable"

    @property
    def is_ready(self) -> bool:
        return self.replica is not None and self.replica.is_ready


@dataclass
class Fleet:
    slots: list[Slot]
    start: Callable[[list[str]], Replica]
    start_secs: float
    stop_secs: float
    token: str | None
    leaving: list[Replica]  # Where it puts those that it has told to stop.

    def tend(self) -> None:
        """Notices what has ended, and starts what is due. Never waits."""
        for slot in self.slots:
            if slot.replica is not None:
                self._watch(slot, slot.replica)
            elif time.monotonic() >= slot.start_at:
                try:
                    slot.replica = self.start(slot.command)
                    slot.starts += 1
                except (OSError, ValueError, subprocess.SubprocessError) as error:
                    self._fail(slot, f"cannot start a replica: {error}")

    def stop(self) -> None:
        for slot in self.slots:
            if slot.replica is not None:
                self._dismiss(slot.replica)

    def _dismiss(self, replica: Replica) -> None:
        replica.stop(self.stop_secs)
        self.leaving.append(replica)

    def _watch(self, slot: Slot, replica: Replica) -> None:
        age = time.monotonic() - replica.started_at
        if replica.has_ended():
            if replica.is_ready and age > _STEADY_SECS:
                slot.failures_in_a_row = 0
            code = "invalid_argument" if replica.was_called_wrongly else "unavailable"
            self._fail(slot, replica.failure(), code)
        elif not replica.is_ready and age > self.start_secs:
            self._dismiss(replica)
            self._fail(slot, f"a replica was not ready within {self.start_secs:g} seconds")

    def _fail(self, slot: Slot, failure: str, code: str = "unavailable") -> None:
        slot.replica, slot.failure, slot.failure_code = None, failure, code
        slot.failures_in_a_row += 1
        slot.start_at = time.monotonic() + restart_delay(slot.failures_in_a_row)
        _logger.info("%s", failure)
