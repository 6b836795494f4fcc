"""Fits a classifier on scikit-learn's digits, compiles it, serves it and queries it."""

import argparse
import contextlib
import functools
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

# Read when ONNX Runtime is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import skl2onnx
import tritonclient.http as triton
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import ingot


def export(classifier: MLPClassifier, example: np.ndarray, path: Path) -> None:
    """Writes the network from `X` to `probabilities`, without the lookup of labels after it."""
    model = skl2onnx.to_onnx(classifier, example, options={"zipmap": False})
    onnx.save(onnx.utils.Extractor(model).extract_model(["X"], ["probabilities"]), path)


@contextlib.contextmanager
def serve(model: Path) -> Iterator[str]:
    """Runs `ingot serve` on a free port, and yields its address."""
    command = [Path(sys.executable).with_name("ingot"), "serve", model, "--http-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr:
                log += line
                if ready := re.search(r"http://(127\.0\.0\.1:\d+)", line):
                    break
            else:
                sys.exit(f"The server did not start:\n{log}")
            yield ready[1]
        finally:
            server.terminate()


def query(client: triton.InferenceServerClient, images: np.ndarray) -> np.ndarray:
    tensor = triton.InferInput("X", images.shape, "FP32").set_data_from_numpy(images)
    return client.infer("digits", [tensor]).as_numpy("probabilities")


def microseconds(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=100, repeat=15)) / 100 * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FILE.onnx", help="where to leave the model")
    kept = parser.parse_args().keep

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    train, test, train_labels, test_labels = train_test_split(images, labels, random_state=0)
    classifier = MLPClassifier((64,), learning_rate_init=0.01, random_state=0)
    classifier.fit(train, train_labels)
    print(f"Fitted a neural network on {len(train)} images of digits.")

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        source, compiled = kept or Path(folder, "digits.onnx"), Path(folder, "digits.ingot")
        export(classifier, train[:1], source)

        start = time.perf_counter()
        executable = ingot.compile(source, cache=False, threads=1)
        print(f"Compiled it to native code in {time.perf_counter() - start:.2f} s.")
        executable.save(compiled)

        address = stack.enter_context(serve(compiled))
        client = stack.enter_context(triton.InferenceServerClient(address))
        print(f"Serving it at http://{address}/v2/models/digits.\n")

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(source, options)

        contenders = {
            "ONNX Runtime, from Python": lambda x: session.run(["probabilities"], {"X": x})[0],
            "Ingot, from Python": lambda x: executable.run({"X": x})["probabilities"],
            "Ingot, through tritonclient": lambda x: query(client, x),
        }
        print(f"{f'On {len(test)} unseen images':<28}{'accuracy':>10}{'one image':>13}")
        for name, predict in contenders.items():
            probabilities = predict(test)
            np.testing.assert_allclose(probabilities, classifier.predict_proba(test), atol=1e-4)
            accuracy = np.mean(probabilities.argmax(axis=1) == test_labels)
            cost = microseconds(functools.partial(predict, test[:1]))
            print(f"{name:<28}{accuracy:>10.1%}{cost:>10.1f} µs")

    if kept:
        print("\nTo try it in the console at http://127.0.0.1:8000/ui, serve it again:")
        print(" ", shlex.join([str(Path(sys.executable).with_name("ingot")), "serve", str(kept)]))


if __name__ == "__main__":
    main()
