import re

import ml_dtypes
import numpy as np
import pytest

import ingot
from programs import CHECKOUT, INGOT_RUN, PACKAGE, call, parse_model

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
NEGATE = "(float[a, b, c] x) => (float[a, b, c] y) { y = Neg(x) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ingot.compile(parse_model(NEGATE)).save("m.ingot")
    np.save("x.npy", X)
    return tmp_path


def run(*arguments, status=0):
    return call(INGOT_RUN, "m.ingot", "--input", "x=x.npy", *arguments, status=status)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(">f4").T, X[:, :0]]
)
def test_every_kind_of_npy_file_reads_alike(folder, array, version):
    with (folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    run("-o", "a/b")
    np.testing.assert_array_equal(np.load("a/b/y.npy"), -array.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("name", "values", "shown"),
    [
        ("bool", np.array([True, False]), "1 0"),
        ("int8", np.int8([-128, 7]), "-128 7"),
        ("uint64", np.uint64([2**64 - 1, 0]), "18446744073709551615 0"),
        ("float16", np.float16([-1.5, np.inf]), "-1.5 inf"),
        ("bfloat16", np.array([-1.5, 256], ml_dtypes.bfloat16), "-1.5 256"),
    ],
)
def test_other_dtypes_survive(name, values, shown):
    model = parse_model(f"({name}[2] x) => ({name}[2] y) {{ y = Identity(x) }}")
    ingot.compile(model).save("m.ingot")
    np.save("x.npy", values)
    assert run("-o", ".", "--expect", "y=x.npy").stdout == f"y: {name}[2] = {shown}\n"
    assert np.load("y.npy").tobytes() == values.tobytes()


def test_bad_npy_files_are_named(folder):
    good = (folder / "x.npy").read_bytes()
    for contents, message in [
        (good[:-1], "truncated"),
        (good[:20], "truncated"),
        (good.replace(b"(2, 3, 4), }" + b" " * 9, b"(2, 3, 9999999999), }"), "truncated"),
        (good + b"\0", "more data"),
        (good.replace(b"shape", b"shope"), "header is damaged"),
        (good.replace(b"<f4", b"<U1"), "got dtype '<U1'"),
        (b"1,2,3\n", "not an .npy file"),
    ]:
        (folder / "x.npy").write_bytes(contents)
        assert message in run(status=1).stderr


def test_output_names_stay_inside_the_folder_and_apart(folder):
    names = ["../up", "a/b", "a%2Fb", "a_b", "..", "/root"]
    outputs = ", ".join(f'float[a, b, c] "{name}"' for name in names)
    sources = ["x", *names]
    body = "\n".join(f'"{name}" = Add(x, "{sources[i]}")' for i, name in enumerate(names))
    ingot.compile(parse_model(f"(float[a, b, c] x) => ({outputs}) {{ {body} }}")).save("m.ingot")
    run("-o", "out")
    assert {path.name for path in folder.iterdir()} == {"m.ingot", "x.npy", "out"}
    for i, stem in enumerate(["..%2Fup", "a%2Fb", "a%252Fb", "a_b", "..", "%2Froot"]):
        np.testing.assert_array_equal(np.load(f"out/{stem}.npy"), (i + 2) * X)


def test_expect_and_repeat():
    np.save("y.npy", -X + np.float32(1e-3))
    assert "median of 3 runs" in run("--expect", "y=y.npy", "--repeat", "3").stdout
    for wrong, message in [
        (-X + np.float32(3e-3), "element 0: expected 0.003"),
        (np.where(X == 5, np.nan, -X), "element 5: expected nan, got -5"),
        (-X[:1], "expected float32[1, 3, 4], got float32[2, 3, 4]"),
    ]:
        np.save("y.npy", wrong)
        assert message in run("--expect", "y=y.npy", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("z=x.npy", 1, "unknown input 'z': expected 'x'"),
        ("--input x=x.npy", 1, "given twice"),
        ("--expect z=x.npy", 1, "unknown output 'z'"),
        ("--repeat 0", 2, "positive number"),
        ("--frobnicate", 2, "frobnicate"),
        ("other.ingot", 2, "unexpected argument"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    assert message in run(*arguments.split(), status=status).stderr


def test_the_runtime_needs_only_libc():
    for binary in [INGOT_RUN, PACKAGE / "lib/libingot_runtime.so"]:
        needed = re.findall(r"NEEDED.*\[(lib[^.]*)", call("readelf", "--dynamic", binary).stdout)
        assert set(needed) == {"libc", "libm"}


def test_the_manuals_c_program_runs(folder):
    page = (CHECKOUT / "docs/runtime.md").read_text()
    (folder / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{CHECKOUT}/include"]
    library = [f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lingot_runtime"]
    call("cc", *flags, "main.c", *library, "-o", "main")
    assert "expected rank 3" in call("./main", "m.ingot", status=1).stderr
    ingot.compile(parse_model("(float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }")).save("m.ingot")
    assert call("./main", "m.ingot").stdout == "y[0] = -1\n"
