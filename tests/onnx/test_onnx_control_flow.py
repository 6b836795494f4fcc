"""If, Loop, Scan and the model's own functions."""

import numpy as np
import onnx
import pytest
from batching import batches
from onnx_cases import assert_matches_onnxruntime, compile_model, parse, refused


def test_if_with_branches_of_different_sizes():
    model = parse("""(bool c, float[n, 2] x) => (float[?, 2] z) {
        doubled = Add (x, x)
        y = If (c) <
            then_branch = a () => (float[?, 2] r) { r = Concat <axis = 0> (x, doubled) },
            else_branch = b () => (float[?, 2] r) { r = Neg (doubled) }>
        z = Relu (y)
    }""")
    assert_matches_onnxruntime(model, *({"c": c, "n": n} for c in [True, False] for n in [0, 1, 3]))


def test_branches_that_transpose_one_weight_share_it(tmp_path):
    model = parse("""(bool c, float[n, 512] x) => (y) {
        y = If (c) <
            then_branch = a () => (r) { t = Transpose (w) r = MatMul (x, t) },
            else_branch = b () => (r) { t = Neg (x) r = Gemm <transB = 1> (t, w) }>
    }""")
    weight = np.random.default_rng(0).standard_normal((512, 512), np.float32) / 512
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    assert_matches_onnxruntime(model, {"c": True, "n": 2}, {"c": False, "n": 2})
    compile_model(model).save(tmp_path / "model.ingot")
    assert (tmp_path / "model.ingot").stat().st_size < 1.5 * weight.nbytes


def test_if_on_a_known_condition_builds_only_that_branch():
    model = parse("""(float[n, 1] x) => (float[n] y) <int64 one = {1}, int64[1] axes = {1}> {
        shape = Shape (x)
        width = Gather (shape, one)
        c = Equal (width, one)
        y = If (c) <
            then_branch = a () => (float[n] r) { r = Squeeze (x, axes) },
            else_branch = b () => (r) { r = Identity (x) }>
    }""")
    assert_matches_onnxruntime(model, {"n": 3})


def test_a_check_in_the_branch_not_taken_does_not_fail():
    model = parse("""(bool c, float[n] x) => (float y) <int64 far = {5}> {
        y = If (c) <
            then_branch = a () => (float r) { r = Gather (x, far) },
            else_branch = b () => (float r) { r = ReduceSum <keepdims = 0> (x) }>
    }""")
    assert_matches_onnxruntime(model, {"c": False, "n": 2}, {"c": True, "n": 6})


@pytest.mark.parametrize("sides", [("then", "else"), ("else", "then")])
def test_a_branch_that_does_not_fit_its_shapes_fails_only_the_calls_that_take_it(sides):
    model = parse(f"""(bool[1] c, float[n, 3] x) => (y) <int64[1] axes = {{1}}> {{
        y = If (c) <
            {sides[0]}_branch = a () => (r) {{ r = Squeeze (x, axes) }},
            {sides[1]}_branch = b () => (r) {{ r = Neg (x) }}>
    }}""")
    executable = compile_model(model)
    x = np.ones((2, 3), np.float32)
    bad = np.array([sides[0] == "then"])
    np.testing.assert_array_equal(executable.run({"c": ~bad, "x": x})["y"], -x)
    with refused("invalid_argument", "Squeeze 'r': axis 1 has size 3"):
        executable.run({"c": bad, "x": x})


def test_an_unknown_attribute_is_an_error_even_in_a_branch():
    model = parse("""(bool c, float x) => (y) {
        y = If (c) <then_branch = a () => (r) { r = Neg <k = 1> (x) }, else_branch = b () => (x) {}>
    }""")
    with refused("invalid_argument", "If 'y': Neg 'r': unexpected attribute 'k'"):
        compile_model(model)


SQUEEZE_IF_ONE = """
    one = Constant <value_ints = [1]> ()
    width = Shape <start = 1, end = 2> (x)
    c = Equal (width, one)
    s = If (c) <then_branch = a () => (r) { r = Squeeze (x, one) },
                else_branch = b () => (r) { r = Identity (x) }>
"""


