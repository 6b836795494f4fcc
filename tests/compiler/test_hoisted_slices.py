"""Only the part of a layer that a later slice takes is computed."""

import numpy as np
import pytest
from compiler_cases import check, compiled, model

import ingot
from programs import random_inputs

LAYER = """
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
    q1 = Reshape(q, heads) k1 = Reshape(k, heads) v1 = Reshape(v, heads)
    q2 = Transpose<perm = [0, 2, 1, 3]>(q1) k2 = Transpose<perm = [0, 2, 3, 1]>(k1)
    v2 = Transpose<perm = [0, 2, 1, 3]>(v1)
    product = MatMul(q2, k2) scores = Add(product, mask) p = Softmax(scores) o = MatMul(p, v2)
    o1 = Transpose<perm = [0, 2, 1, 3]>(o) o2 = Reshape(o1, merged)
    sum = Add(o2, x) normal = LayerNormalization(sum, scale)
    wide = MatMul(normal, up) active = Relu(wide) narrow = MatMul(active, down)
    z = Add(narrow, normal)
"""


def layer(tail, outputs="float[?] y"):
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(["wq", "wk", "wv"], (8, 8)) | {"up": (8, 40), "down": (40, 8)}
    return model(
        f"(float[b, s, 8] x, float[b, 1, s, s] mask) => ({outputs}) {{ {LAYER} {tail} }}",
        **{name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()},
        scale=(8,),
        heads=[0, 0, 2, 4],
        merged=[0, 0, 8],
        first=np.int64(0),
        last=np.int64(-1),
        sixth=np.int64(5),
        one=[1],
        minus_one=[-1],
        end=[2**40],
    )


def operations(source, **options):
    report = compiled(source, dims={"b": 3, "s": 50}, options=options).report()
    return sum(int(kernel["operations"]) for kernel in report["kernels"])


@pytest.mark.parametrize(
    "tail",
    [
        "y = Gather<axis = 1>(z, first)",
        "y = Gather<axis = 1>(z, last)",
        "y = Slice(z, minus_one, end, one)",
        "y = Gather<axis = 0>(z, last)",
    ],
)
def test_only_what_is_taken_is_computed(tail):
    source = layer(tail)
    assert operations(source) < operations(source, hoist_slices=False) / 2
    check(compiled(source).run, source, {"b": 1, "s": 1}, {"b": 1, "s": 9}, {"b": 3, "s": 20})


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("y = Gather<axis = 1>(z, first)", "float[?] y, float[?] z"),
        (
            "a = Gather<axis = 1>(z, first) c = Gather<axis = 1>(z, last) y = Add(a, c)",
            "float[?] y",
        ),
        ("t = Softmax<axis = 1>(z) y = Gather<axis = 1>(t, first)", "float[?] y"),
        ("y = Gather<axis = 2>(z, first)", "float[?] y"),
    ],
)
def test_what_is_needed_in_full_stays(tail, outputs):
    source = layer(tail, outputs)
    assert operations(source) == operations(source, hoist_slices=False)
    check(compiled(source).run, source, {"b": 2, "s": 7})


def test_a_position_past_the_end_is_still_an_error():
    source = layer("y = Gather<axis = 1>(z, sixth)")
    executable = compiled(source)
    with pytest.raises(ingot.InvalidArgument, match="Gather 'y'"):
        executable.run(random_inputs(source, {"b": 2, "s": 5}))
    check(executable.run, source, {"b": 2, "s": 6})
