"""Bit casts, and the types that are narrower than a dtype."""

import importlib

import ml_dtypes
import numpy as np
import onnx
import pytest
from graph_of_arrays import Graph
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_cases import assert_same, compile_model, parse, refused

NARROW = range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT6E3M2 + 1)
FLOAT = TensorProto.FLOAT


def bits_of(element):
    dtype = helper.tensor_dtype_to_np_dtype(element)
    return (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits


def every_value(element):
    codes = np.arange(2 ** bits_of(element), dtype=np.uint8)
    return codes.view(helper.tensor_dtype_to_np_dtype(element))


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


@pytest.mark.parametrize("family", ["Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"])
def test_the_node_cases_of_onnx_with_constants_for_inputs(family):
    # Importing a module makes its cases; the public loader would make all of them.
    importlib.import_module(f"{node_cases.__name__}.{family.lower()}")
    graphs, expected = {}, {}
    for case in node_cases._NodeTestCases:
        graph = case.model.graph
        types = [each.type.tensor_type.elem_type for each in [*graph.input, *graph.output]]
        if [n.op_type for n in graph.node] != [family] or not set(types) & set(NARROW):
            continue
        if case.name.endswith("_expanded"):  # Another family's, which another test has loaded.
            continue
        opset = case.model.opset_import[0].version
        g = graphs.setdefault(opset, Graph(opset))
        [(inputs, [output])] = case.data_sets
        attributes = {a.name: helper.get_attribute_value(a) for a in graph.node[0].attribute}
        name = g.result("Cast", g.step(family, *map(as_array, inputs), **attributes), to=FLOAT)
        expected[opset, name] = case.name, as_array(output).astype(np.float32)
    assert len(expected) >= 5
    for opset, g in graphs.items():
        for name, actual in g.run().items():
            case, wanted = expected[opset, name]
            assert_same(actual, wanted, rtol=0, atol=0, context=case)


@pytest.mark.parametrize("storage", ["raw", "field", "external"])
def test_every_code_of_every_type_is_read(storage, tmp_path):
    g = Graph(28)
    arrays = [np.resize(every_value(each), (3, 87)) for each in NARROW]
    for array in arrays:
        g.result("Cast", array, to=FLOAT)
    if storage == "field":
        for tensor, array in zip(g.constants, arrays, strict=True):
            bits = bits_of(tensor.data_type)
            tensor.int32_data.extend(array.view(np.uint8).flat if bits == 6 else tensor.raw_data)
            tensor.ClearField("raw_data")
    path = tmp_path / "m.onnx"
    onnx.save(g.model(), path, save_as_external_data=storage == "external", size_threshold=0)
    for actual, array in zip(compile_model(path).run({}).values(), arrays, strict=True):
        assert_same(actual, array.astype(np.float32), rtol=0, atol=0, context=str(array.dtype))


def test_rounding_at_run_time_at_and_around_every_tie(runner):
    g = Graph(28)
    floats = [e for e in NARROW if "FLOAT" in TensorProto.DataType.Name(e)]
    floats.remove(TensorProto.FLOAT8E8M0)
    points = [np.float32([np.inf, -np.inf, 1e30, -1e30, 1e-40, 464, 465, 248, 61440, 61439])]
    for element in floats:
        values = every_value(element).astype(np.float32)
        values = np.unique(values[np.isfinite(values)])
        ties = (values[1:] + values[:-1]) / 2
        points += [values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    x = g.feed(np.concatenate([*points, np.float32([np.nan])]), free=[0])
    for element in floats:
        for saturate in 0, 1:
            g.result("Cast", g.step("Cast", x, to=element, saturate=saturate), to=FLOAT)
    positive = g.feed(np.float32([1, 1.25, 1.5, 1.75, 3e-5, 2.0**-127, 2.0**127, 1e-38, np.nan]))
    for mode in "up", "down", "nearest":
        power = g.step("Cast", positive, to=TensorProto.FLOAT8E8M0, round_mode=mode)
        g.result("Cast", power, to=FLOAT)
    small = g.feed(np.arange(-20, 20, dtype=np.int32))
    for element in TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2:
        g.result("Cast", g.step("Cast", small, to=element), to=FLOAT)
    g.assert_matches_reference(runner(g.model()))


def test_powers_of_two_out_of_range_follow_the_specification():
    g = Graph()
    x = g.feed(np.float32([0, 1e-45, 3e38, np.inf]))
    for saturate in 1, 0:
        g.result("Cast", g.step("Cast", x, to=TensorProto.FLOAT8E8M0, saturate=saturate), to=FLOAT)
    saturated, unsaturated = g.run().values()
    assert saturated.tolist() == [2.0**-127, 2.0**-127, 2.0**127, 2.0**127]
    assert np.isnan(unsaturated).all()


def test_bit_casts_keep_the_payload_of_a_nan():
    g = Graph(26)
    expected = []
    for bits, real in [
        (np.uint16([0x7C01, 0xFE55]), TensorProto.FLOAT16),
        (np.uint16([0x7F81, 0xFFD5]), TensorProto.BFLOAT16),
        (np.uint32([0x7F800001, 0xFFC12345]), FLOAT),
        (np.uint64([0x7FF0000000000001, 0xFFF8000000012345]), TensorProto.DOUBLE),
    ]:
        for operand, array in [(g.feed(bits), bits), (bits, bits), (bits[:1], bits[:1])]:
            g.result("BitCast", operand, to=real)
            expected.append(array)
    for actual, wanted in zip(g.run().values(), expected, strict=True):
        assert actual.tobytes() == wanted.tobytes()


def test_a_bit_cast_of_a_size_is_not_a_conversion():
    model = parse("(float[n] x) => (y) { s = Shape (x) y = BitCast <to = 11> (s) }", opset=26)
    y = compile_model(model).run({"x": np.zeros(5, np.float32)})["y"]
    assert y.view(np.int64).tolist() == [5]


def test_bit_casts_of_narrow_types():
    g = Graph(26)
    codes = g.feed(np.arange(256, dtype=np.uint8))
    g.result("Cast", g.step("BitCast", codes, to=TensorProto.FLOAT8E5M2), to=FLOAT)
    nibbles = g.step("BitCast", every_value(TensorProto.UINT4), to=TensorProto.FLOAT4E2M1)
    g.result("Cast", nibbles, to=FLOAT)
    g.assert_matches_reference()


@pytest.mark.parametrize(
    ("code", "nodes", "message"),
    [
        ("invalid_argument", "y = BitCast <to = 7> (x)", "has 32 bits"),
        ("unsupported", "y = Cast <to = 22> (x)", "INT4"),
        ("unsupported", "n = Cast <to = 17> (x) y = Neg (n)", "FLOAT8E4M3FN"),
        ("unsupported", "y = Cast <to = 8> (x)", "STRING"),
    ],
)
def test_refusals(code, nodes, message):
    with refused(code, message):
        compile_model(parse(f"(float[2] x) => (y) {{ {nodes} }}", opset=26))


def test_too_little_data():
    g = Graph()
    g.result("Cast", every_value(TensorProto.INT4), to=FLOAT)
    g.constants[0].dims[0] += 1
    with refused("invalid_argument", "has 8 bytes of data"):
        g.run()
