"""Endpoints: the same life cycle on every platform."""

from __future__ import annotations

import contextlib
import importlib
import json
import logging
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ingot._arguments import as_integer, as_items, wrong_argument
from ingot._errors import Error, InvalidArgument
from ingot.deploy import _executables
from ingot.deploy._endpoint_folder import EndpointFolder, NameTaken
from ingot.deploy._executables import Compiler, copy_or_compile
from ingot.deploy._image import default_image_uri
from ingot.deploy._model import Model
from ingot.deploy._names import generated_name
from ingot.deploy._platform import Platform, Release, Status
from ingot.deploy._records import check_name, now
from ingot.deploy._storage import location

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ingot._request import Array

__all__ = ["Endpoint", "list_endpoints"]

PLATFORMS = ("local", "ray", "kubernetes")
DEFAULT_TIMEOUT = 600.0

_LONGEST_TIMEOUT = 7 * 24 * 3600

_logger = logging.getLogger("ingot")


class Endpoint:
    """A deployed model. `Endpoint(name)` opens one that any process has deployed.

    It holds only the name, so it may be shared between threads, and pickled.
    """

    __module__ = "ingot.deploy"

    def __init__(self, name: str) -> None:
        check_name("endpoint", name)
        self._folder = EndpointFolder(name)
        self._name: str = self._folder.read()["name"]

    def __repr__(self) -> str:
        return f"Endpoint({self._name!r})"

    @property
    def name(self) -> str:
        """Also the name under which the model is served."""
        return self._name

    @property
    def url(self) -> str:
        """Such as "http://127.0.0.1:8000"."""
        state = self._folder.read()["state"]
        if not state:
            raise Error(
                f"endpoint '{self._name}' has no address, since its deployment has not finished",
                "unavailable",
            )
        return str(state["url"])

    def predict(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        outputs: Iterable[str] | None = None,
        parameters: Mapping[str, str | int | float | bool] | None = None,
        timeout: float = 60.0,
    ) -> dict[str, Array]:
        """Takes and returns what `Executable.run` does. A request that fails is not sent again.

        Args:
            inputs: Arrays by name.
            outputs: The names of those to return; None for all.
            parameters: The request's, such as its "priority".
            timeout: The most seconds for which the server may be silent.
        """
        from ingot.deploy._inference import infer

        return infer(self.url, self._name, inputs, outputs, parameters, _seconds(timeout))

    def describe(self) -> dict[str, Any]:
        """The record, and the state that the platform reports now."""
        with self._folder.unless_locked() as is_settled:
            record = self._folder.read()
        status = self._status(record, is_settled)
        release, state = record["release"], record["state"]
        return {
            "EndpointName": record["name"],
            "EndpointStatus": status.state,
            "FailureReason": status.reason or None,
            "Url": state.get("url"),
            "Platform": record["platform"],
            "ModelName": release["model_name"],
            "ModelDataUrl": release["model_data"],
            "Image": release["image_uri"] if record["platform"] == "kubernetes" else None,
            "InstanceType": release["instance_type"],
            "DesiredInstanceCount": release["replicas"],
            "CurrentInstanceCount": status.ready_replicas,
            "Options": release["options"],
            "CreationTime": datetime.fromisoformat(record["created"]),
            "LastModifiedTime": datetime.fromisoformat(record["modified"]),
            **status.details,
        }

    def logs(self) -> str:
        """What the replicas have written lately."""
        record = self._folder.read()
        if not record["state"]:
            return ""
        with _reporting(f"cannot read the logs of endpoint '{self._name}'"):
            platform = _platform(record["platform"])
            return platform.logs(self._name, self._folder.path, record["state"])

    def update(
        self,
        model: Model | str | os.PathLike[str] | None = None,
        *,
        initial_instance_count: int | None = None,
        instance_type: str | None = None,
        image_uri: str | None = None,
        options: Mapping[str, Any] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        _compiler: Compiler = copy_or_compile,
    ) -> None:
        """Replaces the replicas without failing a request. If the new fail, the old stay.

        Whatever is not given stays as it is.

        Args:
            model: A `Model`, or what its `model_data` would be.
            initial_instance_count: The number of replicas.
            instance_type: Such as "ml.c5.xlarge".
            image_uri: The container image, on Kubernetes. A model that has one brings its own.
            options: Changes to the platform's options. None as a value restores the default.
            timeout: The most seconds that the new replicas may take to get ready.
        """
        if isinstance(model, str | os.PathLike):
            model = Model(model_data=model)
        elif not isinstance(model, Model | None):
            raise wrong_argument(
                "model", "an ingot.deploy.Model, a path or an s3:// address", model
            )
        changes: dict[str, Any] = {}
        if initial_instance_count is not None:
            changes["replicas"] = _replicas(initial_instance_count)
        if instance_type is not None:
            changes["instance_type"] = _instance_type(instance_type)
        if image_uri is not None:
            changes["image_uri"] = _text("image_uri", image_uri)
        self._update(model, changes, _options(options), _seconds(timeout), _compiler)
        if model is not None:
            model.endpoint_name = self._name

    def delete(self, *, force: bool = False) -> None:
        """Stops the replicas, removes the endpoint's files and frees its name.

        Args:
            force: Whether to forget the endpoint even if its platform fails to remove it, as when
                its cluster no longer exists.
        """
        with _reporting(f"cannot delete endpoint '{self._name}'"), self._folder.locked() as record:
            try:
                _platform(record["platform"]).delete(self._name, self._folder.path, record["state"])
            except (Error, OSError) as error:
                if not force:
                    raise
                _logger.warning("endpoint '%s' may still be running: %s", self._name, error)
            self._folder.remove()

    def _status(self, record: dict[str, Any], is_settled: bool) -> Status:
        if not record["state"]:
            if not is_settled:
                return Status("Creating", 0)
            return Status("OutOfService", 0, "its deployment was interrupted. Delete it")
        with _reporting(f"cannot describe endpoint '{self._name}'"):
            platform = _platform(record["platform"])
            status = platform.status(self._name, self._folder.path, record["state"])
        if not record["updating"]:
            return status
        if not is_settled:
            return Status("Updating", status.ready_replicas, details=status.details)
        doubt = "an update was interrupted, and may or may not have taken effect. Update it again"
        return Status(status.state, status.ready_replicas, status.reason or doubt, status.details)

    def _update(
        self,
        model: Model | None,
        changes: dict[str, Any],
        options: dict[str, Any],
        timeout: float,
        compiler: Compiler,
    ) -> None:
        folder = self._folder
        with _reporting(f"cannot update endpoint '{self._name}'"), folder.locked() as record:
            if not record["state"]:
                raise InvalidArgument(
                    f"the deployment of endpoint '{self._name}' was interrupted. Delete it, and "
                    "deploy again"
                )
            where, platform = _platform(record["platform"]), record["platform"]
            if "image_uri" in changes and platform != "kubernetes":
                raise InvalidArgument(
                    f"endpoint '{self._name}' is on the platform '{platform}', which runs no image"
                )
            plan = record["release"] | ({} if model is None else _of_model(model)) | changes
            for key, value in options.items():
                # No error, so that a script may be run twice.
                if value is None and key not in plan["options"]:
                    _logger.warning(
                        "endpoint '%s' has no option '%s' to unset. Those that are set: %s",
                        *(self._name, key, ", ".join(plan["options"]) or "none"),
                    )
            plan["options"] = _without_none(plan["options"] | options)
            if model is None:
                executable = folder.executable(plan["executable"])
            else:
                executable = folder.new_executable()
            try:
                folder.write(record | {"updating": True})
                release = _release(plan, platform, executable, None if model is None else compiler)
                state = where.update(self._name, folder.path, record["state"], release, timeout)
            except Exception:
                # After an interruption instead, either release may be serving.
                if model is not None:
                    executable.unlink(missing_ok=True)
                folder.write(record)
                raise
            plan["executable"] = executable.name
            folder.write(
                record | {"release": plan, "state": state, "updating": False, "modified": now()}
            )
            folder.keep_only(executable)


