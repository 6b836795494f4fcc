"""Compilation jobs and endpoints, with the arguments of SageMaker Neo."""

from ingot.deploy._model import Model

__all__ = ["Model"]
