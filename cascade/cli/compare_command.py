"""The `compare` command."""

from argparse import Namespace
lazy import json

from cascade.cli.fit_flags import add_option_flags
from cascade.cli.messages import print_result
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_observations_flag, add_workspace_flags, open_workspace
lazy from cascade.model_selection import compare_candidates

_OPTIONS = (
    *("max_loss", "signal", "extract", "compare"),
    *("checker", "accept_labels", "since", "c_small", "c_large"),
)


def register_commands(subparsers: Subparsers) -> None:
    summary = "rank the fast tier and the [candidates] by expected saving, without labels"
    parser = add_command(subparsers, "compare", summary, _handle_compare)
    add_workspace_flags(parser)
    add_observations_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_option_flags(parser, *_OPTIONS)


def _handle_compare(arguments: Namespace) -> int:
    first_log = arguments.observations[0] if arguments.observations else None
    workspace = open_workspace(arguments, observations=first_log)
    ranking = compare_candidates(workspace, observations=arguments.observations)
    if arguments.json:
        print(json.dumps(ranking.to_dict(), indent=1))
    else:
        print_result(ranking, arguments)
    return EXIT_SUCCESS
