"""Looks, without loading it, for anything in a file that would run code.

Each check lets through what a framework's own writer produces for an ordinary model.
"""

from __future__ import annotations

import ast
import contextlib
import json
import pickletools
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NoReturn

from ingot._errors import InvalidArgument


def refuse(path: Path, reason: str) -> NoReturn:
    raise InvalidArgument(
        f"'{path}' {reason}, so loading it can run any code. If you trust it as you would a "
        "program, pass `allow_code=True` or use `ingot compile --allow-code`"
    )


def refuse_weights(path: Path) -> NoReturn:
    raise InvalidArgument(
        f"'{path}' is a state dict or a checkpoint: weights, without the model that they belong "
        "to. Build the module, call its load_state_dict, and give it to `ingot.compile` with "
        "`example_inputs`, or save it with torch.export.save"
    )


def holds_only_weights(pickle: IO[bytes]) -> bool:
    """Whether a pickle of torch.save names tensors, and no class but their containers."""
    names = set()
    with contextlib.suppress(ValueError):
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name in ("GLOBAL", "STACK_GLOBAL"):
                names.add(str(argument))
    plain = r"collections OrderedDict|torch\._utils _rebuild_\w+|torch \w+"
    return any("_rebuild_" in name for name in names) and all(
        re.fullmatch(plain, name) for name in names
    )


def screened_copy(path: Path, copy: Path, screen: Callable[[str, IO[bytes]], str | None]) -> Path:
    """Copies a PyTorch archive, unless `screen` finds a reason not to in one of its members.

    A crafted archive can show PyTorch's reader other members than Python's, and the copy cannot.
    """
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as result:
        for name in dict.fromkeys(archive.namelist()):
            inner = name.partition("/")[2]
            if not inner or inner.endswith("/"):
                continue
            with archive.open(name) as member:
                if reason := screen(inner, member):
                    refuse(path, reason)
                member.seek(0)
                with result.open(f"model/{inner}", "w", force_zip64=True) as target:
                    shutil.copyfileobj(member, target, 1 << 20)
    return copy


def screen_torchscript(name: str, member: IO[bytes]) -> str | None:
    """Its pickles can name only the archive's own classes, whose code is TorchScript."""
    if name.lower().startswith("code/") and not name.endswith(".debug_pkl"):
        found = re.search(rb"\b(__setstate__|save|from_file)\b", member.read())
        if found:
            return f"has TorchScript that uses `{found[0].decode()}`"
    return None


_PT2_DATA = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)|extra/.*"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)
# PyTorch unpickles these without restriction if its restricted unpickler fails.
PT2_TENSORS = re.compile(r"data/(sample_inputs|weights|constants)/\w+\.pt")
_PT2_JSON = re.compile(r"models/\w+\.json|data/(weights|constants)/\w+_config\.json")

_OPERATOR = re.compile(
    r"torch\.ops\.\w+\.(?!save\b|from_file\b)([a-z_]?[a-z]\w*|__i?(and|or|xor|[lr]shift)__)"
    r"(\.[A-Za-z]\w*)?|torch\.sym_\w+|math\.[a-z]\w*"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|[lg][te]"
    r"|and_|or_|not_|[lr]shift)"
)
_NAME = re.compile(r"[\w.+\- ]*")
_VARIABLE = re.compile(
    r"[A-Z]\w*|[a-z]+\d+|floor|ceiling|min|max|abs|round|int|float|math|torch|oo|int_oo"
)
_ATTRIBUTE = re.compile(r"size|stride|storage_offset|floor|ceil|trunc|sqrt|isnan|inf|_?sym_[a-z]+")


def screen_pt2(name: str, member: IO[bytes]) -> str | None:
    """Leaves the members that match PT2_TENSORS to the caller."""
    if _PT2_JSON.fullmatch(name):
        return next(_odd_values(json.load(member), ""), None)
    if _PT2_DATA.fullmatch(name) or PT2_TENSORS.fullmatch(name):
        return None
    return f"holds '{name}', which may be a pickle or native code"


def _odd_values(value: object, key: str) -> Iterator[str]:
    """PyTorch evaluates expressions and guards, and pastes names into Python source."""
    if isinstance(value, list):
        for item in value:
            yield from _odd_values(item, key)
    elif isinstance(value, dict):
        if value.get("use_pickle"):
            yield "holds a pickled object"
        for name, item in value.items():
            yield from _odd_values(name, "")
            if name != "metadata":
                yield from _odd_values(item, name)
    elif isinstance(value, str):
        if key in ("in_spec", "out_spec", "context") and value.startswith(("[", "{")):
            yield from _odd_values(json.loads(value), "")
        elif not _is_plain(value, key):
            yield f"holds the unusual text {value[:60]!r}"


def _is_plain(text: str, key: str) -> bool:
    if key in ("target", "as_operator"):
        return bool(_OPERATOR.fullmatch(text))
    if key in ("expr_str", "guards_code"):
        return _is_arithmetic(text)
    if key in ("as_string", "as_strings"):
        # An assertion's message ends in a quoted name.
        return not re.search(r"['\"\\\r\n]", re.sub(r" on node '\w+'$", "", text))
    # These two make PyTorch import a module of the file's choice.
    if text in ("collections.defaultdict", "__enum__"):
        return False
    # Bounds are kept by expression.
    return bool(_NAME.fullmatch(text)) or bool(re.fullmatch(r"(\d+\*)?[su]\d+( [+-] \d+)?", text))


def _is_arithmetic(text: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError:
        return False
    for node in nodes:
        match node:
            case ast.Attribute(attr=name) if not _ATTRIBUTE.fullmatch(name):
                return False
            case ast.Name(id=name) if not _VARIABLE.fullmatch(name):
                return False
            # SymPy evaluates a string that it is given.
            case ast.Constant(value=str(name)) if not re.fullmatch(r"[\w.+\-]*", name):
                return False
            case ast.Lambda() | ast.NamedExpr() | ast.JoinedStr() | ast.comprehension():
                return False
            case ast.BinOp(left=ast.Constant(value=str())):
                return False
    return not re.search(r"[\r\n#\\]", text)


# Every SavedModel has these and RestoreV2, for its variables.
CHECKPOINT_WRITERS = ("SaveV2", "MergeV2Checkpoints")
_TENSORFLOW_SIDE_EFFECTS = re.compile(
    r"(Read|Write)File|MatchingFiles|.*PyFunc.*|Save(Slices)?|PrintV2|ImmutableConst|Debug.*"
    r"|.*Rpc.*|.*Dataset.*|.*Reader.*|.*Writer.*"
)


def screen_tensorflow(path: Path, operators: Iterable[str]) -> None:
    for operator in operators:
        if operator in CHECKPOINT_WRITERS or _TENSORFLOW_SIDE_EFFECTS.fullmatch(operator):
            refuse(path, f"has the operator {operator}, which reaches outside the graph")
