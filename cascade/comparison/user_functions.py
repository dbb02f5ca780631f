"""Import the user's own functions, which the `extract` and `checker` options name.

Only a `TrustedName` is imported. The config and a caller's arguments are converted to that type,
and the contents of a router file never are, so a router file cannot cause code to run.
"""

import importlib
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from cascade.errors import InputError
from cascade.utils.messages import format_suggestion, truncate_repr

FUNCTION_NAME_PATTERN = re.compile(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+")


class TrustedName(str):
    """A "module:function" or "python:module:function" value whose module may be imported."""

    directory: Path  # searched before the installed packages

    @property
    def module_path(self) -> Path:
        """The module's file in `directory`. It does not exist if the module is an installed one."""
        return self.directory / f"{self.split(':')[-2].replace('.', '/')}.py"


class StoredName(str):
    """A function's name from a router file. It is never converted to a `TrustedName`."""


def trust_name(name: str, directory: Path) -> str:
    """Return `name` as a `TrustedName`, unless it already is one or is a `StoredName`."""
    if isinstance(name, TrustedName | StoredName):
        return name
    trusted_name = TrustedName(name)
    trusted_name.directory = directory.absolute()
    return trusted_name


def select_trusted_name(stored_name: str, *trusted_names: str | None) -> str:
    """Return the `TrustedName` that equals `stored_name`, or else a `StoredName`."""
    matches = (name for name in trusted_names if isinstance(name, TrustedName))
    return next((name for name in matches if name == stored_name), StoredName(stored_name))


def import_function(name: str, option: str) -> Callable[..., Any]:
    """Return the function `name`, which is the value of `option`, or raise `InputError`."""
    if not isinstance(name, TrustedName):
        raise InputError(
            f"The router was fitted with {option} = {truncate_repr(name)}, and a router file "
            f"cannot import code. If you trust that function, set {option} to the same value "
            "under [fit] in inference.toml."
        )
    module_name, function_name = name.split(":")[-2:]
    try:
        module = _import_module(module_name, name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{option} = {str(name)!r}: cannot import {module_name} ({type(error).__name__}: "
            f"{error}). It must be a module in {name.directory}, or an installed one."
        ) from error
    function = getattr(module, function_name, None)
    if not callable(function):
        raise InputError(
            f"{option} = {str(name)!r}: {module_name} has no function {function_name}."
            f"{format_suggestion(function_name, dir(module))}"
        )
    return function


def _import_module(module_name: str, name: TrustedName) -> ModuleType:
    if str(name.directory) not in sys.path:
        sys.path.append(str(name.directory))  # last, so that no file there shadows a library
    if (path := name.module_path).is_file():
        return _execute_module(path, path.read_bytes())
    return importlib.import_module(module_name)


@lru_cache(maxsize=32)
def _execute_module(path: Path, source: bytes) -> ModuleType:
    """Execute `source` once, so that a running notebook uses an edited file's new content."""
    module = ModuleType(f"_cascade_user_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look the module up there
    exec(compile(source, path, "exec"), module.__dict__)
    return module
