"""What the zoo's PyTorch models take. It needs only NumPy, so that the exporter can use it too."""

from dataclasses import dataclass

import numpy as np

SMALL_VOCABULARY = 100

Shapes = dict[str, tuple[int | str, ...]]
Sizes = dict[str, int]


@dataclass(frozen=True)
class Architecture:
    shapes: Shapes
    # Of the free dimensions. The first is the exporter's example, so it has no 0 and no 1, which
    # torch.export would take for constants.
    sizes: tuple[Sizes, ...]

    def inputs(self, sizes: Sizes, *, vocabulary: int) -> dict[str, np.ndarray]:
        """The same at every call."""
        random = np.random.default_rng(list(sizes.values()))
        arrays = {}
        for name, axes in self.shapes.items():
            shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
            if name == "position_ids":
                arrays[name] = np.tile(np.arange(sizes["past"], sizes["total"]), (shape[0], 1))
            elif name == "token_type_ids":
                arrays[name] = random.integers(0, 2, shape)
            elif name.endswith("_ids"):
                arrays[name] = random.integers(1, vocabulary, shape)
            elif name.endswith("_mask"):
                # Each row is padded by one more than the last.
                kept = np.maximum(shape[-1] - np.arange(shape[0]), 1)
                mask = np.arange(shape[-1]) < kept.reshape(-1, *[1] * (len(shape) - 1))
                arrays[name] = np.broadcast_to(mask, shape).astype(np.int64)
            else:
                arrays[name] = random.standard_normal(shape, np.float32)
        return arrays


def _sizes(names: str, *rows: tuple[int, ...]) -> tuple[Sizes, ...]:
    return tuple(dict(zip(names.split(), row, strict=True)) for row in rows)


def _decoder(layers: int, heads: int, size: int) -> Architecture:
    shapes: Shapes = {
        "input_ids": ("batch", "length"),
        "attention_mask": ("batch", "total"),
        "position_ids": ("batch", "length"),
    }
    for layer in range(layers):
        for kind in ("key", "value"):
            shapes[f"past_{kind}_{layer}"] = ("batch", heads, "past", size)
    rows = [(2, 3, 5, 8), (1, 7, 0, 7), (3, 1, 17, 18)]
    return Architecture(shapes, _sizes("batch length past total", *rows))


def architectures(*, small: bool) -> dict[str, Architecture]:
    tokens = dict.fromkeys(["input_ids", "attention_mask"], ("batch", "length"))
    text_sizes = _sizes("batch length", (2, 9), (1, 1), (3, 70))
    batches = _sizes("batch", (2,), (1,), (3,))
    image = {"pixel_values": ("batch", 3, "height", "width")}
    side = 32 if small else 224
    return {
        "distilbert-sst2": Architecture(tokens, text_sizes),
        "bert-base": Architecture(tokens | {"token_type_ids": ("batch", "length")}, text_sizes),
        "distilgpt2": _decoder(2, 2, 16) if small else _decoder(6, 12, 64),
        "t5-small": Architecture(
            tokens | {"decoder_input_ids": ("batch", "decoded")},
            _sizes("batch length decoded", (2, 9, 4), (1, 1, 1), (3, 40, 21)),
        ),
        "vit-base": Architecture({"pixel_values": ("batch", 3, side, side)}, batches),
        "detr": Architecture(
            image | {"pixel_mask": ("batch", "height", "width")},
            _sizes("batch height width", (2, 128, 160), (1, 225, 190)),
        ),
        "whisper-tiny": Architecture(
            {
                "input_features": ("batch", 80, 60 if small else 3000),
                "decoder_input_ids": ("batch", "decoded"),
                # Without a mask the decoder calls torch.diff, which the older exporter lacks.
                "decoder_attention_mask": ("batch", "decoded"),
            },
            _sizes("batch decoded", (2, 4), (1, 1), (1, 13)),
        ),
        "wav2vec2": Architecture(
            {"input_values": ("batch", "samples")},
            _sizes("batch samples", (2, 8000), (1, 16321)),
        ),
        "lstm": Architecture({"input_ids": ("batch", "length")}, text_sizes),
        "unet": Architecture(
            image, _sizes("batch height width", (2, 48, 64), (1, 128, 96), (1, 37, 51))
        ),
    }
