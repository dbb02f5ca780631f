"""From prompts to a certified router: collect, pair, label, fit and evaluate."""

lazy from cascade.collection.collector import collect
lazy from cascade.data.pair_table import PairTable, read_pairs
lazy from cascade.fitting.pipeline import fit
lazy from cascade.fitting.preview import preview
lazy from cascade.fitting.result import FitResult
lazy from cascade.fitting.result_loader import load_result
lazy from cascade.log_import.importer import import_logs
lazy from cascade.model_selection import compare_candidates
lazy from cascade.monitoring.applications import monitor_workspace
lazy from cascade.monitoring.guarantee_check import monitor
lazy from cascade.pairing.merge import pair
lazy from cascade.workbench.report import write_report
lazy from cascade.workbench.status import get_status
lazy from cascade.workspace.settings import Workspace, load_workspace

__all__ = [
    "FitResult",
    "PairTable",
    "Workspace",
    "collect",
    "compare_candidates",
    "fit",
    "get_status",
    "import_logs",
    "load_result",
    "load_workspace",
    "monitor",
    "monitor_workspace",
    "pair",
    "preview",
    "read_pairs",
    "write_report",
]
