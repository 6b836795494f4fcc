"""Turns the peers' telemetry off, before any module here can import them."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenVINO reports every import through this package, and uses a stub if it cannot be imported.
sys.modules["openvino_telemetry"] = None
