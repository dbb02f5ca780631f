"""What the conversions from the Responses and Messages APIs share."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cascade.errors import UsageError
from cascade.utils.messages import truncate_repr

type JsonObject = dict[str, Any]


class UntranslatableError(UsageError):
    """A request or reply uses `feature`, for which chat completions have no equivalent."""

    def __init__(self, feature: object) -> None:
        self.feature = str(feature)
        super().__init__(f"Chat completions have no equivalent of {truncate_repr(self.feature)}.")


@contextmanager
def report_malformed(location: str) -> Iterator[None]:
    """Raise `UsageError` if the block finds a key missing or a value of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{location}: the required key {error} is missing. Add it.") from error
    except (TypeError, AttributeError, IndexError) as error:
        raise UsageError(
            f"{location}: a value has the wrong type ({error}). Check it against the API's "
            "reference."
        ) from error


def require_known_keys(values: Mapping[str, Any], known_keys: Collection[str], prefix: str) -> None:
    """Raise `UntranslatableError` if any other key has a value, as it could change the answer."""
    for key, value in values.items():
        if key not in known_keys and value is not None and value is not False and value != []:
            raise UntranslatableError(prefix + key)


def select_keys(values: Mapping[str, Any], *keys: str) -> JsonObject:
    """Return the items of `values` that have one of `keys` and are not null."""
    return {key: values[key] for key in keys if values.get(key) is not None}


def join_parts(parts: list[JsonObject]) -> str | list[JsonObject]:
    """Return a chat message's content: a string if `parts` is at most one text."""
    if len(parts) == 1 and parts[0]["type"] == "text":
        return parts[0]["text"]
    return parts or ""


def build_text_part(text: object) -> JsonObject:
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, got {truncate_repr(text)}")
    return {"type": "text", "text": text}


def build_tool_call(call_id: str, name: str, arguments: str) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def build_completion(
    reply: Mapping[str, Any], message: JsonObject, finish_reason: str, usage: JsonObject | None
) -> JsonObject:
    """Return the chat completion that has `message`, and the `id` and `model` of `reply`."""
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return select_keys(reply, "id", "model") | {"choices": [choice], "usage": usage}
