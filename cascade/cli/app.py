"""The argument parser and the entry points of the `cascade` command.

Command modules import their implementations lazily, so `--help` and usage errors are fast.
"""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cascade import __version__
from cascade.cli import dollar_commands
from cascade.errors import CascadeError
from cascade.io.console import guard_console
lazy from cascade.cli import (
    collection_commands,
    compare_command,
    demo_command,
    labelling_commands,
    monitor_command,
    pipeline_commands,
    project_commands,
    router_commands,
    serve_command,
)
lazy from cascade.cli.messages import format_for_command
lazy from cascade.io.files import DISK_FULL_ERRORS, create_file_error

# The shell's convention: 128 plus the number of the signal.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
_SHORT_LIVED_GC_THRESHOLD = 50_000


def build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser with the commands that are needed to parse `argv`."""
    parser = argparse.ArgumentParser(
        prog="cascade",
        description="Answer most LLM requests with a small model, and prove what that costs.",
        epilog="Exit codes: 0 success, 2 usage error, 3 invalid input, "
        "4 target unreachable or refit required, 5 the monitor needs attention.",
    )
    parser.add_argument("--version", action="version", version=f"cascade {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # `cascade route` runs once per task, so it skips importing and registering the other modules.
    if not argv or argv[0] != "route":
        project_commands.register_commands(subparsers)
        demo_command.register_commands(subparsers)
        compare_command.register_commands(subparsers)
        collection_commands.register_commands(subparsers)
        pipeline_commands.register_commands(subparsers)
        monitor_command.register_commands(subparsers)
        labelling_commands.register_commands(subparsers)
        router_commands.register_commands(subparsers)
        serve_command.register_commands(subparsers)
    dollar_commands.register_commands(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` inside the calling program, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    return _run_handler(build_parser(argv).parse_args(argv))


def run_program() -> int:
    """Run `sys.argv` as the whole process, and return its exit code.

    Unlike `main`, this changes process-wide state: the environment, the garbage collector,
    the exit hooks and, after a failed write, the file descriptor of standard output.
    """
    arguments = build_parser(sys.argv[1:]).parse_args()
    # The matrices are small, so starting one BLAS thread per core costs more than it saves.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments.is_short_lived:
        # Imports allocate many objects and little garbage. A long-running command keeps the
        # default threshold, because its garbage would accumulate.
        gc.set_threshold(_SHORT_LIVED_GC_THRESHOLD)
    atexit.register(gc.freeze)  # Skips the full collection at interpreter shutdown.
    try:
        exit_code = _run_handler(arguments)
    except BrokenPipeError:  # The reader has exited, as in `| head`.
        exit_code = _EXIT_BROKEN_PIPE
    try:
        sys.stdout.flush()
    except OSError:
        # The failure is already in `exit_code`. Redirect stdout, or the flush at exit fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return exit_code


def _run_handler(arguments: argparse.Namespace) -> int:
    with guard_console():
        try:
            exit_code = arguments.handler(arguments)
            sys.stdout.flush()
        except CascadeError as error:
            return _report_error(error, arguments)
        except OSError as error:
            if error.errno not in DISK_FULL_ERRORS:
                raise
            # A library wrote this file, so `translate_file_errors` did not see the error.
            path = error.filename or "An output file"
            return _report_error(create_file_error(path, "write", error), arguments)
        except KeyboardInterrupt:
            print("cascade: interrupted.", file=sys.stderr)
            return _EXIT_INTERRUPTED
    return exit_code


def _report_error(error: CascadeError, arguments: argparse.Namespace) -> int:
    print(f"cascade: {format_for_command(error, arguments)}", file=sys.stderr)
    return error.exit_code
