"""Jobs for TensorFlow's models. test_job_frameworks.py runs this in TensorFlow's environment."""

import tarfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from job_models import compiled, shapes_of
from keras import layers

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 6, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 6, 3), name="image")
    features = layers.Flatten()(layers.Conv2D(4, 3, activation="relu")(image))
    return keras.Model(image, layers.Dense(5)(features))


def assert_matches(executable, images, network):
    [result] = executable.run({"image": images}).values()
    np.testing.assert_allclose(result, network(IMAGES), atol=1e-4)


def test_keras_takes_neos_channels_first(network, tmp_path):
    network.save(tmp_path / "model.h5")
    executable = compiled(tmp_path / "model.h5", "keras", {"image": [-1, 3, 8, 6]})
    assert shapes_of(executable) == {"image": ("batch", 3, 8, 6)}
    assert_matches(executable, IMAGES.transpose(0, 3, 1, 2), network)


def test_a_saved_model_as_sagemakers_training_packs_it(network, tmp_path):
    network.export(tmp_path / "saved", verbose=False)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "saved", "export/Servo/1")
    executable = compiled(tmp_path / "model.tar.gz", "tensorflow", {"image": [2, 8, 6, 3]})
    assert shapes_of(executable) == {"image": (2, 8, 6, 3)}
    assert_matches(executable, IMAGES, network)


def test_tflite_needs_no_input_shape(network, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(network).convert())
    assert_matches(compiled(path, "tflite"), IMAGES, network)
