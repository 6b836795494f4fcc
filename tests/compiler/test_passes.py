"""What the passes make of a model, as its report and its dumps show."""

import numpy as np
import pytest
from compiler_cases import assert_close, check, compiled, kernel_kinds, model, onnx_runtime

import ingot
from models import miniatures
from programs import INGOT, call, random_inputs

LAYER = """(float[n, 24] x) => (float[n, 24] y) {
    p = MatMul(x, w) s = Add(p, b) e = Erf(s) g = Mul(s, e) y = Add(g, x)
}"""


SWITCHES = """move_scales fold_constants reduce_strength raise_composites fuse fuse_epilogues
    merge_axes chain_convolutions winograd arena"""


def layer():
    return model(LAYER, w=(24, 24), b=(24,))


def test_bias_activation_and_residual_become_the_epilogue():
    (kernel,) = compiled(layer()).report()["kernels"]
    assert kernel["kind"] == "matmul"
    assert kernel["sources"] == ["MatMul 'p'", "Add 's'", "Erf 'e'", "Mul 'g'", "Add 'y'"]


def test_a_kernel_names_only_its_own_sources():
    nodes = "p = MatMul(x, w) r = Relu(p) y = MatMul(r, w)"
    source = model(f"(float[n, 8] x) => (float[n, 8] y) {{ {nodes} }}", w=(8, 8))
    sources = [kernel["sources"] for kernel in compiled(source).report()["kernels"]]
    assert sources == [["MatMul 'p'", "Relu 'r'"], ["MatMul 'y'"]]


def test_fusion_can_be_switched_off():
    executable = compiled(layer(), options={"fuse": False})
    assert kernel_kinds(executable) == ["matmul", "map", "map", "map", "map"]
    check(executable.run, layer(), {"n": 5})


def test_each_optimisation_can_be_switched_off():
    source = model(
        """(float[n, 32, 11, 11] x) => (float[?] y) {
            codes = QuantizeLinear(x, two) coarse = DequantizeLinear(codes, two)
            e = Exp(bias) c = Conv(coarse, w) s = Add(c, e)
            square = Pow(s, two) variance = ReduceMean(square, axes)
            biased = Add(variance, two) spread = Sqrt(biased) d = Div(s, spread) t = Tanh(d)
            p = Conv(t, pointwise) r = Relu(p) y = MaxPool<kernel_shape = [2, 2]>(r)
        }""",
        w=(32, 32, 3, 3),
        pointwise=(8, 32, 1, 1),
        bias=(32, 9, 9),
        axes=[-1],
        two=np.float32(2),
    )
    reports = [compiled(source).report()]
    for switch in SWITCHES.split():
        executable = compiled(source, options={switch: False})
        assert executable.report() not in reports, switch
        reports.append(executable.report())
        check(executable.run, source, {"n": 2})
    assert reports[-1]["memory"]["slots"] == []


@pytest.mark.parametrize(
    ("nodes", "slots"),
    [
        ("s = Add(p, x) z = LayerNormalization(s, scale)", 1),
        ("s = LayerNormalization(p, scale) z = Mul(s, p)", 1),
        ("t = Transpose(p) s = Add(p, t) z = LayerNormalization(s, scale)", 2),
        ("s = LayerNormalization(p, scale) t = Transpose(p) z = Mul(s, t)", 2),
    ],
)
def test_a_normalisation_overwrites_what_it_reads_only_row_by_row(nodes, slots):
    graph = f"(float[37, 37] x) => (float[?] y) {{ p = MatMul(x, w) {nodes} y = MatMul(z, w) }}"
    source = model(graph, w=(37, 37), scale=(37,))
    executable = compiled(source)
    assert len(executable.report()["memory"]["slots"]) == slots
    check(executable.run, source)


def test_the_like_parts_of_a_concatenation_share_their_code():
    def columns(count):
        nodes = " ".join(f"c{i} = Gather<axis = 1>(x, i{i}) e{i} = Exp(c{i})" for i in range(count))
        parts = ", ".join(f"e{i}" for i in range(count))
        graph = f"(float[n, 99] x) => (float[?] y) {{ {nodes} y = Concat<axis = 1>(w, {parts}) }}"
        return model(graph, w=(19, 2), **{f"i{i}": [i * 7 % 99] for i in range(count)})

    few, many = compiled(columns(4)), compiled(columns(40))
    assert many.report()["code_bytes"] < 2 * few.report()["code_bytes"]
    check(many.run, columns(40), {"n": 19})


@pytest.mark.parametrize("arena", [True, False])
def test_a_long_program_works_in_pieces(arena):
    layers = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Softmax(p{i})" for i in range(70))
    source = model(
        f"""(float[n, 8] x0, int64[1] i, int64 turns) => (float[?] p1, float[?] y) {{
            early = Greater(x0, w0) kept = NonZero(early)
            {layers}
            sum = Loop(turns, "", x70) <body = b (int64 turn, bool go, float[n, 8] before)
                => (bool again, float[n, 8] after) {{
                    again = Identity(go) after = Add(before, p0)
                }}>
            where = Transpose(kept) late = GatherND(sum, where) first = Gather(late, i)
            y = Add(late, first)
        }}""",
        w=(8, 8),
        w0=np.float32(0),
    )
    executable = compiled(source, options={"arena": arena})
    inputs = random_inputs(source, {"n": 5}) | {"i": np.array([0]), "turns": np.array(3)}
    expected = onnx_runtime(source).run(None, inputs)
    for actual, wanted in zip(executable.run(inputs).values(), expected, strict=True):
        assert_close(actual, wanted)
    with pytest.raises(ingot.InvalidArgument, match="Gather 'first': the index 99"):
        executable.run(inputs | {"i": np.array([99])})


