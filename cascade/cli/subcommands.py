"""What a command module needs to register its subcommands."""

import argparse
from collections.abc import Callable

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
type CommandHandler = Callable[[argparse.Namespace], int]

EXIT_SUCCESS = 0


def add_command(
    subparsers: Subparsers,
    name: str,
    summary: str,
    handler: CommandHandler,
    *,
    is_short_lived: bool = False,
) -> argparse.ArgumentParser:
    """Add the subcommand `name` and return its parser.

    `handler` receives the parsed arguments and returns the exit code. Set `is_short_lived` if
    imports take much of the command's run time: the garbage collector then runs less often.
    """
    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler, is_short_lived=is_short_lived, command_parser=parser)
    return parser
