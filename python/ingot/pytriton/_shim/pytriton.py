"""What `import pytriton` finds once `python -m ingot.pytriton` has put this folder on the path.

It is a file, not a hook, so that the processes which multiprocessing spawns find it too.
"""

import importlib
import pkgutil
import sys

import ingot.pytriton


class _NoOtherModules:
    """Or a module that has no alias would be loaded a second time, under the other name."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("pytriton."):
            raise ModuleNotFoundError(
                f"No module named {name!r}: ingot.pytriton has only PyTriton's public modules",
                name=name,
            )


for _module in pkgutil.walk_packages(ingot.pytriton.__path__, "ingot.pytriton."):
    if "._" not in _module.name:
        sys.modules[_module.name.removeprefix("ingot.")] = importlib.import_module(_module.name)
sys.modules["pytriton"] = ingot.pytriton
sys.meta_path.insert(0, _NoOtherModules)
