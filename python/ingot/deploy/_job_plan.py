"""Turns the arguments of `Model.compile` into a plan, or refuses them before any work."""

import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from ingot._arguments import check_flags, wrong_argument
from ingot._errors import InvalidArgument
from ingot._targets import describe_target
from ingot.deploy import _s3
from ingot.deploy._frameworks import FRAMEWORKS, UNCONVERTIBLE
from ingot.deploy._image import default_image_uri
from ingot.deploy._job_arguments import CompilerOptions, Shapes, read_shapes
from ingot.deploy._records import check_name
from ingot.deploy._storage import location

_logger = logging.getLogger("ingot")

# The devices for which Neo sends no framework version.
_VERSIONLESS = (
    "amba_cv2",
    "amba_cv22",
    "amba_cv25",
    "imx8mplus",
    "jacinto_tda4vm",
    "lambda",
    "sitara_am57x",
)


@dataclass(frozen=True)
class Task:
    """What the job's process is told. Every field is JSON."""

    model_data: str
    framework: str
    shapes: Shapes
    dtype: str | dict[str, str] | None
    target: str
    switches: dict[str, str]
    allow_code: bool
    verify: bool
    destination: str


@dataclass(frozen=True)
class Plan:
    name: str
    task: Task
    max_seconds: float
    # None unless the target is a hosted family.
    image_uri: str | None
    # The part of the record that never changes.
    description: dict[str, Any]


def plan_job(
    *,
    model_data: object,
    model_name: object,
    family: object,
    platform: Mapping[str, object],
    input_shape: object,
    output_path: object,
    role: object,
    tags: object,
    job_name: object,
    max_seconds: object,
    framework: object,
    framework_version: object,
    compiler_options: object,
    allow_code: bool,
    verify: bool,
) -> Plan:
    """`platform` has the keys os, arch and accelerator, each of which may be None."""
    framework = _check_as_neo(framework, job_name, model_data, family, platform)
    if framework in UNCONVERTIBLE:
        raise InvalidArgument(
            f"Ingot cannot convert a model of {framework}. {UNCONVERTIBLE[framework]}, and pass "
            "framework='onnx'"
        )
    check_name("job", job_name)
    check_flags(allow_code=allow_code, verify=verify)
    if not isinstance(max_seconds, int | float) or not 0 < max_seconds < math.inf:
        raise wrong_argument("compile_max_run", "a positive number of seconds", max_seconds)
    if not isinstance(role, str | None):
        raise wrong_argument("role", "a string", role)
    source, output = location("model_data", model_data), location("output_path", output_path)
    shapes = read_shapes(input_shape, framework)
    options = CompilerOptions.read(compiler_options, framework)
    spec, target_fields, label = _choose_target(family, platform)
    options.check_accelerator(describe_target(spec))
    target = describe_target(spec | options.target)
    options.check_switches(target)
    version = _major_minor(framework_version)
    destination = f"{output.removesuffix('/')}/{_base_name(model_name, source)}-{label}.tar.gz"
    if _s3.is_address(source) or _s3.is_address(output):
        _s3.require_boto3()

    # Elastic Inference is an attachment to an instance, and no instance itself.
    image_uri = default_image_uri() if label.startswith("ml_") and label != "ml_eia2" else None
    description = _present(
        StoppingCondition={"MaxRuntimeInSeconds": max_seconds},
        InputConfig=_present(
            S3Uri=source,
            DataInputConfig=json.dumps(shapes) if shapes else None,
            Framework=framework.upper(),
            FrameworkVersion=None if label in _VERSIONLESS else version,
        ),
        OutputConfig=_present(
            S3OutputLocation=output, **target_fields, CompilerOptions=options.text
        ),
        InferenceImage=image_uri,
        RoleArn=role,
        Tags=_tag_list(tags),
    )
    task = Task(
        model_data=source,
        framework=framework,
        shapes=shapes,
        dtype=options.dtype,
        target=target.name,
        switches=options.switches,
        allow_code=allow_code,
        verify=verify,
        destination=destination,
    )
    return Plan(str(job_name), task, max_seconds, image_uri, description)


def _check_as_neo(
    framework: object,
    job_name: object,
    model_data: object,
    family: object,
    platform: Mapping[str, object],
) -> str:
    """Ported scripts match on these words, and count on their order. Returns the framework."""
    valid = ", ".join(FRAMEWORKS)
    if not framework:
        raise InvalidArgument(f"You must specify framework: one of {valid}")
    name = str(framework).lower()
    if name not in FRAMEWORKS and name not in UNCONVERTIBLE:
        raise InvalidArgument(
            f"You must provide valid framework: one of {valid}, and not {framework!r}"
        )
    if not job_name:
        raise InvalidArgument("You must provide a compilation job name, as job_name")
    if model_data is None or model_data == "":
        raise InvalidArgument(
            "You must provide an S3 path to the compressed model artifacts. Give the model its "
            "model_data, which may also be a file or a folder"
        )
    if isinstance(model_data, Mapping):
        raise InvalidArgument(
            "Compiling model data from ModelDataSource is currently not supported. Pass the "
            "prefix as a string: model_data='s3://bucket/prefix/'"
        )
    if not family and not (platform["os"] and platform["arch"]):
        raise InvalidArgument(
            "You must provide a target: target_instance_family, or both target_platform_os and "
            "target_platform_arch. `ingot targets` lists them"
        )
    return name


def _choose_target(
    family: object, platform: Mapping[str, object]
) -> tuple[dict[str, Any], dict[str, Any], str]:
    """What to ask the compiler for, the record's fields for it, and its name in the archive's."""
    given = {key: str(value).upper() for key, value in platform.items() if value}
    if not family:
        fields = {key.title(): value for key, value in given.items()}
        return given, {"TargetPlatform": fields}, "_".join(given.values())
    if not isinstance(family, str) or "=" in family:
        raise wrong_argument("target_instance_family", "a name from `ingot targets`", family)
    if given:
        ignored = ", ".join(f"target_platform_{key}" for key in given)
        _logger.warning("target_instance_family='%s' overrides %s", family, ignored)
    # The table would name this machine by its level.
    name = "host" if family.lower() == "host" else describe_target(family).name
    return {"name": name}, {"TargetDevice": name}, name


def _major_minor(version: object) -> str | None:
    if version is None:
        return None
    # As a float, 2.10 would be 2.1.
    if not isinstance(version, str) or not (found := re.match(r"v?(\d+(\.\d+)?)", version.strip())):
        raise wrong_argument("framework_version", "a string such as '2.0.1'", version)
    return found[1]


def _base_name(model_name: object, source: str) -> str:
    if model_name is None:
        last = PurePosixPath(source).name
        return re.sub(r"(?i)(?<=.)(\.tar\.gz|\.[a-z]\w*)$", "", last) or "model"
    if not isinstance(model_name, str) or not re.fullmatch(r"[^/\0]+", model_name):
        raise wrong_argument(
            "the model's name", "a string that can start a file's name", model_name
        )
    return model_name


def _tag_list(tags: Any) -> list[dict[str, str]] | None:
    if tags is None:
        return None
    try:
        pairs = (
            tags.items() if isinstance(tags, Mapping) else [(t["Key"], t["Value"]) for t in tags]
        )
    except (KeyError, TypeError):
        raise wrong_argument(
            "tags", "a dict, or a list of dicts with a Key and a Value", tags
        ) from None
    return [{"Key": str(key), "Value": str(value)} for key, value in pairs]


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
