"""Make the commands that a message suggests apply to one application."""

import re

# One process serves every application, so `serve` is not among these.
_COMMAND_PATTERN = re.compile(
    r"`cascade (?:import|collect|compare|pair|preview|fit|report|monitor|agreement"
    r"|sheet (?:export|import)|router (?:list|diff|rollback))\b(?![^`]*--application)"
)


def add_application_flag(message: str, application: str | None) -> str:
    """Return `message` with `--application` in each command in backticks that lacks it."""
    if not application:
        return message
    return _COMMAND_PATTERN.sub(lambda match: f"{match[0]} --application {application}", message)
