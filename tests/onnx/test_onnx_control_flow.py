"""If, Loop and the model's own functions."""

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
