"""Decorators that turn a bound function's list of requests into what is convenient for it."""

from ingot._decorators.batches import first_value, group_by_values, pad_batch
from ingot._decorators.keywords import context
from ingot._decorators.padder import ConstantPadder
from ingot._decorators.requests import batch, fill_optionals, group_by_keys, sample

__all__ = [
    "ConstantPadder",
    "batch",
    "context",
    "fill_optionals",
    "first_value",
    "group_by_keys",
    "group_by_values",
    "pad_batch",
    "sample",
]
