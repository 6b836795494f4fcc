"""`Model`: where a model is kept, and the two things to do with it."""

from __future__ import annotations

import os
from typing import Any


class Model:
    """A model to compile and deploy, with the arguments of SageMaker's.

    Args:
        image_uri: The container image that serves it, on a platform that runs images.
        model_data: A file, a folder, a .tar.gz, or an s3:// object or prefix.
        role: Recorded for ported scripts. It grants nothing.
        name: Names the compiled archive and the endpoint.
    """

    __module__ = "ingot.deploy"

    def __init__(
        self,
        image_uri: str | None = None,
        model_data: str | os.PathLike[str] | None = None,
        role: str | None = None,
        name: str | None = None,
    ) -> None:
        self.image_uri = image_uri
        self.model_data = model_data
        self.role = role
        self.name = name
        self.endpoint_name: str | None = None
        self.is_compiled = False

    def deploy(self, *arguments: Any, **keywords: Any) -> Any:
        from ingot.deploy import _endpoint

        return _endpoint.deploy(self, *arguments, **keywords)
