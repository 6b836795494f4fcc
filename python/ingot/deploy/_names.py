"""Makes up the names of models and endpoints, as SageMaker's SDK does."""

import re
import unicodedata
from datetime import datetime, timezone

_LONGEST = 63
_TIMESTAMP = re.compile(r"-\d{4}(-\d\d){5}-\d{3}$")
_EXTENSION = re.compile(r"(\.tar)?\.[a-z][a-z0-9]*$", re.IGNORECASE)


def generated_name(
    model_name: str | None, image_uri: str | None, model_data: str, suffix: str | None
) -> str:
    """Such as foo-ml-c4-2030-01-02-03-04-05-678. Only the first part is ever cut short."""
    candidates = (
        _TIMESTAMP.sub("", model_name or ""),
        re.split("[:@]", _last_part(image_uri or ""))[0],
        _EXTENSION.sub("", _last_part(model_data)),
    )
    base = next(filter(None, map(_spelt_validly, candidates)), "model")
    now = datetime.now(timezone.utc)
    ending = f"-{now:%Y-%m-%d-%H-%M-%S}-{now.microsecond // 1000:03}"
    if suffix:
        base = base.removesuffix(f"-{suffix}")
        ending = f"-{suffix}{ending}"
    return base[: _LONGEST - len(ending)].rstrip("-") + ending


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _spelt_validly(text: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub("[^A-Za-z0-9-]+", "-", "".join(letters)).strip("-")
