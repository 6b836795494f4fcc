"""A small repository for the tests of statistics, metrics, traces and logs."""

import numpy as np

from triton_clients import write_model

SIGNATURE = """
    max_batch_size: 8
    input {name: "INPUT0" data_type: TYPE_INT32 dims: 2}
    output {name: "OUTPUT0" data_type: TYPE_INT32 dims: 2}
"""
ECHO = f'backend: "identity" {SIGNATURE}'
CHAIN = f"""
    platform: "ensemble" {SIGNATURE}
    ensemble_scheduling {{ step [
      {{model_name: "echo" model_version: -1
       input_map {{key: "INPUT0" value: "INPUT0"}} output_map {{key: "OUTPUT0" value: "half"}}}},
      {{model_name: "echo" model_version: -1
       input_map {{key: "INPUT0" value: "half"}} output_map {{key: "OUTPUT0" value: "OUTPUT0"}}}}
    ]}}
"""


def repository_flags(folder, **configs):
    """Writes "echo", the ensemble "chain" that calls it twice, and a model for each keyword."""
    for name, config in ({"echo": ECHO, "chain": CHAIN} | configs).items():
        write_model(folder / "models", name, config)
    return ["--model-repository", folder / "models"]


def call(protocol, client, model="echo", rows=1, **options):
    numbers = np.arange(2 * rows, dtype=np.int32).reshape(rows, 2)
    return client.infer(model, protocol.inputs(INPUT0=numbers), **options)
