"""Compiles the model named on the command line, and prints what that cost as JSON."""

import json
import resource
import sys
import time
from pathlib import Path

import ingot

start = time.perf_counter()
ingot.compile(sys.argv[1], cache=False)
seconds = time.perf_counter() - start

# getrusage would give this process the peak of the one that started it.
own_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
compiler_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
if compiler_kib == 0:
    sys.exit("the compiler's memory is unknown: no child process was waited for")
# The compiler reads a copy of the model in a memory file, which counts towards neither process.
peak_bytes = 1024 * (own_kib + compiler_kib) + Path(sys.argv[1]).stat().st_size
print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes}))
