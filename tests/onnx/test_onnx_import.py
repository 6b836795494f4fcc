"""The structure of a graph, and the options that apply to its inputs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import assert_same, compile_model, parse, refused

ADD = "(float[batch, 3] x, float[batch, ?] y) => (z) { z = Add (x, y) }"
X = np.array([-1, 2], np.float32)


def input_shapes(model, **options):
    return {spec.name: tuple(spec.shape) for spec in compile_model(model, **options).inputs}


def test_one_error_lists_every_unsupported_operator():
    text = """(bool c, float x) => (z) {
        a = Conjure (x)
        b = Conjure (a)
        unused = Forget (x)
        d = com.example.Relu (b)
        e = local.F (d)
        z = If (c) <then_branch = t () => (r) { r = ai.onnx.ml.Guess (e) },
                    else_branch = f () => (r) { r = Conjure (e) }>
    }"""
    function = '<domain: "local", opset_import: ["": 21]> F (x) => (y) { y = Divine (x) }'
    listing = (
        "does not support: Conjure (ai.onnx, 3 nodes), Divine (ai.onnx, 1 node), "
        "Guess (ai.onnx.ml, 1 node), Relu (com.example, 1 node)"
    )
    with refused("unsupported", listing):
        compile_model(parse(text, functions=function))


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range(opset):
    with refused("unsupported", f"uses opset {opset} of ai.onnx, and Ingot supports 7 to"):
        compile_model(parse(ADD, opset))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (w)", "Relu 'y': no input, initializer or node defines 'w'"),
        ("w = Relu (x)", "no input, initializer or node defines 'y'"),
        ("y = Relu (x) y = Neg (x)", "defines 'y' twice"),
        ("x = Relu (y) y = Neg (x)", "defines 'x' twice"),
        ("a = Add (x, y) y = Relu (a)", "has a cycle"),
        ("y = Relu <alpha = 1.0> (x)", "Relu 'y': unexpected attribute 'alpha'"),
        ("y = ReduceSum <axes = [0]> (x)", "unexpected attribute 'axes' in opset 21"),
        ("y = Elu <alpha = 1> (x)", "attribute 'alpha' must be a float, but is an integer"),
        ("y = Concat (x, x)", "attribute 'axis' is missing"),
        ('y = Gelu <approximate = "fast"> (x)', "must be one of: none, tanh"),
        ("y = Add (x)", "Add 'y': input 1 is missing"),
        ("y = Relu (x, x)", "Relu 'y': unexpected input 1 'x'"),
        ("a, y = Relu (x)", "Relu 'a': unexpected output 1 'y'"),
        ("y = Softmax <axis = 2> (x)", "axis 2 is out of range for rank 2"),
        ("y = Transpose <perm = [1, 1]> (x)", "name axis 1 twice"),
        ("y = Conv (x, x)", "its rank must be at least 3"),
        ("[product] y = MatMul (x, x)", "MatMul 'product': "),
        ("i = Cast <to = 7> (x) y = Add (x, i)", "Add 'y': "),
        ('y = Einsum <equation = "ijk->i"> (x)', "does not fit an input of shape [2, 3]"),
    ],
)
def test_a_malformed_graph(nodes, message):
    with refused("invalid_argument", message):
        compile_model(parse(f"(float[2, 3] x) => (y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(string[2] x) => (y) { y = Identity (x) }", "input 'x' is a tensor of type STRING"),
        ("(seq(float) x) => (y) { y = Identity (x) }", "input 'x' is not a dense tensor"),
        ("(float x) => (y) { y = Cast <to = 17> (x) }", "a tensor of type FLOAT8E4M3FN"),
        ('() => (y) <string s = {"a"}> { y = Neg (s) }', "'s' is a tensor of strings"),
        (f"(float[{'1,' * 16}1] x) => (y) {{ y = Relu (x) }}", "'x' has rank 17"),
        (
            f"(float[{'1,' * 15}1] x) => (y) <int64[1] a = {{0}}> {{ y = Unsqueeze (x, a) }}",
            "Unsqueeze 'y': a tensor has 17 axes",
        ),
        ("(float[2] x, int64[1] a) => (y) { y = Unsqueeze (x, a) }", "'a' must be known when"),
        ("(float[2] x, int64[n] s) => (y) { y = Reshape (x, s) }", "the length of 's' is n"),
    ],
)
def test_what_is_valid_but_not_supported(text, message):
    with refused("unsupported", message):
        compile_model(parse(text))


def test_nodes_out_of_order_dead_nodes_and_wrong_annotations():
    model = parse("""(float[2] x) => (int64[7, 7] y) <float[9] a, string s = {"unused"}> {
        y = Neg (a)
        dead = NoSuchOperator (nowhere, s)
        a = Relu (x)
    }""")
    assert_same(compile_model(model).run({"x": X})["y"], -np.maximum(X, 0))


def test_a_long_chain_in_reverse_order():
    nodes = "\n".join(f"v{i + 1} = Identity (v{i})" for i in reversed(range(50_000)))
    model = parse(f"(float[2] v0) => (v50000) {{ {nodes} }}")
    assert_same(compile_model(model).run({"v0": X})["v50000"], X)


def test_outputs_that_are_inputs_or_initializers():
    outputs = compile_model(parse("(float[2] x) => (w, x) <float w = {3}> {}")).run({"x": X})
    assert {name: value.tolist() for name, value in outputs.items()} == {"w": 3, "x": [-1, 2]}


def test_a_nul_in_a_name():
    model = parse(ADD)
    model.graph.node[0].name = "a\0b"
    with refused("invalid_argument", "has a NUL in it"):
        compile_model(model)


def test_an_initializer_listed_as_an_input_is_a_constant_that_can_be_replaced():
    model = parse("(float[2] x, float w = {10}) => (y) { y = Mul (x, w) }")
    assert_same(compile_model(model).run({"x": X})["y"], X * 10)
    replaced = compile_model(model, constants={"w": np.array(0.1)})
    assert_same(replaced.run({"x": X})["y"], X * 0.1)
    kept = compile_model(model, shapes={"w": []})
    assert_same(kept.run({"x": X, "w": np.array(3, np.float32)})["y"], X * 3)


def test_typed_fields():
    values = {
        TensorProto.BOOL: [True, False],
        TensorProto.INT8: [-128, 127],
        TensorProto.UINT16: [0, 65535],
        TensorProto.INT32: [-(2**31), 5],
        TensorProto.UINT32: [2**32 - 1, 5],
        TensorProto.INT64: [-(2**63), 2**63 - 1],
        TensorProto.UINT64: [2**64 - 1, 0],
        TensorProto.FLOAT16: [-1.5, 65504],
        TensorProto.FLOAT: [0.25, -3],
        TensorProto.DOUBLE: [0.1, 1e300],
    }
    model = parse("() => () {}")
    for dtype, pair in values.items():
        model.graph.initializer.append(helper.make_tensor(f"t{dtype}", dtype, [2], pair))
        model.graph.output.add(name=f"t{dtype}")
    assert [a.tolist() for a in compile_model(model).run({}).values()] == list(values.values())


def sparse_model(indices):
    model = parse("() => (w) {}")
    parts = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    assert compile_model(sparse_model(indices)).run({})["w"].tolist() == [[0, -1, 0], [0, 0, 2]]


@pytest.mark.parametrize("indices", [[1, 6], [-1, 0], [[0, 3], [1, 2]], [1]])
def test_bad_sparse_indices(indices):
    with refused("invalid_argument", "sparse index"):
        compile_model(sparse_model(indices))


def test_free_dimensions():
    model = parse("(float[batch, -1, ?, 1, 1] x) => (y) { y = Relu (x) }")
    for axis in [3, 4]:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "?"
    executable = compile_model(model)
    assert tuple(executable.inputs[0].shape) == ("batch", -1, -1, -1, -1)
    assert executable.run({"x": np.ones((1, 2, 3, 4, 5), np.float32)})["y"].shape == (1, 2, 3, 4, 5)


def test_dims_shapes_and_constants_fix_a_dimension_wherever_it_occurs():
    model = parse(ADD)
    assert input_shapes(model, dims={"batch": 2}) == {"x": (2, 3), "y": (2, -1)}
    assert input_shapes(model, shapes={"y": (-1, 3)}) == {"x": ("batch", 3), "y": ("batch", 3)}
    assert input_shapes(model, shapes={"y": (4, 1)}) == {"x": (4, 3), "y": (4, 1)}
    assert input_shapes(model, constants={"y": np.ones((5, 3), np.int8)}) == {"x": (5, 3)}


def test_an_input_without_a_shape_needs_one():
    model = parse("(float[] x) => (y) { y = Relu (x) }")
    with refused("invalid_argument", "input 'x' declares no shape"):
        compile_model(model)
    assert input_shapes(model, shapes={"x": (-1, 2)}) == {"x": (-1, 2)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"n": 1}}, "no free dimension 'n'. It has 'batch'"),
        ({"dims": {"batch": -2}}, "'batch'"),
        ({"dims": {"batch": 2**41}}, "the limit is"),
        ({"shapes": {"w": (1,)}}, "no input 'w'. It has 'x', 'y'"),
        ({"shapes": {"x": (1,)}}, "input 'x' has the shape [batch, 3], but was given [1]"),
        ({"shapes": {"x": (1, 4)}}, "input 'x' has the shape [batch, 3], but was given [1, 4]"),
        ({"shapes": {"x": (1, 3)}, "dims": {"batch": 2}}, "'batch' is given as 2, but as 1"),
        ({"constants": {"w": X}}, "no input 'w'. It has 'x', 'y'"),
        ({"constants": {"y": X}}, "but was given [2]"),
        ({"constants": {"y": np.array([[1e300]])}}, "cannot hold the float64 value 1e+300"),
        ({"constants": {"y": np.array([[2**53 + 1]])}}, "cannot hold the int64 value"),
    ],
)
def test_bad_options(options, message):
    with refused("invalid_argument", message):
        compile_model(parse(ADD), **options)


def test_the_default_domain_under_its_long_name():
    model = parse("(float[2] x) => (y) { y = Neg (x) }", onnx.defs.onnx_opset_version())
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_same(compile_model(model).run({"x": X})["y"], -X)


def test_stale_names_on_outputs_and_intermediate_values_do_no_harm():
    model = parse(
        "(float[n] x) => (float[n] y) <float[invented, 7] twice>"
        "{ twice = Concat <axis = 0> (x, x) y = Neg (twice) }"
    )
    assert_same(compile_model(model).run({"x": X})["y"], -np.tile(X, 2))


def test_one_name_for_two_sizes_is_refused_with_its_cure():
    model = parse("(float[n] a, float[n] b) => (y) { y = Concat <axis = 0> (a, b) }")
    inputs = {"a": X, "b": X[:1]}
    with refused("invalid_argument", "shared_dims=false"):
        compile_model(model).run(inputs)
    executable = compile_model(model, options={"shared_dims": False})
    assert_same(executable.run(inputs)["y"], np.concatenate([X, X[:1]]))
