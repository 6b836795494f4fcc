"""The models and inputs that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from models import derived, zoo
from models.reference import Arrays


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    # Not compared, so that a case sent to another process is still one of its group.
    inputs: Callable[[], Arrays] = field(compare=False)


def _text_or_image(name: str, model: str, batch: int = 1, length: int = 128) -> Case:
    return Case(name, model, partial(zoo.inputs, zoo.QUANTIZED.get(model, model), batch, length))


def _sized(name: str, model: str, **sizes: int) -> Case:
    inputs = partial(zoo.architecture(model).inputs, {"batch": 1, **sizes}, vocabulary=30_000)
    return Case(name, model, inputs)


def _one_digit() -> Arrays:
    return {"X": derived.digits()[0][:1]}


SUITE = (
    _text_or_image("minilm-1x16", "minilm", length=16),
    _text_or_image("minilm-1x128", "minilm"),
    _text_or_image("minilm-8x128", "minilm", batch=8),
    _sized("bert-base-1x128", "bert-base", length=128),
    _sized("vit-base", "vit-base"),
    _text_or_image("whisper-tiny-encoder", "whisper-tiny-encoder"),
    _sized("distilgpt2-step", "distilgpt2", length=1, past=128, total=129),
    _text_or_image("resnet50-1", "resnet50"),
    _text_or_image("resnet50-8", "resnet50", batch=8),
    _text_or_image("mobilenetv2", "mobilenetv2"),
    _sized("unet", "unet", height=256, width=256),
)
ONE_ROW = (_text_or_image("mlp", "mlp"), Case("random-forest", "random-forest", _one_digit))
QUANTIZED = tuple(_text_or_image(name, name) for name in zoo.QUANTIZED)
GROUPS = {"suite": SUITE, "one-row": ONE_ROW, "int8": QUANTIZED}
CASES = (*SUITE, *ONE_ROW, *QUANTIZED)
