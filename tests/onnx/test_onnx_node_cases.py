"""The node cases of the `onnx` package, through `ingot.onnx_backend` and at ONNX's tolerances."""

from pathlib import Path

import pytest
import tomllib
from conformance import check, is_ordinary, node_cases

import ingot
from programs import CHECKOUT, PACKAGE, call

SHARDS = 12
GROUPS = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text())["group"]
EXPECTED_FAILURES = {name: group for group in GROUPS for name in group["cases"]}
# Lower this when the list shrinks. Never raise it.
MOST_EXPECTED_FAILURES = 19


def check_outcome(case):
    failure = EXPECTED_FAILURES.get(case.name)
    if failure is not None and "refusal" in failure:
        with pytest.raises(ingot.Error, match=failure["refusal"]) as error:
            check(case)
        assert error.value.code == "unsupported"
    elif failure is not None and "by_chance" in failure:
        check(case, atol=1)
    elif failure is not None:
        with pytest.raises(AssertionError):
            check(case)
        check(case, atol=failure["atol"])
    elif is_ordinary(case):
        check(case)
    else:
        # A model may hold such types but rarely take or return them. Right or refused, then.
        try:
            check(case)
        except ingot.Error as error:
            assert error.code == "unsupported", error


def check_all(cases, subtests):
    assert cases
    for case in cases:
        with subtests.test(case.name):
            check_outcome(case)


def a_case_of_each_operator():
    by_operator = {}
    for case in filter(is_ordinary, node_cases()):
        if len(case.model.graph.node) == 1:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return [group[len(group) // 2] for group in by_operator.values()]


def test_a_case_of_each_operator(subtests):
    check_all(a_case_of_each_operator(), subtests)


@pytest.mark.full
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case(shard, subtests):
    check_all(node_cases()[shard::SHARDS], subtests)


def test_the_expected_failures_are_few():
    ordinary = {case.name for case in node_cases() if is_ordinary(case)}
    assert set(EXPECTED_FAILURES) <= ordinary
    assert all(group["reason"] for group in GROUPS)
    assert len(EXPECTED_FAILURES) <= MOST_EXPECTED_FAILURES <= 0.01 * len(ordinary)


def test_the_page_of_operators_is_the_registrys():
    generated = call(PACKAGE / "bin" / "ingot-compile", "--operators").stdout
    assert (CHECKOUT / "docs" / "operators.md").read_text() == generated
