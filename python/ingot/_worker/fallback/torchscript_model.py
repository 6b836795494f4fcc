"""A TorchScript model on PyTorch, with its tensors named as Triton's backend has them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..datatypes import DATATYPES, Array
from ..errors import Refusal, TritonError
from .model import Arrays, FrameworkModel, decoded, import_framework


def _positions(names: Iterable[str]) -> dict[str, int]:
    """Each one's index if all are NAME__INDEX, and else their order."""
    matches = {name: re.fullmatch(r".*?__([0-9]+)", name) for name in names}
    if all(matches.values()):
        return {name: int(match[1]) for name, match in matches.items() if match}
    return {name: position for position, name in enumerate(matches)}


def _misfit(text: str) -> Refusal:
    return Refusal(text, TritonError.INVALID_ARG)


class TorchScriptModel(FrameworkModel):
    def load(self) -> None:
        self._torch = torch = import_framework("torch")
        torch.set_num_threads(self.settings["threads"])
        torch.set_num_interop_threads(1)
        # The home of torch.jit.load, a name that PyTorch 2.16 lacks.
        serialization = import_framework("torch.jit._serialization")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That TorchScript is deprecated.
                self._module = serialization.load(str(self.file), map_location="cpu").eval()
            parameters = self._module.forward.schema.arguments[1:]
        except Exception as error:
            raise _misfit(
                f"'{self.file}' is not a TorchScript module with a forward method. Write it with "
                f"torch.jit.save, not torch.save. PyTorch says: {str(error).strip()}"
            ) from None
        self._takes_dict = [str(each.type) for each in parameters] == ["Dict[str, Tensor]"]
        self._parameter_of = {} if self._takes_dict else self._match_inputs(parameters)
        self._position_of = _positions(self.outputs)

    def run(self, inputs: Arrays, wanted: list[str]) -> Arrays:
        rows = len(next(iter(inputs.values()))) if self.has_batch_axis else None
        values = {name: self._to_torch(name, array) for name, array in inputs.items()}
        with self._torch.inference_mode():
            if self._takes_dict:
                returned = self._module(values)
            else:
                returned = self._module(**{self._parameter_of[n]: v for n, v in values.items()})
            return {name: self._to_numpy(name, self._pick(name, returned), rows) for name in wanted}

    def _match_inputs(self, parameters: list[Any]) -> dict[str, str]:
        """The parameter of `forward` that takes each input."""
        names = [each.name for each in parameters]
        signature = f"forward({', '.join(names)})"
        matched = {name: name for name in self.inputs}
        if not self.inputs.keys() <= set(names):
            positions = _positions(self.inputs)
            for name, position in positions.items():
                if position >= len(names) or list(positions.values()).count(position) > 1:
                    raise _misfit(f"the input '{name}' has no parameter of its own in {signature}")
                matched[name] = names[position]
        given = {matched[name] for name, spec in self.inputs.items() if not spec["optional"]}
        for each in parameters:
            if each.name not in given and not each.has_default_value():
                raise _misfit(f"the configuration needs an input for '{each.name}' in {signature}")
        return matched

    def _to_torch(self, name: str, array: Array) -> Any:
        datatype = self.inputs[name]["datatype"]
        if datatype == "BYTES":
            return decoded(name, array)
        # The model may write to it, and the memory may be another model's input too.
        array = array.copy()
        if datatype == "BF16":
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(array)

    def _pick(self, name: str, returned: Any) -> Any:
        if isinstance(returned, dict):
            if name not in returned:
                raise _failure(name, f"is not among the model's, which are {list(returned)}")
            return returned[name]
        is_several = isinstance(returned, (tuple, list)) and not _is_text(returned)
        results = returned if is_several else [returned]
        position = self._position_of[name]
        if position >= len(results):
            raise _failure(name, f"is result {position}, but the model returns {len(results)}")
        return results[position]

    def _to_numpy(self, name: str, value: Any, rows: int | None) -> Array:
        torch, spec = self._torch, self.outputs[name]
        if _is_text(value):
            array, datatype = np.array(value, object), "BYTES"
            if rows and spec["rank"] > 1 and array.size % rows == 0:
                array = array.reshape(rows, -1)
        elif not isinstance(value, torch.Tensor):
            raise _failure(name, f"is a {type(value).__name__}: expected a Tensor or a List[str]")
        elif value.dtype == torch.bfloat16:
            array, datatype = value.view(torch.int16).numpy().view(np.uint16), "BF16"
        else:
            array = value.detach().numpy()
            datatype = DATATYPES.get(array.dtype, str(array.dtype))
        if datatype != spec["datatype"]:
            raise _failure(name, f"is {datatype}, but the configuration says {spec['datatype']}")
        if rows is not None and array.shape[:1] != (rows,):
            raise _failure(name, f"has the shape {list(array.shape)}: expected {rows} rows")
        # It may be a buffer of the module's, which the next request of the batch changes.
        return array.copy()


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, str) for element in value)


def _failure(output: str, text: str) -> Refusal:
    return Refusal(f"output '{output}' {text}", TritonError.INTERNAL)
