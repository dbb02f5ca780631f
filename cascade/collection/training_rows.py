"""Convert the rows of training sets to prompts whose expected answer is the `reference`."""

from contextlib import suppress
from typing import Any

from cascade.comparison.json_values import format_json, parse_json
from cascade.comparison.tool_calls import convert_tool_call, format_canonical_answer
from cascade.io.json_parser import check_nesting_depth
from cascade.llm.apis.conversion import build_tool_call
from cascade.llm.messages import extract_prompt_texts

# The keys of training formats that are not also keys of a prompt row.
TRAINING_KEYS = ("conversations", "instruction", "input", "output", "history", "completion")
_ANSWER_KEYS = ("messages", "completion", "conversations", "output")
_ROLE_BY_SPEAKER = frozendict(
    human="user", gpt="assistant", chatgpt="assistant", model="assistant", observation="tool"
)


def convert_training_row(values: dict[str, Any]) -> dict[str, Any] | None:
    """Return the prompt row for a row of a training set, or None if `values` is not one.

    The formats are OpenAI's fine-tuning rows (`messages` that end with the assistant's turn, or
    `prompt` and `completion`), ShareGPT and Alpaca. A `reference` in `values` takes precedence.
    """
    if isinstance(values.get("prompt"), str) and values.keys().isdisjoint(_ANSWER_KEYS):
        return None
    for extract_turns in (_extract_chat, _extract_completion, _extract_sharegpt, _extract_alpaca):
        if extracted := extract_turns(values):
            break
    else:
        return None
    turns, consumed_keys = extracted
    row = {key: value for key, value in values.items() if key not in consumed_keys}
    if "conversations" in consumed_keys and "tools" in row:
        row["tools"] = _convert_sharegpt_tools(row["tools"])
    # `weight` selects the turns to train on, and servers refuse it.
    turns = [{key: value for key, value in turn.items() if key != "weight"} for turn in turns]
    if _is_answer(turns[-1]):
        answer = turns.pop()
        if row.get("reference") in (None, ""):
            text = extract_prompt_texts([answer | {"tool_calls": None}]).prompt
            calls = answer.get("tool_calls")
            row["reference"] = format_canonical_answer(text, _parse_objects(calls))
    return row | {"messages": turns}


type _Turns = tuple[list[dict[str, Any]], tuple[str, ...]]  # messages, and the keys that held them


def _extract_chat(values: dict[str, Any]) -> _Turns | None:
    turns = _parse_objects(values.get("messages"))
    if turns and _is_answer(turns[-1]) and not _continues_final_message(values):
        return turns, ("messages",)
    return None


def _extract_completion(values: dict[str, Any]) -> _Turns | None:
    prompt, completion = values.get("prompt"), values.get("completion")
    if values.get("messages") or not (isinstance(prompt, list) or "completion" in values):
        return None
    if isinstance(prompt, list):  # the conversational form of Hugging Face's TRL
        turns, answers = _parse_objects(prompt), _parse_objects(completion)
        return (turns + answers, ("prompt", "completion")) if turns else None
    if isinstance(prompt, str) and isinstance(completion, str) and not values.get("reference"):
        return _build_exchange(prompt, completion), ("prompt", "completion")
    return None


def _extract_sharegpt(values: dict[str, Any]) -> _Turns | None:
    if "conversations" not in values or _has_prompt(values):
        return None
    turns = [_convert_sharegpt_turn(turn) for turn in _parse_objects(values["conversations"])]
    for index, turn in enumerate(turns):
        if turn["role"] == "function_call":
            turns[index] = _convert_function_call(turn["content"], f"call_{index}")
        elif turn["role"] == "tool":
            turn["tool_call_id"] = f"call_{index - 1}"
    return (turns, ("conversations",)) if turns else None


def _convert_sharegpt_turn(turn: dict[str, Any]) -> dict[str, Any]:
    speaker = str(turn.get("from", turn.get("role"))).lower()
    content = turn.get("value", turn.get("content"))
    return {"role": _ROLE_BY_SPEAKER.get(speaker, speaker), "content": content}


def _convert_sharegpt_tools(tools: Any) -> Any:
    """Wrap each function definition as the chat API's tool. Other values are unchanged."""
    wrapped_tools = [
        tool if "function" in tool else {"type": "function", "function": tool}
        for tool in _parse_objects(tools)
    ]
    return wrapped_tools or tools


def _convert_function_call(text: Any, call_id: str) -> dict[str, Any]:
    """Convert {"name": ..., "arguments": {...}}, as JSON text, to an assistant's message."""
    call = convert_tool_call(next(iter(_parse_objects(f"[{text}]")), None))
    if not call.name:
        return {"role": "assistant", "content": text}
    arguments = call.arguments if isinstance(call.arguments, str) else format_json(call.arguments)
    return {"role": "assistant", "tool_calls": [build_tool_call(call_id, call.name, arguments)]}


def _extract_alpaca(values: dict[str, Any]) -> _Turns | None:
    if "instruction" not in values or "output" not in values or _has_prompt(values):
        return None
    parts = (values["instruction"], values.get("input"))
    prompt = "\n\n".join(str(part) for part in parts if part not in (None, ""))
    exchanges = [pair for pair in _parse_list(values.get("history")) if isinstance(pair, list)]
    exchanges.append([prompt, values["output"]])
    turns = [turn for exchange in exchanges for turn in _build_exchange(*exchange[:2])]
    return turns, ("instruction", "input", "output", "history")


def _build_exchange(prompt: Any = None, answer: Any = None) -> list[dict[str, Any]]:
    answer = answer if isinstance(answer, str | None) else format_json(answer)
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def _has_prompt(values: dict[str, Any]) -> bool:
    return bool(values.get("prompt") or values.get("messages"))


def _is_answer(turn: dict[str, Any]) -> bool:
    """Return whether `turn` is the assistant's, and is not marked as a prefill."""
    return turn.get("role") == "assistant" and not turn.get("prefix")


def _continues_final_message(values: dict[str, Any]) -> bool:
    options = values.get("request_options")
    return isinstance(options, dict) and bool(options.get("continue_final_message"))


def _parse_list(value: Any) -> list[Any]:
    """Return `value`, decoded if it is a table's cell of JSON, or [] if it is not a list."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            check_nesting_depth(parsed_value := parse_json(value))
            value = parsed_value
    return value if isinstance(value, list) else []


def _parse_objects(value: Any) -> list[dict[str, Any]]:
    items = _parse_list(value)
    return items if all(isinstance(item, dict) for item in items) else []
