"""The flags that correspond to `FitOptions`, shared by `preview`, `fit` and `sheet export`.

A flag that is not given is absent from the parsed arguments, so that `[fit]` can supply its value.
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from cascade.config.fit import CHOICES, DEFAULT_MAX_LOSS, TARGET_KEYS

TABLE_FORMATS = "JSONL, JSON, CSV, .xlsx or Parquet"

_FLAG_SETTINGS = frozendict[str, dict[str, Any]](
    stage={"help": "the gated tier (default: from the tiers)"},
    signal={"help": "the score that is thresholded; `auto` takes the better one on cal"},
    val_sample={"type": int, "metavar": "N", "help": "use only the first N validation rows"},
    label_budget={
        "type": int,
        "metavar": "N",
        "help": "the number of validation labels that you will give; sizes the validation sample",
    },
    extract={
        "metavar": "SPEC",
        "help": "the part of an answer that is certified: json:FIELD,FIELD, regex:PATTERN, "
        "last_number or python:MODULE:FUNCTION",
    },
    compare={"help": "how two answers are tested for equality"},
    small_model={"help": "use only the pairs of this small model"},
    large_model={"help": "use only the pairs of this large model"},
    since={"metavar": "TIME", "help": "use only the pairs from this ISO date or time on"},
    max_loss={"type": float, "help": f"the maximum accuracy loss (default: {DEFAULT_MAX_LOSS})"},
    tau={"type": float, "help": "the minimum accuracy, such as 0.9"},
    budget={
        "type": float,
        "help": "the maximum mean cost per request, in dollars or the unit of --c-large",
    },
    c_small={"type": float, "help": "the mean cost of a small-model call"},
    c_middle={"type": float, "help": "the mean cost of a middle-tier call, with --stage both"},
    c_large={"type": float, "help": "the mean cost of a large-model call"},
    verifier={"metavar": "NAME", "help": "the candidate that checks the small model's answers"},
    checker={"metavar": "MODULE:FUNCTION", "help": "your function that labels an answer"},
    accept_labels={"help": "also count the labels from your gold answers, or from --checker"},
    method={"help": "how the threshold is selected; `ucci` gives no guarantee"},
)
FIT_OPTION_NAMES = tuple(_FLAG_SETTINGS)
DATASET_OPTIONS = (
    "stage",
    "signal",
    "val_sample",
    "label_budget",
    "extract",
    "compare",
    "small_model",
    "large_model",
    "since",
    "verifier",
)
COST_OPTIONS = ("c_small", "c_middle", "c_large")


def add_option_flags(parser: ArgumentParser, *names: str) -> None:
    """Add the flag of each of the fit options `names`."""
    group = parser.add_argument_group("fit options", "Each overrides its key under [fit].")
    target_group = group.add_mutually_exclusive_group() if "tau" in names else group
    for name in names:
        (target_group if name in TARGET_KEYS else group).add_argument(
            format_flag(name), choices=CHOICES.get(name), default=SUPPRESS, **_FLAG_SETTINGS[name]
        )


def add_data_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--data", help=f"the pairs file: {TABLE_FORMATS} (default: [paths] pairs)")


def add_fit_flags(parser: ArgumentParser, *extra_names: str) -> None:
    """Add `--data`, and the flags of the options that both labelling and a fit take."""
    add_data_flag(parser)
    names = (*DATASET_OPTIONS, *TARGET_KEYS, *COST_OPTIONS, "checker", "accept_labels")
    add_option_flags(parser, *names, *extra_names)


def format_flag(parameter_name: str) -> str:
    """Return the flag of a parameter: "--max-loss" for "max_loss"."""
    return f"--{parameter_name.replace('_', '-')}"


def get_fit_keywords(arguments: Namespace) -> dict[str, Any]:
    """Return the fit options that were given as flags."""
    return {name: getattr(arguments, name) for name in FIT_OPTION_NAMES if name in arguments}
