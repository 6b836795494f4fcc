"""TensorFlow's and Keras's models. test_frameworks.py runs this in TensorFlow's environment."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ingot
from ingot._convert import onnx_model
from programs import INGOT, call

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = np.random.default_rng(0).normal(size=(3, 8, 8, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 8, 3), name="image")
    x = layers.Conv2D(16, 3, padding="same", activation="relu")(image)
    x = layers.Dropout(0.5)(layers.BatchNormalization()(x))
    x = layers.Flatten()(layers.MaxPooling2D()(x))
    return keras.Model(image, layers.Dense(5, name="logits")(x))


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "network"
    network.export(folder, verbose=False)
    return folder


def shapes_of(exe):
    return {spec.name: spec.shape for spec in exe.inputs}


def assert_matches(exe, network, tolerance=1e-4):
    assert shapes_of(exe) == {"image": ("batch", 8, 8, 3)}
    [actual] = exe.run({"image": IMAGES}).values()
    np.testing.assert_allclose(actual, network(IMAGES), atol=tolerance)


def test_a_keras_model_and_the_cache(network):
    exe = ingot.compile(network)
    assert_matches(exe, network)
    assert [spec.name for spec in exe.outputs] == ["logits"]
    assert ingot.compile(network, example_inputs=IMAGES[:1]).from_cache
    with pytest.raises(ingot.InvalidArgument, match=r"\[-1, 8, 8, 3\], but was given \[1, 3, 8, 8"):
        ingot.compile(network, shapes={"image": (1, 3, 8, 8)})


@pytest.mark.parametrize("extension", ["keras", "h5"])
def test_keras_files(extension, network, tmp_path):
    path = tmp_path / f"network.{extension}"
    network.save(path)
    assert_matches(ingot.compile(path.rename(tmp_path / "NETWORK.BIN")), network)

    doubling = keras.Sequential([keras.Input((2,), name="x"), layers.Lambda(lambda x: x * 2)])
    doubling.save(path)
    with pytest.raises(ingot.InvalidArgument, match="Lambda.*allow_code=True"):
        ingot.compile(path)
    results = ingot.compile(path, allow_code=True).run({"x": np.float32([[1, 2]])})
    assert results["output"].tolist() == [[2, 4]]


def test_dicts_and_a_free_length():
    inputs = {"words": keras.Input((None,), dtype="int32"), "extra": keras.Input((4,))}
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(9, 4)(inputs["words"]))
    model = keras.Model(inputs, {"sum": pooled + inputs["extra"], "pooled": pooled})
    exe = ingot.compile(model)
    assert shapes_of(exe) == {"extra": ("batch", 4), "words": ("batch", "words_1")}
    given = {"words": np.int32([[1, 8, 3]]), "extra": np.ones((1, 4), np.float32)}
    actual = exe.run(given)
    for name, expected in model(given).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-6)


def test_a_recurrent_model():
    model = keras.Sequential([keras.Input((None, 3), name="x"), layers.LSTM(4)])
    x = IMAGES[0, :2, :5]
    np.testing.assert_allclose(ingot.compile(model).run({"x": x})["output"], model(x), atol=1e-5)


def test_a_subclassed_model_needs_an_example():
    class Doubling(keras.Model):
        def call(self, x):
            return x * 2

    with pytest.raises(ingot.InvalidArgument, match="example_inputs"):
        ingot.compile(Doubling())
    exe = ingot.compile(Doubling(), example_inputs=(np.ones((1, 2), np.float32),))
    assert exe.run({"input": np.float32([[1], [2]])})["output"].tolist() == [[2], [4]]


def test_a_saved_model(network, saved):
    assert_matches(ingot.compile(saved / "saved_model.pb"), network)


def test_the_command_takes_shapes_and_constants_and_shares_the_cache(network, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec(None), tf.TensorSpec((), tf.int32)])
    def total(image, axis):
        return {"sum": tf.reduce_sum(network(tf.ensure_shape(image, (None, 8, 8, 3))), axis)}

    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    tf.saved_model.save(module, tmp_path / "total", total)
    flags = ["--shape", "image=-1,8,8,3", "--const", "axis=1"]
    assert call(INGOT, "compile", "total/", *flags, cwd=tmp_path).stdout == "total.ingot\n"
    results = ingot.load(tmp_path / "total.ingot").run({"image": IMAGES})
    np.testing.assert_allclose(results["sum"], np.sum(network(IMAGES), 1), atol=1e-4)
    given = {"shapes": {"image": (-1, 8, 8, 3)}, "constants": {"axis": 1}}
    assert ingot.compile(tmp_path / "total", **given).from_cache


def test_a_saved_model_of_tensorflow_1(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 2))
        y = x * v1.Variable([2.0, 3.0], use_resource=False)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"rows": x}, {"scaled": y})
    folder = (tmp_path / "m").rename(tmp_path / "m [1]")
    results = ingot.compile(folder).run({"rows": np.ones((1, 2), np.float32)})
    assert results["scaled"].tolist() == [[2, 3]]


def test_weights_beyond_protobufs_limit(network, monkeypatch):
    monkeypatch.setattr(onnx_model, "LARGEST_WEIGHTS", 1000)
    converted = ingot.convert(network)
    onnx.checker.check_model(converted)
    assert_matches(ingot.compile(converted), network)


def test_a_frozen_graph(network, tmp_path):
    function = tf.function(lambda image: network(image))
    concrete = function.get_concrete_function(tf.TensorSpec((None, 8, 8, 3)))
    definition = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    (tmp_path / "frozen.pb").write_bytes(definition.SerializeToString())
    assert_matches(ingot.compile(tmp_path / "frozen.pb"), network)


def test_a_graph_that_writes_a_file(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None,))])
    def function(x):
        tf.io.write_file(str(tmp_path / "ran"), "")
        return x + 1

    tf.saved_model.save(tf.Module(), tmp_path / "model", function)
    with pytest.raises(ingot.InvalidArgument, match="WriteFile.*allow_code=True"):
        ingot.compile(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_a_graph_that_writes_a_checkpoint(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None,))])
    def function(x):
        tensors = {"tensor_names": ["x"], "shape_and_slices": [""], "tensors": [x]}
        with tf.control_dependencies([tf.raw_ops.SaveV2(prefix=f"{tmp_path}/ran", **tensors)]):
            return x + 1

    tf.saved_model.save(tf.Module(), tmp_path / "model", function)
    definition = function.get_concrete_function().graph.as_graph_def()
    (tmp_path / "frozen.pb").write_bytes(definition.SerializeToString())
    for name in ("model", "frozen.pb"):
        with pytest.raises(ingot.InvalidArgument, match="SaveV2.*allow_code=True"):
            ingot.compile(tmp_path / name)
    assert not list(tmp_path.glob("ran*"))


def test_strings_and_bare_weights_are_named(network, tmp_path):
    with pytest.raises(ingot.Error, match="input 'x' holds strings"):
        ingot.compile(tf.function(lambda x: x, input_signature=[tf.TensorSpec((1,), tf.string)]))
    network.save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ingot.InvalidArgument, match="holds no Keras model.*load_weights"):
        ingot.compile(tmp_path / "m.weights.h5")


def test_a_function_that_branches_on_a_static_shape():
    function = tf.function(lambda x: x * 2 if x.shape[0] == 1 else x + 1)
    with pytest.raises(ingot.Error, match="baked in a size of 'batch'"):
        ingot.compile(function, example_inputs=np.ones(3, np.float32))


@pytest.mark.parametrize("quantised", [False, True])
def test_tensorflow_lite(quantised, network, saved, tmp_path):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    if quantised:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in IMAGES)
    (tmp_path / "network.tflite").write_bytes(converter.convert())
    assert_matches(ingot.compile(tmp_path / "network.tflite"), network, 0.1 if quantised else 1e-4)
