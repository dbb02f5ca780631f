"""Requests and completions with structured output or tool calls."""

import json

from helpers.model_server import make_completion

INTENT_SCHEMA = {
    "type": "object",
    "properties": {"intent": {"enum": ["billing", "returns"]}},
    "required": ["intent"],
    "additionalProperties": False,
}
INTENT_FORMAT = {"type": "json_schema", "json_schema": {"name": "triage", "schema": INTENT_SCHEMA}}
ROUTE_TOOL = {"type": "function", "function": {"name": "route", "parameters": INTENT_SCHEMA}}
ROUTE_CHOICE = {"type": "function", "function": {"name": "route"}}


def make_tool_call(name, arguments, call_id="call_1"):
    """Return an item of `tool_calls`. `arguments` is an object, or the text of one."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def make_tool_completion(*calls, **completion_options):
    completion = make_completion(None, finish_reason="tool_calls", **completion_options)
    completion["choices"][0]["message"]["tool_calls"] = list(calls)
    return completion
