"""Show the library's messages, which name parameters, with the flags of the command line."""

import re
import shlex
from argparse import HelpFormatter, Namespace

from cascade.cli.fit_flags import FIT_OPTION_NAMES, format_flag
from cascade.workspace.command_hints import add_application_flag

_FLAG_BY_PARAMETER = frozendict(segments="--by", row_count="--rows", queue_name="--queue")
_FLAG_BY_ASSIGNMENT = frozendict(
    {"probe=False": "--no-probe", "reuse=False": "--no-reuse", "settle=True": "--settle"}
)
# A name is not a parameter if it is quoted, part of a path, or a key of the config file, which
# follows its table ("[fit] max_loss") or precedes " = ".
_PARAMETER_PATTERN = re.compile(
    r"""
    (?P<literal>(?<!\w)'[^'\n]*'|"[^"\n]*"|\]\ \w+)
    | (?<![\w/.`-])(?P<backtick>`)?(?P<name>[a-z][a-z_]*+)
      (?:=(?P<value>'[^'\n]*'|"[^"\n]*"|[\w:+-]++(?:\.[\w:+-]++)*+))?
      (?(backtick)`)(?![\w/=-]|\.\w|\ =)
    """,
    re.VERBOSE,
)


def format_for_command(message: object, arguments: Namespace) -> str:
    """Return `str(message)` with each parameter name replaced by its flag.

    The parameters are the fit options and those for which the command has a flag. A name that is
    also an English word, such as "stage", is replaced only in `stage='both'`, in backticks, or
    before "must be". A suggested command gets the `--application` of this one.
    """
    if "notebook" in arguments:  # `cascade run` takes a notebook's parameters by their names.
        return str(message)
    parser = arguments.command_parser
    # The default formatter would import argparse's colour support, which takes 13 ms.
    flags = set(re.findall(r"--[\w-]+", parser.format_usage(HelpFormatter(parser.prog))))
    flags.update(map(format_flag, FIT_OPTION_NAMES))

    def replace_parameter(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if (switch := _FLAG_BY_ASSIGNMENT.get(f"{name}={value}", "")) in flags:
            return switch
        if name is None or (flag := _FLAG_BY_PARAMETER.get(name, format_flag(name))) not in flags:
            return match[0]
        if value == "None":
            return f"no {flag}"
        if value:
            return f"{flag} {shlex.quote(value.strip('\'"'))}"
        is_subject = match.string.startswith(" must be", match.end())
        return flag if "_" in name or match["backtick"] or is_subject else match[0]

    text = _PARAMETER_PATTERN.sub(replace_parameter, str(message))
    return add_application_flag(text, getattr(arguments, "application", None))


def print_result(result: object, arguments: Namespace) -> None:
    """Print a result of the library, with flags in place of parameter names."""
    print(format_for_command(result, arguments))
