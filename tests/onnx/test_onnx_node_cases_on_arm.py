"""The node cases of the `onnx` package, compiled for ARM and run by ingot-run under QEMU."""

import platform
import shutil
from types import SimpleNamespace

import pytest
from conformance import check, is_ordinary, node_cases
from test_onnx_node_cases import EXPECTED_FAILURES, a_case_of_each_operator

from ingot.onnx_backend import PreparedModel
from runners import EMULATORS, emulated_command, run_by_command

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64"),
    pytest.mark.parametrize("target", EMULATORS),
]


class EmulatedModel(PreparedModel):
    def __init__(self, model, target, folder):
        self.command = emulated_command(target)
        self.folder = folder
        super().__init__(model, {"target": target, "cache": False})

    def _executable(self, arrays):
        executable = super()._executable(arrays)

        def run(inputs):
            shutil.rmtree(self.folder / "out", ignore_errors=True)
            executable.save(self.folder / "m.ingot")
            outputs = run_by_command(self.command, self.folder / "m.ingot", inputs)
            # An .npy file does not say that its two bytes are a bfloat16.
            return {each.name: outputs[each.name].view(each.dtype) for each in executable.outputs}

        return SimpleNamespace(run=run)


def check_all(cases, target, folder, subtests):
    cases = [case for case in cases if is_ordinary(case) and case.name not in EXPECTED_FAILURES]
    assert cases
    for case in cases:
        with subtests.test(case.name):
            check(case, lambda model: EmulatedModel(model, target, folder).run)


@pytest.mark.full
def test_a_case_of_each_operator(target, tmp_path, subtests):
    check_all(a_case_of_each_operator(), target, tmp_path, subtests)


@pytest.mark.emulated
def test_every_case(target, tmp_path, subtests):
    check_all(node_cases(), target, tmp_path, subtests)
