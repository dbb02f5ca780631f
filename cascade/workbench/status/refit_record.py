"""Record that the monitor requires a refit, so that the status can say so without the logs."""

import logging
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.io.files import SHARED_MODE, replace_file, translate_file_errors
from cascade.router.files import add_suffix
from cascade.router.model import Router
lazy from cascade.monitoring.result import MonitorResult, MonitorStatus

logger = logging.getLogger(__name__)

_SUFFIX = ".refit"


class RefitRecord(msgspec.Struct, frozen=True):
    """The fit whose guarantee failed, and the value of `since` for the next fit."""

    fit_id: str
    since: str | None


def record_monitor_result(result: MonitorResult) -> None:
    """Write a record beside the router file if `result` requires a refit, or else delete it.

    A failure is only logged, because `result` must be reported regardless.
    """
    router_path = result.fit.provenance.router_paths[0]
    path = add_suffix(router_path, _SUFFIX)
    try:
        if result.status is MonitorStatus.REFIT:
            record = RefitRecord(Router.load(router_path).fit_id, result.to_dict()["since"])
            with replace_file(path, SHARED_MODE) as stream:
                stream.write(msgspec.json.encode(record))
        elif path.exists():
            with translate_file_errors(path, "write"):
                path.unlink(missing_ok=True)
    except InputError as error:
        logger.warning("%s `cascade status` will not show this result.", error)


def read_refit_record(router_path: Path) -> RefitRecord | None:
    """Return the record of the fit that is now in `router_path`, if there is a readable one."""
    try:
        content = add_suffix(router_path, _SUFFIX).read_bytes()
        record = msgspec.json.decode(content, type=RefitRecord)
        return record if record.fit_id == Router.load(router_path).fit_id else None
    except OSError, msgspec.DecodeError, InputError:
        return None
