"""Writes configurations into the folder argv[1]."""

import json
import sys
from pathlib import Path

TENSORS = """max_batch_size: 8
input [ { name: "a" data_type: TYPE_FP32 dims: [ 2, -1 ] allow_ragged_batch: true },
        { name: "b" data_type: TYPE_STRING dims: 1 reshape { shape: [] } optional: true } ]
output { name: "x" data_type: TYPE_INT64 dims: [ 2, 3 ] reshape { shape: 6 } }
"""
SEQUENCES = """backend: "python"
sequence_batching {
  %s
  control_input { name: "start" control { fp32_false_true: [ 0, 1 ] } }
  control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }
  state {
    input_name: "in" output_name: "out" data_type: TYPE_INT32 dims: -1
    initial_state { data_type: TYPE_INT32 dims: 2 zero_data: true }
  }
}
"""
SEEDS = {
    "partial": 'default_model_filename: "m.onnx"  # A comment\r\n\tversion_policy { all {} }',
    "batcher": TENSORS
    + """platform: "onnxruntime_onnx"
dynamic_batching {
  preferred_batch_size: [ 2, 4 ] priority_levels: 2 default_priority_level: 1
  priority_queue_policy { key: 2 value { timeout_action: DELAY max_queue_size: 3 } }
}
response_cache { enable: true }
""",
    "ragged": TENSORS
    + """backend: "ingot"
batch_input { kind: BATCH_ITEM_SHAPE target_name: "n" data_type: TYPE_INT32 source_input: "a" }
batch_output { target_name: "x" source_input: "a" }
optimization { graph { level: 1 } cuda { graph_spec { input { key: "a" value { dim: 1 } } } } }
""",
    "python": TENSORS
    + """backend: "python"
instance_group [ { count: 2 kind: KIND_CPU }, { kind: KIND_GPU gpus: [ 0, 1 ] } ]
parameters { key: "k" value { string_value: "caf\\303\\251" } }
model_transaction_policy { decoupled: true }
model_warmup { inputs { key: "a" value { dims: 2 zero_data: true } } }
model_metrics { metric_control { histogram_options { buckets: [ 0.1, 2 ] } } }
""",
    "direct": TENSORS + SEQUENCES % "direct { minimum_slot_utilization: 0.5 }",
    "oldest": TENSORS + SEQUENCES % "oldest { max_candidate_sequences: 4 preferred_batch_size: 2 }",
    "ensemble": TENSORS
    + """platform: "ensemble"
ensemble_scheduling { step {
  model_name: "m" model_version: -1
  input_map { key: "a" value: "a" } output_map { key: "y" value: "x" }
} }
""",
    "json": json.dumps(
        {
            "backend": "python",
            "maxBatchSize": 0,
            "input": [{"name": "a", "data_type": "TYPE_BOOL", "dims": ["-1", 3]}],
            "output": [{"name": "x", "data_type": 11, "dims": [1], "label_filename": "labels"}],
            "parameters": {"k": {"string_value": "é"}},
        }
    ),
}

for name, text in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(text.encode())
