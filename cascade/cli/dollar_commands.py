"""The dollar routing commands: `route`, `record`, `learn` and `savings`."""

import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
lazy import json

from cascade.cli.subcommands import EXIT_SUCCESS, CommandHandler, Subparsers, add_command
from cascade.dollars.outcomes import SUCCESS_BY_OUTCOME_NAME
from cascade.errors import InputError, ServerError, UsageError
lazy from cascade.dollars.execution import execute_task
lazy from cascade.dollars.formatting import (
    format_decision,
    format_run,
    serialize_decision,
    serialize_run,
)
lazy from cascade.dollars.reconciliation import reconcile_runs
lazy from cascade.dollars.router import DollarRouter
lazy from cascade.dollars.runs import Run
lazy from cascade.dollars.savings import compute_savings
lazy from cascade.io.console import print_data
lazy from cascade.io.files import decode_text
lazy from cascade.llm.pricing import Tokens
lazy from cascade.utils.time_range import TimeRange

_MAX_INTERVAL_SECONDS = 86_400


def register_commands(subparsers: Subparsers) -> None:
    parser = _add_dollar_command(
        subparsers, "route", "select the cheapest capable model for a task", _handle_route
    )
    parser.add_argument("task", help="the task's text, or - to read it from standard input")
    parser.add_argument("--category", help="default: derived from examples and keywords")
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--execute", action="store_true", help="run the task, and print the answer"
    )
    mode_group.add_argument("--dry-run", action="store_true", help="do not store a run")
    parser.add_argument(
        "--no-wait",
        action="store_true",
        help="only start a task on odysseus; `cascade learn` closes its run",
    )

    parser = _add_dollar_command(
        subparsers, "record", "set the token counts or the outcome of a routed task", _handle_record
    )
    parser.add_argument(
        "run_id",
        metavar="NUMBER",
        type=_parse_run_id,
        help="the prediction number that `cascade route` printed",
    )
    parser.add_argument("--outcome", choices=SUCCESS_BY_OUTCOME_NAME)
    parser.add_argument("--input-tokens", type=int, help="including cache reads and writes")
    parser.add_argument("--output-tokens", type=int, help="including reasoning tokens")
    parser.add_argument("--cached-tokens", type=int)
    parser.add_argument("--cache-write-tokens", type=int)
    parser.add_argument("--tokens", type=int, help="the total, if input and output are unknown")
    parser.add_argument("--model", help="the model that answered; default: the selected one")

    parser = _add_dollar_command(
        subparsers,
        "learn",
        "close the runs that finished on odysseus, and price those that had no cost",
        _handle_learn,
        is_short_lived=False,
    )
    parser.add_argument("--watch", action="store_true", help="repeat until interrupted")
    parser.add_argument("--interval", type=float, default=10, metavar="SECONDS", help="default: 10")

    parser = _add_dollar_command(
        subparsers, "savings", "compare the cost with always using one model", _handle_savings
    )
    parser.add_argument("--baseline", help="the model to compare with; default: from the config")
    parser.add_argument("--since", metavar="TIME", help="the first ISO date or time to cover (UTC)")
    parser.add_argument("--until", metavar="TIME", help="the last date to cover, or the end time")


def _add_dollar_command(
    subparsers: Subparsers,
    name: str,
    summary: str,
    handler: CommandHandler,
    *,
    is_short_lived: bool = True,
) -> ArgumentParser:
    parser = add_command(subparsers, name, summary, handler, is_short_lived=is_short_lived)
    parser.add_argument("--config", help="default: the nearest inference.toml, if there is one")
    parser.add_argument("--oracle", help="the SQLite database of runs; default: from the config")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _parse_run_id(text: str) -> int:
    try:
        return int(text.removeprefix("#"))
    except ValueError:
        raise ArgumentTypeError(f"must be an integer such as 7 or #7; got {text!r}") from None


