"""Small models and archives for the tests of jobs, and a way to run one and load its result."""

import io
import itertools
import tarfile

import ingot
from ingot.deploy import Model
from programs import parse_model

DOUBLING = parse_model("(float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }").SerializeToString()

_numbers = itertools.count()


def entry(name, contents=b"", **fields):
    member = tarfile.TarInfo(name)
    member.size = len(contents)
    for field, value in fields.items():
        setattr(member, field, value)
    return member, io.BytesIO(contents)


def archive_of(*entries, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for member, contents in entries:
            tar.addfile(member, contents)
    return packed.getvalue()


def load_result(archive):
    """Through tarfile, as a user would."""
    with tarfile.open(archive) as tar:
        assert tar.getnames() == ["model.ingot"]
        path = archive.with_name(f"{next(_numbers)}.ingot")
        path.write_bytes(tar.extractfile("model.ingot").read())
    return ingot.load(path)


def compiled(source, framework, input_shape=None, **keywords):
    """The executable that a job makes of `source` for this machine."""
    number = next(_numbers)
    output = source.with_name(f"output-{number}")
    Model(model_data=source).compile(
        "host", input_shape, output, job_name=f"job-{number}", framework=framework, **keywords
    )
    [archive] = output.iterdir()
    return load_result(archive)


def shapes_of(executable):
    return {spec.name: spec.shape for spec in executable.inputs}
