"""Compilation jobs and endpoints, with the arguments of SageMaker Neo."""
