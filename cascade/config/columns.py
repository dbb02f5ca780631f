"""The keys of the `[columns]` table, which say where the prompts file has each field.

This module imports nothing, so that `--help` appears at once.
"""

COLUMN_FIELDS = ("prompt", "reference", "system_prompt", "messages", "id", "split")
SHEET_KEY = "sheet"  # names a workbook's sheet, not a column
COLUMNS_KEYS = (*COLUMN_FIELDS, SHEET_KEY)


def get_parameter_name(key: str) -> str:
    """Return the flag's or notebook parameter's name for `key`: "prompt_column" for "prompt"."""
    return key if key == SHEET_KEY else f"{key}_column"
