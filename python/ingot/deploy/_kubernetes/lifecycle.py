"""The calls of the platform, and what each undoes when it fails."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ingot._errors import Error, InvalidArgument
from ingot.deploy._inference import TOKEN_VARIABLE
from ingot.deploy._kubernetes.cluster import Cluster, Place, find_place
from ingot.deploy._kubernetes.manifests import Manifests, as_yaml, make_manifests, object_name
from ingot.deploy._kubernetes.options import Options, parse_options
from ingot.deploy._kubernetes.workload import Workload
from ingot.deploy._platform import Release, State, Status
from ingot.deploy._records import read_record, write_record

_log = logging.getLogger("ingot")

_RECORD = "kubernetes.json"


@dataclass(frozen=True)
class _Site:
    """Where an endpoint's objects are, which never changes."""

    place: Place
    owner: str
    base: str
    kserve: bool
    given_kubeconfig: str | None

    @staticmethod
    def read(folder: Path) -> "_Site":
        record = read_record(folder / _RECORD)
        return _Site(Place(**record.pop("place")), **record)

    @contextlib.contextmanager
    def connect(self) -> Iterator[Workload]:
        with Cluster(self.place, self.owner) as cluster:
            yield Workload(cluster, self.base, self.kserve)


class Platform:
    def manifests(self, name: str, release: Release) -> str:
        """Reads no kubeconfig and calls no cluster."""
        options = _options_of(name, release)
        for option in ("kubeconfig", "context", "url"):
            if getattr(options, option) is not None:
                _log.warning("the option '%s' has no effect in a dry run", option)
        base = object_name(name, options.namespace, kserve=options.kserve)
        return as_yaml(make_manifests(name, base, release, options).objects)

    def create(self, name: str, folder: Path, release: Release, timeout: float) -> State:
        options = _options_of(name, release)
        place = find_place(options)
        base = object_name(name, place.namespace, kserve=options.kserve)
        manifests = make_manifests(name, base, release, options)
        site = _Site(place, secrets.token_hex(8), base, options.kserve, options.kubeconfig)
        with site.connect() as workload:
            workload.rehearse(manifests)
            write_record(folder / _RECORD, asdict(site))
            try:
                workload.apply(manifests)
                url = workload.wait_until_ready(manifests, timeout, options.url)
            except BaseException as failure:
                outcome = _remove(workload)
                if not isinstance(failure, Error):
                    _log.warning("the endpoint '%s' was not finished. %s", name, outcome)
                    raise
                raise _amended(failure, f"the endpoint '{name}' did not start", outcome) from None
        return _state(url, manifests)

    def update(
        self, name: str, folder: Path, state: State, release: Release, timeout: float
    ) -> State:
        options = _options_of(name, release)
        site = _Site.read(folder)
        _check_stays(name, site, options)
        manifests = make_manifests(name, site.base, release, options)
        with site.connect() as workload:
            workload.rehearse(manifests)
            try:
                workload.apply(manifests)
                url = workload.wait_until_ready(manifests, timeout, options.url)
                retired = workload.wait_until_alone(manifests)
            except BaseException as failure:
                outcome = _roll_back(workload, Manifests(**state["manifests"]))
                if not isinstance(failure, Error):
                    _log.warning("the update of '%s' was not finished. %s", name, outcome)
                    raise
                raise _amended(failure, f"the update of '{name}' failed", outcome) from None
            if retired:
                workload.drop_other_models(manifests)
        return _state(url, manifests)

    def status(self, name: str, folder: Path, state: State) -> Status:
        with _Site.read(folder).connect() as workload:
            return workload.status(Manifests(**state["manifests"]))

    def logs(self, name: str, folder: Path, state: State) -> str:
        with _Site.read(folder).connect() as workload:
            return workload.logs()

    def delete(self, name: str, folder: Path, state: State) -> None:
        if (folder / _RECORD).exists():
            with _Site.read(folder).connect() as workload:
                workload.remove()


def _options_of(name: str, release: Release) -> Options:
    options = parse_options(release.options)
    # The variable protects an endpoint on the other platforms.
    expects_token = os.environ.get(TOKEN_VARIABLE) or options.service_type != "ClusterIP"
    if expects_token and not options.token_secret:
        _log.warning(
            "whoever reaches '%s' can call it: only the option 'token_secret' gives it a token",
            name,
        )
    return options


def _state(url: str, manifests: Manifests) -> State:
    """With what a rollback applies. The ConfigMap stays in the cluster until there can be none."""
    objects = [manifest for manifest in manifests.objects if manifest["kind"] != "ConfigMap"]
    return {"url": url, "manifests": asdict(replace(manifests, objects=objects))}


def _check_stays(name: str, site: _Site, options: Options) -> None:
    place = site.place
    # The last may be a relative path, which means the same file only as it was first given.
    for option, wanted, same in (
        ("kserve", options.kserve, [site.kserve]),
        ("namespace", options.namespace, [place.namespace, None]),
        ("context", options.context, [place.context, None]),
        ("kubeconfig", options.kubeconfig, [place.kubeconfig, site.given_kubeconfig, None]),
    ):
        if wanted not in same:
            raise InvalidArgument(
                f"an update cannot change the option '{option}' of '{name}' from {same[0]!r} to "
                f"{wanted!r}; deploy another endpoint instead"
            )


def _remove(workload: Workload) -> str:
    try:
        workload.remove()
    except Error as error:
        return (
            f"Objects labelled app.kubernetes.io/instance={workload.base} may be left in the "
            f"namespace '{workload.cluster.namespace}': {error}"
        )
    return "Its objects were deleted"


def _roll_back(workload: Workload, earlier: Manifests) -> str:
    try:
        workload.apply(earlier)
        if not workload.wait_until_alone(earlier):
            return "It is being rolled back"
    except Error as error:
        return f"So did the rollback, so update it again: {error}"
    workload.drop_other_models(earlier)
    return "It was rolled back"


def _amended(error: Error, what: str, outcome: str) -> Error:
    message = f"{what}: {error}\n{outcome}"
    if isinstance(error, InvalidArgument):
        return InvalidArgument(message)
    return Error(message, error.code)
