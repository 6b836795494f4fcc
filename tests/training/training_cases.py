"""A model with its training in NumPy, for the tests of training sessions."""

import numpy as np

import ingot
from sessions.session_cases import step

__all__ = ["Reference", "assert_same", "batches", "first_weights", "model", "session", "step"]

ROWS, FEATURES, HIDDEN, TARGETS = 4, 3, 5, 2


def first_weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"w0": (FEATURES, HIDDEN), "w1": (HIDDEN, TARGETS), "bias": (TARGETS,)}
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def model(weights=None, rows=ROWS, activation="Tanh"):
    """y = tanh(x w0) w1 + bias, and its mean squared error."""
    b = ingot.Builder()
    x = b.input("x", np.float32, [rows, FEATURES])
    target = b.input("target", np.float32, [rows, TARGETS])
    w0, w1, bias = (b.weight(name, value) for name, value in (weights or first_weights()).items())
    hidden = b.op(activation, b.op("MatMul", x, w0), name="hidden")
    y = b.op("Add", b.op("MatMul", hidden, w1), bias, name="y")
    b.output(y)
    b.output(b.mse_loss(y, target, name="loss"))
    return b.model()


def batches(*leading, rows=ROWS, seed=1):
    random = np.random.default_rng(seed)
    return {
        name: random.normal(size=(*leading, rows, width)).astype(np.float32)
        for name, width in (("x", FEATURES), ("target", TARGETS))
    }


def session(count=1, anchors=("loss",), source=None, **keywords):
    keywords = {"loss": "loss", "optimizer": ingot.SGD(0.1)} | keywords
    return ingot.TrainingSession(source or model(), ingot.DataFlow(count, anchors), **keywords)


def assert_same(got, expected, tolerance=0.0):
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        assert got[name].shape == np.shape(value), name
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


class Reference:
    """Trains `model` in float64, by the formulas in PyTorch's manual."""

    def __init__(self, optimizer=None, weights=None, reduction="sum", max_grad_norm=None):
        self.optimizer = optimizer or ingot.SGD(0.1)
        self.lr = self.optimizer.lr
        self.weights = {k: w.astype(np.float64) for k, w in (weights or first_weights()).items()}
        self.trainable = list(self.weights)
        self.reduce = {"sum": np.sum, "mean": np.mean}[reduction]
        self.max_grad_norm = max_grad_norm
        self.steps = 0
        self.first = dict.fromkeys(self.weights, 0.0)
        self.second = dict.fromkeys(self.weights, 0.0)

    def forward(self, x, target):
        """Any leading axes stay."""
        hidden = np.tanh(x @ self.weights["w0"])
        y = hidden @ self.weights["w1"] + self.weights["bias"]
        return {"hidden": hidden, "y": y, "loss": ((y - target) ** 2).mean(axis=(-2, -1))}

    def train(self, x, target):
        """Takes [batches, micro-batches, ...], and returns every tensor in that shape."""
        results = [self.update(*batch) for batch in zip(x, target, strict=True)]
        return {name: np.stack([result[name] for result in results]) for name in results[0]}

    def update(self, x, target):
        result = self.forward(x, target)
        hidden = result["hidden"]
        dy = 2 * (result["y"] - target) / target[0].size
        each = {
            "w0": x.mT @ ((dy @ self.weights["w1"].T) * (1 - hidden**2)),
            "w1": hidden.mT @ dy,
            "bias": dy.sum(axis=1),
        }
        gradients = {name: self.reduce(each[name], axis=0) for name in self.trainable}
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        scale = min(1, self.max_grad_norm / (norm + 1e-6)) if self.max_grad_norm else 1
        self.steps += 1
        for name, gradient in gradients.items():
            self.weights[name] = self.weights[name] - self.lr * self._move(name, gradient * scale)
        return result

    def _move(self, name, gradient):
        optimizer = self.optimizer
        decay = optimizer.weight_decay * self.weights[name]
        if not isinstance(optimizer, ingot.AdamW):
            gradient, decay = gradient + decay, 0
        if isinstance(optimizer, ingot.SGD):
            self.first[name] = optimizer.momentum * self.first[name] + gradient
            return self.first[name]
        beta1, beta2 = optimizer.betas
        self.first[name] = beta1 * self.first[name] + (1 - beta1) * gradient
        self.second[name] = beta2 * self.second[name] + (1 - beta2) * gradient**2
        spread = np.sqrt(self.second[name] / (1 - beta2**self.steps)) + optimizer.eps
        return self.first[name] / (1 - beta1**self.steps) / spread + decay
