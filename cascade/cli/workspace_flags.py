"""Take the settings that a command's flags do not give from the workspace."""

from argparse import ArgumentParser, Namespace

from cascade.cli.fit_flags import format_flag, get_fit_keywords
from cascade.config.columns import COLUMNS_KEYS, get_parameter_name
from cascade.config.fit import parse_option
lazy from cascade.io.files import PathLike
lazy from cascade.workspace.settings import Workspace, load_workspace

_DESTINATION_PREFIX = "columns_"  # Other commands have a --sheet with another meaning.


def add_config_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config", help="default: the nearest inference.toml in this directory or its parents"
    )


def add_workspace_flags(parser: ArgumentParser) -> None:
    """Add `--config` and `--application`, which `open_workspace` reads."""
    add_config_flag(parser)
    parser.add_argument(
        "--application", metavar="NAME", help="use the settings and files of [applications.NAME]"
    )


def add_observations_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--observations",
        nargs="+",
        action="extend",
        metavar="LOG",
        help="log files or glob patterns; rotated files are included (default: ucci_observations)",
    )


def add_column_flags(parser: ArgumentParser) -> None:
    """Add `--prompt-column` and the like, which `open_workspace` reads."""
    group = parser.add_argument_group(
        "prompts file", "Each names a column or a sheet, and overrides its key under [columns]."
    )
    for key in COLUMNS_KEYS:
        flag = format_flag(get_parameter_name(key))
        group.add_argument(flag, dest=_DESTINATION_PREFIX + key, metavar="NAME")


def open_workspace(arguments: Namespace, **paths: PathLike | None) -> Workspace:
    """Load the workspace from the workspace, column and fit flags in `arguments`, and `paths`.

    `paths` maps the path keywords of `load_workspace` to the values of the command's flags.
    """
    options = get_fit_keywords(arguments)
    for name, value in options.items():
        # Report an invalid value before the slow imports. The config may set the method, so
        # assume the one with the widest range.
        parse_option(name, value, method=options.get("method", "ucci"))
    return load_workspace(
        arguments.config,
        application=getattr(arguments, "application", None),
        columns={key: getattr(arguments, _DESTINATION_PREFIX + key, None) for key in COLUMNS_KEYS},
        **paths,
        **options,
    )
