"""moto's S3 server on loopback. A test module imports both fixtures, and uses `bucket`."""

import logging
import os
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer


class Bucket:
    def __init__(self, client, name):
        self.client = client
        self.name = name

    def address(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, contents):
        """Returns the object's address."""
        self.client.put_object(Bucket=self.name, Key=key, Body=contents)
        return self.address(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [entry["Key"] for entry in listing.get("Contents", ())]


@pytest.fixture(scope="module")
def s3_url():
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_url, monkeypatch):
    """A new bucket. boto3, here and in child processes, reaches no other S3 and no real keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": s3_url,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    made = Bucket(boto3.Session().client("s3"), f"models-{uuid.uuid4().hex[:12]}")
    made.client.create_bucket(Bucket=made.name)
    yield made
    made.client.close()
