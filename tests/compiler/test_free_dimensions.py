"""Sizes that are known only at run time."""

import numpy as np
import pytest
from compiler_cases import check, compiled, model

import ingot


@pytest.mark.parametrize("name", ["3", "a + b"])
def test_a_name_that_reads_like_another_size_is_not_taken_for_it(name):
    source = model("""(float[3] x, float[a] u, float[b] v, float[c] w)
        => (float[?] p, float[?] q, float[?] r) {
        both = Concat<axis = 0>(u, v) p = Neg(x) q = Neg(both) r = Neg(w)
    }""")
    source.graph.input[3].type.tensor_type.shape.dim[0].dim_param = name
    check(compiled(source).run, source, {"a": 1, "b": 1, name: 40})


def test_a_mask_of_another_free_size_can_be_added_in_every_layer():
    layers = " ".join(f"s{i} = Add(x{i}, mask) x{i + 1} = Softmax(s{i})" for i in range(24))
    source = model(f"(float[a] x0, float[b] mask) => (float[?] x24) {{ {layers} }}")
    executable = compiled(source)
    assert executable.report()["kernels"][-1]["output"] == "float32[broadcast(b, a)]"
    pairs = [(9, 9), (9, 1), (1, 9), (1, 1), (0, 1), (1, 0)]
    check(executable.run, source, *({"a": a, "b": b} for a, b in pairs))


def test_long_axes_of_different_names_broadcast():
    source = model("(bool[a] x, bool[b] v) => (bool[?] y) { y = And(x, v) }")
    x = np.ones(2**23, bool)
    assert np.array_equal(compiled(source).run({"x": x, "v": x})["y"], x)


@pytest.mark.parametrize(("start", "end"), [(1, -1), (1, 2**62), (2, 500), (-500, -1)])
def test_a_long_chain_of_slices_compiles(start, end):
    layers = " ".join(f"s{i} = Slice(x{i}, a, b) x{i + 1} = Add(s{i}, s{i})" for i in range(24))
    source = model(f"(float[n] x0) => (float[?] x24) {{ {layers} }}", a=[start], b=[end])
    check(compiled(source).run, source, {"n": 3}, {"n": 100}, {"n": 700})


def test_a_branch_that_is_not_taken_needs_no_memory():
    source = model(
        """(float[n] x) => (float[?] y) {
            size = Shape(x) small = Less(size, ten)
            y = If<then_branch = cubic () => (float[?] a) {
                cube = Concat<axis = 0>(size, size, size)
                e = Expand(x, cube) s = Softmax(e) a = ReduceSum<keepdims = 0>(s, axes)
            }, else_branch = linear () => (float[?] b) { b = Neg(x) }>(small)
        }""",
        ten=[10],
        axes=[0, 1],
    )
    check(compiled(source).run, source, {"n": 3}, {"n": 100_000})


def test_int32_arithmetic_on_sizes_wraps_or_fails():
    graph = """(bool[n] x) => (int64[1] y) {
        shape = Shape(x) n = Cast<to = 6>(shape) product = Mul(n, %s) y = Cast<to = 7>(product)
    }"""
    hashing = model(graph % "factor", factor=np.int32(1640531527))
    check(compiled(hashing).run, hashing, {"n": 1}, {"n": 7})
    squaring = model(graph % "n")
    executable = compiled(squaring)
    check(executable.run, squaring, {"n": 46340})
    with pytest.raises(ingot.InvalidArgument, match="Mul 'product': the size 2147488281 does not"):
        executable.run({"x": np.ones(46341, bool)})
