import importlib
from types import ModuleType


def library(name: str) -> ModuleType:
    """A module of tritonclient, such as "grpc.aio". Serving needs none, so they load on demand."""
    try:
        return importlib.import_module(f"tritonclient.{name}")
    except (ImportError, RuntimeError) as error:  # The second is how it reports a missing extra.
        raise ImportError(
            f"ingot.pytriton needs tritonclient.{name} for this: pip install 'ingot-ml[pytriton]'"
        ) from error
