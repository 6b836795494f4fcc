"""Runs tests/random_graphs briefly, and shows that it notices what it is there to notice."""

import os
import re
import sys

from programs import CHECKOUT, call


def python(*arguments):
    """In a fresh process, since it forks."""
    return call(
        sys.executable, *arguments, env=os.environ | {"PYTHONPATH": str(CHECKOUT / "tests")}
    )


def test_random_graphs_agree_with_onnx_runtime(tmp_path):
    summary = python("-m", "random_graphs", "--seeds", "0:60", "--out", tmp_path).stdout
    counts = re.search(r"(\d+) graphs of (\d+) nodes, (\d+) batchable, 0 failed", summary)
    graphs, nodes, batchable = map(int, counts.groups())
    assert graphs > 55
    assert nodes > 10 * graphs
    assert batchable > graphs / 20


CHAIN = """
import numpy as np
from random_graphs import guarded, graph, shrink, trial

g = graph.Graph(0)
x = g.input(np.dtype(np.float32), ["a", 5])
for operator in ("Abs", "Floor", "Neg", "Ceil"):
    x = g.add(operator, x)
    g.visible.append(x)
"""


def test_a_wrong_value_is_found_and_cut_down():
    script = """
# The expected values are still those of Neg and what follows it.
g.nodes[2].op_type = "Sign"
trial.run_reference = lambda model, inputs: None
case, settings = g.case(), trial.Settings.of(0)
case, outcome = shrink.shrink(case, settings, trial.attempt(case, settings))
print(outcome.kind, *(node.op_type for node in case.model().graph.node))
"""
    assert python("-c", CHAIN + script).stdout == "value Sign\n"


def test_reading_one_element_outside_an_input_is_reported_as_a_crash():
    script = """
place = guarded.GuardedExecutable.place
for side, shift in [("after", 0), ("after", 4), ("before", 0), ("before", -4)]:
    def shifted(self, value):
        array, address = place(self, value)
        return array, address + shift
    guarded.GuardedExecutable.place = shifted
    print(trial.attempt(g.case(), trial.Settings("host", {}, side)).detail)
"""
    assert python("-c", CHAIN + script).stdout.splitlines() == ["", "killed by SIGSEGV"] * 2
