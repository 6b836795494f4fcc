"""Twenty updates of models that PyTorch exported give PyTorch's own losses and weights."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
import torch_networks

import ingot

UPDATES, ROWS, CLASSES = 20, 6, 11
SIDE, LENGTH = 12, 9
# Of the largest loss, and of the furthest that an element of a tensor has moved.
LOSS_TOLERANCE, WEIGHT_TOLERANCE = 1e-5, 1e-3

NETWORKS = {
    "mlp": lambda: torch_networks.mlp(20, 70, 33, CLASSES),
    "cnn": lambda: torch_networks.cnn(SIDE, (3, 8, 20), CLASSES),
    "transformer": lambda: torch_networks.transformer(CLASSES, LENGTH, 32, heads=2, layers=2),
}
OPTIMIZERS = {
    "SGD": {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01},
    "Adam": {"lr": 0.002, "betas": (0.8, 0.99), "weight_decay": 0.01},
    "AdamW": {"lr": 0.002, "weight_decay": 0.1},
}


def data(network, *leading):
    torch.manual_seed(1)
    if network == "transformer":
        return tuple(torch.randint(CLASSES, (2, *leading, ROWS, LENGTH)))
    row = (20,) if network == "mlp" else (3, SIDE, SIDE)
    return torch.randn(*leading, ROWS, *row), torch.randint(CLASSES, (*leading, ROWS))


@cache
def untrained(network):
    torch.manual_seed(0)
    model = NETWORKS[network]()
    return model, torch_networks.exported(model, *data(network))


def state_of(model):
    return {
        name: tensor.numpy()
        for name, tensor in model.state_dict().items()
        if tensor.is_floating_point()
    }


def use_biased_variance(model):
    """ONNX's running variance averages the batches' biased ones, and PyTorch's the unbiased."""

    def remember(layer, inputs):
        layer.variance_before = layer.running_var.clone()

    def correct(layer, inputs, output):
        count = output.numel() // layer.num_features
        kept = (1 - layer.momentum) * layer.variance_before
        layer.running_var = kept + (layer.running_var - kept) * (count - 1) / count

    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(remember)
            layer.register_forward_hook(correct)


def train_in_pytorch(model, optimizer, x, labels, max_grad_norm):
    """The arrays are [updates, micro-batches, ...]. Also returns the norms before clipping."""
    model = copy.deepcopy(model)
    use_biased_variance(model)
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), **OPTIMIZERS[optimizer])
    losses, norms = [], []
    for batch in zip(x, labels, strict=True):
        optimizer.zero_grad()
        for micro_batch in zip(*batch, strict=True):
            loss = model(*micro_batch)
            (loss / x.shape[1]).backward()
            losses.append(loss.item())
        if max_grad_norm is not None:
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm))
        optimizer.step()
    return np.float32(losses), state_of(model), norms


def check(network, optimizer, factor=1, max_grad_norm=None):
    model, onnx = untrained(network)
    x, labels = data(network, UPDATES, factor)
    losses, weights, norms = train_in_pytorch(model, optimizer, x, labels, max_grad_norm)

    session = ingot.TrainingSession(
        onnx,
        ingot.DataFlow(UPDATES, ["loss"]),
        loss="loss",
        optimizer=getattr(ingot, optimizer)(**OPTIMIZERS[optimizer]),
        max_grad_norm=max_grad_norm,
        accumulation_factor=factor,
        accumulation_reduction="mean",
    )
    inputs = {"x": x.squeeze(1).numpy(), "labels": labels.squeeze(1).numpy()}
    found = torch.zeros(UPDATES, factor).squeeze(1).numpy()
    session.run(ingot.StepIO(inputs, {"loss": found}))

    np.testing.assert_allclose(found.ravel(), losses, rtol=0, atol=LOSS_TOLERANCE * losses.max())
    trained = session.read_weights()
    assert trained.keys() == weights.keys()
    for name, start in state_of(model).items():
        limit = WEIGHT_TOLERANCE * np.abs(weights[name] - start).max()
        np.testing.assert_allclose(trained[name], weights[name], rtol=0, atol=limit, err_msg=name)
    return norms


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_each_optimizer(network, optimizer):
    check(network, optimizer)


@pytest.mark.parametrize(
    ("network", "optimizer", "limit"),
    [("mlp", "Adam", 0.5), ("cnn", "SGD", 5.0), ("transformer", "AdamW", 0.5)],
)
def test_clipping_the_mean_of_accumulated_gradients(network, optimizer, limit):
    norms = check(network, optimizer, factor=3, max_grad_norm=limit)
    assert min(norms) < limit < max(norms), "some updates should be clipped, and some not"
