"""PyTriton's public modules, on Ingot's server. See docs/pytriton.md."""

from ingot.pytriton import client, decorators, exceptions, model_config, triton

#: The release of PyTriton that these modules follow.
__version__ = "0.7.0"
__all__ = ["client", "decorators", "exceptions", "model_config", "triton"]
