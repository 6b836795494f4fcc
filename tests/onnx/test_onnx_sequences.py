"""Sequences and optionals inside a graph."""

import numpy as np
import pytest
from batching import batches
from onnx_cases import assert_matches_onnxruntime, compile_model, parse, refused


def test_a_list_holds_tensors_of_any_rank():
    model = parse("""(float[n] x, float[n, 2] y) => (float[n, 2] last, float[?] all, int64 count)
        <int64 zero = {0}, int64 back = {-1}> {
        none = SequenceEmpty ()
        one = SequenceInsert (none, y)
        two = SequenceInsert (one, x, zero)
        three = SequenceInsert (two, x, back)
        last = SequenceAt (three, back)
        count = SequenceLength (three)
        vectors = SequenceErase (three)
        all = ConcatFromSequence <axis = 0> (vectors)
    }""")
    assert_matches_onnxruntime(model, {"n": 0}, {"n": 3})


def test_positions_that_are_known_only_at_run_time():
    model = parse("""(float[n, 2] x, float[1, 2] y, float[m, 2] z, int64 p, int32 q)
            => (float[?, 2] chosen, float[?, 2] moved, float[?, 2] all) {
        list = SequenceConstruct (x, y, z)
        chosen = SequenceAt (list, p)
        shorter = SequenceErase (list, p)
        longer = SequenceInsert (shorter, chosen, q)
        moved = SequenceAt (longer, p)
        all = ConcatFromSequence <axis = 0> (longer)
    }""")
    places = [(0, 2), (-1, 0), (1, -1), (-3, 1), (2, -2)]
    assert_matches_onnxruntime(
        model, *({"n": n, "m": 3, "p": p, "q": q} for p, q in places for n in [0, 4])
    )
    inputs = {name: np.zeros((1, 2), np.float32) for name in "xyz"} | {"q": np.array(0, np.int32)}
    with refused("invalid_argument", "position 3 is outside a sequence of 3 elements"):
        compile_model(model).run(inputs | {"p": np.array(3)})


@pytest.mark.parametrize(
    ("attributes", "split"),
    [(", keepdims = 0", ""), ("", ""), ("", ", three"), ("", ", size"), ("", ", sizes")],
)
def test_splitting_a_free_axis(attributes, split):
    model = parse(f"""(int32[2, n, 3] x, int64 size, int64[k] sizes)
            => (int64 count, int32[] last, int32[] all)
        <int64 three = {{3}}, int64 back = {{-1}}> {{
        parts = SplitToSequence <axis = -2 {attributes}> (x {split})
        count = SequenceLength (parts)
        last = SequenceAt (parts, back)
        all = ConcatFromSequence <axis = 1> (parts)
    }}""")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    assert_matches_onnxruntime(
        model,
        {"n": 7, "k": 3, "size": 2, "sizes": [4, 1, 2]},
        {"n": 6, "k": 2, "size": 9, "sizes": [0, 6]},
        {"n": 1, "k": 1, "size": 1, "sizes": [1]},
    )


def test_splitting_a_fixed_axis():
    model = parse("""(float[n, 7] x) => (float[n, 1] last, float[n, 2, 2] both)
        <int64 three = {3}, int64[3] sizes = {2, 2, 3}, int64 back = {-1}> {
        even = SplitToSequence <axis = 1> (x, three)
        last = SequenceAt (even, back)
        uneven = SplitToSequence <axis = 1> (x, sizes)
        pair = SequenceErase (uneven)
        both = ConcatFromSequence <axis = -1, new_axis = 1> (pair)
    }""")
    assert batches(compile_model(model))
    assert_matches_onnxruntime(model, {"n": 3})


