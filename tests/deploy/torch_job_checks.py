"""Jobs for PyTorch's models. test_job_frameworks.py runs this in PyTorch's environment."""

import numpy as np
import pytest
import torch
from job_models import archive_of, compiled, entry, shapes_of
from torch import nn

# PyTorch 2.16 no longer offers this in torch.jit, but Neo's users have its files.
from torch.jit._trace import trace

import ingot

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 4)

    def forward(self, ids, weights):
        return (self.words(ids) * weights[..., None]).sum(1)


def test_a_trace_takes_its_input_under_the_name_in_input_shape(tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)).eval()
    images = torch.randn(3, 3, 8, 8)
    trace(network, images[:1]).save(tmp_path / "model.pth")
    archive = tmp_path / "model.tar.gz"
    packed = entry("model.pth", (tmp_path / "model.pth").read_bytes())
    archive.write_bytes(archive_of(packed, entry("code/inference.py", b"raise SystemExit")))

    executable = compiled(archive, "PyTorch", "{'input0': [-1, 3, 8, 8]}")
    assert shapes_of(executable) == {"input0": ("batch", 3, 8, 8)}
    result = executable.run({"input0": images.numpy()})["output"]
    np.testing.assert_allclose(result, network(images).detach(), atol=1e-5)


def test_a_list_of_shapes_and_dtypes(tmp_path):
    scorer, ids, weights = Scorer(), torch.randint(20, (1, 6)), torch.rand(1, 6)
    trace(scorer, (ids, weights)).save(tmp_path / "model.pt")
    options = {"dtype": {"ids": "long"}}
    executable = compiled(tmp_path / "model.pt", "pytorch", [[1, 6]] * 2, compiler_options=options)
    assert shapes_of(executable) == {"ids": (1, 6), "weights": (1, 6)}
    result = executable.run({"ids": ids.numpy(), "weights": weights.numpy()})["output"]
    np.testing.assert_allclose(result, scorer(ids, weights).detach(), atol=1e-5)


def test_a_missing_dtype_gets_a_cure_that_a_job_has(tmp_path):
    trace(Scorer(), (torch.randint(20, (1, 6)), torch.rand(1, 6))).save(tmp_path / "model.pt")
    with pytest.raises(ingot.InvalidArgument, match="'ids' as float32.*compiler_options={'dtype'"):
        compiled(tmp_path / "model.pt", "pytorch", [[1, 6]] * 2)


class Second(nn.Module):
    def forward(self, unused, x):
        return x * 2


def test_an_unused_input_keeps_its_place_in_a_list_of_shapes(tmp_path, caplog):
    trace(Second(), (torch.rand(1, 2), torch.rand(5, 4))).save(tmp_path / "model.pt")
    executable = compiled(tmp_path / "model.pt", "pytorch", [[-1, 2], [5, 4]])
    assert shapes_of(executable) == {"x": (5, 4)}
    assert "never uses its input 'unused'" in caplog.text
