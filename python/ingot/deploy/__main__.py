"""`ingot deploy` and `ingot endpoint`, which the native command hands over to."""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from ingot._errors import Error, InvalidArgument
from ingot.deploy import _endpoint, _executables
from ingot.deploy._endpoint import Endpoint
from ingot.deploy._local.settings import COMMAND
from ingot.deploy._model import Model
from ingot.deploy._records import check_name

_FAILURE = 1
_WRONG_CALL = 2
# Those of `ingot compile`, which reads their values. None stands for a flag without one.
_COMPILE_FLAGS = {
    "--dim": ("NAME=N", "Fix a free dimension"),
    "--shape": ("INPUT=N,N,...", "Give an input its shape; -1 leaves an axis as it is"),
    "--const": ("INPUT=VALUE", "Make an input a constant: numbers, or an .npy file"),
    "--option": ("KEY=VALUE", "Set a switch of the compiler, such as fuse=false"),
    "--no-cache": (None, "Neither read nor write the cache"),
    "--dump-ir": ("DIR", "Write the IR after each pass to DIR"),
    "--input": ("NAME=FILE.npy", "An example to convert another framework's model with"),
    "--allow-code": (None, "Load a file that can run code as it loads, such as a pickle"),
    "--no-verify": (None, "Do not compare a converted model with its own framework"),
}
_MODEL_HELP = "A model or an .ingot file, as a file, a folder, a .tar.gz or an s3:// address"

_logger = logging.getLogger("ingot")


class _Exit(Exception):
    """Its cause has been reported. Unlike SystemExit, it does not pass for an interruption."""

    def __init__(self, status: int) -> None:
        self.status = status


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that scripts came to rely on would rule out later flags.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        print(f"ingot: {message}\nSee `{self.prog} --help`.", file=sys.stderr)
        raise _Exit(_WRONG_CALL)


class _CompileFlag(argparse.Action):
    def __call__(self, _: Any, call: argparse.Namespace, value: Any, flag: Any = None) -> None:
        call.compile_flags = [*call.compile_flags, *([flag] if self.nargs == 0 else [flag, value])]


def _deploy(call: argparse.Namespace) -> None:
    if call.platform != "kubernetes" and (call.dry_run or call.image is not None):
        flag = "--dry-run" if call.dry_run else "--image"
        call.parser.error(f"{flag} needs --platform kubernetes")
    result = _endpoint.deploy(
        Model(image_uri=call.image, model_data=call.model),
        call.replicas or 1,
        call.instance_type,
        call.name,
        platform=call.platform,
        options=_options(call, call.set),
        timeout=call.timeout,
        dry_run=call.dry_run,
        _compiler=_compiler(call),
    )
    if isinstance(result, str):
        print(result, end="")
    else:
        _announce(result, call)


def _update(call: argparse.Namespace) -> None:
    if call.model is None and call.compile_flags:
        call.parser.error(f"{call.compile_flags[0]} needs a MODEL to compile")
    options = _options(call, [*call.set, *((key, None) for key in call.unset)])
    endpoint = Endpoint(call.name)
    endpoint.update(
        call.model,
        initial_instance_count=call.replicas,
        instance_type=call.instance_type,
        image_uri=call.image,
        options=options,
        timeout=call.timeout,
        _compiler=_compiler(call),
    )
    _announce(endpoint, call)


def _list(call: argparse.Namespace) -> None:
    descriptions, status = [], 0
    for endpoint in _endpoint.list_endpoints():
        try:
            descriptions.append(endpoint.describe())
        except Error as error:
            # One cluster that is out of reach must not hide the other endpoints.
            if error.code != "not_found":
                print(f"ingot: {endpoint.name}: {error}", file=sys.stderr)
                status = _FAILURE
    if call.json:
        print(_json(descriptions, indent=2))
    else:
        _print_table([["name", "platform", "status", "replicas", "url"], *map(_row, descriptions)])
    if status != 0:
        raise _Exit(status)


def _row(description: dict[str, Any]) -> list[str]:
    return [
        *(description[key] for key in ("EndpointName", "Platform", "EndpointStatus")),
        f"{description['CurrentInstanceCount']}/{description['DesiredInstanceCount']}",
        description["Url"] or "",
    ]


def _describe(call: argparse.Namespace) -> None:
    description = Endpoint(call.name).describe()
    if call.json:
        print(_json(description, indent=2))
        return
    rows = []
    for key, value in description.items():
        for index, each in enumerate(value if isinstance(value, list) else [value]):
            if each not in (None, {}):
                rows.append([key if index == 0 else "", _text(each)])
    _print_table(rows)


def _logs(call: argparse.Namespace) -> None:
    lines = Endpoint(call.name).logs().splitlines()
    for line in lines if call.tail is None else lines[-call.tail :]:
        print(line)


def _delete(call: argparse.Namespace) -> None:
    Endpoint(call.name).delete(force=call.force)