def test_repeat_interleave_as_pytorch_writes_it():
    model = parse("""(float[2, t] x, int64[t] repeats) => (float[2, ?] y)
        <int64[1] two = {2}, int64[1] axes = {1}> {
        count = Shape (repeats)
        ones = ConstantOfShape <value = int64[1] {1}> (count)
        times = SplitToSequence (repeats, ones)
        columns = SplitToSequence <axis = 1> (x, ones)
        none = SequenceEmpty ()
        list = Loop (count, , none) <body = b (int64[1] i, bool go, so_far) => (bool on, longer) {
            on = Identity (go)
            width = SequenceAt (times, i)
            column = SequenceAt (columns, i)
            shape = Concat <axis = 0> (two, width)
            item = Expand (column, shape)
            longer = SequenceInsert (so_far, item)
        }>
        y = ConcatFromSequence <axis = 1> (list)
    }""")
    assert_matches_onnxruntime(model, {"t": 1, "repeats": [2]}, {"t": 4, "repeats": [1, 0, 3, 2]})


def test_unbind_and_append_as_torchscript_writes_them():
    model = parse("""(float[n, t, 2] x) => (float[n, t, 2] y) <bool yes = {1}> {
        steps = SplitToSequence <axis = 1, keepdims = 0> (x)
        count = SequenceLength (steps)
        none = SequenceEmpty ()
        list = Loop (count, yes, none) <body = b (int64 i, bool go, so_far) => (bool on, longer) {
            on = Identity (yes)
            step = SequenceAt (steps, i)
            item = Exp (step)
            longer = SequenceInsert (so_far, item)
        }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (list)
    }""")
    assert batches(compile_model(model))
    assert_matches_onnxruntime(model, {"n": 2, "t": 1}, {"n": 3, "t": 5})


def test_a_loop_appends_tensors_of_different_shapes():
    model = parse("""(int64 count, float[n, 2] x) => (float[?, 2] all, float[?, 2] last)
        <int64[1] zero = {0}, int64 back = {-1}> {
        none = SequenceEmpty ()
        list = Loop (count, , none) <body = b (int64 i, bool go, so_far) => (bool on, longer) {
            on = Identity (go)
            end = Unsqueeze (i, zero)
            item = Slice (x, zero, end)
            longer = SequenceInsert (so_far, item)
        }>
        all = ConcatFromSequence <axis = 0> (list)
        last = SequenceAt (list, back)
    }""")
    assert_matches_onnxruntime(model, *({"count": count, "n": 3} for count in [1, 2, 6]))
    with refused("invalid_argument", "an empty sequence cannot be concatenated"):
        compile_model(model).run({"count": np.array(0), "x": np.zeros((1, 2), np.float32)})


def test_a_loop_reads_the_sequence_that_it_extends_under_an_if():
    model = parse("""(int64 count, float[n] x) => (float[?, n] all, int64 length)
        <int64 zero = {0}, int64 back = {-1}> {
        none = SequenceEmpty ()
        list = Loop (count, , none) <body = b (int64 i, bool go, so_far) => (bool on, longer) {
            on = Identity (go)
            later = Greater (i, zero)
            longer = If (later) <
                then_branch = t () => (r) {
                    before = SequenceAt (so_far, back)
                    item = Add (before, x)
                    r = SequenceInsert (so_far, item)
                },
                else_branch = e () => (r) { r = SequenceInsert (so_far, x) }>
        }>
        all = ConcatFromSequence <axis = 0, new_axis = 1> (list)
        length = SequenceLength (list)
    }""")
    assert_matches_onnxruntime(model, *({"count": count, "n": 3} for count in [1, 4]))


def test_lists_through_an_if():
    model = parse("""(bool c, float[n] x, float[2] y) => (float[?] all, float[?] pair) {
        some, two = If (c) <
            then_branch = t () => (r, s) { r = SequenceConstruct (x) s = SequenceConstruct (x, y) },
            else_branch = e () => (r, s) { r = SequenceEmpty () s = SequenceConstruct (y, y) }>
        more = SequenceInsert (some, y)
        all = ConcatFromSequence <axis = 0> (more)
        pair = ConcatFromSequence <axis = 0> (two)
    }""")
    assert_matches_onnxruntime(model, *({"c": c, "n": n} for c in [True, False] for n in [1, 5]))


