"""The public labelling API: sessions, their notebook widget, review sheets and agreement."""

lazy from cascade.data.labels.resolution import with_labels
lazy from cascade.labelling.agreement import Agreement, measure_agreement
lazy from cascade.labelling.review_session import ReviewBench
lazy from cascade.labelling.session import Bench
lazy from cascade.labelling.sheet_export import export_sheet
lazy from cascade.labelling.sheet_import import import_sheet
lazy from cascade.workbench.labelling.widget import BenchWidget

__all__ = [
    "Agreement",
    "Bench",
    "BenchWidget",
    "ReviewBench",
    "export_sheet",
    "import_sheet",
    "measure_agreement",
    "with_labels",
]
