"""`cascade demo`: pair, fit and report on one of the recorded logs."""

from argparse import Namespace

from cascade.cli.messages import print_result
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_config_flag
from cascade.errors import InputError
lazy from cascade.config.loader import load_optional_config
lazy from cascade.data.pair_table import read_pairs
lazy from cascade.fitting.pipeline import fit
lazy from cascade.pairing.merge import pair
lazy from cascade.workbench.report import write_report
lazy from cascade.workspace.demo import DEMOS
lazy from cascade.workspace.settings import load_workspace, shorten_path


def register_commands(subparsers: Subparsers) -> None:
    summary = "fit a router and write its report, from recorded answers and their gold answers"
    parser = add_command(subparsers, "demo", summary, _handle_demo, is_short_lived=True)
    parser.add_argument(
        "name", choices=("callback", "booking"), help="short text answers, or JSON answers"
    )
    add_config_flag(parser)


def _handle_demo(arguments: Namespace) -> int:
    config = load_optional_config(arguments.config)
    log_path = shorten_path(config.resolve_path(DEMOS[arguments.name].paths["observations"]))
    workspace = load_workspace(arguments.config, observations=log_path, accept_labels="reference")
    # Any other file would select the user's own paths, and the fit would replace their router.
    if not (log_path.exists() and workspace.is_demo):
        raise InputError(
            f"{log_path} is missing, or is not the demo's recording. "
            "`cascade init .` adds a workspace's missing files."
        )
    options = workspace.select_options("stage", "extract", "compare")
    pair(log_path, out=workspace.pairs_path, **options)
    result = fit(read_pairs(workspace.pairs_path), **workspace.get_fit_keywords())
    result.export(workspace.router_path, config=workspace.config)
    write_report(result, workspace.report_path, segments=["category"])
    print_result(result, arguments)
    print(f"Wrote {workspace.router_path} and {workspace.report_path}.")
    return EXIT_SUCCESS
