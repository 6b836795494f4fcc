"""Builds a classifier, trains it on scikit-learn's digits, serves it and queries it."""

import itertools
import math
import tempfile
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import ingot

WIDTHS = (64, 128, 10)
EPOCHS = 60
BATCH_SIZE = 32
LEARNING_RATE = 0.01


def build_model(random: np.random.Generator) -> bytes:
    b = ingot.Builder()
    h = b.input("images", np.float32, ["rows", WIDTHS[0]])
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        if layer > 0:
            h = b.op("Dropout", b.op("Relu", h), b.op("Constant", value_float=0.2))
        matrix = random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        bias = np.zeros(outputs, np.float32)
        h = b.op("Gemm", h, b.weight(f"matrix{layer}", matrix), b.weight(f"bias{layer}", bias))
    b.output(b.op("Softmax", h, name="probabilities"))
    b.cross_entropy_loss(h, b.input("labels", np.int64, ["rows"]), name="loss")
    return b.model()


def train(images: np.ndarray, labels: np.ndarray, path: Path) -> None:
    random = np.random.default_rng(0)
    batches = len(images) // BATCH_SIZE
    session = ingot.TrainingSession(
        build_model(random),
        ingot.DataFlow(batches, {"loss": "sum"}),  # One step is an epoch.
        loss="loss",
        optimizer=ingot.AdamW(LEARNING_RATE),
        dims={"rows": BATCH_SIZE},
    )
    anchors = session.init_anchor_arrays()
    with trange(EPOCHS, desc="Training", unit="epoch") as progress:
        for epoch in progress:
            session.set_learning_rate(LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2)
            order = random.choice(len(images), (batches, BATCH_SIZE), replace=False)
            session.run(ingot.StepIO({"images": images[order], "labels": labels[order]}, anchors))
            progress.set_postfix(loss=f"{anchors['loss'] / batches:.4f}", refresh=False)
    # The file has neither the loss nor the labels, and takes any number of rows.
    session.save_model(path)
    print(f"Made {session.steps} updates on {len(images)} images.")


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, labels, random_state=0)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.onnx")
        train(seen, seen_labels, path)

        server = ingot.Server(http_port=0, grpc_port=0, metrics_port=0)
        server.add("digits", path)
        with server, triton.InferenceServerClient(f"127.0.0.1:{server.http_port}") as client:
            print(f"Serving at http://127.0.0.1:{server.http_port}/v2/models/digits.")
            tensor = triton.InferInput("images", unseen.shape, "FP32").set_data_from_numpy(unseen)
            probabilities = client.infer("digits", [tensor]).as_numpy("probabilities")

    accuracy = np.mean(probabilities.argmax(axis=1) == unseen_labels)
    print(f"Accuracy on {len(unseen)} held-out images: {accuracy:.1%}")


if __name__ == "__main__":
    main()
