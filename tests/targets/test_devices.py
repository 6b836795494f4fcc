"""The cross-built runtime, and code for named devices on QEMU's models of their processors."""

import platform
import re
from functools import partial

import numpy as np
import onnx
import pytest

import ingot
from models import miniatures, reference
from programs import INGOT, INGOT_RUN, call, parse_model
from runners import EMULATORS, cross_build, emulated_command, run_by_command, runner_for

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64")


def command_for(toolchain, cpu):
    if toolchain is None:
        return ["qemu-x86_64", "-cpu", cpu, INGOT_RUN]
    return emulated_command(toolchain, cpu)


@pytest.mark.parametrize("toolchain", EMULATORS)
@pytest.mark.parametrize("file", ["bin/ingot-run", "lib/libingot_runtime.so"])
def test_the_runtime_is_small_and_needs_only_libc(toolchain, file, tmp_path):
    built = cross_build(toolchain) / file
    call("llvm-strip-19", built, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 300_000
    described = call("llvm-readelf-19", "--dynamic", "--arch-specific", built).stdout
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", described)
    assert "libc" in needed
    assert [name for name in needed if not re.fullmatch("libc|libm|ld-linux.*", name)] == []
    assert ("AAPCS VFP" in described) == (toolchain == "linux-armv7-hard")


@pytest.mark.parametrize(
    ("target", "toolchain", "cpu"),
    [
        ("deeplens", None, "Denverton"),
        ("ml_t2", None, "IvyBridge"),
        ("ml_c4", None, "Haswell"),
        ("android-x86-64", None, "Nehalem"),
        # Tuning for a CPU must not bring in instructions that the runtime does not check for.
        ("ml_c7i,mattr=-avx", None, "Nehalem"),
        ("ml_c8g", "linux-arm64", "cortex-a53"),
        ("ml_c6g", "linux-arm64", "neoverse-n1"),
        ("rasp5_64", "linux-arm64", "cortex-a76"),
        ("android-arm64", "linux-arm64", "cortex-a72"),
        ("rasp3b", "linux-armv7-hard", "cortex-a7"),
        ("sitara_am57x", "linux-armv7-hard", "cortex-a15"),
        ("android-armv7", "linux-armv7-soft", "cortex-a8"),
    ],
)
def test_a_device_runs_what_was_compiled_for_it_with_no_tools(target, toolchain, cpu, tmp_path):
    onnx.save(miniatures.mobilenet(), tmp_path / "m.onnx")
    call(INGOT, "compile", "m.onnx", "--target", target, "--no-cache", cwd=tmp_path, env={})
    inputs = {"pixel_values": np.random.default_rng(0).random((1, 3, 45, 45), np.float32)}
    reference.assert_matches(
        run_by_command(command_for(toolchain, cpu), tmp_path / "m.ingot", inputs),
        reference.run(reference.session(tmp_path / "m.onnx", 1), inputs),
    )


@pytest.mark.parametrize(
    ("target", "toolchain", "cpu", "lacks", "cure"),
    [
        ("ml_c5", None, "Haswell", "avx512f", "x86-64-v3"),
        ("rasp3b", None, "Haswell", "the armv7 architecture", "x86-64-v3"),
        ("ml_c4", "linux-arm64", None, "the x86-64 architecture", "linux-arm64"),
        ("rasp3b", "linux-arm64", None, "the armv7 architecture", "linux-arm64"),
        ("rasp4b_64", "linux-armv7-hard", None, "the arm64 architecture", "linux-armv7-hard"),
        ("ml_c4", "linux-armv7-soft", None, "the x86-64 architecture", "linux-armv7-soft"),
    ],
)
def test_another_cpu_refuses_by_name(target, toolchain, cpu, lacks, cure, tmp_path):
    ingot.compile(miniatures.mlp(), target=target).save(tmp_path / "m.ingot")
    message = call(*command_for(toolchain, cpu), tmp_path / "m.ingot", status=1).stderr
    assert f"its code for {target} needs {lacks}" in message
    assert f"--target {cure}." in message


def test_an_armv7_without_neon_is_told_that_no_target_suits_it(tmp_path):
    ingot.compile(miniatures.mlp(), target="rasp3b").save(tmp_path / "m.ingot")
    command = emulated_command("linux-armv7-hard", "cortex-r5f")
    message = call(*command, tmp_path / "m.ingot", status=1).stderr
    assert "its code for rasp3b needs neon" in message
    assert "--target" not in message


def test_one_file_serves_a_mixed_fleet(tmp_path):
    source = miniatures.mlp()
    onnx.save(source, tmp_path / "m.onnx")
    ingot.compile(source, target=["ml_c5", "deeplens", "ml_c7g", "rasp3b"]).save(tmp_path / "f")
    inputs = {"features": np.random.default_rng(0).random((3, 64), np.float32)}
    expected = reference.run(reference.session(tmp_path / "m.onnx", 1), inputs)
    reference.assert_matches(ingot.load(tmp_path / "f").run(inputs), expected)
    for command in [command_for(None, "Denverton"), *map(emulated_command, EMULATORS)]:
        reference.assert_matches(run_by_command(command, tmp_path / "f", inputs), expected)


@pytest.fixture
def on_armv7(tmp_path_factory):
    return partial(runner_for, target="linux-armv7-hard", tmp_path_factory=tmp_path_factory)


def integers(dtype):
    """Of every size, and beside each power of two and each tie of a float's rounding."""
    limits = np.iinfo(dtype)
    random = np.random.default_rng(0)
    values = [int(x) >> int(x % 64) for x in random.integers(2**64, size=600, dtype=np.uint64)]
    ties = [2**n + (2**n >> digits) for n in range(65) for digits in (24, 53, 99)]
    values += [tie + step for tie in ties for step in (-1, 0, 1)]
    values += [-value for value in values]
    return np.array([value for value in values if limits.min <= value <= limits.max], dtype)


@pytest.mark.parametrize("name", ["int32", "uint32", "int64", "uint64"])
def test_armv7_divides_integers_exactly(name, on_armv7):
    run = on_armv7(
        parse_model(f"""({name}[n] a, {name}[n] b) => ({name}[n] q, {name}[n] r) {{
            q = Div(a, b)
            r = Mod(a, b)
        }}""")
    )
    values = integers(name)
    a, b = np.random.default_rng(1).choice(values[(values != 0) & (values != -1)], (2, 20_000))
    found = run({"a": a, "b": b})
    np.testing.assert_array_equal(found["q"], (a - np.fmod(a, b)) // b)
    np.testing.assert_array_equal(found["r"], a % b)


@pytest.mark.parametrize(("name", "code"), [("int64", 7), ("uint64", 13)])
def test_armv7_converts_64_bit_integers_exactly(name, code, on_armv7):
    run = on_armv7(
        parse_model(f"""({name}[n] i, float[m] f, double[m] d)
            => (float[n] to_f, double[n] to_d, {name}[m] from_f, {name}[m] from_d) {{
            to_f = Cast<to = 1>(i)
            to_d = Cast<to = 11>(i)
            from_f = Cast<to = {code}>(f)
            from_d = Cast<to = {code}>(d)
        }}""")
    )
    i = integers(name)
    d = i * 0.9
    f = d.astype(np.float32)
    found = run({"i": i, "f": f, "d": d})
    np.testing.assert_array_equal(found["to_f"], i.astype(np.float32))
    np.testing.assert_array_equal(found["to_d"], i.astype(np.float64))
    np.testing.assert_array_equal(found["from_f"], f.astype(name))
    np.testing.assert_array_equal(found["from_d"], d.astype(name))


@pytest.mark.parametrize(
    "nodes", ["y = Relu(wide)", "sums = CumSum(wide, axis) y = ReduceMax(sums)"]
)
def test_a_tensor_beyond_32_bits_of_address_is_an_error(nodes, on_armv7):
    run = on_armv7(
        parse_model(f"""(float[1] x, int64[2] shape) => (float[?, ?] y) <int64 axis = {{0}}> {{
            wide = Expand(x, shape)
            {nodes}
        }}""")
    )
    # 2^32 + 2^17 bytes, which would fit if the size wrapped.
    with pytest.raises(AssertionError, match="too large to address"):
        run({"x": np.ones(1, np.float32), "shape": np.array([2**15, 2**15 + 1])})
