from collections.abc import ItemsView, Iterator, KeysView, MutableMapping, ValuesView
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


@dataclass
class Request(MutableMapping[str, Array]):
    """One request to a bound function: a mapping from the names of its inputs to their arrays.

    `dataclasses.replace(request, data=...)` makes one with other inputs that keeps all the rest.
    """

    data: dict[str, Array]
    parameters: dict[str, Any] | None = None
    span: Any = None
    requested_output_names: list[str] | None = None
    id: str = ""
    # True once the request is cancelled. The server passes an object that looks each time.
    _cancelled: object = field(default=False, repr=False, compare=False)

    def is_cancelled(self) -> bool:
        """Whether nobody waits for the answer any more."""
        return bool(self._cancelled)

    def __getitem__(self, name: str) -> Array:
        return self.data[name]

    def __setitem__(self, name: str, array: Array) -> None:
        self.data[name] = array

    def __delitem__(self, name: str) -> None:
        del self.data[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    # The inherited forms of the rest would call back into Python for each input.

    def __contains__(self, name: object) -> bool:
        return name in self.data

    def keys(self) -> KeysView[str]:
        return self.data.keys()

    def values(self) -> ValuesView[Array]:
        return self.data.values()

    def items(self) -> ItemsView[str, Array]:
        return self.data.items()


Request.__module__ = "ingot"
