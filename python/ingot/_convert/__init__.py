"""Turns other frameworks' models into ONNX, and proves the result against the framework.

`pipeline` is the way in. Only the `from_*` modules import a framework, and only `loading` imports
them.
"""
