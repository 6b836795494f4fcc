"""The metrics that a model defines."""

from __future__ import annotations

import abc
import enum
import functools
import math
import threading
from collections.abc import Iterable

from .connection import Connection
from .errors import TritonModelException, expect, expect_text
from .frames import Message
from .session import current_session


class MetricKind(enum.IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


_ACTIONS = {
    MetricKind.COUNTER: ("increment", "value"),
    MetricKind.GAUGE: ("increment", "set", "value"),
    MetricKind.HISTOGRAM: ("observe",),
}


class Metric(abc.ABC):
    """One labelled series, which is reported for as long as any model keeps it. Thread-safe."""

    def __init__(self, kind: MetricKind) -> None:
        self._kind = kind

    def increment(self, value: float) -> None:
        self._check("increment", value)
        if value < 0 and self._kind == MetricKind.COUNTER:
            raise TritonModelException(f"a counter cannot fall, as by {value}; use a gauge")
        self._update("increment", float(value))

    def set(self, value: float) -> None:
        self._check("set", value)
        self._update("set", float(value))

    def observe(self, value: float) -> None:
        self._check("observe", value)
        self._update("observe", float(value))

    def value(self) -> float:
        self._check("value", 0)
        return self._read()

    def _check(self, action: str, value: float) -> None:
        if action not in _ACTIONS[self._kind]:
            raise TritonModelException(
                f"a {self._kind.name.lower()} has no {action}(); it has "
                + ", ".join(f"{name}()" for name in _ACTIONS[self._kind])
            )
        if not math.isfinite(value):
            raise TritonModelException(f"{action}() needs a finite number, not {value}")

    @abc.abstractmethod
    def _update(self, action: str, value: float) -> None: ...

    @abc.abstractmethod
    def _read(self) -> float: ...


class _LocalMetric(Metric):
    """Counts with no server."""

    def __init__(self, kind: MetricKind) -> None:
        super().__init__(kind)
        self._lock = threading.Lock()
        self._value = 0.0

    def _update(self, action: str, value: float) -> None:
        with self._lock:
            self._value = value if action == "set" else self._value + value

    def _read(self) -> float:
        return self._value


class _ServedMetric(Metric):
    def __init__(self, kind: MetricKind, connection: Connection, number: int) -> None:
        super().__init__(kind)
        self._connection = connection
        self._number = number

    def _update(self, action: str, value: float) -> None:
        # The server would refuse nothing that has passed the checks, so the model does not wait.
        query = {"type": "update_metric", "metric": self._number, "action": action, "value": value}
        self._connection.post(query, functools.partial(_report_refusal, self._connection))

    def _read(self) -> float:
        query = {"type": "update_metric", "metric": self._number, "action": "value"}
        return float(self._connection.ask(query).get("value", 0))

    def __del__(self) -> None:
        self._connection.deferred.put({"type": "drop_metric", "metric": self._number})


def _report_refusal(connection: Connection, reply: Message) -> None:
    if "error" in reply:
        text = f"a metric was not updated: {reply['error'].get('message')}"
        connection.deferred.put({"type": "log", "level": "error", "message": text})


_Series = Metric  # Within MetricFamily, the method hides the class.


class MetricFamily:
    """The series that share a name. Instances and models that use the same labels share a value."""

    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._kind = expect(kind, MetricKind, "a metric's kind")
        self._fields = {
            "name": expect(name, str, "a metric's name"),
            "description": expect(description, str, "a metric's description"),
            "kind": kind.name.lower(),
        }
        self._local: dict[frozenset[tuple[str, str]], _Series] = {}
        session = current_session()
        self._connection = None if session is None else session.connection
        if self._connection is not None:
            self._connection.ask({"type": "metric_family", **self._fields})

    def Metric(
        self, labels: dict[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> _Series:
        """The series with these labels. A histogram needs the upper bounds of its buckets."""
        labels = {} if labels is None else expect(labels, dict, "labels")
        labels = {
            expect_text(name, "a label's name"): expect_text(value, f"the value of label {name!r}")
            for name, value in labels.items()
        }
        bounds = self._checked_bounds(buckets)
        if self._connection is None:
            return self._local.setdefault(frozenset(labels.items()), _LocalMetric(self._kind))
        query = {"type": "metric", **self._fields, "labels": labels, "buckets": bounds}
        number = self._connection.ask(query).get("metric", 0)
        return _ServedMetric(self._kind, self._connection, number)

    def _checked_bounds(self, buckets: Iterable[float] | None) -> list[float]:
        if (buckets is None) == (self._kind == MetricKind.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric takes them")
        bounds = [] if buckets is None else [float(bound) for bound in buckets]
        if bounds[-1:] == [math.inf]:
            bounds.pop()  # Every histogram has that one.
        if not all(map(math.isfinite, bounds)) or bounds != sorted(set(bounds)):
            raise TritonModelException(f"buckets must be finite and rise, unlike {bounds}")
        return bounds
