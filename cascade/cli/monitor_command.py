"""The `monitor` command."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path
lazy import json

from cascade.cli.messages import format_for_command
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_workspace_flags, open_workspace
from cascade.errors import InputError, UsageError
lazy from cascade.config.applications import DEFAULT_APPLICATION
lazy from cascade.data.log_files import find_log_files
lazy from cascade.labelling.review_session import ReviewBench
lazy from cascade.labelling.sheet_export import export_sheet
lazy from cascade.monitoring.applications import monitor_workspace
lazy from cascade.monitoring.result import MonitorResult, MonitorStatus
lazy from cascade.workbench.status import record_monitor_result

_EXIT_REFIT_REQUIRED = 4
_EXIT_NEEDS_ATTENTION = 5
_SHEET_SUFFIXES = (".xlsx", ".csv")


def register_commands(subparsers: Subparsers) -> None:
    summary = "check a router's guarantee against live logs"
    parser = add_command(subparsers, "monitor", summary, _handle_monitor)
    parser.epilog = (
        "Without --application or --router, every application is checked. Exit codes, the worst "
        "first: 4 if a refit is required; 3 if an input is invalid; 5 on an alarm, or if no "
        "request is being sampled."
    )
    add_workspace_flags(parser)
    parser.add_argument(
        "--logs",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="log files or glob patterns; rotated files are read too (default: from the config)",
    )
    parser.add_argument("--router", help="the router file (default: from the config)")
    parser.add_argument(
        "--labels", help="the monitor's own label file (default: data/monitor-labels.jsonl)"
    )
    parser.add_argument(
        "--sheet", help="write the pairs that need labels to this .xlsx or .csv file, if it is new"
    )
    parser.add_argument(
        "--rows", type=int, default=100, metavar="N", help="of the sheet (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _handle_monitor(arguments: Namespace) -> int:
    # These are validated on every run, because otherwise a typo would first fail at an alarm.
    if arguments.sheet and Path(arguments.sheet).suffix.lower() not in _SHEET_SUFFIXES:
        raise UsageError(f"--sheet must end in .xlsx or .csv; got {arguments.sheet!r}.")
    if arguments.rows < 1:
        raise UsageError(f"--rows must be at least 1; got {arguments.rows}.")
    workspace = open_workspace(
        arguments,
        observations=find_log_files(arguments.logs)[0] if arguments.logs else None,
        router=arguments.router,
        monitor_labels=arguments.labels,
    )
    monitoring = monitor_workspace(workspace, arguments.logs, application=arguments.application)
    document = monitoring.to_dict()
    texts = monitoring.format_texts()
    for result in monitoring.results:
        record_monitor_result(result)
        name = result.application or DEFAULT_APPLICATION
        part = document if monitoring.is_single else document["applications"][name]
        part["sheet"] = None
        if arguments.sheet and result.to_label:
            sheet_path = Path(arguments.sheet)
            if not monitoring.is_single:
                sheet_path = sheet_path.with_stem(f"{sheet_path.stem}-{name}")
            try:
                sheet_step = _write_sheet(result, sheet_path, arguments.rows)
                part["sheet"] = str(sheet_path)
            except InputError as error:  # The result must still be reported, as it may be an alarm.
                sheet_step = f"No sheet was written. {error}"
                part["needs_attention"] = document["needs_attention"] = True
            texts[name] = texts[name].replace(part["next_step"], sheet_step)
            part["next_step"] = sheet_step
        if part["next_step"]:
            part["next_step"] = format_for_command(part["next_step"], arguments)

    text = format_for_command("\n".join(texts.values()), arguments)
    is_refit_required = monitoring.status is MonitorStatus.REFIT
    if arguments.json:
        print(json.dumps(document, indent=1))
    elif is_refit_required or monitoring.has_error:
        print(f"cascade: {text}", file=sys.stderr)
    else:
        print(text)
    if is_refit_required:
        return _EXIT_REFIT_REQUIRED
    if monitoring.has_error:
        return InputError.exit_code
    return _EXIT_NEEDS_ATTENTION if document["needs_attention"] else EXIT_SUCCESS


def _write_sheet(result: MonitorResult, sheet_path: Path, row_count: int) -> str:
    """Write the sheet unless it exists, as it may hold verdicts. Return the next step."""
    labels_path = result.labels_path
    assert labels_path is not None
    flags = ["--sheet", str(sheet_path), "--labels", str(labels_path)]
    flags += ["--application", result.application] if result.application else []
    command = f"`cascade sheet import {shlex.join(flags)} --reviewer NAME`"
    if sheet_path.exists():
        return (
            f"{sheet_path} exists and is unchanged. Fill it in and run {command}. Then delete it "
            "to get the next sheet."
        )
    options = result.fit.options
    bench = ReviewBench(
        result.to_label, labels=labels_path, extract=options.extract, compare=options.compare
    )
    written_count = export_sheet(bench, sheet_path, row_count=row_count)
    return f"Fill in the {written_count:,} rows of {sheet_path}, and run {command}."
