"""Labelling without Jupyter: `sheet export`, `sheet import` and `agreement`."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from cascade.cli.fit_flags import add_data_flag, add_fit_flags
from cascade.cli.messages import print_result
from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
from cascade.cli.workspace_flags import add_workspace_flags, open_workspace
from cascade.labelling.queue_names import QUEUE_NAMES
lazy from cascade.data.pair_table import read_pairs
lazy from cascade.labelling.agreement import measure_agreement
lazy from cascade.labelling.session import Bench
lazy from cascade.labelling.sheet_export import export_sheet
lazy from cascade.labelling.sheet_import import import_sheet
lazy from cascade.labelling.sheet_reader import is_monitor_sheet
lazy from cascade.workspace.settings import Workspace

_ANSWER_KEYS = ("extract", "compare")
_SHEET_DEFAULT_HELP = "default: the reviewer's {} review-REVIEWER[.N].xlsx, beside the label file"


def register_commands(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("sheet", help="label in a spreadsheet: export, fill in, import")
    sheet_subparsers = parser.add_subparsers(title="steps", metavar="STEP", required=True)
    _register_export(sheet_subparsers)
    _register_import(sheet_subparsers)
    _register_agreement(subparsers)


def _register_export(subparsers: Subparsers) -> None:
    summary = "write the next pairs to label to a sheet that hides the model names"
    parser = add_command(subparsers, "export", summary, _handle_export)
    add_fit_flags(parser)
    _add_label_flags(parser)
    parser.add_argument(
        "--out", help=f"the sheet: .xlsx or .csv ({_SHEET_DEFAULT_HELP.format('next')})"
    )
    parser.add_argument("--rows", type=int, default=100, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--queue",
        choices=QUEUE_NAMES,
        default="next",
        help="the pairs that the fit needs next (default), test rows, second opinions or disputes",
    )
    parser.add_argument("--reviewer", default="", help="who will label (default: your login name)")


def _handle_export(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, pairs=arguments.data, labels=arguments.labels)
    keywords = workspace.get_labelling_keywords()
    bench = Bench(
        read_pairs(workspace.require_input("pairs")), reviewer=arguments.reviewer, **keywords
    )
    path = arguments.out or _find_default_sheet_paths(workspace, bench.reviewer).next
    row_count = export_sheet(bench, path, row_count=arguments.rows, queue_name=arguments.queue)
    import_command = ["cascade", "sheet", "import", "--reviewer", bench.reviewer]
    for flag in ("config", "application", "data", "labels"):
        if value := getattr(arguments, flag):
            import_command += [f"--{flag}", str(value)]
    import_command += ["--sheet", str(path)]
    if judged_part := bench.extractor.description:
        print(f"Judge only {judged_part}, which the sheet's value columns show.")
    print(
        f"Wrote {row_count:,} rows{' of the demo' if bench.is_demo else ''} for {bench.reviewer} "
        f"to {path}. Fill in the `verdict` column from the top down with the correct answers: A, "
        "B, both or neither (correct or wrong for a single one). Then run "
        f"`{shlex.join(import_command)}`."
    )
    if bench.budget.is_waiting_for_cal:
        print("These are calibration rows. After the import, repeat this command for more.")
    return EXIT_SUCCESS


def _register_import(subparsers: Subparsers) -> None:
    summary = "append a completed sheet's verdicts to the label file"
    parser = add_command(subparsers, "import", summary, _handle_import)
    parser.add_argument(
        "--sheet", help=f"the sheet: .xlsx, CSV or TSV ({_SHEET_DEFAULT_HELP.format('last')})"
    )
    add_data_flag(parser)
    _add_label_flags(parser)
    parser.add_argument("--reviewer", required=True, help="who completed the sheet")
    parser.add_argument("--settle", action="store_true", help="override earlier verdicts")


def _handle_import(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, pairs=arguments.data, labels=arguments.labels)
    sheet_path = arguments.sheet or _find_default_sheet_paths(workspace, arguments.reviewer).last
    if is_monitor_sheet(sheet_path):
        pairs, labels_path = None, arguments.labels or workspace.monitor_labels_path
    else:
        pairs, labels_path = read_pairs(workspace.require_input("pairs")), workspace.labels_path
    result = import_sheet(
        pairs, sheet_path, labels_path, reviewer=arguments.reviewer, settle=arguments.settle
    )
    print_result(result, arguments)
    return EXIT_SUCCESS


def _register_agreement(subparsers: Subparsers) -> None:
    summary = "show the reviewers' kappa and their disagreements"
    parser = add_command(subparsers, "agreement", summary, _handle_agreement)
    add_data_flag(parser)
    _add_label_flags(parser)


def _handle_agreement(arguments: Namespace) -> int:
    workspace = open_workspace(arguments, pairs=arguments.data, labels=arguments.labels)
    keywords = {key: workspace.options[key] for key in _ANSWER_KEYS if workspace.options.get(key)}
    print(
        measure_agreement(
            read_pairs(workspace.require_input("pairs")), workspace.labels_path, **keywords
        )
    )
    return EXIT_SUCCESS


def _add_label_flags(parser: ArgumentParser) -> None:
    add_workspace_flags(parser)
    parser.add_argument("--labels", help="the label file (default: [paths] labels)")


class _DefaultSheetPaths(NamedTuple):
    last: Path  # the reviewer's latest sheet, or `next` if there is none
    next: Path


def _find_default_sheet_paths(workspace: Workspace, reviewer: str) -> _DefaultSheetPaths:
    """Number a reviewer's sheets, so that no export collides with a sheet that has verdicts."""
    prefix = "demo-" if workspace.is_demo else ""
    stem = f"{prefix}review-{re.sub(r'\W+', '-', reviewer.strip())}"
    first_path = workspace.labels_path.with_name(f"{stem}.xlsx")
    # The number follows a dot, which no reviewer's name contains after the substitution above.
    path_by_number = {
        int(match[1] or 1): path
        for path in first_path.parent.glob(f"{stem}*.xlsx")
        if (match := re.fullmatch(rf"{stem}(?:\.(\d+))?", path.stem))
    }
    if not path_by_number:
        return _DefaultSheetPaths(first_path, first_path)
    number = max(path_by_number)
    return _DefaultSheetPaths(path_by_number[number], first_path.with_stem(f"{stem}.{number + 1}"))