def after_squeeze(nodes, in_function=False):
    """`nodes` make y from s, which is x without its axis 1 if that has size 1."""
    function = f'<domain: "local", opset_import: ["": 21]> F (x) => (s) {{ {SQUEEZE_IF_ONE} }}'
    first = "s = local.F (x)" if in_function else SQUEEZE_IF_ONE
    text = f"(float[n, k, 2] x) => (y) {{ {first} {nodes} }}"
    return compile_model(parse(text, functions=function))


@pytest.mark.parametrize("in_function", [False, True])
def test_later_nodes_decide_between_ranks(in_function):
    executable = after_squeeze("t = Neg (s) y = Transpose <perm = [1, 0]> (t)", in_function)
    x = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    np.testing.assert_array_equal(executable.run({"x": x[:, :1]})["y"], -x[:, 0].T)
    with refused("invalid_argument", "takes the 'else' branch, which does not fit its shapes"):
        executable.run({"x": x})


def test_later_nodes_bring_both_branches_to_one_rank():
    executable = after_squeeze("""t = Softmax <axis = 1> (s) u = Neg (x) v = Flatten (t)
                                  w = Flatten (u) y = Add (v, w)""")
    for k in [1, 3]:
        x = np.random.default_rng(k).normal(size=(2, k, 2)).astype(np.float32)
        powers = np.exp(x[:, 0] if k == 1 else x)
        expected = (powers / powers.sum(1, keepdims=True)).reshape(2, -1) - x.reshape(2, -1)
        np.testing.assert_allclose(executable.run({"x": x})["y"], expected, atol=1e-6)


def test_an_output_whose_rank_depends_on_the_branch_is_refused():
    with refused("unsupported", "If 's': the branches give results of different ranks"):
        after_squeeze("y = Neg (s)")


def test_strings_through_an_if():
    model = parse("""(bool c) => (y) {
        y = If (c) <then_branch = a () => (r) { r = Constant <value = string[2] {"a", "b"}> () },
                    else_branch = b () => (r) { r = Constant <value = string[2] {"c", "a"}> () }>
    }""")
    executable = compile_model(model)
    for c, expected in [(True, ["a", "b"]), (False, ["c", "a"])]:
        assert list(executable.run({"c": np.array(c)})["y"]) == expected


def test_loop_with_a_growing_value_and_scan_outputs():
    model = parse("""(int64 count, float[n, 2] x) => (float[?, 2] all, float[n, 2] last,
                                                      float[?, 1, 1] sums, int64[?] steps) {
        all, last, sums, steps = Loop (count, , x, x) <body = b (
                int64 i, bool go, float[?, 2] grown, float[n, 2] state
            ) => (bool on, float[?, 2] longer, float[n, 2] next, float[1, 1] sum, int64 step) {
            on = Identity (go)
            next = Add (state, x)
            longer = Concat <axis = 0> (grown, next)
            sum = ReduceSum (longer)
            step = Identity (i)
        }>
    }""")
    assert_matches_onnxruntime(
        model, *({"count": count, "n": n} for count in [0, 1, 2, 37] for n in [1, 3])
    )


def test_loop_until_a_condition():
    model = parse("""(bool start, float x) => (float y) <float limit = {100}> {
        y = Loop ("", start, x) <body = b (int64 i, bool go, float v) => (bool on, float next) {
            next = Add (v, v)
            on = Less (next, limit)
        }>
    }""")
    runs = [{"start": start, "x": x} for start in [True, False] for x in [0.5, 500]]
    assert_matches_onnxruntime(model, *runs)


def test_loop_that_swaps_its_values():
    model = parse("""(int64 count, float[3] x, float[3] y) => (float[3] p, float[3] q) {
        p, q = Loop (count, , x, y) <body = b (
            int64 i, bool go, float[3] u, float[3] v) => (bool on, float[3] s, float[3] t) {
            on = Identity (go)
            s = Identity (v)
            t = Identity (u)
        }>
    }""")
    assert_matches_onnxruntime(model, *({"count": count} for count in [-1, 0, 1, 2, 3]))


def test_a_constant_that_a_loop_only_hands_on_stays_one():
    model = parse("""(int64 count, float[n, 3] x) => (y, same)
        <int64[1] rows = {0}, int64[1] columns = {1}> {
        y, same, unused = Loop (count, , x, rows, columns) <body = b (
            int64 i, bool go, float[n, 3] v, int64[1] p, int64[1] q) => (bool go, next, p, copy) {
            down = ReduceSum (v, p)
            across = ReduceSum (v, q)
            next = Sub (down, across)
            copy = Identity (q)
        }>
    }""")
    assert_matches_onnxruntime(model, {"count": 0, "n": 2}, {"count": 2, "n": 4})