def deploy(
    model: Model,
    initial_instance_count: int = 1,
    instance_type: str | None = None,
    endpoint_name: str | None = None,
    *,
    platform: str = "local",
    options: Mapping[str, Any] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    dry_run: bool = False,
    _compiler: Compiler = copy_or_compile,
) -> Any:
    """Serves a model, and returns its `Endpoint` once every replica answers.

    Sets the model's `name`, if it has none, and its `endpoint_name`.

    Args:
        model: If it is not compiled yet, it is compiled for the instance type, or for this machine.
        initial_instance_count: The number of replicas.
        instance_type: Such as "ml.c5.xlarge". An executable that it cannot run is refused.
        endpoint_name: None makes one up.
        platform: "local", "ray" or "kubernetes".
        options: The platform's own.
        timeout: The most seconds that the replicas may take to get ready.
        dry_run: Whether only to return the manifests for Kubernetes, as YAML.
    """
    plan: dict[str, Any] = {
        "image_uri": default_image_uri(),
        **_of_model(model),
        "replicas": _replicas(initial_instance_count),
        "instance_type": _instance_type(instance_type),
        "options": _without_none(_options(options)),
    }
    if endpoint_name is not None:
        check_name("endpoint", endpoint_name)
    timeout = _seconds(timeout)
    if dry_run and platform != "kubernetes":
        raise InvalidArgument(
            f"a dry run prints the manifests for Kubernetes, and the platform is {platform!r}"
        )
    where = _platform(platform)
    given = plan["instance_type"]
    family = model._family if given is None else _executables.family_of(given)
    suffix = family.replace("_", "-") if model.is_compiled and family else None

    while True:
        generated = generated_name(model.name, model.image_uri, plan["model_data"], suffix)
        name = endpoint_name or generated
        plan["model_name"] = model.name or generated
        with _reporting(f"cannot deploy endpoint '{name}'"):
            if dry_run:
                return _manifests(where, name, plan, _compiler)
            try:
                _create(name, platform, plan, timeout, _compiler)
                break
            except NameTaken:
                # A generated name is another in the next millisecond.
                if endpoint_name is not None:
                    raise
    model.name, model.endpoint_name = plan["model_name"], name
    return Endpoint(name)


