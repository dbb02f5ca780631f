"""Import other tools' logs as prompts, with the large model's answers."""

lazy from cascade.log_import.importer import import_logs
lazy from cascade.log_import.result import ImportResult

__all__ = ["ImportResult", "import_logs"]
