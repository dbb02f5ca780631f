"""The commands that get answers: `import` and `collect`."""

from argparse import Namespace

from cascade.cli.fit_flags import TABLE_FORMATS
from cascade.cli.messages import print_result
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_column_flags, add_workspace_flags, open_workspace
lazy from cascade.collection.collector import collect, plan_collection
lazy from cascade.config.loader import load_config
lazy from cascade.log_import.importer import import_logs

_LOG_HELP = "the log to append to (default: ucci_observations)"
_IMPORT_OPTIONS = ("sample_size", "seed", "model", "since", "until", "prompts", "out")


def register_commands(subparsers: Subparsers) -> None:
    _register_import(subparsers)
    _register_collect(subparsers)


def _register_import(subparsers: Subparsers) -> None:
    summary = "sample another tool's log as prompts, with the large model's answers"
    parser = add_command(subparsers, "import", summary, _handle_import)
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="OpenAI Batch, LiteLLM, Langfuse, OpenTelemetry, fine-tuning, ShareGPT or Alpaca",
    )
    add_workspace_flags(parser)
    parser.add_argument(
        "--sample-size", type=int, metavar="N", help="the number of requests (default: 3000)"
    )
    parser.add_argument("--seed", type=int, help="the seed of the sample (default: 0)")
    parser.add_argument(
        "--model",
        action="append",
        help="sample only this model's requests; repeatable (default: the top tier's, if any)",
    )
    parser.add_argument("--since", metavar="TIME", help="the first date or time, in ISO 8601")
    parser.add_argument("--until", metavar="TIME", help="the last date, or the end time")
    parser.add_argument("--no-reuse", action="store_true", help="import no answer")
    parser.add_argument("--prompts", help="the .jsonl file to append to (default: [paths] prompts)")
    parser.add_argument("--out", help=_LOG_HELP)


def _handle_import(arguments: Namespace) -> int:
    config = load_config(arguments.config, application=arguments.application)
    options = {name: getattr(arguments, name) for name in _IMPORT_OPTIONS}
    options = {name: value for name, value in options.items() if value is not None}
    result = import_logs(arguments.files, config, reuse=not arguments.no_reuse, **options)
    print_result(result, arguments)
    return EXIT_SUCCESS


def _register_collect(subparsers: Subparsers) -> None:
    summary = "request each tier's and candidate's answer to each prompt"
    parser = add_command(subparsers, "collect", summary, _handle_collect)
    add_workspace_flags(parser)
    parser.add_argument(
        "--prompts",
        help=f"{TABLE_FORMATS}, or .txt with one prompt per line (default: [paths] prompts)",
    )
    add_column_flags(parser)
    parser.add_argument("--out", help=_LOG_HELP)
    parser.add_argument("--no-probe", action="store_true", help="skip the logprobs check")
    parser.add_argument(
        "--dry-run", action="store_true", help="only print the number of calls and their cost"
    )


def _handle_collect(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, prompts=arguments.prompts)
    prompts_path = workspace.require_input("prompts")
    if arguments.dry_run:
        print(plan_collection(prompts_path, workspace.config, out=arguments.out))
        return EXIT_SUCCESS
    try:
        result = collect(
            prompts_path, workspace.config, out=arguments.out, probe=not arguments.no_probe
        )
    except KeyboardInterrupt:
        print("The answers so far are saved. Run the same command to resume.")
        raise
    print_result(result, arguments)
    return EXIT_SUCCESS
