"""The data of warm-up samples, for models that have no folder to hold it."""

import json
import math
import os
import string
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ingot._errors import BadParameterError
from ingot._worker.datatypes import DTYPES, Array, elements_as_bytes, pack_bytes

_RANDOM_TEXT_LENGTH = 16
_RANDOM_INTEGERS = 100


class WarmUpData:
    """Files in memory, which last as long as this does because each start reads them again."""

    def stage(self, config_json: str) -> str:
        """Turns each `random_data` and each .npy file into a file that the server can read."""
        config = json.loads(config_json)
        for sample in config.get("model_warmup", ()):
            for name, given in sample["inputs"].items():
                if "zero_data" in given:
                    continue
                datatype = given["data_type"].removeprefix("TYPE_")
                shape = tuple(given["dims"])
                if given.pop("random_data", False):
                    data = _packed(_random_row(datatype, shape), datatype)
                else:
                    place = f"model '{config['name']}': the warm-up data for '{name}'"
                    data = _read_row(place, given["input_data_file"], datatype, shape)
                given["input_data_file"] = self._hold(data)
        return json.dumps(config)

    def _hold(self, data: bytes) -> str:
        descriptor = os.memfd_create("ingot-warm-up")
        weakref.finalize(self, os.close, descriptor)
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(data)
        return f"/proc/self/fd/{descriptor}"


def _random_row(datatype: str, shape: tuple[int, ...]) -> Array:
    """Values that a function can take, where random bytes would be NaNs and huge indices."""
    random = np.random.default_rng(0)
    if datatype == "STRING":
        size = (math.prod(shape), _RANDOM_TEXT_LENGTH)
        return np.array(["".join(row) for row in random.choice(list(string.ascii_lowercase), size)])
    if "INT" in datatype or datatype == "BOOL":
        return random.integers(2 if datatype == "BOOL" else _RANDOM_INTEGERS, size=shape)
    return random.random(shape)


def _read_row(place: str, path: str, datatype: str, shape: tuple[int, ...]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            array: Any = np.lib.format.read_array(file)
        if array.shape != shape and array.shape[1:] == shape and len(array) > 0:
            array = array[0]
        if array.shape != shape:
            raise ValueError(f"it has the shape {array.shape}, and a row's is {shape}")
        return _packed(np.asarray(array), datatype)
    except (OSError, ValueError) as error:
        raise BadParameterError(
            f"{place} cannot come from the .npy file '{path}': {error}"
        ) from None


def _packed(array: Array, datatype: str) -> bytes:
    if datatype == "STRING":
        return bytes(pack_bytes(elements_as_bytes(array)))
    if datatype == "BF16":
        return (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return array.astype(DTYPES[datatype]).tobytes()
