"""One `ingot serve` process, as its supervisor sees it."""

import ctypes
import logging
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

_PR_SET_PDEATHSIG = 1
_LONGEST_LINE = 65536
# How long a replica that never had a client may take to stop.
_BRIEF_SECS = 2.0

_libc = ctypes.CDLL(None)
_logger = logging.getLogger(__name__)


class Replica:
    """Its pipes are in the selector, with the method that reads each, until `has_ended` is true.

    Only `has_ended` reaps the process, so its id cannot be another's while it may be signalled.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        inherited: Sequence[int],
        selector: selectors.BaseSelector,
    ) -> None:
        self._ready_pipe, ready = os.pipe()
        self._output_pipe, output = os.pipe()
        supervisor = os.getpid()
        try:
            self._process = subprocess.Popen(
                [*command, f"--ready-fd={ready}"],
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[*inherited, ready],
                preexec_fn=lambda: _die_with(supervisor),
            )
        except BaseException:
            os.close(self._ready_pipe)
            os.close(self._output_pipe)
            raise
        finally:
            os.close(ready)
            os.close(output)
        self.pid = self._process.pid
        self.started_at = time.monotonic()
        self.is_ready = False
        self._stopped_at: float | None = None
        self._stop_secs = 0.0
        self._unfinished_line = b""
        self._complaint = ""
        self._selector = selector
        os.set_blocking(self._output_pipe, False)
        selector.register(self._ready_pipe, selectors.EVENT_READ, self._read_readiness)
        selector.register(self._output_pipe, selectors.EVENT_READ, self._read_output)
        _logger.info("replica %d is starting", self.pid)

    def stop(self, seconds: float) -> None:
        """Lets it finish its clients' requests for so long."""
        self._process.terminate()
        self._stopped_at, self._stop_secs = time.monotonic(), seconds

    def has_ended(self) -> bool:
        """Call it now and then, until it is true."""
        grace = self._stop_secs if self.is_ready else _BRIEF_SECS
        if self._stopped_at is not None and time.monotonic() > self._stopped_at + grace:
            self._process.kill()
        if self._process.poll() is None:
            return False
        while self._output_pipe in self._selector.get_map() and self._read_output():
            pass
        for pipe in (self._ready_pipe, self._output_pipe):
            if pipe in self._selector.get_map():
                self._selector.unregister(pipe)
            os.close(pipe)
        _logger.info("replica %d %s", self.pid, self._ending())
        return True

    @property
    def was_called_wrongly(self) -> bool:
        return self._process.returncode == 2

    def failure(self) -> str:
        """Once it has ended."""
        has_words = self._process.returncode > 0 and self._complaint
        return f"a replica {self._ending()}" + (f": {self._complaint}" if has_words else "")

    def _ending(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"

    def _read_readiness(self) -> None:
        self._selector.unregister(self._ready_pipe)
        self.is_ready = bool(os.read(self._ready_pipe, 1))
        if self.is_ready:
            _logger.info("replica %d is ready", self.pid)

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output_pipe, _LONGEST_LINE)
        except BlockingIOError:
            return False
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        if not data or len(self._unfinished_line) >= _LONGEST_LINE:
            lines.append(self._unfinished_line)
            self._unfinished_line = b""
        for line in filter(None, lines):
            text = line.decode(errors="replace")
            if not text.startswith("See `ingot serve --help`"):
                self._complaint = re.sub("^ingot( serve)?: ", "", text)[:1000]
            _logger.info("[%d] %s", self.pid, text)
        if not data:
            self._selector.unregister(self._output_pipe)
        return bool(data)


def _die_with(supervisor: int) -> None:
    """Runs in the child. The kernel then kills it when the supervisor ends, in whatever way."""
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != supervisor:
        os._exit(1)
