"""S3 through boto3, which finds the credentials, the region and the endpoint in its usual ways."""

import contextlib
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ingot._errors import Error, InvalidArgument
from ingot.deploy._intake import Intake

_MISSING = ("404", "NoSuchKey", "NoSuchBucket")


def is_address(location: str) -> bool:
    return location[:5].lower() == "s3://"


def split(address: str) -> tuple[str, str]:
    """The bucket and the key. It is no URL: `?`, `#` and `%` are part of the key."""
    bucket, _, key = address[5:].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise InvalidArgument(f"'{address}' names no bucket. Write it as s3://BUCKET/KEY")
    return bucket, key


def require_boto3() -> None:
    if importlib.util.find_spec("boto3") is None:
        raise Error(
            'an s3:// address needs boto3. Install the extra with: pip install "ingot-ml[s3]"',
            "unavailable",
        )


def download(address: str, folder: Path) -> Path:
    """Makes `folder`. Returns the object's file in it, or the folder itself for a prefix."""
    bucket, key = split(address)
    with _client(f"cannot read '{address}'") as client:
        intake = Intake(folder, address)
        if (size := _object_size(client, bucket, key)) is not None:
            path = intake.admit(PurePosixPath(key).name, size)
            client.download_file(bucket, key, str(path))
            return path

        # With the slash, `model` does not take in `model-old/`.
        prefix = key.removesuffix("/") + "/" if key else ""
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        paths = {
            entry["Key"]: intake.admit(entry["Key"].removeprefix(prefix), entry["Size"])
            for page in pages
            for entry in page.get("Contents", ())
        }
        # A key that ends in a slash is what a console makes for a folder.
        files = {name: path for name, path in paths.items() if not name.endswith("/")}
        if not files:
            raise Error(f"there is no object at or under '{address}'", "not_found")
        for name, path in files.items():
            client.download_file(bucket, name, str(path))
        return folder


def check_bucket(address: str) -> None:
    bucket, _ = split(address)
    with _client(f"cannot write '{address}'") as client:
        try:
            client.head_bucket(Bucket=bucket)
        except client.exceptions.ClientError as error:
            # One may be allowed to write to a bucket, and not to look at it.
            if error.response["Error"]["Code"] in _MISSING:
                raise Error(f"there is no bucket '{bucket}' to write to", "not_found") from error


def upload(path: Path, address: str) -> None:
    """S3 shows an object only once it is whole."""
    with _client(f"cannot write '{address}'") as client:
        client.upload_file(str(path), *split(address))


def _object_size(client: Any, bucket: str, key: str) -> int | None:
    if not key or key.endswith("/"):
        return None
    try:
        return int(client.head_object(Bucket=bucket, Key=key)["ContentLength"])
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] in _MISSING:
            return None
        raise


@contextlib.contextmanager
def _client(what: str) -> Iterator[Any]:
    require_boto3()
    import boto3.exceptions
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        # The default session is not safe to share between threads.
        with contextlib.closing(boto3.Session().client("s3")) as client:
            yield client
    except (BotoCoreError, ClientError, boto3.exceptions.Boto3Error) as error:
        is_missing = isinstance(error, ClientError) and error.response["Error"]["Code"] in _MISSING
        raise Error(f"{what}: {error}", "not_found" if is_missing else "unavailable") from error
