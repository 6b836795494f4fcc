"""PyTorch's modules, exported programs and TorchScript, through torch.onnx."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch

# PyTorch 2.16 has `load` and `trace` only in these modules.
from torch.jit import _serialization, _trace

from ingot._convert import screening
from ingot._convert.quiet import only_errors_from
from ingot._convert.source import (
    Arrays,
    Assumption,
    Export,
    FreeAxes,
    Input,
    Source,
    by_name,
    distinct,
    summary,
)
from ingot._convert.torch_calls import (
    Call,
    Flat,
    Parameters,
    leaves,
    output_name,
    to_array,
    to_tensor,
)
from ingot._errors import Error, InvalidArgument

_logger = logging.getLogger("ingot")

# The newest that TorchScript's exporter has.
_OPSET = 20
_UNBOUNDED = 2**31 - 1


def open_object(model: Any, example: object, shaped: Collection[str]) -> Source | None:
    if isinstance(model, torch.export.ExportedProgram):
        return _Program(model, example)
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _Script(model, example, shaped)
    if isinstance(model, torch.nn.Module):
        # What torch.compile and DataParallel wrap is what computes.
        if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            model = model.module
        return _Module(getattr(model, "_orig_mod", model), example, shaped)
    return None


def load_program(path: Path, archive: Path, allow_code: bool) -> object:
    if not allow_code:
        with zipfile.ZipFile(archive) as members:
            for info in members.infolist():
                name = info.filename.partition("/")[2]
                if screening.PT2_TENSORS.fullmatch(name) and info.file_size:
                    try:
                        with members.open(info) as member:
                            torch.load(member, weights_only=True)
                    except Exception:
                        screening.refuse(path, f"holds more than tensors in the pickle '{name}'")
    with _quiet():
        return torch.export.load(archive)


def load_script(path: Path) -> object:
    with _quiet():
        return _serialization.load(path, map_location="cpu")


def unpickle(path: Path) -> object:
    return torch.load(path, map_location="cpu", weights_only=False)


class _Torch(Source):
    framework = "PyTorch"

    def __init__(self, model: Any, call: Call) -> None:
        self._model = model
        self._call = call
        self._outputs: list[str] = []

    def run(self, inputs: Arrays) -> Arrays:
        with torch.no_grad():
            result = self._call.apply(self._model, self._tensors(inputs))
        tensors = []
        for route, leaf in leaves(result):
            if isinstance(leaf, torch.Tensor):
                tensors.append((output_name(route), to_array(leaf)))
            elif leaf is not None and not self._outputs:
                kind = type(leaf).__name__
                _logger.warning("leaving out '%s', a %s and no tensor", output_name(route), kind)
        names = distinct([name for name, _ in tensors], inputs)
        self._outputs = self._outputs or names
        return {name: array for name, (_, array) in zip(names, tensors, strict=True)}

    def _tensors(self, inputs: Arrays) -> tuple[Any, ...]:
        return tuple(to_tensor(inputs[name]) for name in self._call.example)

    def _translate(self, model: object, *args: object, **options: object) -> Any:
        names = {"input_names": list(self._call.example), "output_names": self._outputs}
        return torch.onnx.export(
            model, *args, opset_version=_OPSET, verbose=False, **names, **options
        )


class _Module(_Torch):
    def __init__(self, model: Any, example: object, shaped: Collection[str]) -> None:
        if isinstance(model, torch.nn.Module) and not all(
            tensor.is_cpu for tensor in (*model.parameters(), *model.buffers())
        ):
            model = copy.deepcopy(model).cpu()
        # Float tensors of the given shapes stand in for an example.
        made_up = {}
        if example is None or isinstance(example, Mapping):
            example = dict(example or {})
            wanted = [*Parameters.of(model).required, *shaped]
            made_up = {name: np.empty(0, np.float32) for name in wanted if name not in example}
            example |= made_up
        super().__init__(model, Call.of(model, example))
        self.inputs = [
            Input(name, array.dtype, example=None if name in made_up else array)
            for name, array in self._call.example.items()
        ]

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        # Attention's fast path zeroes what is padded, and no export has that path.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with _quiet(), _evaluation_mode(self._model):
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        automatic = tuple(
            dict.fromkeys(free.get(name, ()), torch.export.Dim.AUTO) for name in self._call.example
        )
        try:
            program = self._translate(
                Flat(self._model, self._call),
                self._tensors(example),
                dynamo=True,
                dynamic_shapes=(automatic,) if free else None,
            )
        except torch.onnx.OnnxExporterError as error:
            if "GuardOnDataDependent" not in summary(error):
                raise
            raise Error(
                "the PyTorch model has a Python branch or loop that depends on a tensor's values, "
                f"and an export would bake in one outcome ({summary(error)}). Write it with "
                "torch.where or torch.cond",
                "unsupported",
            ) from error
        symbols = _symbols(program.exported_program, list(self._call.example), free)
        return Export(program.model_proto, _assumptions(program.exported_program, symbols))


class _Script(_Module):
    def run(self, inputs: Arrays) -> Arrays:
        if "aten::lstm" not in str(getattr(self._model, "inlined_graph", "")):
            return super().run(inputs)
        # A trace has lost the check of an LSTM's width, and oneDNN would read out of bounds.
        with torch.backends.mkldnn.flags(enabled=False):
            return super().run(inputs)

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        tensors = self._tensors(example)
        # A trace keeps the branches and loops of the TorchScript that it calls.
        flat = _trace.trace(Flat(self._model, self._call), tensors, check_trace=False)
        with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
            # Only with a path can the exporter write external data.
            path = str(Path(folder) / "model.onnx")
            # Whatever `verbose` is, it turns on a log that prints the whole graph if it fails.
            with mock.patch.object(torch._C, "_jit_set_onnx_log_enabled"):
                self._translate(flat, tensors, path, dynamo=False, dynamic_axes=free)
            return Export(onnx.load(path))


class _Program(_Torch):
    def __init__(self, program: Any, example: object) -> None:
        _check_evaluates(program)
        self._program = program
        module = program.module()
        if program.example_inputs:
            call = Call(Parameters.of(module), *program.example_inputs)
        elif example is not None:
            call = Call.of(module, example)
        else:
            raise InvalidArgument(
                "the exported program was saved without its example. Give one with "
                "`example_inputs` or --input NAME=FILE.npy"
            )
        super().__init__(module, call)
        if isinstance(example, tuple | list):
            example = Call.of(module, example).example
        given = by_name(example, list(call.example))
        self.inputs = [
            Input(
                name,
                own.dtype,
                tuple(size if isinstance(size, int) else str(size) for size in value.shape),
                to_array(given[name]) if name in given else own,
            )
            for (name, own), value in zip(call.example.items(), _user_inputs(program), strict=True)
        ]

    def evaluating(self) -> contextlib.AbstractContextManager[object]:
        return _quiet()

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        symbols = _symbols(self._program, list(self._call.example), free)
        for symbol, name in symbols.items():
            bounds = self._program.range_constraints.get(symbol)
            if bounds is not None and bounds.upper < _UNBOUNDED:
                _logger.warning(
                    "the program was exported for %s up to %s, and the compiled model does not "
                    "check that",
                    name,
                    bounds.upper,
                )
        if (environment := _shape_environment(self._program)) is not None:
            # Loading records a range for each derived size, such as 2 * n, and torch.onnx in
            # PyTorch 2.16 then fails. They follow from the symbols' own.
            for size in [size for size in environment.var_to_range if not size.is_Symbol]:
                del environment.var_to_range[size]
        return Export(self._translate(self._program, dynamo=True).model_proto)


def _check_evaluates(program: Any) -> None:
    for node in program.graph.nodes:
        if not any(layer in str(node.target) for layer in ("dropout", "batch_norm")):
            continue
        names = [argument.name for argument in node.target._schema.arguments]
        arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
        # Without running statistics, a batch normalisation is the same in both modes.
        matters = arguments.get("p") or arguments.get("running_mean") is not None
        if matters and (arguments.get("train") or arguments.get("training")):
            raise InvalidArgument(
                f"the program was exported in training mode, as its node '{node.name}' shows. "
                "Call model.eval() before torch.export.export"
            )


def _user_inputs(program: Any) -> list[Any]:
    """The fake tensors, with symbolic sizes, that stood for the inputs."""
    names = program.graph_signature.user_inputs
    nodes = program.graph.find_nodes(op="placeholder")
    values = [node.meta.get("val") for node in nodes if node.name in names]
    return [value for value in values if isinstance(value, torch.Tensor)]


def _shape_environment(program: Any) -> Any:
    """What PyTorch knows of the free sizes, or None if there are none."""
    sizes = (size for value in _user_inputs(program) for size in value.shape)
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def _symbols(program: Any, inputs: list[str], free: FreeAxes) -> dict[Any, str]:
    """The free dimensions' names, by PyTorch's symbols for them."""
    symbols: dict[Any, str] = {}
    for name, value in zip(inputs, _user_inputs(program), strict=True):
        for axis, dimension in free.get(name, {}).items():
            if isinstance(size := value.shape[axis], torch.SymInt):
                # `expr` has it replaced with whatever it was found to equal.
                symbols.setdefault(size.node._expr, dimension)
    return symbols


def _assumptions(program: Any, symbols: Mapping[Any, str]) -> list[Assumption]:
    """What torch.export would check at each call, and the ONNX model does not."""
    import sympy

    conditions = []
    if (environment := _shape_environment(program)) is not None:
        conditions += [guard.expr for guard in environment.guards]
        for assertions in environment.deferred_runtime_asserts.values():
            conditions += [assertion.expr for assertion in assertions]
    for symbol in symbols:
        if (bounds := program.range_constraints.get(symbol)) is not None:
            conditions.append(symbol >= bounds.lower)
            if bounds.upper < _UNBOUNDED:
                conditions.append(symbol <= bounds.upper)

    def holds(condition: Any, sizes: Mapping[str, int]) -> bool:
        values = {symbol: sympy.Integer(sizes[name]) for symbol, name in symbols.items()}
        try:
            return bool(condition.xreplace(values))
        except ZeroDivisionError:
            return False

    names = {symbol: sympy.Symbol(name) for symbol, name in symbols.items()}
    return [
        Assumption(
            str(condition.xreplace(names)),
            functools.partial(holds, condition),
            [abs(int(number)) for number in condition.atoms(sympy.Integer)],
        )
        for condition in dict.fromkeys(conditions)
        if condition.free_symbols and condition.free_symbols <= symbols.keys()
    ]


@contextlib.contextmanager
def _evaluation_mode(model: object) -> Iterator[None]:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    # Frozen TorchScript has no mode.
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    try:
        if any(training for _, training in modes):
            modes[0][0].eval()
        yield
    finally:
        # Through `train`, which a module may override. Parents come first, as they set children.
        for module, training in modes:
            if module.training != training:
                module.train(training)
        for module, training in modes:
            module.training = training


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with (
        only_errors_from("torch.onnx", "torch.export", "torch.fx", "onnx_ir"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield
