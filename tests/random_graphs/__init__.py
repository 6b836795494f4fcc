"""Seeded random graphs, compared with ONNX Runtime. `scripts/fuzz --help` runs them.

`steps` adds operators to a `graph`. The `oracle` computes each as it is added, at several sizes of
the free dimensions, and turns away those that are invalid or whose result is a matter of rounding.
A `trial` compiles the graph and runs it on `guarded` memory, and `shrink` cuts a failure down.
"""