def test_the_body_of_a_loop_over_an_empty_list_need_not_fit():
    model = parse("""(float[n] x) => (y) {
        list = SequenceEmpty ()
        count = SequenceLength (list)
        y = Loop (count, , x) <body = b (int64 i, bool go, float[n] sum) => (bool on, next) {
            on = Identity (go)
            element = SequenceAt (list, i)
            next = Add (sum, element)
        }>
    }""")
    assert_matches_onnxruntime(model, {"n": 2})


def test_nested_loops_with_an_if_and_non_zero():
    model = parse("""(int64 count, float[n] x) => (float[?] y) <int64 two = {2}, int64 zero = {0}> {
        y = Loop (count, , x) <body = outer (int64 i, bool c0, float[?] a) => (bool c1, b) {
            c1 = Identity (c0)
            b = Loop (i, , a) <body = inner (int64 j, bool g, float[?] c) => (bool o, float[?] d) {
                o = Identity (g)
                parity = Mod (j, two)
                even = Equal (parity, zero)
                d = If (even) <
                    then_branch = grow () => (float[?] r) { r = Concat <axis = 0> (c, x) },
                    else_branch = shrink () => (float[?] r) {
                        positive = Relu (c)
                        found = NonZero (positive)
                        places = Gather (found, zero)
                        r = Gather (c, places)
                    }>
            }>
        }>
    }""")
    assert_matches_onnxruntime(model, *({"count": c, "n": n} for c in [0, 2, 5] for n in [1, 6]))


SCAN = """(float[n, 2] start, float[n, t, 2] x, float[t] w)
        => (float[n, 2] last, float[n, t, 2] sums, float[t] weights) {
    last, sums, weights = Scan (start, x, w) <num_scan_inputs = 2, scan_input_axes = [-2, 0],
        scan_input_directions = [1, 0], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
        body = b (float[n, 2] sum, float[n, 2] row, float weight)
              => (float[n, 2] next, float[n, 2] shown, float negated) {
            scaled = Mul (row, weight)
            next = Add (sum, scaled)
            shown = Tanh (next)
            negated = Neg (weight)
        }>
}"""


def test_scan_with_axes_and_directions():
    assert_matches_onnxruntime(parse(SCAN), {"n": 1, "t": 1}, {"n": 3, "t": 40})


def test_scan_without_iterations():
    start = np.ones((3, 2), np.float32)
    inputs = {"start": start, "x": np.ones((3, 0, 2), np.float32), "w": np.ones(0, np.float32)}
    outputs = compile_model(parse(SCAN)).run(inputs)
    np.testing.assert_array_equal(outputs["last"], start)
    assert (outputs["sums"].shape, outputs["weights"].shape) == ((3, 0, 2), (0,))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_can_be_batched_unless_it_runs_along_the_batch(axis):
    model = parse(
        f"""(float[n, t] x) => (y) {{
        first = ReduceMax <axes = [{axis}], keepdims = 0> (x)
        last, y = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [{axis}],
            scan_output_axes = [{axis}], body = b (sum, row) => (next, next) {{
                next = Add (sum, row)
            }}>
    }}""",
        opset=11,
    )
    assert batches(compile_model(model)) == (axis == 1)


@pytest.mark.parametrize("lengths", ["lengths", '""'])
def test_scan_of_opset_8(lengths):
    model = parse(
        f"""(int64[n] lengths, float[n, 2] start, float[n, t, 2] x)
            => (float[n, 2] last, float[n, t, 2] sums) {{
        last, sums = Scan ({lengths}, start, x, x) <num_scan_inputs = 2, directions = [0, 1],
            body = b (float[2] sum, float[2] u, float[2] v) => (float[2] next, float[2] shown) {{
                next = Add (sum, u)
                shown = Mul (next, v)
            }}>
    }}""",
        opset=8,
    )
    assert_matches_onnxruntime(
        model, {"n": 1, "t": 1, "lengths": [1]}, {"n": 3, "t": 4, "lengths": [2, 4, 1]}
    )


