"""Our .proto files, against the descriptors that clients were generated from."""

import re
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2

import serving

GENERATED = serving.PROBE_SERVER.parent / "src" / "server" / "generated"


def facts(file):
    """All that a file says about the wire and about generated names, in any order."""
    found = {("file", file.package, file.syntax)}

    def add_enums(scope, enums):
        for enum in enums:
            found.update((scope, enum.name, value.name, value.number) for value in enum.value)

    def add_messages(scope, messages):
        for message in messages:
            name = f"{scope}.{message.name}"
            found.add((name, message.options.map_entry))
            for field in message.field:
                in_oneof = field.HasField("oneof_index")
                oneof = message.oneof_decl[field.oneof_index].name if in_oneof else None
                kind = (field.label, field.type, field.type_name, oneof)
                found.add((name, field.name, field.number, *kind))
            add_enums(name, message.enum_type)
            add_messages(name, message.nested_type)

    add_enums(file.package, file.enum_type)
    add_messages(file.package, file.message_type)
    for service in file.service:
        for method in service.method:
            streams = (method.client_streaming, method.server_streaming)
            found.add((service.name, method.name, method.input_type, method.output_type, *streams))
    return found


@pytest.mark.parametrize(
    ("schema", "module"), [("grpc_service", service_pb2), ("health", health_pb2)]
)
def test_a_schema_says_exactly_what_the_clients_does(schema, module):
    files = FileDescriptorSet.FromString((GENERATED / f"{schema}.descriptors").read_bytes()).file
    (ours,) = [file for file in files if file.name == f"{schema}.proto"]
    theirs = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    assert facts(ours) == facts(theirs)


def test_the_library_keeps_its_messages_to_itself():
    """A process may hold tritonclient's C++ classes, which have the same names."""
    library = serving.INGOT.parents[1] / "lib" / "libingot_server.so"
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", library]
    symbols = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # A mangled name's outermost namespace, for functions, variables, vtables and type information.
    namespaces = re.findall(r"^_Z(?:T[VIS])?NK?(\d+[a-z_]+)", symbols, re.MULTILINE)
    assert set(namespaces) == {"5ingot"}
