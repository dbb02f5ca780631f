"""Build the log rows of a prompt's answers, and read them back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cascade.collection.prompts import Prompt
from cascade.collection.request_body import build_collection_body
from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.data.log_files import list_rotation_set
from cascade.data.observations import read_observations
from cascade.llm.client import TimedResponse
from cascade.llm.messages import extract_prompt_texts
from cascade.schemas.observation import Observation

# The column of an imported prompt that has the time of the original request. It becomes the `time`
# of every tier's row, so that a fit compares the periods of the traffic and not of the collection.
LOGGED_TIME_COLUMN = "logged_time"


def build_observation(
    config: ProjectConfig, tier: TierConfig, prompt: Prompt, response: TimedResponse
) -> Observation:
    """Return the observation of `tier`'s response to `prompt`."""
    texts = extract_prompt_texts(prompt.messages)
    observation = Observation.from_response(config, tier, prompt.request_id, texts, response)
    observation.record_request_body(tier, build_collection_body(config, tier, prompt))
    observation.record_request_options(prompt.options)
    observation.application = config.application
    return observation


def build_log_row(observation: Observation, prompt: Prompt) -> dict[str, Any]:
    """Return the JSON object to append for `observation`, with the columns of `prompt`."""
    columns = dict(prompt.columns)
    if logged_time := columns.pop(LOGGED_TIME_COLUMN, None):
        columns["time"] = str(logged_time)
    return observation.to_log_row(columns)


def read_logged_rows(config: ProjectConfig, log_path: Path) -> Iterator[tuple[str, Observation]]:
    """Yield (location, row) for this application from the log and its rotated files."""
    for path in filter(Path.exists, list_rotation_set(log_path)):
        for line_number, row in read_observations(path):
            if row.application == config.application or config.owns_request(
                row.system_prompt, row.application
            ):
                yield f"{path}, line {line_number}", row
