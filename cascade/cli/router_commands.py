"""`cascade router list | diff | rollback`: the versions of a router file."""

from argparse import Namespace
from collections.abc import Sequence

from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_workspace_flags, open_workspace
lazy from cascade.router.comparison import compare_routers, describe_router
lazy from cascade.router.files import find_written_path
lazy from cascade.router.model import Router
lazy from cascade.router.versions import RouterHistory, roll_back_router
lazy from cascade.workspace.settings import Workspace

_LISTED_PROPERTIES = ("id", "fitted at", "small model", "large model", "kept on val", "guarantee")
_VERSION_HELP = "a number or an id from `cascade router list`"


def register_commands(subparsers: Subparsers) -> None:
    summary = "list, compare and restore the versions of a router file"
    actions = subparsers.add_parser("router", help=summary, description=summary).add_subparsers(
        title="commands", metavar="COMMAND", required=True
    )
    list_parser = add_command(actions, "list", "list the versions", _handle_list)
    diff_parser = add_command(actions, "diff", "show how two versions differ", _handle_diff)
    diff_parser.add_argument(
        "old", nargs="?", metavar="OLD", help=f"{_VERSION_HELP} (default: the previous version)"
    )
    diff_parser.add_argument("new", nargs="?", metavar="NEW", help="default: the live version")
    rollback_parser = add_command(actions, "rollback", "restore a version", _handle_rollback)
    rollback_parser.add_argument(
        "version", nargs="?", metavar="VERSION", help=f"{_VERSION_HELP} (default: the previous one)"
    )
    for parser in (list_parser, diff_parser, rollback_parser):
        parser.add_argument("--router", help="the router file (default: the config's)")
        add_workspace_flags(parser)


def _open_history(arguments: Namespace) -> tuple[Workspace, RouterHistory]:
    workspace = open_workspace(arguments, router=arguments.router)
    return workspace, RouterHistory(find_written_path(workspace.router_path))


def _handle_list(arguments: Namespace) -> int:
    _, history = _open_history(arguments)
    versions, live = history.list_versions(), history.find_live_version()
    if not versions:
        print(f"{history.path} has no versions. `cascade fit` writes the first.")
        return EXIT_SUCCESS
    rows = []
    for version in reversed(versions):
        values = describe_router(version.router) if version.router else {"id": "invalid file"}
        labels = [str(version.number or "-"), "live" if version == live else ""]
        rows.append([*labels, *map(values.get, _LISTED_PROPERTIES)])
    print(f"Versions of {history.path}:")
    _print_table([["version", "", *_LISTED_PROPERTIES], *rows])
    return EXIT_SUCCESS


def _handle_diff(arguments: Namespace) -> int:
    _, history = _open_history(arguments)
    old = history.select_version(arguments.old)
    new_path = history.select_version(arguments.new).path if arguments.new else history.path
    changes = compare_routers(Router.load(old.path), Router.load(new_path))
    if rows := [[change.name, change.old, change.new] for change in changes]:
        _print_table([["version", str(old.number or "live"), arguments.new or "live"], *rows])
    else:
        print("The two versions do not differ.")
    return EXIT_SUCCESS


def _handle_rollback(arguments: Namespace) -> int:
    workspace, history = _open_history(arguments)
    versions = roll_back_router(history.path, arguments.version, workspace.config)
    for path, version in versions.items():
        print(f"{path} is now version {version.number or '-'}, with the id {version.fit_id}.")
    print("A running `cascade serve` loads it without a restart.")
    return EXIT_SUCCESS


def _print_table(rows: Sequence[Sequence[str | None]]) -> None:
    cells = [["-" if cell is None else cell for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
