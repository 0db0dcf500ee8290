"""The entry point of the `lanewise` command.

The subcommand NAME lives in the module `lanewise.cli.NAME`, which is imported only when it is
asked for. It defines two functions:

    def add_command(parser: argparse.ArgumentParser) -> None    # adds its arguments
    def run_command(arguments: argparse.Namespace) -> int       # returns the exit code

A `lanewise.Error` or an `OSError` that escapes is printed as one line, and the exit code is 1.
`bench` has a grammar of its own, and is handed its words unparsed.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from lanewise.base.errors import Error
from lanewise.base.version import VERSION

COMMANDS = {
    "demo": "run a fused layer, check it against NumPy and time both",
    "info": "show the CPU, targets, threads, cache and GPUs that Lanewise finds",
    "bench": "check and time problems written in benchdnn's syntax",
    "run": "run an ONNX model",
    "cache": "inspect or clear the kernel cache on disk",
}

# The codes that a shell reports for a process which SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with `argv`, by default the process's, and returns its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in COMMANDS:
        parser = _overview()
        parser.parse_args(words[:1])
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    name = words[0]
    try:
        code = _run(name, words[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(f"lanewise {name}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (Error, OSError) as error:
        print(f"lanewise {name}: error: {error}", file=sys.stderr)
        return 1
    return code


def _run(name: str, words: list[str]) -> int:
    if name == "bench":
        from lanewise.cli.bench.command import run_bench

        return run_bench(words)
    module = importlib.import_module(f"lanewise.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"lanewise {name}", description=COMMANDS[name])
    module.add_command(parser)
    return int(module.run_command(parser.parse_args(words)))


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lanewise",
        description="Array and deep-learning kernels, compiled at run time.",
        epilog="`lanewise COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"lanewise {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
