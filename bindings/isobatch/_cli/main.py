"""The command line: its arguments, and how each command ends."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from isobatch import OverSizeError, __version__
from isobatch._base.text import printable
from isobatch._cli.terminal import complain, plain_warnings

_GRAPHS = (
    "a table; a TU folder; an .npz file; an extended XYZ file or an ASE database; MODULE:NAME for "
    "a dataset in Python, or a function that returns one; or 'demo' for generated molecules"
)


class _Parser(argparse.ArgumentParser):
    """Reports bad arguments in text that is safe to show."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _integer(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or len(text) > 18 or int(text) < least:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to 10^18"
            )
        return int(text)

    return parse


def _length(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as 5.0")


def _add_reading_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--cutoff", type=_length, metavar="R", help="join the atoms that are nearer than this"
    )
    command.add_argument(
        "--exclude", action="append", default=[], metavar="KEY", help="leave a key out; repeatable"
    )


def _add_table_commands(commands: Any) -> None:
    about = "write a dataset as a table on disk"
    convert = commands.add_parser("convert", help=about, description=about)
    convert.add_argument("source", metavar="SOURCE", help=_GRAPHS)
    convert.add_argument("table", metavar="TABLE", help="the folder to write")
    convert.add_argument(
        "--attributes", action="store_true", help="keep a TU folder's node and edge attributes"
    )
    _add_reading_options(convert)
    about = "show a table's sizes and fields"
    info = commands.add_parser("info", help=about, description=about)
    info.add_argument("--json", action="store_true", help="print JSON, for scripts")
    about = "compare a table's files with their checksums"
    verify = commands.add_parser("verify", help=about, description=about)
    for command in (info, verify):
        command.add_argument("table", metavar="TABLE", help="the table's folder")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="isobatch", description="Fixed-size graph batching.")
    parser.add_argument("--version", action="version", version=f"isobatch {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    about = "plan a budget, and compare the packing strategies"
    plan = commands.add_parser("plan", help=about, description=about)
    plan.add_argument(
        "data",
        metavar="DATA",
        help=f"a CSV file with the columns num_nodes, num_edges and optionally count; {_GRAPHS}",
    )
    for flag, least, default, text in (
        ("--graphs-per-batch", 1, 64, "real graphs in a batch, on average (default: 64)"),
        ("--multiple-of", 1, 1, "make every number of slots a multiple of this"),
        ("--max-bytes", 1, None, "the most that a batch may take"),
        ("--node-bytes", 0, None, "bytes of a node's features (default: from DATA; 0 for a CSV)"),
        ("--edge-bytes", 0, None, "the same for an edge, without edge_index"),
    ):
        plan.add_argument(flag, type=_integer(least), default=default, metavar="N", help=text)
    _add_reading_options(plan)
    plan.add_argument("--json", action="store_true", help="print JSON, for scripts")
    plan.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw sizes and fill (.png, .svg, .pdf)"
    )
    _add_table_commands(commands)
    about = "show versions, threads, the vector path and devices"
    commands.add_parser("doctor", help=about, description=about)
    return parser


def _plan(arguments: argparse.Namespace) -> int:
    from isobatch._cli.report import PlanRequest, as_text, make_report
    from isobatch._cli.sources import read_source

    source = read_source(arguments.data, arguments.exclude, arguments.cutoff)
    request = PlanRequest(*(getattr(arguments, name) for name in PlanRequest._fields))
    report = make_report(source, request)
    if arguments.plot is not None:
        from isobatch._cli.plot import draw

        draw(source, report, arguments.plot)
    print(json.dumps(report, indent=2) if arguments.json else as_text(report))
    return 0


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command == "plan":
        return _plan(arguments)
    if arguments.command == "doctor":
        from isobatch._cli.doctor import examine

        return examine()
    from isobatch._cli.tables import convert, info, verify

    if arguments.command == "convert":
        return convert(
            arguments.source,
            arguments.table,
            arguments.exclude,
            arguments.attributes,
            arguments.cutoff,
        )
    if arguments.command == "info":
        return info(arguments.table, arguments.json)
    return verify(arguments.table)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with plain_warnings():
            status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        where = "" if error.filename is None else f"{error.filename}: "
        complain(f"{where}{error.strerror or error}")
        return 1
    except (ValueError, OverSizeError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
