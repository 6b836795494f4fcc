"""Writes the operator signatures of the installed `onnx` package as the tables of signature.cpp."""

import sys
from collections.abc import Iterable
from pathlib import Path

from onnx import TensorProto, defs, helper

TYPE_BITS = {f"tensor({name.lower()})": 1 << n for name, n in TensorProto.DataType.items()}

# Each distinct array once, by its element type and contents.
arrays: dict[tuple[str, str], str] = {}


def array(element: str, rows: Iterable[str]) -> str:
    contents = ", ".join(rows)
    return arrays.setdefault((element, contents), f"kList{len(arrays)}") if contents else "{}"


def boolean(value: bool) -> str:
    return str(value).lower()


def operand(formal: defs.OpSchema.FormalParameter) -> str:
    types = sum(TYPE_BITS.get(name, 0) for name in formal.types)
    variable = formal.type_str if formal.is_homogeneous else ""
    return f'{{"{formal.name}", "{variable}", {types:#x}, OperandSpec::k{formal.option.name}}}'


def attribute(formal: defs.OpSchema.Attribute) -> str:
    kind = f"proto::AttributeProto::{formal.type.name}"
    return f'{{"{formal.name}", {kind}, {boolean(formal.required)}, {formal.default_value.i}}}'


def signature(schema: defs.OpSchema) -> str:
    fields = [
        f'"{schema.name}"',
        f'"{schema.domain}"',
        str(schema.since_version),
        boolean(schema.deprecated),
        f"{{{array('OperandSpec', map(operand, schema.inputs))}, {schema.min_input}}}",
        f"{{{array('OperandSpec', map(operand, schema.outputs))}, {schema.min_output}}}",
        array("AttributeSpec", (attribute(a) for _, a in sorted(schema.attributes.items()))),
    ]
    return f"{{{', '.join(fields)}}},"


def main() -> None:
    schemas = [s for s in defs.get_all_schemas_with_history() if s.domain in ("", "ai.onnx.ml")]
    rows = [signature(s) for s in sorted(schemas, key=lambda s: (s.name, s.since_version))]
    ir_versions = [
        helper.OP_SET_ID_VERSION_MAP.get(("ai.onnx", opset), 0)
        for opset in range(defs.onnx_opset_version() + 1)
    ]
    lines = [f"constexpr {kind} {name}[] = {{{body}}};" for (kind, body), name in arrays.items()]
    lines += ["constexpr Signature kSignatures[] = {", *rows, "};"]
    lines += [f"constexpr std::int64_t kIrVersions[] = {{{', '.join(map(str, ir_versions))}}};"]
    Path(sys.argv[1]).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
