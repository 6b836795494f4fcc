"""Reads gradients off a training session, and estimates them by central differences."""

import dataclasses
import functools

import numpy as np
import onnx

import ingot
from programs import parse_model

# A letter in a shape is a free dimension, which has this size when the model runs.
SIZES = {"n": 2, "c": 3, "t": 4, "h": 5, "w": 6, "one": 1, "none": 0}
PROBE = np.random.default_rng(1).uniform(-1, 1, 1 << 14).astype(np.float32)
ELEMENTS = {np.float32: "float", np.float64: "double"}


@dataclasses.dataclass(eq=False)
class Case:
    """Nodes that make `y` of the operands, each a shape or an array. REAL is the float type."""

    nodes: str
    operands: dict
    opset: int
    statistics: dict  # Initializers that are not trained.

    def values(self):
        rng = np.random.default_rng(0)
        return {
            name: rng.uniform(-1, 1, [SIZES.get(size, size) for size in given]).astype(np.float32)
            if isinstance(given, tuple)
            else np.asarray(given, np.float32)
            for name, given in self.operands.items()
        }

    def free_shapes(self):
        return {
            name: given
            for name, given in self.operands.items()
            if isinstance(given, tuple) and set(given) & set(SIZES)
        }


def case(nodes, opset=23, statistics=(), **operands):
    return Case(nodes, operands, opset, dict(statistics))


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


def constant(name, values, element="REAL"):
    array = np.asarray(values)
    shape = str(list(array.shape)) if array.ndim else ""
    numbers = ", ".join(map(str, array.flatten().tolist()))
    return f"{name} = Constant<value = {element}{shape} {{{numbers}}}>()\n"


class Trial:
    """A session whose weights are the operands, and whose loss is a random projection of `y`."""

    def __init__(self, case, dtype, probe=PROBE, **options):
        self.values = {name: value.astype(dtype) for name, value in case.values().items()}
        self.inputs = {"probe": probe.astype(dtype)}
        declared = [f"REAL[{probe.size}] probe"]
        start = ""
        for name in self.values:
            if shape := case.free_shapes().get(name):
                # A weight's own shape is fixed, so it takes that of an input.
                declared.append(f"bool[{', '.join(map(str, shape))}] like_{name}")
                self.inputs[f"like_{name}"] = np.zeros(self.values[name].shape, bool)
                start += f"shape_{name} = Shape(like_{name})\n"
                start += f"{name} = Reshape<allowzero = 1>(weight_{name}, shape_{name})\n"
            else:
                start += f"{name} = Identity(weight_{name})\n"
        graph = f"""({", ".join(declared)}) => (REAL loss) {{
            {start} {case.nodes}
            y_shape = Shape(y)
            y_size = ReduceProd(y_shape)
            {ints("probe_start", 0)}
            probe_part = Slice(probe, probe_start, y_size)
            y_probe = Reshape<allowzero = 1>(probe_part, y_shape)
            y_terms = Mul(y, y_probe)
            loss = ReduceSum<keepdims = 0>(y_terms)
        }}"""
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = graph.replace("to = REAL", f"to = {element}").replace("REAL", ELEMENTS[dtype])
        model = parse_model(graph, case.opset)
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        self.weights = {f"weight_{name}": value for name, value in self.values.items()}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(value, dtype), name)
            for name, value in (self.weights | case.statistics).items()
        )
        self.session = ingot.TrainingSession(
            model,
            ingot.DataFlow(1, ["loss"]),
            loss="loss",
            optimizer=ingot.SGD(1.0),
            trainable=list(self.weights),
            **options,
        )
        self.anchors = self.session.init_anchor_arrays()

    def step(self, weights):
        self.session.write_weights(weights)
        self.session.run(ingot.StepIO(self.inputs, self.anchors))
        return float(self.anchors["loss"])

    def gradients(self):
        self.step(self.weights)
        after = self.session.read_weights()
        return {
            name: value.astype(np.float64) - after[f"weight_{name}"]
            for name, value in self.values.items()
        }

    def differences(self, step=1e-6, most=150):
        """Of a large operand, only `most` elements are tried. The rest are masked."""
        found = {}
        for name, value in self.values.items():
            found[name] = np.ma.masked_all(value.shape)
            for index in np.random.default_rng(2).permutation(value.size)[:most]:
                nudge = np.zeros_like(value)
                nudge.flat[index] = step
                above, below = (
                    self.step(self.weights | {f"weight_{name}": np.asarray(value + sign * nudge)})
                    for sign in (1, -1)
                )
                found[name][np.unravel_index(index, value.shape)] = (above - below) / (2 * step)
        return found


@functools.cache
def in_float64(case):
    """The gradients, and their estimates."""
    trial = Trial(case, np.float64)
    return trial.gradients(), trial.differences()


def assert_close(gradients, expected, tolerance):
    for name, gradient in gradients.items():
        tried = ~np.ma.getmaskarray(expected[name])
        wanted = np.ma.getdata(expected[name])[tried]
        scale = max(np.abs(wanted).max(initial=0), 1)
        np.testing.assert_allclose(
            gradient[tried], wanted, 0, tolerance * scale, equal_nan=False, err_msg=name
        )
