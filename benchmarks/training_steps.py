"""Training: a step beside PyTorch eager, two stages beside one, and what recomputation saves."""

import copy
import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

import ingot
from benchmarks import report, timing
from training import torch_networks

BATCHES = 8  # Taken in turn.
CHECKED_UPDATES = 3
MICRO_BATCHES = 8


@dataclass(frozen=True)
class Network:
    build: Callable[[], torch.nn.Module]
    batch: Callable[[], tuple[torch.Tensor, torch.Tensor]]
    optimizer: str
    settings: dict[str, float]


def _rows(*shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(shape), torch.randint(10, shape[:1])


def _tokens(*shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(1000, shape), torch.randint(1000, shape)


def _decoder(layers: int) -> Network:
    build = partial(torch_networks.transformer, 1000, 64, 256, heads=4, layers=layers)
    return Network(build, partial(_tokens, 8, 64), "AdamW", {"lr": 1e-4})


NETWORKS = {
    "MLP": Network(
        partial(torch_networks.mlp, 784, 512, 256, 10),
        partial(_rows, 64, 784),
        "Adam",
        {"lr": 1e-4},
    ),
    "CNN": Network(
        partial(torch_networks.cnn, 32, (3, 32, 64, 128), 10),
        partial(_rows, 32, 3, 32, 32),
        "SGD",
        {"lr": 1e-3, "momentum": 0.9},
    ),
    "transformer": _decoder(4),
}
DEEP = _decoder(16)


class Work:
    """A network with its data, and with its first weights in both PyTorch and ONNX."""

    def __init__(self, network: Network) -> None:
        torch.manual_seed(0)
        self.network = network
        self.model = network.build()
        self.batches = [network.batch() for _ in range(BATCHES)]
        self.onnx = torch_networks.exported(self.model, *self.batches[0])

    def session(self, **options: object) -> ingot.TrainingSession:
        optimizer = getattr(ingot, self.network.optimizer)(**self.network.settings)
        flow = ingot.DataFlow(1, ["loss"])
        return ingot.TrainingSession(
            self.onnx, flow, loss="loss", optimizer=optimizer, cache=False, **options
        )

    def ingot_step(self, session: ingot.TrainingSession) -> Callable[[], float]:
        loss = np.zeros((), np.float32)
        batches = itertools.cycle(self.batches)

        def step() -> float:
            x, labels = next(batches)
            session.run(ingot.StepIO({"x": x.numpy(), "labels": labels.numpy()}, {"loss": loss}))
            return loss.item()

        return step

    def torch_steps(self) -> dict[str, Callable[[], float]]:
        """One for each of PyTorch's settings."""
        layouts = {"": torch.preserve_format}
        if self.batches[0][0].dim() == 4:
            layouts[", channels-last"] = torch.channels_last
        kinds = {"default": {}, "foreach": {"foreach": True}, "fused": {"fused": True}}
        return {
            kind + layout: self._torch_step(kinds[kind], layouts[layout])
            for kind in kinds
            for layout in layouts
        }

    def _torch_step(
        self, flags: dict[str, bool], layout: torch.memory_format
    ) -> Callable[[], float]:
        model = copy.deepcopy(self.model).to(memory_format=layout)
        kind = getattr(torch.optim, self.network.optimizer)
        optimizer = kind(model.parameters(), **self.network.settings, **flags)
        batches = itertools.cycle([(x.to(memory_format=layout), y) for x, y in self.batches])

        def step() -> float:
            optimizer.zero_grad()
            loss = model(*next(batches))
            loss.backward()
            optimizer.step()
            return loss.item()

        return step


def measure(threads: Sequence[int], rounds: int) -> None:
    works = {name: Work(network) for name, network in NETWORKS.items()}
    _measure_steps(works, threads, rounds)
    _measure_stages(works["transformer"], rounds)
    _measure_recomputation(Work(DEEP), rounds)


def _check_alike(steps: dict[str, Callable[[], object]]) -> None:
    """The later losses depend on the updates before them."""
    losses = {name: [step() for _ in range(CHECKED_UPDATES)] for name, step in steps.items()}
    for name, found in losses.items():
        np.testing.assert_allclose(found, next(iter(losses.values())), rtol=1e-4, err_msg=name)


def _time(steps: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    turns = {name: partial(timing.warm_call, step) for name, step in steps.items()}
    return timing.take_turns(turns, rounds)


def _measure_steps(works: dict[str, Work], threads: Sequence[int], rounds: int) -> None:
    report.print_heading(
        "A training step",
        f"Forward, backward and update, called from Python, against PyTorch {torch.__version__} "
        f"eager in the fastest of its settings. Medians of {rounds} interleaved rounds.",
        "model",
        "threads",
        "Ingot",
        "PyTorch",
        *timing.COLUMNS[2:],
        "PyTorch's setting",
    )
    for (name, work), count in itertools.product(works.items(), threads):
        torch.set_num_threads(count)
        ours, theirs = work.ingot_step(work.session(threads=count)), work.torch_steps()
        _check_alike(theirs | {"Ingot": ours})
        trial = _time(theirs, 3)
        best = min(trial, key=lambda setting: median(trial[setting]))
        comparison = timing.Comparison(**_time({"ours": ours, "theirs": theirs[best]}, rounds))
        report.print_row(name, count, *comparison.cells(), best)


def _measure_stages(work: Work, rounds: int) -> None:
    report.print_heading(
        "Pipelining",
        f"An update of the transformer from {MICRO_BATCHES} micro-batches, split automatically. "
        f"Medians of {rounds} interleaved rounds.",
        "schedule",
        "an update",
        *timing.COLUMNS[2:],
    )
    x, labels = (np.stack(part) for part in zip(*work.batches[:MICRO_BATCHES], strict=True))

    def step(session: ingot.TrainingSession) -> np.ndarray:
        losses = np.zeros(MICRO_BATCHES, np.float32)
        session.run(ingot.StepIO({"x": x, "labels": labels}, {"loss": losses}))
        return losses

    schedules = {
        "one stage, 1 thread": {"threads": 1},
        "two stages, 2 threads": {"threads": 2, "pipelining": True, "stages": 2},
        "one stage, 2 threads": {"threads": 2},
    }
    steps = {
        name: partial(step, work.session(accumulation_factor=MICRO_BATCHES, **options))
        for name, options in schedules.items()
    }
    _check_alike(steps)
    seconds = _time(steps, rounds)
    for name, own in seconds.items():
        ratios = np.divide(seconds["one stage, 1 thread"], own).tolist()
        report.print_row(name, report.duration(median(own)), *timing.ratio_cells(ratios))


def _resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(field + ":")[2].split()[0])


def _measure_recomputation(work: Work, rounds: int) -> None:
    report.print_heading(
        "Recomputation",
        "The transformer with 16 layers, on 1 thread. The arena is the compile report's. The "
        "growth is what the first step adds to the process's peak resident memory. Of that, the "
        "activations are all but the gradients and the second copy of the weights and moments.",
        "recompute",
        "arena",
        "growth",
        "activations",
        "a step",
    )
    steps, memory = {}, {}
    for recompute in ("none", "standard"):
        session = work.session(threads=1, recompute=recompute)
        session.prepare()
        steps[recompute] = work.ingot_step(session)
        weights = sum(weight.nbytes for weight in session.read_weights().values())
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _resident_bytes("VmRSS")
        steps[recompute]()
        growth = _resident_bytes("VmHWM") - before
        arena = session.report()["programs"]["backward0"]["memory"]["arena_bytes"]
        memory[recompute] = int(arena), growth, growth - 4 * weights
    _check_alike(steps)
    for recompute, seconds in _time(steps, rounds).items():
        sizes = map(report.megabytes, memory[recompute])
        report.print_row(recompute, *sizes, report.duration(median(seconds)))
