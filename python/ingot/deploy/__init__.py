"""Compilation jobs and endpoints, with the arguments of SageMaker Neo."""

from ingot.deploy._endpoint import Endpoint, list_endpoints
from ingot.deploy._jobs import delete_job, describe_job, list_jobs, stop_job
from ingot.deploy._model import Model

__all__ = [
    "Endpoint",
    "Model",
    "delete_job",
    "describe_job",
    "list_endpoints",
    "list_jobs",
    "stop_job",
]
