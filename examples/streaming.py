"""Streams readings from a slow sensor through a model, which computes while the sensor waits."""

import time

import numpy as np

import ingot

BATCHES = 8
CHANNELS = 4

builder = ingot.Builder()
reading = builder.input("reading", np.float32, [CHANNELS])
gains = builder.weight("gains", np.array([1, 2, 3, 4], np.float32))
scaled = builder.op("Mul", reading, gains, name="scaled")
peak = builder.op("ReduceMax", scaled, name="peak")

flow = ingot.DataFlow(BATCHES, {peak: ingot.EveryN(2), scaled: "sum"})
session = ingot.InferenceSession(builder.model(), flow)

readings = (np.full(CHANNELS, level, np.float32) for level in range(1, BATCHES + 1))
results = {peak: np.empty(1, np.float32), scaled: np.empty(CHANNELS, np.float32)}


def read_sensor(name: str, prefetch: bool) -> np.ndarray:
    time.sleep(0.01)
    return next(readings)


def release(name: str) -> None:
    """The reading's memory could be reused from here on."""


def lend_buffer(name: str) -> np.ndarray:
    return results[name]


def show(name: str) -> None:
    print(f"{name}:", *(f"{value:g}" for value in results[name]))


session.run(ingot.StepIOCallback(read_sensor, release, lend_buffer, show))
