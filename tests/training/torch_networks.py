"""PyTorch models that give their own loss, for the tests and the benchmark of training."""

import warnings
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


class Classifier(nn.Module):
    """The cross-entropy of `layers`, whose last axis is the classes."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x, labels):
        return functional.cross_entropy(self.layers(x).flatten(0, -2), labels.flatten())


def mlp(*widths):
    layers = []
    for shape in pairwise(widths):
        layers += [nn.Linear(*shape), nn.ReLU()]
    return Classifier(*layers[:-1])


def cnn(side, channels, classes):
    """Each block halves the side. A bias would be cancelled by the normalisation after it."""
    layers = []
    for before, after in pairwise(channels):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
        side //= 2
    return Classifier(*layers, nn.Flatten(), nn.Linear(channels[-1] * side**2, classes))


class Embeddings(nn.Module):
    def __init__(self, vocabulary, length, width):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.randn(length, width))

    def forward(self, tokens):
        return self.tokens(tokens) + self.positions


class Block(nn.Module):
    """A decoder's layer, as in GPT-2.

    The keys have no bias. Its gradient would be only rounding errors, which Adam scales up to
    whole steps, so that no two implementations would agree on it.
    """

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def transformer(vocabulary, length, width, heads, layers):
    return Classifier(
        Embeddings(vocabulary, length, width),
        *(Block(width, heads) for _ in range(layers)),
        nn.LayerNorm(width),
        nn.Linear(width, vocabulary),
    )


def exported(model, x, labels):
    """As ONNX, with an initializer for each parameter, under its own name.

    The exporter's optimiser would fold batch normalisations into convolutions, transpose the
    weights of linear layers, and merge parameters that start out equal.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
        program = torch.onnx.export(
            model.train(),
            (x, labels),
            input_names=["x", "labels"],
            output_names=["loss"],
            optimize=False,
            verbose=False,
        )
    return program.model_proto.SerializeToString()
