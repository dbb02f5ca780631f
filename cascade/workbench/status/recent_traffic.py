"""Summarize the end of an observation log, by application."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from cascade.config.loader import ProjectConfig
from cascade.config.stages import get_usage_tier_name
from cascade.io.files import translate_file_errors

# Every notebook shows the status, so no more of a log is read.
MAX_LOG_BYTES = 64 << 20


class LogRow(msgspec.Struct, gc=False):
    """The keys of an observation that the status needs."""

    request_id: str | None = None
    stage: str | None = None
    system_prompt: str | None = None
    application: str | None = None
    time: str | None = None
    router_id: str | None = None
    imported_from: str | None = None


@dataclass
class RecentTraffic:
    """One application's part of the end of a log."""

    last_row: LogRow | None = None  # of those that can be paired
    ends_with_usage_row: bool = False
    system_prompt_by_request: dict[str | None, str] = field(default_factory=dict)

    @property
    def is_serving(self) -> bool:
        """Whether a gate with a router wrote the last row."""
        return self.last_row is not None and self.last_row.router_id is not None

    def count_system_prompts(self) -> Counter[str]:
        return Counter(self.system_prompt_by_request.values())


def read_recent_traffic(
    log_path: Path, config: ProjectConfig
) -> defaultdict[str | None, RecentTraffic]:
    """Return the traffic of each application. The key of the default application is None."""
    traffic_by_application: defaultdict[str | None, RecentTraffic] = defaultdict(RecentTraffic)
    unique_prompts: dict[str, str] = {}
    for row in _read_last_rows(log_path):
        traffic = traffic_by_application[
            config.identify_application(row.system_prompt, row.application)
        ]
        traffic.ends_with_usage_row = get_usage_tier_name(row.stage) is not None
        if traffic.ends_with_usage_row:
            continue
        traffic.last_row = row
        if row.system_prompt is not None:
            prompt = unique_prompts.setdefault(row.system_prompt, row.system_prompt)
            traffic.system_prompt_by_request[row.request_id] = prompt
    return traffic_by_application


def _read_last_rows(log_path: Path) -> Iterator[LogRow]:
    if not log_path.is_file() or log_path.suffix == ".gz":
        return
    decode_row = msgspec.json.Decoder(LogRow).decode
    with translate_file_errors(log_path, "read"), log_path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
        for line in file:
            try:
                yield decode_row(line)
            except ValueError, RecursionError:  # The first and the last line may be incomplete.
                continue
