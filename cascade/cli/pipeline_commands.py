"""The pipeline's commands: `pair`, `preview`, `fit` and `report`."""

from argparse import Namespace
lazy import json

from cascade.cli.fit_flags import (
    COST_OPTIONS,
    DATASET_OPTIONS,
    add_data_flag,
    add_fit_flags,
    add_option_flags,
)
from cascade.cli.messages import print_result
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_observations_flag, add_workspace_flags, open_workspace
lazy from cascade.data.pair_table import read_pairs
lazy from cascade.fitting.pipeline import fit
lazy from cascade.fitting.preview import preview
lazy from cascade.fitting.result_loader import load_result
lazy from cascade.pairing.merge import pair
lazy from cascade.workbench.report import write_report


def register_commands(subparsers: Subparsers) -> None:
    _register_pair(subparsers)
    _register_preview(subparsers)
    _register_fit(subparsers)
    _register_report(subparsers)


def _register_pair(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "pair", "join a log's answers into pairs", _handle_pair)
    add_workspace_flags(parser)
    add_observations_flag(parser)
    parser.add_argument(
        "--cloud-observations", help="the cloud tier's answers, if they are in a separate file"
    )
    parser.add_argument(
        "--out", help="the pairs file; existing labels are kept (default: [paths] pairs)"
    )
    add_option_flags(parser, "stage", "extract", "compare")


def _handle_pair(arguments: Namespace) -> int:
    first_log = arguments.observations[0] if arguments.observations else None
    workspace = open_workspace(arguments, observations=first_log, pairs=arguments.out)
    result = pair(
        arguments.observations or workspace.require_input("observations"),
        out=workspace.pairs_path,
        cloud_observations=arguments.cloud_observations,
        config=workspace.config,
        **workspace.select_options("stage", "extract", "compare"),
    )
    print_result(result, arguments)
    return EXIT_SUCCESS


def _register_preview(subparsers: Subparsers) -> None:
    summary = "show what the pairs certify without labels"
    parser = add_command(subparsers, "preview", summary, _handle_preview, is_short_lived=True)
    add_workspace_flags(parser)
    add_data_flag(parser)
    add_option_flags(parser, *DATASET_OPTIONS, "max_loss", *COST_OPTIONS)


def _handle_preview(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, pairs=arguments.data)
    print_result(
        preview(read_pairs(workspace.require_input("pairs")), **workspace.priced_options), arguments
    )
    return EXIT_SUCCESS


def _register_fit(subparsers: Subparsers) -> None:
    summary = "fit and certify a router file"
    parser = add_command(subparsers, "fit", summary, _handle_fit, is_short_lived=True)
    add_workspace_flags(parser)
    add_fit_flags(parser, "method")
    parser.add_argument("--labels", help="the label file (default: [paths] labels, if it exists)")
    parser.add_argument("--out", help="the router file (default: the config's)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _handle_fit(arguments: Namespace) -> int:
    workspace = open_workspace(
        arguments, pairs=arguments.data, labels=arguments.labels, router=arguments.out
    )
    keywords = workspace.get_fit_keywords()
    result = fit(read_pairs(workspace.require_input("pairs")), **keywords)
    # Summarize before exporting, so that a failure to summarize replaces no router file.
    summary = result.to_dict() if arguments.json else str(result)
    router_paths = list(map(str, result.export(workspace.router_path, config=workspace.config)))
    u_paths = list(map(str, result.u_result.provenance.router_paths)) if result.u_result else []
    disabled_notes = result.provenance.list_disabled_notes()
    if isinstance(summary, dict):
        if u_paths:
            summary["u_router"]["paths"] = u_paths
        summary["notes"] += disabled_notes
        print(json.dumps(summary | {"routers": router_paths}, indent=1))
    else:
        print_result(summary, arguments)
        print(f"Wrote {' and '.join(router_paths + u_paths)}.", *disabled_notes, sep="\n")
    return EXIT_SUCCESS


def _register_report(subparsers: Subparsers) -> None:
    summary = "write a fitted router's HTML report"
    parser = add_command(subparsers, "report", summary, _handle_report, is_short_lived=True)
    add_workspace_flags(parser)
    parser.add_argument("--router", help="the router file (default: the config's)")
    parser.add_argument("--out", help="the HTML file (default: [paths] report)")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also report the metrics for each value of this column; repeatable",
    )
    parser.add_argument(
        "--examples", type=int, default=0, metavar="N", help="quote N losses, with their prompts"
    )


def _handle_report(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, router=arguments.router, report=arguments.out)
    result = load_result(workspace.require_input("router"), config=workspace.config)
    write_report(result, workspace.report_path, segments=arguments.by, examples=arguments.examples)
    print_result(result.verdict(), arguments)
    print(result.provenance.format_message())
    print(f"Wrote {workspace.report_path}.")
    return EXIT_SUCCESS
