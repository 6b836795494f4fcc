"""The zoo's models that are made here from others, or fitted to scikit-learn's digits."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx


def quantize_statically(source: Path, file: Path, samples: Iterable[dict[str, np.ndarray]]) -> None:
    """In QDQ form, with a scale for each channel of the weights."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.remaining, None)

    quantization.quantize_static(
        source, file, Samples(), quant_format=quantization.QuantFormat.QDQ, per_channel=True
    )


def whisper_encoder(whisper: Path) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(onnx.load(whisper))
    (last,) = (node for node in model.graph.node if "/encoder/layer_norm/" in node.name)
    return onnx.utils.Extractor(model).extract_model(["input_features"], list(last.output))


def digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    return pixels.astype(np.float32), labels


def random_forest() -> onnx.ModelProto:
    """With string labels, and the ZipMap that skl2onnx adds by default."""
    import skl2onnx
    from sklearn.ensemble import RandomForestClassifier

    pixels, labels = digits()
    forest = RandomForestClassifier(100, random_state=0).fit(pixels, [f"digit {n}" for n in labels])
    return skl2onnx.to_onnx(forest, pixels[:1])


def boosted_trees() -> onnx.ModelProto:
    """Fitted with a tenth of the pixels missing."""
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    pixels, labels = digits()
    booster = xgboost.XGBClassifier(n_estimators=100, n_jobs=1).fit(with_gaps(pixels), labels)
    return onnxmltools.convert_xgboost(booster, initial_types=[("X", FloatTensorType([None, 64]))])


def with_gaps(pixels: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(pixels.shape) < 0.1, np.nan, pixels)
