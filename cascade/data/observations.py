"""Read an observation log."""

from collections.abc import Iterator

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.record_reader import read_records
from cascade.schemas.observation import Observation


def read_observations(path: PathLike) -> Iterator[tuple[int, Observation]]:
    """Yield (line number, observation). Every observation has a `request_id` and a `stage`."""
    for line_number, observation in read_records(path, Observation):
        if observation.request_id is None or observation.stage is None:
            field = "request_id" if observation.request_id is None else "stage"
            raise InputError(
                f"{path}, line {line_number}: missing required field {field!r}. Every observation "
                "needs a request_id and a stage (local_fast, local_strong or cloud_api)."
            )
        yield line_number, observation
