"""PyTorch's models. test_frameworks.py runs this in PyTorch's environment."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

# PyTorch 2.16 no longer offers these in torch.jit, but older releases' files are about.
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

import ingot
from ingot._convert import onnx_model
from programs import INGOT, call

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids, unused=None, *, mask, scale=1.0):
        hidden = self.layer(self.words(ids), src_key_padding_mask=mask == 0)
        return {"hidden": hidden * scale, "pooled": (hidden.mean(1), None)}


class Branching(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x * 2
        return x - 1


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def small():
    return nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.Tanh())


def shapes_of(exe):
    return {spec.name: spec.shape for spec in exe.inputs}


def assert_matches(exe, model, *shape):
    x = torch.randn(shape)
    [actual] = exe.run({exe.inputs[0].name: x.numpy()}).values()
    np.testing.assert_allclose(actual, model(x).detach(), rtol=1e-4, atol=1e-5)


def test_a_module_in_training_with_a_batch_of_one():
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Dropout(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(4, 2)),
    )
    model[4].eval()
    exe = ingot.compile(model, example_inputs=(torch.zeros(1, 3, 16, 16),))
    assert [layer.training for layer in model.modules()] == [True] * 5 + [False, True]
    assert model[1].num_batches_tracked == 0
    assert shapes_of(exe) == {"input": ("batch", 3, "input_2", "input_3")}
    assert [spec.name for spec in exe.outputs] == ["output"]
    assert_matches(exe, model.eval(), 5, 3, 11, 20)


def test_keywords_constants_and_nested_results():
    model = Encoder().eval()
    example = {"mask": torch.ones(1, 6, dtype=torch.int64), "ids": np.ones((1, 6), int), "scale": 2}
    exe = ingot.compile(model, example_inputs=example)
    assert shapes_of(exe) == {"ids": ("batch", "ids_1"), "mask": ("batch", "ids_1")}
    ids, mask = torch.randint(20, (3, 9)), (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
    actual = exe.run({"ids": ids.numpy(), "mask": mask.numpy()})
    expected = model(ids, mask=mask, scale=2)
    assert list(actual) == ["hidden", "pooled_0"]
    np.testing.assert_allclose(actual["hidden"], expected["hidden"].detach(), atol=1e-4)


def test_sizes_that_the_caller_gives_and_the_cache():
    model, x = small(), torch.ones(1, 5, 4)
    exe = ingot.compile(model, example_inputs=x, dims={"batch": 3})
    assert shapes_of(exe) == {"input": (3, "input_1", 4)}
    assert not exe.from_cache
    assert ingot.compile(model, example_inputs=x, shapes={"input": (3, -1, 4)}).from_cache
    with pytest.raises(ingot.InvalidArgument, match="takes only input_2=4.*instead of -1"):
        ingot.compile(model, example_inputs=x, shapes={"input": (-1, -1, -1)})
    with pytest.raises(ingot.InvalidArgument, match="no free dimension 'n'. It has 'batch'"):
        ingot.compile(model, example_inputs=x, dims={"n": 1})
    with pytest.raises(ingot.InvalidArgument, match="what its input 'input' is.*example_inputs"):
        ingot.compile(model)
    with pytest.raises(ingot.InvalidArgument, match="PyTorch cannot run the model on the example"):
        ingot.compile(model, example_inputs=torch.ones(1, 5))
    assert model.training


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: x * 2 if len(x) == 1 else x, 1),
        (lambda x: x * 2 if x.shape[0] > 100 else x, 101),
        (lambda x: torch.stack([x[i] * i for i in range(len(x))]), 3),
    ],
    ids=["equal", "larger", "loop"],
)
def test_a_batch_size_that_is_baked_in_is_an_error(function, size):
    message = f"baked in a size of 'batch'.*at batch={size} .*--dim batch=2"
    with pytest.raises(ingot.Error, match=message):
        ingot.compile(Calls(function), example_inputs=torch.zeros(2, 3))


def test_the_cure_for_a_baked_batch_size():
    model = Calls(lambda x: x * 2 if len(x) == 1 else x)
    exe = ingot.compile(model, example_inputs=torch.zeros(1, 3), dims={"batch": 1})
    assert_matches(exe, model, 1, 3)


def test_another_size_that_is_baked_in_is_fixed(caplog):
    model = Calls(lambda x: x + 1 if x.shape[1] % 7 else x)
    exe = ingot.compile(model, example_inputs=torch.zeros(2, 4))
    assert shapes_of(exe) == {"x": ("batch", 4)}
    assert "fixing x_1=4" in caplog.text


def test_a_model_of_one_batch_size(caplog):
    exe = ingot.compile(Calls(lambda x: x.view(1, 4) * 2), example_inputs=torch.zeros(1, 4))
    assert shapes_of(exe) == {"x": (1, 4)}
    assert "takes only batch=1 (RuntimeError" in caplog.text


def test_dimensions_that_vary_together():
    class Cached(nn.Module):
        def forward(self, new, past, mask):
            return torch.cat([past, new], 1) * mask

    exe = ingot.compile(Cached(), example_inputs=[torch.ones(1, size) for size in (2, 3, 5)])
    sizes = {"new": 1, "past": 6, "mask": 7}
    results = exe.run({name: np.full((2, size), size, np.float32) for name, size in sizes.items()})
    assert results["output"].tolist() == [[42] * 6 + [7]] * 2


def test_a_branch_on_values_needs_torchscript():
    with pytest.raises(ingot.Error, match="depends on a tensor's values.*torch.cond"):
        ingot.compile(Branching(), example_inputs=torch.ones(2), dims={"batch": 2})
    exe = ingot.compile(script(Branching()), example_inputs=torch.ones(2))
    assert exe.run({"x": np.float32([1, 2, 3])})["output"].tolist() == [2, 4, 6]
    assert exe.run({"x": np.float32([-1])})["output"].tolist() == [-2]


def test_a_random_model_cannot_be_verified():
    traced = trace(small(), torch.ones(9, 4), check_trace=False)
    with pytest.raises(ingot.Error, match="different results when the model is run twice"):
        ingot.compile(traced, example_inputs=torch.ones(9, 4))


def test_weights_beyond_protobufs_limit_go_to_external_data(monkeypatch):
    monkeypatch.setattr(onnx_model, "LARGEST_WEIGHTS", 1000)
    model = script(nn.Linear(40, 30))
    converted = ingot.convert(model, shapes={"input": (-1, 40)})
    onnx.checker.check_model(converted)
    assert_matches(ingot.compile(converted), model, 3, 40)
    assert ingot.compile(model, shapes={"input": (-1, 40)}).from_cache


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    model, path = small().eval(), tmp_path_factory.mktemp("program") / "model.pt2"
    free = ({0: torch.export.Dim("n")},)
    torch.export.save(torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=free), path)
    return model, path


def test_an_exported_program_through_the_command(program, tmp_path):
    model, path = program
    misnamed = tmp_path / "Model.PT"
    misnamed.write_bytes(path.read_bytes())
    exe = ingot.compile(misnamed)
    assert shapes_of(exe) == {"input": ("batch", 4)}
    assert_matches(exe, model, 7, 4)
    result = call(INGOT, "compile", misnamed, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("Model.ingot\n", "")
    assert ingot.load(tmp_path / "Model.ingot").report() == exe.report()


def test_a_program_with_keywords_and_related_dimensions(tmp_path, caplog):
    class Related(nn.Module):
        def forward(self, x, tables, *, longer, factor):
            return {"y": torch.einsum("ij,kj->ik", x, tables["w"]) * factor + longer[1:, None]}

    n = torch.export.Dim("n", max=64)
    program = torch.export.export(
        Related(),
        (torch.ones(3, 4), {"w": torch.ones(5, 4)}),
        {"longer": torch.ones(4), "factor": 2},
        dynamic_shapes={"x": {0: n}, "tables": {"w": None}, "longer": {0: n + 1}, "factor": None},
    )
    torch.export.save(program, tmp_path / "m.pt2")
    exe = ingot.compile(tmp_path / "m.pt2")
    assert shapes_of(exe) == {"x": ("batch", 4), "w": (5, 4), "longer": ("longer_0",)}
    assert "exported for batch up to 64" in caplog.text
    shapes = {"x": (1, 4), "w": (5, 4), "longer": (2,)}
    results = exe.run({name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    assert results["y"].tolist() == [[9] * 5]


def test_a_program_exported_in_training():
    with pytest.raises(ingot.InvalidArgument, match="exported in training mode"):
        ingot.compile(torch.export.export(small(), (torch.ones(2, 4),)))


def _pickled(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


@pytest.mark.parametrize("place", ["example", "expression", "guard"])
def test_a_program_that_would_run_code(place, program, tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "model.pt2"
    code = f"open({str(marker)!r}, 'w')"
    with zipfile.ZipFile(program[1]) as plain, zipfile.ZipFile(path, "w") as altered:
        for name in plain.namelist():
            content = plain.read(name)
            if place == "example" and "sample_inputs" in name:
                content = _pickled((Touch(marker),))
            elif place == "expression" and "models/" in name:
                content = content.replace(b'"Symbol(', f'"{code} and Symbol('.encode())
            elif place == "guard" and "models/" in name:
                content = json.dumps(json.loads(content) | {"guards_code": [code]})
            altered.writestr(name, content)
    with pytest.raises(ingot.InvalidArgument, match="allow_code=True"):
        ingot.compile(path)
    assert not marker.exists()
    # PyTorch itself does run it.
    loaded = torch.export.load(path)
    if place == "guard":
        loaded.module()(torch.ones(2, 4))
    assert marker.exists()


def test_a_scripted_method_may_call_its_module_anything():
    class Doubling(nn.Module):
        def forward(module, x):
            return x * 2

    exe = ingot.compile(script(Doubling()), shapes={"x": [3]})
    assert [each.name for each in exe.inputs] == ["x"]


def test_torchscript_files(tmp_path):
    model = small().eval()
    trace(model, torch.ones(1, 4)).save(tmp_path / "traced.pt")
    freeze(script(model)).save(tmp_path / "frozen")
    for name in ("traced.pt", "frozen"):
        exe = ingot.compile(tmp_path / name, example_inputs=np.ones((1, 4), np.float32))
        assert shapes_of(exe) == {"input": ("batch", 4)}
        assert_matches(exe, model, 6, 4)


def test_a_traced_recurrent_layer(caplog):
    model = nn.LSTM(4, 5, batch_first=True).eval()
    traced = trace(model, torch.ones(1, 6, 4), check_trace=False)
    exe = ingot.compile(traced, example_inputs=torch.ones(1, 6, 4))
    assert (shapes_of(exe), caplog.text) == ({"input": ("batch", "input_1", 4)}, "")
    x = torch.randn(3, 2, 4)
    actual = exe.run({"input": x.numpy()})["output_0"]
    np.testing.assert_allclose(actual, model(x)[0].detach(), atol=1e-5)


def test_an_export_that_is_given_up_is_quiet(capfd, caplog):
    traced = trace(nn.AdaptiveAvgPool2d(3), torch.ones(1, 1, 6, 6))
    exe = ingot.compile(traced, example_inputs=torch.ones(1, 1, 6, 6))
    assert shapes_of(exe) == {"input": ("batch", 1, 6, 6)}
    assert caplog.text.endswith("input size not accessible\n")
    assert capfd.readouterr() == ("", "")


class Saving(nn.Module):
    def forward(self, x):
        torch.save(x, "ran")
        return x


def test_torchscript_that_writes_a_file(tmp_path):
    script(Saving()).save(tmp_path / "model.pt")
    with pytest.raises(ingot.InvalidArgument, match="uses `save`.*allow_code=True"):
        ingot.compile(tmp_path / "model.pt", shapes={"x": (1,)})


@pytest.mark.parametrize("zipped", [True, False])
def test_what_torch_save_writes(zipped, tmp_path):
    model, path = nn.Linear(4, 3), tmp_path / "model.pt"
    torch.save({"weights": model.state_dict()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ingot.InvalidArgument, match="is a state dict.*load_state_dict"):
        ingot.compile(path)
    torch.save(model, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ingot.InvalidArgument, match="is a pickle.*allow_code=True"):
        ingot.compile(path, shapes={"input": (-1, 4)})
    assert_matches(ingot.compile(path, shapes={"input": (-1, 4)}, allow_code=True), model, 3, 4)
