"""The limits of docs/limits.md: `ingot compile` refuses a model beyond one, in bounded memory."""

import resource

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_cases import parse

import ingot
from programs import INGOT, call

ADDRESS_SPACE = 3 << 30
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'
VAST = "int64[2] s = {1099511627776, 1024}"
GRAPH_LIMIT = "too large a graph: the limit is 1 GiB, plus 64 times its weights"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


@pytest.fixture
def compile_capped(tmp_path):
    """Returns what the command wrote to stderr. The compiler's process inherits the cap."""

    def run(model, *flags, status=1):
        onnx.save(model, tmp_path / "m.onnx")
        command = [INGOT, "compile", "m.onnx", "--no-cache", "--threads", "1", *flags]
        return call(*command, status=status, cwd=tmp_path, preexec_fn=cap_memory).stderr

    return run


def steps(count, step):
    """`step` makes {b} from {a}. The first reads v0, and the last gives v<count>."""
    return "\n".join(step.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count))


def functions(levels, calls, leaf="y = Neg (x)"):
    """Each function calls the one below it so many times."""
    texts = [f"{FUNCTION} F0 (x) => (y) {{ {leaf} }}"]
    for level in range(levels):
        body = steps(calls, f"{{b}} = local.F{level} ({{a}})")
        texts.append(f"{FUNCTION} F{level + 1} (v0) => (v{calls}) {{ {body} }}")
    return parse(f"(float[2] x) => (y) {{ y = local.F{levels} (x) }}", functions="\n".join(texts))


def nested_ifs(depth):
    model = parse("(bool c, float[2] x) => (y) { y = Neg (x) }")
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        for side in ["else", "then"]:
            result = helper.make_tensor_value_info(f"{side}{level}", onnx.TensorProto.FLOAT, [2])
            body = helper.make_graph(
                [helper.make_node("Neg", ["x"], [result.name])], "g", [], [result]
            )
            node.attribute.append(helper.make_attribute(f"{side}_branch", body))
        graph = node.attribute[1].g
    return model


def passed_graphs(depth, functions_between, uses):
    """A function is given a graph that calls it with a graph, and so on, and uses each often."""
    use = "{b} = If ({a}) <then_branch: graph = @g, else_branch: graph = @g>"
    texts = [f"{FUNCTION} F0 <g> (v0) => (v{uses}) {{ {steps(uses, use)} }}"]
    for level in range(functions_between):
        body = f"y = local.F{level} <g: graph = @g> (x)"
        texts.append(f"{FUNCTION} F{level + 1} <g> (x) => (y) {{ {body} }}")
    node = "y0 = Identity (c)"
    for level in range(depth):
        graph = f"g () => (y{level}) {{ {node} }}"
        node = f"y{level + 1} = local.F{functions_between} <g = {graph}> (c)"
    return parse(f"() => (y{depth}) <bool c = {{1}}> {{ {node} }}", functions="\n".join(texts))


def sparse(*shapes):
    model = parse("(int64[1] i) => (y) { y = Gather (w0, i) }")
    for number, shape in enumerate(shapes):
        values = numpy_helper.from_array(np.float32([7]), f"w{number}")
        indices = numpy_helper.from_array(np.int64([1]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return model


def doubled(times):
    body = steps(times, "{b} = Concat <axis = 0> ({a}, {a})")
    return parse(
        f"(int64[1] i) => (y) <double[2] v0 = {{1, 2}}> {{ {body} y = Gather (v{times}, i) }}"
    )


def test_a_file_that_is_too_large(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(2 << 30)
    result = call(INGOT, "compile", file.name, "--no-cache", status=1, preexec_fn=cap_memory)
    assert "larger than the 2 GB that an ONNX file can be" in result.stderr


def test_functions_that_expand_to_too_many_nodes(compile_capped):
    assert "the model expands to more than 2000000 nodes" in compile_capped(functions(40, 2))


@pytest.mark.full
def test_few_nodes_that_expand_to_too_large_a_graph(compile_capped):
    model = functions(14, 2)
    model.functions[0].node[0].name = "n" * (1 << 20)  # Each expansion records it.
    assert GRAPH_LIMIT in compile_capped(model)


@pytest.mark.full
def test_too_many_primitives(compile_capped):
    assert GRAPH_LIMIT in compile_capped(functions(6, 9, "y = Gelu (x)"))


def test_functions_that_nest_too_deep(compile_capped):
    compile_capped(functions(63, 1), status=0)
    assert "more than 64 deep" in compile_capped(functions(64, 1))


def test_functions_that_call_each_other(compile_capped):
    assert "functions call themselves" in compile_capped(functions(2, 2, "y = local.F2 (x)"))


def test_passed_graphs_that_nest_too_deep(compile_capped):
    assert "subgraphs nest more than 128 deep" in compile_capped(passed_graphs(20, 5, uses=1))


@pytest.mark.full
def test_passed_graphs_that_expand_to_too_many_nodes(compile_capped):
    assert "expands to more than 8000000 nodes" in compile_capped(passed_graphs(3, 0, uses=1000))


def test_too_many_branches_of_different_ranks(compile_capped):
    branches = """then_branch = g () => (t) { t = Identity (x) },
        else_branch = g () => (e) { e = ReduceSum <keepdims = 0> (x) }"""
    nodes = " ".join(f"v{i} = If (c) <{branches}>" for i in range(7))
    model = parse(f"(bool c, float[2] x) => (y) {{ {nodes} y = Sum (v0, v1, v2, v3, v4, v5, v6) }}")
    assert "branches whose ranks differ nest more than 6 deep" in compile_capped(model)


def test_subgraphs_that_nest_too_deep(compile_capped):
    compile_capped(nested_ifs(31), status=0)
    assert "subgraphs nest more than 31 deep" in compile_capped(nested_ifs(32))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"(float[{'1,' * 16}1] x) => (y) {{ y = Neg (x) }}",
            "input 'x' has rank 17, and the most that Ingot takes is 16",
        ),
        (
            f"(float[{'1,' * 15}1] x) => (y) <int64[1] a = {{0}}> {{ y = Unsqueeze (x, a) }}",
            "Unsqueeze 'y': a tensor has 17 axes, and the limit is 16",
        ),
        (
            "(float[1099511627777] x) => (y) { y = Neg (x) }",
            "input 'x' has an axis of size 1099511627777, and the limit is 1099511627776",
        ),
        (
            "(float[1099511627776, 1099511627776] x) => (x) {}",
            "input 'x': the tensor float32[1099511627776, 1099511627776] is too large",
        ),
        (
            "(float[1,1,n] x) => (y) { y = MaxPool <kernel_shape = [1048577]> (x) }",
            "'kernel_shape' is [1048577], but its elements must be from 1 to 1048576",
        ),
    ],
    ids=["input's rank", "rank", "input's axis", "input's bytes", "window"],
)
def test_shapes(text, message, compile_capped):
    assert message in compile_capped(parse(text))


