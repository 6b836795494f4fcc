"""Each fenced block of the manual is run, is quoted from the tree, or has a reason to be neither.

The examples name fixed ports, so *_examples.py run in a network of their own, with only loopback.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from manual import CHECKOUT, block, pages

from environments import pytest_in
from programs import call

HERE = Path(__file__).parent
TORCH_EXAMPLES = HERE / "torch_examples.py"
EXAMPLES = sorted(set(HERE.glob("*_examples.py")) - {Path(__file__), TORCH_EXAMPLES})
BLOCKS = [each for page in pages().values() for each in page.blocks]
QUOTATION = re.compile(r"// (src/\S+)\n(.*)", re.DOTALL)


def blocks_that_run():
    """Read from the source, since not every file can be imported here."""
    for path in [*EXAMPLES, TORCH_EXAMPLES]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "runs":
                page, *phrases = map(ast.literal_eval, node.args)
                yield from (block(page, words) for words in phrases)


def blocks_that_do_not():
    for group in tomllib.loads((HERE / "not_run.toml").read_text())["group"]:
        assert group["reason"]
        yield from (block(page, words) for page, words in group["blocks"])


def test_every_block_is_run_or_has_a_reason():
    run, excused = set(blocks_that_run()), set(blocks_that_do_not())
    assert [str(each) for each in run & excused] == []
    rest = [each for each in BLOCKS if each not in run | excused]
    unknown = [str(each) for each in rest if not QUOTATION.match(each.text)]
    assert unknown == [], "see 'Changing the manual' in CONTRIBUTING.md"


@pytest.mark.parametrize("quoted", [b for b in BLOCKS if QUOTATION.match(b.text)], ids=str)
def test_quoted_code_is_in_the_tree(quoted):
    path, code = QUOTATION.match(quoted.text).groups()
    assert " ".join(code.split()) in " ".join((CHECKOUT / path).read_text().split())


def test_the_extras_that_the_manual_names_exist():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    text = "".join(page.path.read_text() for page in pages().values())
    named = {name for names in re.findall(r"ingot-ml\[(.*?)]", text) for name in names.split(",")}
    assert named
    assert named <= set(project["optional-dependencies"])


def test_the_page_on_triton_lists_the_flags_without_effect():
    source = (CHECKOUT / "src/cli/serve/flag_declarations.cpp").read_text()
    table = re.search(r"kFlagsWithoutEffect\[] = {(.*?)}", source, re.DOTALL)[1]
    section = pages()["triton.md"].path.read_text().split("## Flags without effect\n\n")[1]
    assert re.findall(r"`(.*?)`", section.split("\n\n")[0]) == re.findall(r'"(.*?)"', table)


def call_in_own_network(command, env):
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    probe = subprocess.run([*unshare, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"cannot make a network namespace: {probe.stderr.strip()}")
    # An example of shared memory names its object, too.
    script = 'PATH=$PATH:/usr/sbin ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
    env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    call(*unshare, "sh", "-c", script, "sh", *command, env=env, cwd=CHECKOUT)


@pytest.mark.parametrize("marks", ["not full", pytest.param("full", marks=pytest.mark.full)])
def test_the_examples_run(marks, tmp_path):
    flags = ["-q", "--full", "-m", marks, "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    call_in_own_network([sys.executable, "-m", "pytest", *flags, *EXAMPLES], env)


@pytest.mark.full
def test_the_examples_that_need_pytorch_run(tmp_path):
    call_in_own_network(*pytest_in("torch", TORCH_EXAMPLES, tmp_path))