@pytest.mark.parametrize(
    "parts", ["SequenceConstruct (x, y)", "SplitToSequence (x)", "SplitToSequence (x, two)"]
)
def test_sequence_map(parts):
    model = parse(f"""(float[n] x, float[1] y) => (float[?] sums, int64[?] sizes)
        <int64 two = {{2}}> {{
        parts = {parts}
        a, b = SequenceMap (parts, y) <body = f (float[?] u, float[1] v)
                => (float[?] s, int64[1] z) {{
            s = Add (u, v)
            z = Shape (u)
        }}>
        sums = ConcatFromSequence <axis = 0> (a)
        sizes = ConcatFromSequence <axis = 0> (b)
    }}""")
    assert_matches_onnxruntime(model, {"n": 1}, {"n": 5})


def test_elements_that_do_not_fit_together_fail_the_call():
    model = parse("""(float[n, 2] x) => (y) <int64 two = {2}> {
        parts = SplitToSequence (x, two)
        y = ConcatFromSequence <axis = 1> (parts)
    }""")
    executable = compile_model(model)
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    np.testing.assert_array_equal(executable.run({"x": x})["y"], np.hstack([x[:2], x[2:]]))
    with refused("invalid_argument", "must agree on axis 0, but have from 1 to 2 positions"):
        executable.run({"x": x[:3]})


def test_an_optional_through_an_if():
    model = parse("""(bool c, float[n] x) => (bool has, float[n] y) {
        maybe = If (c) <
            then_branch = t () => (r) { doubled = Add (x, x) r = Optional (doubled) },
            else_branch = e () => (r) { r = Optional <type = float[n]> () }>
        has = OptionalHasElement (maybe)
        y = If (has) <
            then_branch = t () => (float[n] r) { r = OptionalGetElement (maybe) },
            else_branch = e () => (float[n] r) { r = Neg (x) }>
    }""")
    assert_matches_onnxruntime(model, {"c": True, "n": 2}, {"c": False, "n": 3})


def test_an_optional_that_a_loop_fills():
    model = parse("""(int64 count, float[n] x) => (y) {
        none = Optional <type = float[n]> ()
        last = Loop (count, , none) <body = b (int64 i, bool go, maybe) => (go, next) {
            has = OptionalHasElement (maybe)
            sum = If (has) <
                then_branch = t () => (r) { old = OptionalGetElement (maybe) r = Add (old, x) },
                else_branch = e () => (r) { r = Identity (x) }>
            next = Optional (sum)
        }>
        y = OptionalGetElement (last)
    }""")
    executable = compile_model(model)
    x = np.array([1, 2], np.float32)
    np.testing.assert_array_equal(executable.run({"count": np.array(3), "x": x})["y"], 3 * x)
    with refused("invalid_argument", "OptionalGetElement 'y': the optional is empty"):
        executable.run({"count": np.array(0), "x": x})


@pytest.mark.parametrize(
    ("code", "nodes", "message"),
    [
        ("unsupported", "y = SequenceConstruct (x)", "the output 'y' is a sequence"),
        ("unsupported", "s = SequenceConstruct (x, z) y = SequenceAt (s, p)", "ranks 1 and 0"),
        ("invalid_argument", "s = SequenceEmpty () y = SequenceAt (s, p)", "sequence is empty"),
        ("invalid_argument", "s = SequenceConstruct (x, p) y = SequenceLength (s)", "both"),
        ("invalid_argument", "y = SequenceLength (x)", "input 0 must be a sequence"),
    ],
)
def test_refusals(code, nodes, message):
    with refused(code, message):
        compile_model(parse(f"(float[2] x, float z, int64 p) => (y) {{ {nodes} }}"))
