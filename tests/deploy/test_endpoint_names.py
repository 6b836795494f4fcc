import re
from datetime import datetime, timedelta, timezone

import pytest

from ingot.deploy._names import generated_name
from ingot.deploy._records import check_name

TIME = r"\d{4}-\d\d-\d\d-\d\d-\d\d-\d\d-\d{3}"


@pytest.mark.parametrize(
    ("name", "image", "data", "suffix", "start"),
    [
        ("foo", "mi", "/m/bar.onnx", None, "foo"),
        ("foo", "mi", "/m/bar.onnx", "ml-c4", "foo-ml-c4"),
        ("foo-ml-c4", None, "/m/bar.onnx", "ml-c4", "foo-ml-c4"),
        ("foo-ml-c4-2020-01-02-03-04-05-678", None, "/m/bar.onnx", "ml-c4", "foo-ml-c4"),
        (None, "mi", "/m/bar.onnx", "ml-c4", "mi-ml-c4"),
        (None, "registry.example:5000/team/mi:1.2", "/m/bar.onnx", None, "mi"),
        (None, "team/mi@sha256:0123", "/m/bar.onnx", None, "mi"),
        (None, None, "/m/bar.onnx", None, "bar"),
        (None, None, "s3://bucket/bar-ml_c4.TAR.GZ", "ml-c4", "bar-ml-c4"),
        (None, None, "s3://bucket/models/bar/", None, "bar"),
        (None, None, "/m/_Résumé v1.2 (final).onnx", None, "Resume-v1-2-final"),
        (None, None, "/m/模型.onnx", None, "model"),
        (None, None, "/m/\udcff.onnx", None, "model"),
        ("___", None, "/m/bar.onnx", None, "bar"),
        ("a" * 100, None, "/m/bar.onnx", None, "a" * 39),
        ("a" * 100, None, "/m/bar.onnx", "ml-g4dn", "a" * 31 + "-ml-g4dn"),
        ("a" * 38 + "-b", None, "/m/bar.onnx", None, "a" * 38),
    ],
)
def test_a_generated_name(name, image, data, suffix, start):
    generated = generated_name(name, image, data, suffix)
    assert re.fullmatch(f"{start}-{TIME}", generated)
    check_name("endpoint", generated)


def test_the_timestamp_is_the_time_in_utc():
    before = datetime.now(timezone.utc) - timedelta(milliseconds=1)
    name = generated_name("a", None, "", None)
    stamp = datetime.strptime(f"{name}+0000", "a-%Y-%m-%d-%H-%M-%S-%f%z")
    assert before <= stamp <= datetime.now(timezone.utc)
