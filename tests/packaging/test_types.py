"""The package as type checkers and pip see it."""

import ast
import importlib
import re
import sys
from importlib import metadata

import pytest
import tomllib

from programs import CHECKOUT, PACKAGE, call

PROGRAM = """
import ingot
import numpy as np

exe = ingot.compile("model.onnx")
reveal_type(exe.run({"x": np.zeros(3)}, output_device="cpu")["y"].shape)
reveal_type(exe.inputs[0].optional)
ingot.compile("model.onnx", thread=2)
"""


def members(statements):
    """Each function and attribute, and each parameter that a caller may name."""
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            yield node.name
            named = {each.arg for each in node.args.args + node.args.kwonlyargs} - {"self"}
            yield from (f"{node.name}({name})" for name in named)
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            yield (node.target if isinstance(node, ast.AnnAssign) else node.targets[0]).id


def declarations(stub):
    statements = ast.parse(stub).body
    classes = {node.name: node for node in statements if isinstance(node, ast.ClassDef)}
    found = set(members(statements))
    for name, node in classes.items():
        if "type_check_only" not in map(ast.unparse, node.decorator_list):
            bases = filter(None, (classes.get(ast.unparse(base)) for base in node.bases))
            found |= {f"{name}.{each}" for owner in (node, *bases) for each in members(owner.body)}
    return found


def bound_members(scope):
    for name, value in vars(scope).items():
        signatures = getattr(value, "__nb_signature__", ())
        if signatures or not (name.startswith("_") or isinstance(value, type)):
            yield name
        for signature, *_ in signatures:
            named = re.findall(r"[( ](\w+): ", signature.rpartition(", /")[2])
            yield from (f"{name}({each})" for each in named)


@pytest.mark.parametrize(
    "name", sorted(file.name.partition(".")[0] for file in PACKAGE.glob("*.so"))
)
def test_the_stub_declares_what_the_module_has(name):
    module = importlib.import_module(f"ingot.{name}")
    bound = set(bound_members(module))
    for title, value in vars(module).items():
        if isinstance(value, type):
            bound |= {f"{title}.{each}" for each in bound_members(value)}
    declared = declarations((PACKAGE / f"{name}.pyi").read_text())
    needs_no_stub = re.compile(r"__(bool|deepcopy|reduce|repr|str|version)__")
    assert {each for each in declared ^ bound if not needs_no_stub.search(each)} == set()


@pytest.mark.full
def test_a_users_program_is_checked_against_the_types(tmp_path):
    output = call(
        sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM, cwd=tmp_path, status=1
    ).stdout
    shape, optional = re.findall(r'Revealed type is "(.*)"', output)
    assert shape.startswith("tuple[") and optional.endswith("bool")
    assert 'Unexpected keyword argument "thread"' in output


def test_pip_finds_the_extras_of_a_checkout():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = metadata.metadata("ingot-ml").get_all("Provides-Extra")
    assert sorted(extras) == sorted(project["optional-dependencies"])
