"""The real models that tests and benchmarks share, fetched or exported once, and inputs for them.

`python -m models.zoo` provides those that `scripts/test --full` needs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from environments import HOME, python_of
from models import derived, miniatures
from models.architectures import SMALL_VOCABULARY, Architecture, architectures

EXPORTS = ("resnet50", "resnet50-dynamo", "mobilenetv2", "mobilenetv2-dynamo")
LARGE = tuple(name + way for name in architectures(small=False) for way in ("", "-dynamo"))
SMALL = tuple(f"small-{name}" for name in LARGE)
# Each with its float original.
QUANTIZED = {"minilm-int8": "minilm", "resnet50-qdq": "resnet50"}
TREES = {"random-forest": derived.random_forest, "xgboost": derived.boosted_trees}
NAMES = ("minilm", *EXPORTS, "mlp", "whisper-tiny-encoder", *LARGE, *SMALL, *QUANTIZED, *TREES)

_MODELS = HOME / "models"
_LOCK = FileLock(HOME / "models.lock")
_MINILM_FILES = {
    "minilm.onnx": "onnx/model.onnx",
    "minilm-int8.onnx": "onnx/model_quantized.onnx",
    "minilm-tokenizer.json": "tokenizer.json",
}
_FROM_TORCH = (*EXPORTS, *LARGE, *SMALL)
_ROWS = {"mlp": ("features", (64,)), "whisper-tiny-encoder": ("input_features", (80, 3000))}
_SENTENCES = (
    "The furnace was lit before dawn, and by noon the first bars had cooled enough to stack.",
    "Where can I renew a passport?",
    "Rain.",
    "She tuned the cello, sighed, and played the slow movement again from the top.",
    "Invoice 4471 (EUR 1,280.50) is overdue; please pay by Friday!",
    "Naïve café owners in Zürich underestimate their electricity bills.",
    "A compiler turns one language into another",
)


def path(name: str) -> Path:
    """The ONNX file of one of NAMES. The first call downloads or exports it."""
    if name not in NAMES:
        raise ValueError(f"no model is named {name!r}; choose from {', '.join(NAMES)}")
    return _provide(f"{name}.onnx")


def minilm_tokenizer() -> Path:
    return _provide("minilm-tokenizer.json")


def inputs(name: str, batch: int = 1, length: int = 128) -> dict[str, np.ndarray]:
    """The same inputs at every call. Only MiniLM has a `length`."""
    if name == "minilm":
        return _padded_sentences(batch, length)
    key, shape = _ROWS.get(name, ("pixel_values", (3, 224, 224)))
    return {key: np.random.default_rng(batch).standard_normal((batch, *shape), np.float32)}


def architecture(name: str) -> Architecture:
    """Of one of LARGE or SMALL."""
    return architectures(small=name in SMALL)[name.removeprefix("small-").removesuffix("-dynamo")]


def examples(name: str) -> list[dict[str, np.ndarray]]:
    """Inputs of several shapes for one of LARGE or SMALL."""
    vocabulary = SMALL_VOCABULARY if name in SMALL else 30_000
    return [architecture(name).inputs(at, vocabulary=vocabulary) for at in architecture(name).sizes]


def _padded_sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """The first row is full, and the others are padded to its length."""
    tokenizer = Tokenizer.from_file(str(minilm_tokenizer())).compile()
    ids = np.zeros((batch, length), np.int64)
    for row in range(batch):
        count = length if row == 0 else 1 + row * length // (20 * batch)
        text = " ".join(_SENTENCES[(row + i) % len(_SENTENCES)] for i in range(count))
        tokens = tokenizer.encode(text, padding=None, truncation=None).ids[:length]
        ids[row, : len(tokens)] = tokens
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _provide(file: str) -> Path:
    # Without waiting for the lock, which an export of other models can hold for minutes.
    if not (_MODELS / file).exists():
        _provide_all([file])
    return _MODELS / file


def _provide_all(files: list[str]) -> None:
    _MODELS.mkdir(parents=True, exist_ok=True)
    with _LOCK, tempfile.TemporaryDirectory(dir=HOME) as staging:
        missing = [Path(staging, file) for file in files if not (_MODELS / file).exists()]
        # In one process, since PyTorch takes longer to import than a small model to export.
        if exports := [file for file in missing if file.stem in _FROM_TORCH]:
            _export(exports)
        for file in missing:
            if file not in exports:
                _make(file)
        # External data first, so that a model that exists is whole.
        for made in sorted(Path(staging).iterdir(), key=lambda each: each in missing):
            made.rename(_MODELS / made.name)


def _export(files: list[Path]) -> None:
    python = python_of("torch")
    print(f"Exporting {', '.join(file.name for file in files)} into {_MODELS}", file=sys.stderr)
    subprocess.run(
        [python, "-m", "models.export_from_torch", *files],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        check=True,
        stdout=sys.stderr,
    )


def _make(file: Path) -> None:
    if file.name in _MINILM_FILES:
        print(f"Downloading {file.name} from Hugging Face into {_MODELS}", file=sys.stderr)
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", _MINILM_FILES[file.name]), file)
    elif file.stem == "resnet50-qdq":
        derived.quantize_statically(path("resnet50"), file, [inputs("resnet50", 8)])
    elif file.stem == "whisper-tiny-encoder":
        onnx.save(derived.whisper_encoder(path("whisper-tiny")), file)
    else:
        onnx.save(TREES.get(file.stem, miniatures.mlp)(), file)


if __name__ == "__main__":
    _provide_all([f"{name}.onnx" for name in ("minilm", *EXPORTS, "mlp", *SMALL)])
