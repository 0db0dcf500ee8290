"""The entry point of the `lanewise` command.

The subcommand NAME lives in the module `lanewise.cli.NAME`, which is imported only when it is
asked for. It defines two functions:

    def add_command(parser: argparse.ArgumentParser) -> None    # adds its arguments
    def run_command(arguments: argparse.Namespace) -> int       # returns the exit code

A `lanewise.Error`, `OSError` or `MemoryError` that escapes is printed as one line; the code is 1.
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
from lanewise.runtime.system.current import system

COMMANDS = {
    "demo": "run a fused layer, check it against NumPy and time both",
    "info": "show the CPU, targets, threads, cache and GPUs that Lanewise finds",
    "bench": "check and time problems written in benchdnn's syntax",
    "run": "run an ONNX model",
    "generate": "answer a prompt with a language model, or chat",
    "cache": "inspect or clear the kernel cache on disk",
}

# The codes that a shell reports for a process which SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with `argv`, by default the process's, and returns its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = f"lanewise {words[0]}" if words and words[0] in COMMANDS else "lanewise"
    if sys.stdout is None:  # started with it closed
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(*words)
        finally:
            _flush()
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (Error, OSError, MemoryError) as error:
        if system.is_closed_pipe(error):
            return PIPE_CLOSED
        print(f"{name}: error: {str(error) or 'there is not enough memory'}", file=sys.stderr)
        return 1


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes standard output once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _run(name: str | None = None, *words: str) -> int:
    if name not in COMMANDS:
        overview = _overview()
        overview.parse_args([] if name is None else [name])
        overview.print_help()
        return 0
    if name == "bench":
        from lanewise.cli.bench.command import run_bench

        return run_bench(words)
    module = importlib.import_module(f"lanewise.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"lanewise {name}", description=COMMANDS[name])
    module.add_command(parser)
    # Otherwise an optional positional argument cannot follow an option.
    parse = parser.parse_intermixed_args if name == "generate" else parser.parse_args
    return int(module.run_command(parse(words)))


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
