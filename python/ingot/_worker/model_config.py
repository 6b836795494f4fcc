"""A model's configuration, as Triton's JSON."""

from __future__ import annotations

import json
from typing import Any

Config = dict[str, Any]

_REQUIRED = ("name", "data_type", "dims")


class ModelConfig:
    """What `auto_complete_config` adds to. Contradicting the config.pbtxt raises ValueError."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Config = json.loads(model_config)

    def as_dict(self) -> Config:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        """It may not be below the one that is configured."""
        configured = self._model_config.get("max_batch_size", 0)
        if configured > max_batch_size:
            raise self._conflict("max_batch_size", configured, max_batch_size)
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        """Keeps the settings of a `dynamic_batching` that is configured."""
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise self._conflict("the scheduler", scheduler, "dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def add_input(self, input: Config) -> None:
        """Takes `name`, `data_type`, `dims` and perhaps `optional`."""
        self._add_tensor("input", input, (*_REQUIRED, "optional"))

    def add_output(self, output: Config) -> None:
        """Takes `name`, `data_type` and `dims`."""
        self._add_tensor("output", output, _REQUIRED)

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        """Takes `decoupled`."""
        self._check_keys("the transaction policy", transaction_policy_dict, ("decoupled",))
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise self._conflict(key, policy[key], value)

    def _add_tensor(self, kind: str, given: Config, allowed: tuple[str, ...]) -> None:
        what = f"{kind} '{given['name']}'" if "name" in given else f"an {kind}"
        self._check_keys(what, given, allowed)
        for key in _REQUIRED:
            if key not in given:
                raise self._error(f"auto_complete_config gives {what} no '{key}'")
        tensor = {**given, "dims": list(given["dims"])}
        tensors = self._model_config.setdefault(kind, [])
        configured = _find(tensors, tensor["name"])
        if configured is None:
            tensors.append(tensor)
            return
        for key, value in tensor.items():
            if configured.get(key) not in (None, [], "TYPE_INVALID", value):
                raise self._conflict(f"'{key}' of {what}", configured[key], value)
        configured.update(tensor)

    def _check_keys(self, what: str, given: Config, allowed: tuple[str, ...]) -> None:
        for key in given:
            if key not in allowed:
                raise self._error(
                    f"auto_complete_config gives {what} '{key}', but can set only "
                    f"{', '.join(allowed)}; put the rest in config.pbtxt"
                )

    def _conflict(self, what: str, configured: object, given: object) -> ValueError:
        return self._error(
            f"{what} is {configured} in the configuration, but {given} in auto_complete_config; "
            "make them agree"
        )

    def _error(self, text: str) -> ValueError:
        return ValueError(f"model '{self._model_config.get('name', '')}': {text}")


def _find(tensors: list[Config], name: str) -> Config | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _find(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _find(model_config.get("output", []), name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))