FUNCTIONS = """
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.5> (x, low) => (y) {
        leaked = LeakyRelu <alpha: float = @slope> (x)
        y = Clip (leaked, low)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <rate> (x) => (once, y) {
        once = local.Leak <slope: float = @rate> (x)
        y = local.Leak (once)
    }
"""


def test_functions_with_attributes_defaults_and_absent_inputs():
    text = """(float[n] x) => (float[n] a, float[n] b, float[n] c) <float low = {-0.1}> {
        a, b = local.Twice <rate = 0.25> (x)
        c = local.Leak (x, low)
    }"""
    assert_matches_onnxruntime(parse(text, functions=FUNCTIONS), {"n": 20})


def test_an_error_in_a_function_names_the_call_and_the_node():
    model = parse("(int32[2] x) => (y) { y = local.Leak (x) }", functions=FUNCTIONS)
    with refused("invalid_argument", "Leak 'y': LeakyRelu 'leaked': input 0 'x' must hold floats"):
        compile_model(model)


def test_a_recursive_function_is_refused():
    function = '<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F (x) }'
    with refused("unsupported", "functions call themselves"):
        compile_model(parse("(float x) => (y) { y = local.F (x) }", functions=function))


def test_a_body_with_the_wrong_inputs_is_refused():
    model = parse("""(int64 n, float x) => (y) {
        y = Loop (n, , x) <body = b (int64 i, bool go) => (go, x) {}>
    }""")
    with refused("invalid_argument", "Loop 'y': the body has 2 inputs"):
        compile_model(model)


def test_a_graph_that_is_passed_to_a_function_sees_the_names_of_the_caller():
    functions = """
        <domain: "local", opset_import: ["": 21]>
        Unless <otherwise> (c, x) => (y) {
            z = Neg (x)
            y = If (c) <then_branch = a () => (z) {}, else_branch: graph = @otherwise>
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Relay <graph_to_use> (c, x) => (y) {
            z = Abs (x)
            y = local.Unless <otherwise: graph = @graph_to_use> (c, z)
        }
    """
    text = """(bool c, float x) => (y) {
        z = Add (x, x)
        y = local.Relay <graph_to_use = g () => (r) { r = Mul (z, x) }> (c, x)
    }"""
    executable = compile_model(parse(text, functions=functions))
    for c, expected in [(True, -3), (False, 18)]:
        assert executable.run({"c": np.array(c), "x": np.array(3, np.float32)})["y"] == expected


def test_overloads_and_a_function_with_the_name_of_an_operator():
    functions = """
        <domain: "local", overload: "up", opset_import: ["": 21]> F (x) => (y) { y = Ceil (x) }
        <domain: "local", overload: "down", opset_import: ["": 21]> F (x) => (y) { y = Floor (x) }
        <domain: "", opset_import: ["": 21]> Relu (x) => (y) { y = Neg (x) }
    """
    text = "(float x) => (a, b, c) { a = local.F:up (x) b = local.F:down (x) c = Relu (x) }"
    outputs = compile_model(parse(text, functions=functions)).run({"x": np.array(1.5, np.float32)})
    assert list(outputs.values()) == [2, 1, -1.5]


def test_an_old_opset_serves_the_operators_that_have_not_changed_since():
    model = parse("(float[2] x) => (y) { t = Relu (x) y = Softsign (t) }", opset=6, ml_opset=99)
    y = compile_model(model).run({"x": np.array([-1, 3], np.float32)})["y"]
    np.testing.assert_array_equal(y, [0, 0.75])
    for node, opset in [("Relu (x)", 5), ("Add (x, x)", 6)]:
        with refused("unsupported", f"the model uses opset {opset} of ai.onnx"):
            compile_model(parse(f"(float[2] x) => (y) {{ y = {node} }}", opset=opset))


def test_a_domain_with_one_version_need_not_be_imported():
    model = parse("(float[3] x) => (y) { y = com.microsoft.Gelu (x) }")
    del model.opset_import[1:]
    assert_matches_onnxruntime(model)
    model.graph.node[0].domain, model.graph.node[0].op_type = "ai.onnx.ml", "Binarizer"
    with refused("invalid_argument", "it names no opset of ai.onnx.ml"):
        compile_model(model)
