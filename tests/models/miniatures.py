"""Small models with seeded weights, spelled as the exporters spell the real ones."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 100
MAX_LENGTH = 40
_HEADS = 3
_WIDTH = 48


class _Graph:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: object, **attributes: object) -> str:
        """Adds a node. An input that is not a tensor's name becomes a constant."""
        name = f"{kind}_{len(self._nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return self._random.normal(scale=scale, size=shape)

    def finish(
        self, inputs: list[onnx.ValueInfoProto], result: str, output: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        self._nodes.append(helper.make_node("Identity", [result], [output.name]))
        graph = helper.make_graph(self._nodes, "miniature", inputs, [output], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


def _floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _gemm(g: _Graph, x: str, before: int, after: int) -> str:
    weights = g.normal(after, before, scale=before**-0.5)
    return g.op("Gemm", x, weights, g.normal(after, scale=0.1), transB=1)


def mlp() -> onnx.ModelProto:
    g = _Graph()
    x = "features"
    for before, after in itertools.pairwise([64, 128, 64]):
        x = g.op("Relu", _gemm(g, x, before, after))
    x = g.op("Softmax", _gemm(g, x, 64, 10), axis=1)
    return g.finish([_floats("features", "batch", 64)], x, _floats("probabilities", "batch", 10))


def _conv(
    g: _Graph, x: str, before: int, after: int, size: int = 1, stride: int = 1, group: int = 1
) -> str:
    depth = before // group
    weights = g.normal(after, depth, size, size, scale=(2 / (depth * size * size)) ** 0.5)
    bias = g.normal(after, scale=0.1)
    return g.op("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=group)


def _finish_image_classifier(g: _Graph, x: str, channels: int) -> onnx.ModelProto:
    x = _gemm(g, g.op("Flatten", g.op("GlobalAveragePool", x)), channels, 10)
    image = _floats("pixel_values", "batch", 3, 45, 45)
    return g.finish([image], x, _floats("logits", "batch", 10))


def resnet() -> onnx.ModelProto:
    g = _Graph()
    x = g.op("Relu", _conv(g, "pixel_values", 3, 16, size=7, stride=2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for before, after, stride in [(16, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
        inner = after // 4
        y = g.op("Relu", _conv(g, x, before, inner))
        y = g.op("Relu", _conv(g, y, inner, inner, size=3, stride=stride))
        shortcut = x if before == after else _conv(g, x, before, after, stride=stride)
        x = g.op("Relu", g.op("Add", _conv(g, y, inner, after), shortcut))
    return _finish_image_classifier(g, x, 128)


def mobilenet() -> onnx.ModelProto:
    g = _Graph()

    def relu6(x: str) -> str:
        return g.op("Clip", x, 0.0, 6.0)

    x = relu6(_conv(g, "pixel_values", 3, 8, size=3, stride=2))
    for before, after, stride in [(8, 12, 2), (12, 12, 1), (12, 24, 2), (24, 24, 1)]:
        inner = before * 6
        y = relu6(_conv(g, x, before, inner))
        y = relu6(_conv(g, y, inner, inner, size=3, stride=stride, group=inner))
        y = _conv(g, y, inner, after)
        x = g.op("Add", x, y) if before == after else y
    return _finish_image_classifier(g, relu6(_conv(g, x, 24, 80)), 80)


def _linear(g: _Graph, x: str, before: int, after: int) -> str:
    product = g.op("MatMul", x, g.normal(before, after, scale=before**-0.5))
    return g.op("Add", g.normal(after, scale=0.1), product)


def _layer_norm(g: _Graph, x: str) -> str:
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[-1])
    unit = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-12)))
    scaled = g.op("Mul", unit, 1 + g.normal(_WIDTH, scale=0.1))
    return g.op("Add", scaled, g.normal(_WIDTH, scale=0.1))


def _gelu(g: _Graph, x: str) -> str:
    gate = g.op("Add", g.op("Erf", g.op("Div", x, 2**0.5)), 1.0)
    return g.op("Mul", g.op("Mul", x, gate), 0.5)


def _size(g: _Graph, x: str, axis: int) -> str:
    return g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), axis), [0])


def _attention(g: _Graph, x: str, mask: str) -> str:
    def reshape(y: str, *tail: int) -> str:
        return g.op("Reshape", y, g.op("Concat", _size(g, y, 0), _size(g, y, 1), tail, axis=0))

    def heads(*order: int) -> str:
        split = reshape(_linear(g, x, _WIDTH, _WIDTH), _HEADS, _WIDTH // _HEADS)
        return g.op("Transpose", split, perm=order)

    scores = g.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
    scores = g.op("Add", g.op("Div", scores, (_WIDTH // _HEADS) ** 0.5), mask)
    context = g.op("MatMul", g.op("Softmax", scores, axis=3), heads(0, 2, 1, 3))
    merged = reshape(g.op("Transpose", context, perm=[0, 2, 1, 3]), _WIDTH)
    return _linear(g, merged, _WIDTH, _WIDTH)


def bert(layers: int = 2) -> onnx.ModelProto:
    g = _Graph()
    positions = g.op("Slice", np.arange(MAX_LENGTH)[None], [0], _size(g, "input_ids", 1), [1])
    x = g.op("Gather", g.normal(VOCABULARY, _WIDTH), "input_ids")
    x = g.op("Add", x, g.op("Gather", g.normal(2, _WIDTH), "token_type_ids"))
    x = _layer_norm(g, g.op("Add", x, g.op("Gather", g.normal(MAX_LENGTH, _WIDTH), positions)))
    keep = g.op("Cast", g.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = g.op("Mul", g.op("Sub", 1.0, keep), np.finfo(np.float32).min)
    for _ in range(layers):
        x = _layer_norm(g, g.op("Add", _attention(g, x, mask), x))
        hidden = _gelu(g, _linear(g, x, _WIDTH, 4 * _WIDTH))
        x = _layer_norm(g, g.op("Add", _linear(g, hidden, 4 * _WIDTH, _WIDTH), x))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
        for name in ["input_ids", "attention_mask", "token_type_ids"]
    ]
    return g.finish(inputs, x, _floats("last_hidden_state", "batch", "length", _WIDTH))
