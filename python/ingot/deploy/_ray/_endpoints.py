"""The life of an endpoint on Ray: creation, update with rollback, and deletion."""

import contextlib
import dataclasses
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import ray

from ingot._errors import Error, InvalidArgument
from ingot.deploy._inference import TOKEN_VARIABLE
from ingot.deploy._platform import Release, State, Status
from ingot.deploy._ray import _cluster
from ingot.deploy._ray._application import Application
from ingot.deploy._ray._settings import Settings, parse_settings
from ingot.deploy._ray._store import Revision, Store
from ingot.deploy._records import read_record, write_record

_logger = logging.getLogger("ingot")

# The cluster's address and the endpoint's id, for `delete` after a `create` that was killed.
_WHEREABOUTS = "ray.json"
# An update may have had too little time, and its rollback must not fail for the same reason.
_LEAST_ROLLBACK_SECONDS = 300
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Platform:
    """See `ingot.deploy._platform.Platform`. The state has "url", "address" and "id"."""

    def create(self, name: str, folder: Path, release: Release, timeout: float) -> State:
        settings = parse_settings(release.options, release.replicas)
        with _cluster.connected(settings.get("address")) as address:
            proxy = _cluster.start_proxy(settings.get("host"), settings.get("port"))
            state = {"url": f"{proxy}/{name}", "address": address, "id": secrets.token_hex(6)}
            application, store = Application(name, state["id"]), Store(state["id"])
            if application.name_is_taken():
                raise InvalidArgument(
                    f"the Ray cluster at {address} already has an endpoint '{name}' (the Serve "
                    f"application '{application.serve_name}'). Choose another name, or delete it"
                )
            write_record(folder / _WHEREABOUTS, state)
            try:
                revision = _upload(store, release.executable, settings, None)
                application.submit(revision)
                application.wait_until_ready(state["url"], timeout)
                store.set_current(revision)
            except BaseException:
                application.delete()
                store.clear()
                raise
        if revision.access_token is None and urlsplit(proxy).hostname not in _LOOPBACK:
            _logger.warning(
                "endpoint '%s' has no token, so whoever reaches %s can call the model. Set %s and "
                "update it to require one",
                *(name, state["url"], TOKEN_VARIABLE),
            )
        return state

    def update(
        self, name: str, folder: Path, state: State, release: Release, timeout: float
    ) -> State:
        settings = parse_settings(release.options, release.replicas)
        with _opened(name, state) as (application, store):
            earlier = store.current()
            if earlier is None or not application.exists():
                raise Error(
                    f"the Ray cluster at {state['address']} no longer has the endpoint '{name}'. "
                    "Delete the endpoint and deploy it again",
                    "not_found",
                )
            for key in ("address", "host", "port"):
                if settings.setdefault(key, earlier.settings.get(key)) != earlier.settings.get(key):
                    raise InvalidArgument(
                        f"an update cannot change the option '{key}'. Deploy a new endpoint"
                    )
            running = application.status().ready_replicas
            try:
                revision = _upload(store, release.executable, settings, earlier)
                application.submit(_no_fewer_than(running, revision))
                application.wait_until_ready(state["url"], timeout)
            except BaseException as error:
                patience = max(timeout, _LEAST_ROLLBACK_SECONDS)
                application.submit(_no_fewer_than(running, earlier))
                try:
                    application.wait_until_ready(state["url"], patience)
                except Error as unfinished:
                    raise Error(
                        f"{error}\nThe earlier release is not fully restored yet: {unfinished}",
                        "unavailable",
                    ) from error
                store.drop_executables(except_for=earlier.id)
                raise
            store.set_current(revision)
            store.drop_executables(except_for=revision.id)
        return state

    def status(self, name: str, folder: Path, state: State) -> Status:
        try:
            with _opened(name, state) as (application, _):
                return application.status()
        except Error as error:
            if error.code != "unavailable":
                raise
            return Status("OutOfService", 0, str(error))

    def logs(self, name: str, folder: Path, state: State) -> str:
        with _opened(name, state) as (_, store):
            return store.read_logs()

    def delete(self, name: str, folder: Path, state: State) -> None:
        if not state:
            if not (folder / _WHEREABOUTS).exists():
                return
            state = read_record(folder / _WHEREABOUTS)
        try:
            with _opened(name, state) as (application, store):
                application.delete()
                store.clear()
        except _cluster.ClusterDown as error:
            _logger.warning("endpoint '%s' has ended with its cluster: %s", name, error)


@contextlib.contextmanager
def _opened(name: str, state: State) -> Iterator[tuple[Application, Store]]:
    with _cluster.connected(state["address"]):
        yield Application(name, state["id"]), Store(state["id"])


def _upload(
    store: Store, executable: Path, settings: Settings, earlier: Revision | None
) -> Revision:
    """What came from the surroundings of an earlier call stays, unless this one has its own."""
    environment = dict(ray.get_runtime_context().runtime_env)
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if earlier is not None:
        environment = environment or earlier.callers_runtime_env
        token = token or earlier.access_token
    size = executable.stat().st_size
    revision = Revision(secrets.token_hex(6), size, settings, token, environment)
    store.upload(revision.id, executable)
    return revision


def _no_fewer_than(running: int, revision: Revision) -> Revision:
    """Keeps the replicas that autoscaling has added, since the load is still there."""
    settings = revision.settings
    most: int = settings.get("max_replicas") or settings["replicas"]
    replicas = min(max(running, settings["replicas"]), most)
    return dataclasses.replace(revision, settings=settings | {"replicas": replicas})
