"""Times Ingot beside its peers and prints Markdown tables."""

import argparse
import os
import tempfile
from pathlib import Path

# Read when ONNX Runtime is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ingot
from benchmarks import (
    caching,
    compilation,
    inference,
    loading,
    python_models,
    report,
    serving_memory,
    serving_speed,
    sessions,
)
from models import zoo

# Each of these has a model of its own.
ONE_MODEL_PARTS = {
    "step": ("mlp", sessions.measure_step),
    "prefetch": ("mobilenetv2", sessions.measure_prefetch),
    "serve": ("mlp", serving_speed.measure),
    "soak": ("mobilenetv2", serving_memory.measure),
}
PARTS = ("speed", "compile", "cache", "load", *ONE_MODEL_PARTS, "python", "zoo")


def parse_arguments() -> tuple[list[str], list[inference.Case]]:
    selectors = dict.fromkeys(name for case in inference.CASES for name in (case.model, case.name))
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"the parts to run ({', '.join(PARTS)}) and what to run them on "
        f"({', '.join(selectors)}); all of either kind if none is named, except zoo",
    )
    names = parser.parse_args().names
    for name in names:
        if name not in (*PARTS, *selectors):
            parser.error(f"{name!r} is not one of {', '.join([*PARTS, *selectors])}")
    parts = [part for part in PARTS if part in names]
    cases = [case for case in inference.CASES if case.model in names or case.name in names]
    # The part "python" runs none of the models, and "zoo" downloads gigabytes.
    unwanted = ["python", "zoo"] if cases else ["zoo"]
    cases = cases or list(inference.CASES)
    models = {case.model for case in cases}
    unwanted += [part for part, (model, _) in ONE_MODEL_PARTS.items() if model not in models]
    return parts or [part for part in PARTS if part not in unwanted], cases


def main() -> None:
    parts, cases = parse_arguments()
    report.print_machine()
    for part, (model, measure) in ONE_MODEL_PARTS.items():
        if part in parts:
            measure(zoo.path(model))
    if "python" in parts:
        python_models.measure()
    if "zoo" in parts:
        compilation.measure_zoo()
    if set(parts) <= {*ONE_MODEL_PARTS, "python", "zoo"}:
        return
    models = {case.model: zoo.path(case.model) for case in cases}
    if "compile" in parts:
        compilation.measure(models)
    if "cache" in parts:
        caching.measure(models)
    if not {"load", "speed"} & set(parts):
        return
    with tempfile.TemporaryDirectory() as folder:
        compiled = {name: Path(folder, f"{name}.ingot") for name in models}
        for name, model in models.items():
            ingot.compile(model, cache=False).save(compiled[name])
        if "load" in parts:
            loading.measure(models, compiled)
        if "speed" in parts:
            inference.measure(cases, models, compiled)


main()