def test_a_wrong_option_or_target_is_named():
    with pytest.raises(ingot.InvalidArgument, match="unknown option 'fuze'.*fuse"):
        compiled(layer(), options={"fuze": False})
    with pytest.raises(ingot.InvalidArgument, match="'fuse' must be true or false"):
        compiled(layer(), options={"fuse": "maybe"})
    with pytest.raises(ingot.InvalidArgument, match="unknown target 'x86-64-v5'.*x86-64-v3"):
        compiled(layer(), target="x86-64-v5")


def test_shape_arithmetic_leaves_no_kernel():
    source = model(
        """(float[a, b, 6] x) => (float[?] y) {
            shape = Shape<end = 2>(x)
            rows = ReduceProd(shape)
            target = Concat<axis = 0>(rows, rest)
            flat = Reshape(x, target)
            y = Relu(flat)
        }""",
        rest=[-1, 2],
    )
    executable = compiled(source)
    assert kernel_kinds(executable) == ["map"]
    check(executable.run, source, {"a": 2, "b": 5})


def test_what_depends_on_constants_is_folded_but_not_broadcast():
    source = model(
        """(float[300, 400] x) => (float[?] y) {
            t = Transpose(w) e = Exp(t) wide = Expand(e, shape) y = Add(x, wide)
        }""",
        w=(400, 1),
        shape=[300, 400],
    )
    executable = compiled(source)
    assert [kernel["sources"] for kernel in executable.report()["kernels"]] == [["Add 'y'"]]
    assert executable.report()["weight_bytes"] == 1600
    check(executable.run, source)


@pytest.mark.parametrize(
    ("deviation", "axis", "raised"),
    [("Sub(x, mean)", -1, True), ("Identity(x)", -1, True), ("Sub(x, mean)", 0, False)],
)
def test_a_normalisation_that_is_spelt_out_becomes_one_kernel(deviation, axis, raised):
    source = model(
        f"""(float[20, 20] x) => (float[?] y) {{
            mean = ReduceMean(x, axes)
            d = {deviation}
            square = Pow(d, two)
            variance = ReduceMean(square, axes)
            biased = Add(variance, epsilon)
            spread = Sqrt(biased)
            y = Div(d, spread)
        }}""",
        axes=[axis],
        two=np.float32(2),
        epsilon=np.float32(0.25),
    )
    executable = compiled(source)
    assert (kernel_kinds(executable) == ["normalize"]) == raised
    check(executable.run, source)


@pytest.mark.parametrize("network", [miniatures.resnet, miniatures.mobilenet])
def test_a_network_is_transposed_only_on_its_way_in(network):
    assert "map" not in kernel_kinds(compiled(network()))[1:]


def test_a_long_chain_reuses_two_slots():
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(9))
    source = model(f"(float[n, 8] x0) => (float[n, 8] x9) {{ {nodes} }}", w=(8, 8))
    report = compiled(source).report()
    assert report["memory"]["arena_bytes"] == "64*n"
    assert report["memory"]["allocated_at_run_time"] == []
    assert report["weight_bytes"] < 2 * 8 * 16 * 4


def test_only_what_follows_nonzero_is_allocated_at_run_time():
    source = model("""(float[n] x) => (float[?] y) {
        s = Softmax(x) kept = Greater(s, x) i = NonZero(kept) v = Gather(s, i) y = ReduceSum(v)
    }""")
    executable = compiled(source)
    report = executable.report()
    late = [report["kernels"][i]["kind"] for i in report["memory"]["allocated_at_run_time"]]
    assert late == ["compact"]
    check(executable.run, source, {"n": 1}, {"n": 300})


def test_sizes_that_overflow_are_an_error():
    source = model("(float[1] x, int64[3] shape) => (float[?] y) { y = Expand(x, shape) }")
    executable = compiled(source)
    x = np.ones(1, np.float32)
    with pytest.raises(ingot.Error, match="overflow|too large"):
        executable.run({"x": x, "shape": np.array([2**32, 2**32, 2])})
    assert executable.run({"x": x, "shape": np.array([1, 2, 3])})["y"].shape == (1, 2, 3)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    for name in "ab":
        compiled(miniatures.bert(), target=["x86-64", "x86-64-v4"]).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def dump(source, folder, *flags):
    (folder / "m.onnx").write_bytes(source.SerializeToString())
    call(INGOT, "compile", "m.onnx", "--dump-ir", "ir", *flags, cwd=folder)
    return {path.name[3:]: path.read_text() for path in sorted((folder / "ir").iterdir())}


def test_the_dump_shows_each_pass(tmp_path):
    files = dump(layer(), tmp_path, "--target", "x86-64")
    names = list(files)
    assert names[0] == "import.ir"
    assert names[-3:] == ["plan-memory.ir", "x86-64.ll", "x86-64.s"]
    assert "= erf " in files["import.ir"]
    assert files["form-kernels.ir"].count("= kernel") == 2
    assert files["fuse-epilogues.ir"].count("= kernel") == 1