@pytest.mark.parametrize("node", ["ConstantOfShape (s)", "Expand (w, s)", "Tile (w, s)"])
def test_a_tensor_of_too_many_bytes(node, compile_capped):
    message = compile_capped(parse(f"() => (y) <{VAST}, float[1,1] w = {{1}}> {{ y = {node} }}"))
    assert f"{node.split()[0]} 'y': the tensor float32[1099511627776, " in message
    assert "the limit is 128 TiB" in message


def test_a_range_that_is_too_long(compile_capped):
    ends = "int64 a = {-1099511627776}, int64 b = {1099511627776}, int64 c = {1}"
    message = compile_capped(parse(f"() => (y) <{ends}> {{ y = Range (a, b, c) }}"))
    assert "the limit for an axis is 1099511627776" in message


@pytest.mark.parametrize(
    "node", ["ConstantOfShape (s)", "Expand (w, s)", "Tile (w, s)", "Range (zero, end, one)"]
)
def test_vast_tensors_within_the_limit_are_not_folded(node, compile_capped, tmp_path):
    constants = """int64[1] s = {10000000000}, float[1] w = {1},
        float zero = {0}, float end = {1e10}, float one = {1}"""
    model = parse(f"() => (y) <{constants}> {{ v = {node} u = Exp (v) y = ReduceSum (u) }}")
    compile_capped(model, status=0)
    assert (tmp_path / "m.ingot").stat().st_size < 1 << 20


def test_a_constant_that_keeps_doubling(compile_capped):
    message = compile_capped(doubled(32))
    assert "Concat 'v25': folding would make the constant float64[67108864]" in message
    assert "the limit is 256 MiB, plus 64 times the model's weights" in message
    compile_capped(doubled(32), "--option", "fold_constants=false", status=0)


@pytest.mark.full
def test_folding_stops_when_constants_fill_their_room(compile_capped, tmp_path):
    model = doubled(23)  # 128 MiB
    for number in range(40):
        model.graph.initializer.append(numpy_helper.from_array(np.float64(number), f"k{number}"))
        model.graph.node.add(op_type="Add", input=["v23", f"k{number}"], output=[f"w{number}"])
        model.graph.node.add(op_type="Gather", input=[f"w{number}", "i"], output=[f"y{number}"])
        model.graph.output.add(name=f"y{number}")
    compile_capped(model, status=0)
    outputs = ingot.load(tmp_path / "m.ingot").run({"i": np.int64([-1])})
    assert [outputs[f"y{number}"].item() for number in range(40)] == list(range(2, 42))


@pytest.mark.parametrize("shapes", [[[1 << 40]], [[2], [1 << 26], [1 << 28]]])
def test_sparse_tensors_that_are_too_large(shapes, compile_capped):
    message = compile_capped(sparse(*shapes))
    assert f'"w{len(shapes) - 1}" of shape {shapes[-1]} is too large to make dense' in message
    assert "1 GiB, plus 1000 times their values" in message


@pytest.mark.parametrize(
    "step",
    ["{b} = Mul ({a}, {a})", "{b}d = Div ({a}, k) {b} = Add ({a}, {b}d)"],
    ids=["products", "quotients"],
)
def test_a_size_whose_formula_keeps_growing(step, compile_capped):
    model = parse(f"""(float[a,b,c,d] x) => (v40) <int64 k = {{3}}> {{
        s = Shape (x) v0 = ReduceSum (s) {steps(40, step)} }}""")
    assert "a size is too complex: the limit is a formula of 20000 parts" in compile_capped(model)