def list_endpoints() -> list[Endpoint]:
    """Those under INGOT_HOME, in the order of their names. Asks no platform."""
    endpoints = []
    for name in EndpointFolder.names():
        try:
            endpoints.append(Endpoint(name))
        except Error as error:
            if error.code != "not_found":
                _logger.warning("leaving out endpoint '%s': %s", name, error)
    return endpoints


def _create(
    name: str, platform: str, plan: dict[str, Any], timeout: float, compiler: Compiler
) -> None:
    folder, where, created = EndpointFolder(name), _platform(platform), now()
    with folder.claimed(), contextlib.ExitStack() as undo:
        undo.callback(folder.remove)
        executable = folder.new_executable()
        record = {
            "name": name,
            "platform": platform,
            "created": created,
            "modified": created,
            "release": plan | {"executable": executable.name},
            "state": {},
            "updating": False,
        }
        folder.write(record)
        release = _release(plan, platform, executable, compiler)
        _logger.info("deploying endpoint '%s' on the platform '%s'", name, platform)
        state = where.create(name, folder.path, release, timeout)
        undo.callback(where.delete, name, folder.path, state)
        folder.write(record | {"state": state, "modified": now()})
        undo.pop_all()


def _manifests(kubernetes: Any, name: str, plan: dict[str, Any], compiler: Compiler) -> str:
    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        release = _release(plan, "kubernetes", Path(scratch, "model.ingot"), compiler)
        return str(kubernetes.manifests(name, release))


def _release(
    plan: dict[str, Any], platform: str, executable: Path, compiler: Compiler | None
) -> Release:
    """Without a compiler, the executable exists already."""
    runs_here = platform == "local"
    target = _executables.target_of(plan["instance_type"], runs_here=runs_here)
    if compiler is not None:
        _executables.make_executable(plan["model_data"], target, executable, compiler)
    _executables.check_executable(executable, plan["model_data"], target, runs_here=runs_here)
    return Release(
        executable=executable,
        replicas=plan["replicas"],
        target=target,
        instance_type=plan["instance_type"],
        image_uri=plan["image_uri"],
        model_data=plan["model_data"],
        options=plan["options"],
    )


def _platform(name: str) -> Platform:
    if name not in PLATFORMS:
        raise wrong_argument("platform", f"one of {', '.join(PLATFORMS)}", name)
    platform: Platform = importlib.import_module(f"ingot.deploy._{name}").Platform()
    return platform


@contextlib.contextmanager
def _reporting(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{failure}: {error}", "unavailable") from error


def _of_model(model: Model) -> dict[str, Any]:
    image = {"image_uri": _text("image_uri", model.image_uri)} if model.image_uri else {}
    return image | {
        "model_name": _text("name", model.name) if model.name else None,
        "model_data": location("model_data", model.model_data),
    }


def _text(place: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise wrong_argument(place, "a name", value)
    return value


def _replicas(count: object) -> int:
    replicas = as_integer("initial_instance_count", count)
    if isinstance(count, bool) or replicas < 1:
        raise wrong_argument("initial_instance_count", "a number of replicas, 1 or more", count)
    return replicas


def _instance_type(value: object) -> str | None:
    if not isinstance(value, str | None):
        raise wrong_argument("instance_type", "a name such as 'ml.c5.xlarge'", value)
    # "local" is SageMaker's word for the caller's own machine.
    if value is None or (value := value.strip().lower()) == "local":
        return None
    _executables.target_of(value, runs_here=False)
    return value


def _options(options: object) -> dict[str, Any]:
    """As they will be read back from the record."""
    given = dict(as_items("options", options))
    try:
        return dict(json.loads(json.dumps(given, default=os.fspath, allow_nan=False)))
    except (TypeError, ValueError):
        raise InvalidArgument(
            "options: expected only strings, paths, numbers, booleans, lists and dicts"
        ) from None


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _seconds(timeout: object) -> float:
    if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout <= 0:
        raise wrong_argument("timeout", "a positive number of seconds", timeout)
    return float(min(timeout, _LONGEST_TIMEOUT))
