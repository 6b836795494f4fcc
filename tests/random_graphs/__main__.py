"""Compares random graphs with ONNX Runtime, and saves each failure, cut down."""

import argparse
import collections
import itertools
import os
import sys
import time
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}  # Read on import.

import numpy as np

from random_graphs.oracle import run_reference
from random_graphs.shrink import save, shrink
from random_graphs.steps import generate
from random_graphs.trial import Crash, Settings, attempt, in_child


def seed_range(text):
    first, colon, end = text.partition(":")
    if colon and not end:
        return itertools.count(int(first))
    return range(int(first), int(end) if colon else int(first) + 1)


def try_seed(seed, folder):
    """Returns what to count."""
    case, settings = generate(seed), Settings.of(seed)
    outcome = attempt(case, settings)
    if outcome.kind is not None:
        case, outcome = shrink(case, settings, outcome)
        save(case, outcome, folder)
        operators = " ".join(node.op_type for node in case.needed()[0])
        print(f"seed {seed}: {outcome.kind}: {outcome.detail}", flush=True)
        print(f"  {operators}\n  {settings}\n  {folder}", flush=True)
    nodes = len(case.needed()[0])
    return {
        "graphs": 1,
        "nodes": nodes,
        "batched": int(outcome.batched),
        "failed": int(bool(outcome.kind)),
    }


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument(
        "--seeds", type=seed_range, default="0:", metavar="FIRST[:[END]]", help="default: 0:"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="default: build/fuzz")
    arguments = parser.parse_args()

    np.seterr(all="ignore")
    run_reference(generate(0).model(), {})  # So that the children need not load its operators.
    totals = collections.Counter()
    deadline = time.monotonic() + arguments.seconds
    try:
        for seed in arguments.seeds:
            if time.monotonic() > deadline:
                break
            try:
                totals.update(in_child(try_seed, seed, arguments.out / str(seed)))
            except Crash as crash:
                # Ingot runs in a further child, so a signal here is ONNX Runtime's.
                print(f"seed {seed}: no graph was made: {crash}", flush=True)
                totals["lost" if str(crash).startswith("killed") else "failed"] += 1
    except KeyboardInterrupt:
        pass
    print(
        f"{totals['graphs']} graphs of {totals['nodes']} nodes, {totals['batched']} batchable, "
        f"{totals['failed']} failed, {totals['lost']} lost to crashes of ONNX Runtime"
    )
    return 1 if totals["failed"] else 0


sys.exit(main())
