"""Time the gate's learned score: against ucci-router's u alone, and on structured replies."""

import json
import random
from itertools import batched
from statistics import median
from typing import Any

from cpu_timing import compare_timings, measure_microseconds
from populations import load_recorded_population
from scripted_upstream import build_completion, generate_completion, generate_logprobs
from ucci.integrations.openai import u_from_chat_completion

from cascade import Router
from cascade.llm.completion import ParsedCompletion, parse_completion
from cascade.llm.validation import validate_answer
from cascade.router.metadata import FitMetadata
from cascade.signals.feature_groups import (
    BUCKET_GROUPS,
    FEATURES_VERSION,
    STATISTIC_GROUPS,
    VERIFIER,
)
from cascade.signals.learned import LearnedSignal, ModelWeights
from cascade.signals.word_features import BUCKET_COUNT
from cascade.workbench import PairTable, fit

TOKEN_COUNTS = (4, 20, 200, 1000)
CALL_COUNT = 100
ROUND_COUNT = 15
STRUCTURED_TOKEN_COUNT = 200
MAX_STRUCTURED_MICROSECONDS = 300
_CHARACTERS_PER_TOKEN = 4
_PROPERTIES = frozendict(
    note={"type": "string"},
    intent={"enum": ["refund", "cancel"]},
    priority={"type": "integer"},
    confidence={"type": "number"},
)
_SCHEMA = {"type": "object", "properties": dict(_PROPERTIES), "required": list(_PROPERTIES)}


def print_timings(router: Router, prompt: str, token_count: int) -> None:
    # The round trip gives ucci-router distinct objects, as a parsed HTTP response would.
    document = json.loads(json.dumps(generate_completion(token_count, 0.3)))
    completions = [parse_completion(document)] * CALL_COUNT
    cascade_us, ucci_us = compare_timings(
        lambda: measure_microseconds(
            lambda completion: router.evaluate_completion(completion, prompt), completions
        ),
        lambda: measure_microseconds(u_from_chat_completion, [document] * CALL_COUNT),
        ROUND_COUNT,
    )
    print(
        f"{token_count} tokens: {cascade_us:.0f} us against {ucci_us:.0f} us, "
        f"{cascade_us / ucci_us:.2f} of it"
    )


def build_slowest_router(extract: str | None, compare: str) -> Router:
    """Return a router that uses every feature group that one reply of its kind can have."""
    statistic_weights = {name: [0.01] * group.size for name, group in STATISTIC_GROUPS.items()}
    del statistic_weights[VERIFIER]
    if extract is None:
        del statistic_weights["u"]  # a tool call has none
    bucket_weights = {name: [0.01] * BUCKET_COUNT for name in BUCKET_GROUPS}
    weights = ModelWeights(FEATURES_VERSION, 0.0, statistic_weights, bucket_weights)
    return Router.from_fit(
        x=[0, 1],
        y=[0, 1],
        theta=0.5,
        c_small=1,
        c_large=10,
        tau=None,
        grid_step=0.005,
        signal=LearnedSignal(weights, extract, compare),
        metadata=FitMetadata(),
        created_by="benchmark",
    )


def build_structured_completion(template: str, *, is_tool_call: bool) -> ParsedCompletion:
    """Return `template`, with words in place of NOTE, as a llama-server response would parse."""
    length = STRUCTURED_TOKEN_COUNT * _CHARACTERS_PER_TOKEN - len(template) + len("NOTE")
    text = template.replace("NOTE", "".join(random.Random(0).choices("etaoi ", k=length)))
    logprobs = generate_logprobs(STRUCTURED_TOKEN_COUNT, 0.3)
    tokens = batched(text, _CHARACTERS_PER_TOKEN, strict=True)
    for entry, characters in zip(logprobs["content"], tokens, strict=True):
        entry["token"] = "".join(characters)
    document = build_completion("small", text, logprobs, STRUCTURED_TOKEN_COUNT)
    if is_tool_call:
        call = {"id": "1", "type": "function", "function": {"name": "triage", "arguments": text}}
        document["choices"][0]["message"] = {"content": None, "tool_calls": [call]}
    return parse_completion(json.dumps(document).encode())


def print_structured_timing(
    name: str, router: Router, completion: ParsedCompletion, prompt: str, body: dict[str, Any]
) -> None:
    """Print what the gate adds to a decision on u, which parses the response too."""

    def decide_escalation(completion: ParsedCompletion) -> None:
        assert validate_answer(completion.canonical_answer, body) is None
        assert router.evaluate_completion(completion, prompt).error_probability is not None

    microseconds = median(
        measure_microseconds(decide_escalation, [completion] * CALL_COUNT)
        for _ in range(ROUND_COUNT)
    )
    verdict = "under" if microseconds < MAX_STRUCTURED_MICROSECONDS else "NOT under"
    print(f"{name}: {microseconds:.0f} us, {verdict} {MAX_STRUCTURED_MICROSECONDS}")


def print_structured_timings(prompt: str) -> None:
    print(f"Extraction, validation and scoring of {STRUCTURED_TOKEN_COUNT} tokens, all features:")
    document = '{"note": "NOTE", "intent": "refund", "priority": 2, "confidence": 0.9}'
    reasoning = "NOTE\nConfidence: 90%\nAnswer: 42 apples"
    response_format = {"type": "json_schema", "json_schema": {"name": "t", "schema": _SCHEMA}}
    tools = [{"type": "function", "function": {"name": "triage", "parameters": _SCHEMA}}]
    for name, template, extract, compare, body in (
        ("JSON", document, "json:intent,priority", "exact", {"response_format": response_format}),
        ("tool call", document, None, "exact", {"tools": tools}),
        ("regex", reasoning, "regex:Answer: (.+)", "text", {}),
        ("last number", reasoning, "last_number", "exact", {}),
    ):
        completion = build_structured_completion(template, is_tool_call="tools" in body)
        router = build_slowest_router(extract, compare)
        print_structured_timing(name, router, completion, prompt, body)


def main() -> None:
    (pairs,) = load_recorded_population("callback (the demo)").pairs_by_tier
    router = fit(
        PairTable.from_pairs(pairs, "demo"),
        stage="local_fast",
        signal="learned",
        max_loss=0.02,
        c_small=1,
        c_large=10,
        accept_labels="reference",
    ).router
    assert router.signal.weights.bucket_weights, "the fitted signal must use the prompt's words"
    for token_count in TOKEN_COUNTS:
        print_timings(router, pairs[0].prompt, token_count)
    print_structured_timings(pairs[0].prompt)


if __name__ == "__main__":
    main()
