"""Parse a TOML file, and report errors with their line and key."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from cascade.errors import InputError
from cascade.io.files import PathLike, read_text
from cascade.utils.messages import format_suggestion


def read_toml(path: PathLike) -> dict[str, Any]:
    """Return the document in the TOML file `path`, or raise `InputError`."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: {error}. Fix the TOML syntax there. Strings need straight quotes, true "
            "and false are lower case, the decimal separator is a point, and paths need forward "
            "slashes."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path}: values are nested too deeply. Reduce the nesting.") from error


def convert_table[T](table: object, table_type: type[T], path: PathLike, table_name: str) -> T:
    """Convert `table`, which is `[table_name]` in the file `path`, to `table_type`.

    Raise `InputError` with the line and the key of an invalid value.
    """
    try:
        return msgspec.convert(table, table_type)
    except msgspec.ValidationError as error:
        cause, _, key_path = str(error).partition(" - at `$")
        key = key_path.strip(".`")
        fix = "Correct the value."
        if unknown_key := re.search(r"unknown field `(.*)`", cause):
            key = f"{key}.{unknown_key[1]}".lstrip(".")
            known_keys = getattr(table_type, "__struct_fields__", ())
            fix = f"Remove or rename the key.{format_suggestion(unknown_key[1], known_keys)}"
        raise InputError(f"{format_key_location(path, table_name, key)}: {cause}. {fix}") from error


def format_key_location(path: PathLike, table_name: str, key: str) -> str:
    """Return "<path>, line <number>, [<table_name>] <key>", without the line if it is not found.

    `table_name` is "" for the top level. tomllib does not record positions, so this searches the
    text for an assignment to `key`, or for a table header that contains it.
    """
    text = read_text(path)
    name = re.escape(key.rpartition(".")[2].partition("[")[0])
    prefix = re.escape(f"{table_name}.") if table_name else ""
    header = rf"^[ \t]*\[+{prefix}{name}[].]"
    assignment = rf"^[ \t]*{name}[ \t]*="
    table_offset = max(0, text.find(f"[{table_name}")) if table_name else 0
    match = re.compile(f"{header}|{assignment}", re.MULTILINE).search(text, table_offset)
    line = f", line {text.count('\n', 0, match.start()) + 1}" if match else ""
    location = f"[{table_name}] {key}".rstrip() if table_name else repr(key)
    return f"{path}{line}, {location}"


def resolve_config_path(config_path: Path, value: str) -> Path:
    """Resolve `value`, a path in the file `config_path`, against that file's directory."""
    return config_path.parent / Path(value).expanduser()
