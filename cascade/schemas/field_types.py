"""The types of the fields that observations and pairs share, with their input parsers."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec

from cascade.comparison.json_values import parse_json
from cascade.config.stages import CANDIDATE_STAGE_PREFIX, STAGES, USAGE_STAGE_PREFIX, StageName
from cascade.io.field_types import FieldParser, create_choice_parser

_SPLIT_BY_SPELLING = frozendict(
    cal="cal",
    calib="cal",
    calibration="cal",
    test="test",
    val="val",
    valid="val",
    validation="val",
    dev="val",
)
_TIER_STAGE_PARSER = create_choice_parser({stage: stage for stage in STAGES})
_OBSERVATION_STAGE_PATTERN = (
    rf"^({'|'.join(STAGES)}|({CANDIDATE_STAGE_PREFIX}|{USAGE_STAGE_PREFIX}).+)\Z"
)


def _parse_observation_stage(value: Any) -> str:
    stage = str(value).strip()
    is_valid = re.match(_OBSERVATION_STAGE_PATTERN, stage)
    return stage if is_valid else str(_TIER_STAGE_PARSER.parse(stage))


def _parse_settings(value: Any) -> dict[str, str]:
    try:
        if isinstance(value, str):
            return msgspec.json.decode(value, type=dict[str, str])
        return msgspec.convert(value, dict[str, str])
    except ValueError:
        raise ValueError(
            "It must be a JSON object of option names and digests, or empty (null) if unknown."
        ) from None


def _parse_detail(value: Any) -> msgspec.Raw:
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse_json(value)
    return msgspec.Raw(msgspec.json.encode(value))


# These are not `type` statements, because the record reader needs their `__metadata__`.
Split = Annotated[Literal["cal", "val", "test"] | None, create_choice_parser(_SPLIT_BY_SPELLING)]
Stage = Annotated[StageName | None, _TIER_STAGE_PARSER]
ObservationStage = Annotated[  # the stage of a tier, a candidate or a usage row
    Annotated[str, msgspec.Meta(pattern=_OBSERVATION_STAGE_PATTERN)] | None,
    FieldParser(_parse_observation_stage),
]
# The result of `extract_request_settings`. None means that the settings are unknown.
Settings = Annotated[dict[str, str] | None, FieldParser(_parse_settings)]
# JSON that stays encoded until `row_details` decodes it. Any value is accepted, because a file
# may have a column of the user's own with the same name, such as a count called "tokens".
Detail = Annotated[msgspec.Raw, FieldParser(_parse_detail)]