def _handle_route(arguments: Namespace) -> int:
    if arguments.no_wait and not arguments.execute:
        raise UsageError("--no-wait requires --execute.")
    task = _read_task(arguments.task)
    with _open_router(arguments) as router:
        answer = run = None
        if arguments.execute:
            decision, answer, run = execute_task(
                router, task, category=arguments.category, wait=not arguments.no_wait
            )
        else:
            decision = router.route(task, category=arguments.category, dry_run=arguments.dry_run)
        if arguments.json:
            document = serialize_decision(decision, router.create_cost_estimator())
            if run:
                document.update(answer=answer, run=serialize_run(run))
            _print_json(document)
            return EXIT_SUCCESS
    print(format_decision(decision, run, uses_built_in_models=router.catalog.uses_built_in_models))
    if answer is not None:
        print_data(f"\n{answer}")
    return EXIT_SUCCESS


def _read_task(argument: str) -> str:
    if argument == "-":
        task = decode_text(sys.stdin.buffer.read(), "standard input")
    else:
        # Bytes that are not UTF-8 reach sys.argv as surrogates, which decode_text then rejects.
        task = decode_text(argument.encode(errors="surrogatepass"), "the task")
    if not task.strip():
        raise InputError("The task is empty. Give its text in quotes, or - to read standard input.")
    return task


def _handle_record(arguments: Namespace) -> int:
    tokens = _parse_token_flags(arguments)
    if tokens is None and not (arguments.outcome or arguments.model):
        raise UsageError("There is nothing to record. Give --outcome, token counts or --model.")
    with _open_router(arguments) as router:
        # Look the run up first: opening a transaction would create a missing database.
        run = router.run_store.get_run(arguments.run_id)
        with router.run_store.open_transaction():
            if tokens is not None or arguments.model:
                run = router.record_tokens(run.id, tokens, model=arguments.model)
            if arguments.outcome:
                run = router.record_outcome(run.id, SUCCESS_BY_OUTCOME_NAME[arguments.outcome])
    _print_run(run, as_json=arguments.json)
    return EXIT_SUCCESS


def _parse_token_flags(arguments: Namespace) -> Tokens | int | None:
    """Return the separate counts, or the total from `--tokens`, or None if neither is given."""
    input_tokens, output_tokens = arguments.input_tokens, arguments.output_tokens
    cached_tokens, cache_write_tokens = arguments.cached_tokens, arguments.cache_write_tokens
    if {input_tokens, output_tokens, cached_tokens, cache_write_tokens} == {None}:
        return arguments.tokens
    if arguments.tokens is not None or input_tokens is None or output_tokens is None:
        raise UsageError("Give both --input-tokens and --output-tokens, or --tokens alone.")
    return Tokens(input_tokens, output_tokens, cached_tokens or 0, cache_write_tokens or 0)


def _handle_learn(arguments: Namespace) -> int:
    if not 0 < arguments.interval <= _MAX_INTERVAL_SECONDS:
        raise UsageError(
            f"--interval must be above 0 and at most {_MAX_INTERVAL_SECONDS} seconds; "
            f"got {arguments.interval:g}."
        )
    if not arguments.watch:
        run_count = _reconcile_once(arguments)
        print(f"Closed {run_count} run(s).", file=sys.stderr if arguments.json else sys.stdout)
        return EXIT_SUCCESS
    previous_message = None
    while True:
        try:
            _reconcile_once(arguments)
            previous_message = None
        except ServerError as error:
            if str(error) != previous_message:
                print(f"cascade: {error} Still watching.", file=sys.stderr)
            previous_message = str(error)
        time.sleep(arguments.interval)


def _reconcile_once(arguments: Namespace) -> int:
    """Print each run that one pass changes, and return their number."""
    run_count = 0
    # Each pass reloads the config, so that --watch sees prices that were added since it started.
    with _open_router(arguments) as router:
        for run in reconcile_runs(router):
            _print_run(run, as_json=arguments.json)
            run_count += 1
    return run_count


def _handle_savings(arguments: Namespace) -> int:
    time_range = TimeRange.from_options(arguments.since, arguments.until)
    with _open_router(arguments) as router:
        savings = compute_savings(router, arguments.baseline, time_range)
    if arguments.json:
        _print_json(savings.to_dict())
    else:
        print(savings)
    return EXIT_SUCCESS


def _open_router(arguments: Namespace) -> DollarRouter:
    return DollarRouter(arguments.config, oracle=arguments.oracle)


def _print_run(run: Run, *, as_json: bool) -> None:
    if as_json:
        _print_json(serialize_run(run))
    else:
        print(format_run(run), flush=True)


def _print_json(document: object) -> None:
    print(json.dumps(document), flush=True)
