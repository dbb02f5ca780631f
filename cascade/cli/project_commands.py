"""`cascade init`, `status` and `run`: create a workspace, inspect it and execute its notebooks."""

from argparse import Namespace
lazy import shlex

from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_workspace_flags, open_workspace
lazy from cascade.workbench.notebook_runner import run_notebook
lazy from cascade.workbench.project_template import create_workspace
lazy from cascade.workbench.status import get_status


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "init", "create a workspace: notebooks, config and demo data", _handle_init
    )
    parser.add_argument("directory", metavar="DIR", help="existing files are not overwritten")

    summary = "show what exists, what is stale, and the next step"
    add_workspace_flags(
        add_command(subparsers, "status", summary, _handle_status, is_short_lived=True)
    )

    parser = add_command(subparsers, "run", "execute a notebook without a browser", _handle_run)
    parser.add_argument("notebook", metavar="NOTEBOOK", help="a path, or a name such as 04_fit")
    parser.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        dest="parameters",
        help="set a notebook parameter; repeatable",
    )
    parser.add_argument("--out", help="the path of the executed notebook (default: in reports/)")


def _handle_init(arguments: Namespace) -> int:
    files = create_workspace(arguments.directory)
    print(
        f"Wrote {len(files.created)} files to {arguments.directory}, "
        f"and left {len(files.existing)} existing files unchanged."
    )
    if files.added_rules:
        print(f"Added to .gitignore, as they may contain prompts: {' '.join(files.added_rules)}")
    print(
        "Next, name your models and your prompts file in inference.toml. Until you do, the "
        "notebooks show the demo.\nStart JupyterLab in the workspace itself, so that it can open "
        "the config and the reports:\n\n"
        f"    cd {shlex.quote(arguments.directory)}\n"
        "    jupyter lab --MappingKernelManager.transport_encryption=auto\n\n"
        "Or use the commands: `cascade status` names the next one."
    )
    return EXIT_SUCCESS


def _handle_status(arguments: Namespace) -> int:
    status = get_status(open_workspace(arguments))
    print(status)
    if status.proposed_applications:
        print(
            f"\nAppend this to {status.workspace.config.path.name}, with names of your choice. The "
            "logged requests need no new answers.\n\n"
            f"{status.format_proposal()}"
        )
    return EXIT_SUCCESS


def _handle_run(arguments: Namespace) -> int:
    output_path = run_notebook(arguments.notebook, dict(arguments.parameters), arguments.out)
    print(f"Wrote {output_path}.")
    return EXIT_SUCCESS
