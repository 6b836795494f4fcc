"""The real models that tests and benchmarks share, fetched or exported once, and inputs for them.

`python -m models.zoo` provides them all.
"""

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
from models import miniatures

EXPORTS = ("resnet50", "resnet50-dynamo", "mobilenetv2", "mobilenetv2-dynamo")
NAMES = ("minilm", *EXPORTS, "mlp")

_MODELS = HOME / "models"
_MINILM_FILES = {"minilm.onnx": "onnx/model.onnx", "minilm-tokenizer.json": "tokenizer.json"}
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
    key, shape = ("features", (64,)) if name == "mlp" else ("pixel_values", (3, 224, 224))
    return {key: np.random.default_rng(batch).standard_normal((batch, *shape), np.float32)}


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
    _MODELS.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / "models.lock"):
        if not (_MODELS / file).exists():
            with tempfile.TemporaryDirectory(dir=HOME) as staging:
                _make(Path(staging, file))
                # External data first, so that a model that exists is whole.
                for made in sorted(Path(staging).iterdir(), key=lambda p: p.name == file):
                    made.rename(_MODELS / made.name)
    return _MODELS / file


def _make(file: Path) -> None:
    if file.name in _MINILM_FILES:
        print(f"Downloading {file.name} from Hugging Face into {_MODELS}", file=sys.stderr)
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", _MINILM_FILES[file.name]), file)
    elif file.stem in EXPORTS:
        python = python_of("torch")
        print(f"Exporting {file.name} into {_MODELS}", file=sys.stderr)
        exporter = Path(__file__).with_name("export_from_torch.py")
        subprocess.run([python, exporter, file], check=True, stdout=sys.stderr)
    else:
        onnx.save(miniatures.mlp(), file)


if __name__ == "__main__":
    for name in NAMES:
        path(name)
