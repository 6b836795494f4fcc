"""A repository's model.pt, served on PyTorch."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import environments
import serving
from programs import INGOT, call
from triton_clients import Protocol, write_model

SAVE = """
import sys
from typing import Dict, List, Tuple
import torch

class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout()

    def forward(self, a, b):
        return self.dropout(a - b), a / b

class Keyed(torch.nn.Module):
    def forward(self, inputs: Dict[str, torch.Tensor]):
        return {"difference": inputs["a"] - inputs["b"], "quotient": inputs["a"] / inputs["b"]}

class Text(torch.nn.Module):
    def forward(self, words: List[str]) -> Tuple[List[str], torch.Tensor]:
        return [word + "!" for word in words], torch.ones(len(words), 1)

for module in (Pair, Keyed, Text):
    torch.jit._script.script(module()).save(f"{module.__name__}.pt")
torch.save({"weight": torch.ones(1)}, "Pickle.pt")
"""


def config(inputs, outputs, data_type="TYPE_FP32"):
    return "max_batch_size: 4\n" + "\n".join(
        f'{role} {{ name: "{name}" data_type: {data_type} dims: 1 }}'
        for role, names in [("input", inputs), ("output", outputs)]
        for name in names
    )


# The file, the inputs and the outputs as they are listed, and the names of a, b, a - b and a / b.
NAMINGS = {
    "by_name": ("Pair", ["b", "a"], ["first", "second"], ["a", "b", "first", "second"]),
    "by_index": ("Pair", ["x__1", "y__0"], ["p__1", "q__0"], ["y__0", "x__1", "q__0", "p__1"]),
    "by_order": ("Pair", ["x__1", "y"], ["p__1", "q"], ["x__1", "y", "p__1", "q"]),
    "by_key": (
        "Keyed",
        ["b", "a"],
        ["quotient", "difference"],
        ["a", "b", "difference", "quotient"],
    ),
}
OTHERS = {
    "text": ("Text", config(["words"], ["loud", "ones"], "TYPE_STRING")),
    "pickle": ("Pickle", config(["a"], ["y"])),
    "too_few": ("Pair", config(["a"], ["y"])),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    python = environments.python_of("torch")
    files = tmp_path_factory.mktemp("torchscript")
    (files / "save.py").write_text(SAVE)
    call(python, "save.py", cwd=files)
    environment = f'value {{ string_value: "{python.parents[1]}" }}'
    shared = f"""
        platform: "pytorch_libtorch"
        parameters {{ key: "EXECUTION_ENV_PATH" {environment} }}"""
    named = {name: (file, config(ins, outs)) for name, (file, ins, outs, _) in NAMINGS.items()}
    for name, (file, tensors) in (named | OTHERS).items():
        folder = write_model(files / "models", name, tensors + shared)
        (folder / "1/model.pt").symlink_to(files / f"{file}.pt")
    with serving.serve(files / "models", "--model-control-mode=explicit") as running:
        yield running


@pytest.fixture
def protocol():
    """Only one, as each load imports PyTorch."""
    return Protocol("http")


@pytest.mark.full
@pytest.mark.parametrize("name", NAMINGS)
def test_tensors_are_named_as_under_triton(client, protocol, name):
    a, b, difference, quotient = NAMINGS[name][3]
    client.load_model(name)
    feed = {a: np.float32([[6], [1]]), b: np.float32([[2], [4]])}
    result = client.infer(name, protocol.inputs(**feed))
    assert result.as_numpy(difference).tolist() == [[4], [-3]]
    assert result.as_numpy(quotient).tolist() == [[3], [0.25]]
    assert client.get_model_metadata(name)["platform"] == "pytorch_fallback"
    assert (
        "PyTorch" in client.get_model_config(name)["parameters"]["ingot.fallback"]["string_value"]
    )
    client.unload_model(name)


@pytest.mark.full
def test_strings_are_lists_and_datatypes_are_checked(client, protocol):
    client.load_model("text")
    inputs = protocol.inputs(words=np.array([["é".encode()], [b""]], object))
    result = client.infer("text", inputs, outputs=[protocol.module.InferRequestedOutput("loud")])
    assert result.as_numpy("loud").tolist() == [["é!".encode()], [b"!"]]
    with pytest.raises(InferenceServerException, match="'ones' is FP32, but the configuration"):
        client.infer("text", inputs)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "message"),
    [("pickle", "Write it with torch.jit.save"), ("too_few", r"input for 'b' in forward\(a, b\)")],
)
def test_a_file_that_does_not_fit_fails_the_load(client, name, message):
    with pytest.raises(InferenceServerException, match=message):
        client.load_model(name)


@pytest.mark.parametrize(
    ("tensors", "flags", "message"),
    [
        (config(["a"], ["y"]), [], "-m pip install torch"),
        (config(["a"], ["y"]), ["--allow-fallback=false"], "forbids running it on PyTorch"),
        (None, [], "a TorchScript file does not tell it"),
    ],
    ids=["no_package", "forbidden", "no_config"],
)
def test_refusals_that_need_no_pytorch(tmp_path, tensors, flags, message):
    (write_model(tmp_path, "model", tensors) / "1/model.pt").touch()
    assert message in call(INGOT, "serve", tmp_path, "--dry-run", *flags, status=1).stdout