def _compiler(call: argparse.Namespace) -> _executables.Compiler:
    def compile_natively(model: Path, target: str, output: Path) -> None:
        if _executables.is_executable(model):
            if call.compile_flags:
                call.parser.error(f"{call.compile_flags[0]}: '{call.model}' is already compiled")
            _executables.copy_or_compile(model, target, output)
            return
        words = [str(COMMAND), "compile", str(model), "--target", target, "-o", str(output)]
        words += call.compile_flags
        status = subprocess.run(words, stdout=subprocess.DEVNULL, check=False).returncode
        if status < 0:
            raise Error(f"compiling '{call.model}' was ended by signal {-status}", "cancelled")
        if status != 0:
            raise _Exit(status)

    return compile_natively


def _options(call: argparse.Namespace, pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    options = {}
    for key, value in pairs:
        if key in options:
            call.parser.error(f"the option '{key}' is given twice")
        options[key] = value
    return options


def _announce(endpoint: Endpoint, call: argparse.Namespace) -> None:
    print(_json(endpoint.describe(), indent=2) if call.json else f"{endpoint.name} {endpoint.url}")


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=datetime.isoformat)


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, dict):
        return " ".join(f"{key}={_text(each)}" for key, each in value.items())
    return value if isinstance(value, str) and value.isprintable() else _json(value)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _name(text: str) -> str:
    try:
        check_name("endpoint", text)
    except InvalidArgument as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got '{text}'")
    return int(text)


def _seconds(text: str) -> float:
    try:
        return _endpoint._seconds(float(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a positive number, got '{text}'") from None


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got '{text}'")
    return key, value


def _add_release_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--replicas", type=_count, metavar="N", help="How many copies of the server run")
    add("--instance-type", metavar="TYPE", help="Compile and check for this, such as ml.c5.xlarge")
    add("--image", metavar="URI", help="The container image, on Kubernetes")
    add(
        "--set",
        type=_pair,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="Set an option of the platform, such as port=8000",
    )
    add(
        "--timeout",
        type=_seconds,
        default=_endpoint.DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="How long the replicas may take to get ready (default: %(default)g)",
    )
    compiling = parser.add_argument_group("compiling")
    for flag, (form, text) in _COMPILE_FLAGS.items():
        nargs = 0 if form is None else None
        compiling.add_argument(flag, action=_CompileFlag, nargs=nargs, metavar=form, help=text)
    parser.set_defaults(compile_flags=[])


def _parser() -> argparse.ArgumentParser:
    root = _Parser(prog="ingot")
    commands = root.add_subparsers(required=True, metavar="deploy|endpoint")

    def command(group: Any, run: Any, text: str, *, named: bool = True) -> argparse.ArgumentParser:
        parser: _Parser = group.add_parser(run.__name__[1:], help=text, description=text)
        parser.set_defaults(run=run, parser=parser)
        if named:
            parser.add_argument("name", type=_name, metavar="NAME", help="The endpoint")
        return parser

    deploy = command(commands, _deploy, "Serve a model, and print its name and URL", named=False)
    deploy.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    deploy.add_argument("--name", type=_name, help="By default, the model's and the time")
    deploy.add_argument(
        "--platform", choices=_endpoint.PLATFORMS, default="local", help="By default, local"
    )
    _add_release_flags(deploy)
    result = deploy.add_mutually_exclusive_group()
    result.add_argument("--dry-run", action="store_true", help="Only print Kubernetes' manifests")

    endpoint = commands.add_parser("endpoint", description="Manage what `ingot deploy` has started")
    actions = endpoint.add_subparsers(required=True, metavar="list|describe|logs|update|delete")
    listing = command(actions, _list, "Show every endpoint", named=False)
    describe = command(actions, _describe, "Show an endpoint's state")
    logs = command(actions, _logs, "Print what the replicas have written lately")
    logs.add_argument("--tail", type=_count, metavar="N", help="Only the last N lines")
    update = command(actions, _update, "Replace the replicas, without failing a request")
    update.add_argument("model", nargs="?", metavar="MODEL", help="By default, the same one")
    _add_release_flags(update)
    update.add_argument(
        "--unset", action="append", default=[], metavar="KEY", help="Restore an option's default"
    )
    delete = command(actions, _delete, "Stop an endpoint, and remove its files")
    delete.add_argument(
        "--force", action="store_true", help="Forget it even if its platform fails to remove it"
    )
    for each in (result, listing, describe, update):
        each.add_argument("--json", action="store_true", help="Print JSON")
    return root


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    call, rest = _parser().parse_known_args(arguments)
    # Before Python 3.13, argparse gives up on an optional positional at the first flag.
    if call.run is _update and call.model is None and rest and not rest[0].startswith("-"):
        call.model = rest.pop(0)
    if rest:
        call.parser.error(f"unexpected argument '{rest[0]}'")
    return call


def _interrupt(number: int, _: object) -> NoReturn:
    """Unwinds as Ctrl-C does, so that a deployment cleans up after itself."""
    raise KeyboardInterrupt(number)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("ingot: %(message)s"))
    _logger.addHandler(handler)
    _logger.propagate = False


def main(arguments: Sequence[str]) -> int:
    _log_to_stderr()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        call = _parse(arguments)
        call.run(call)
        sys.stdout.flush()
    except _Exit as stop:
        return stop.status
    except BrokenPipeError:
        # Python would try to flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        print(f"ingot: {error}", file=sys.stderr)
        return _FAILURE
    except KeyboardInterrupt as interruption:
        return 128 + int(next(iter(interruption.args), signal.SIGINT))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
