"""Whole models against ONNX Runtime. Each test calls one executable at every size."""

import platform
from pathlib import Path

import numpy as np
import onnx
import pytest

from models import callers, miniatures, reference, zoo

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
avx2 = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text().split(), reason="needs AVX2"
)
pytestmark = [
    pytest.mark.parametrize(
        "target", ["host", pytest.param("x86-64-v3", marks=avx2), pytest.param("x86-64", marks=x86)]
    ),
    pytest.mark.parametrize("caller", [callers.from_python, callers.over_http]),
]

# As (batch, length): the limits, and sizes on both sides of the usual vector and tile widths.
MINILM_SIZES = [(1, 1), (32, 1), (1, 2), (3, 7), (2, 16), (7, 17), (32, 33), (1, 128), (5, 131)]
MINILM_SIZES += [(2, 511), (1, 512), (32, 512)]


def with_answers(model, all_inputs):
    session = reference.session(model, threads=2)
    return model, [(inputs, reference.run(session, inputs)) for inputs in all_inputs]


def check(call, examples):
    for inputs, expected in examples:
        reference.assert_matches(call(inputs), expected)


def random_tokens(batch, length):
    random = np.random.default_rng(length)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(1, miniatures.VOCABULARY, (batch, length)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


@pytest.fixture(scope="module", params=["mlp", "resnet", "mobilenet", "bert"])
def miniature(request, tmp_path_factory):
    model = getattr(miniatures, request.param)()
    path = tmp_path_factory.mktemp("miniature") / f"{request.param}.onnx"
    onnx.save(model, path)
    if request.param == "bert":
        sizes = [(1, 1), (3, 7), (2, 17), (5, miniatures.MAX_LENGTH)]
        return with_answers(path, [random_tokens(*size) for size in sizes])
    (spec,) = model.graph.input
    row = [dim.dim_value for dim in spec.type.tensor_type.shape.dim[1:]]
    draw = np.random.default_rng(0).standard_normal
    return with_answers(path, [{spec.name: draw((n, *row), np.float32)} for n in (1, 2, 7, 33)])


@pytest.fixture(scope="module", params=zoo.EXPORTS)
def image_classifier(request):
    return with_answers(zoo.path(request.param), [zoo.inputs(request.param, n) for n in (1, 3)])


@pytest.fixture(scope="module")
def minilm():
    return with_answers(zoo.path("minilm"), [zoo.inputs("minilm", *size) for size in MINILM_SIZES])


def test_miniature(miniature, caller, target):
    model, examples = miniature
    with caller(model, target) as call:
        check(call, examples)


@pytest.mark.full
def test_image_classifier(image_classifier, caller, target):
    model, examples = image_classifier
    with caller(model, target) as call:
        check(call, examples)


@pytest.mark.full
def test_minilm(minilm, caller, target):
    model, examples = minilm
    with caller(model, target) as call:
        # It has 512 positions.
        with pytest.raises(callers.REFUSALS, match="513"):
            call(zoo.inputs("minilm", 1, 513))
        check(call, examples)
