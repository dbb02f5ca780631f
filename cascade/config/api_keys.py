"""Read API keys from the environment."""

import os
import re

from cascade.errors import InputError


def read_api_key(variable_name: str, location: str) -> str:
    """Return the API key in the environment variable `variable_name`.

    Raise `InputError` if the variable is unset or blank. `location` starts the error message,
    and names the model or table that has the `api_key_env` setting.
    """
    if api_key := os.environ.get(variable_name, "").strip():
        return api_key
    # A common mistake is to set api_key_env to the key itself, so the message repeats the value
    # only if it has the form of a variable name.
    is_variable_name = re.fullmatch(r"[A-Z][A-Z0-9_]*", variable_name)
    displayed_name = variable_name if is_variable_name else "that variable"
    raise InputError(
        f"{location}: the environment variable that api_key_env names is not set. "
        f"Export {displayed_name} with the API key, or remove api_key_env."
    )
