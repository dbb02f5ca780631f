"""Collect, fit and serve against simulated models whose true loss is known.

The traffic has recurring prompts, answers that a token limit truncates, and a system prompt that
contains a date. After the fit, some clients change the system prompt or send a stop string, and
the small model is then confidently wrong. Labels come from simulated reference answers.
"""

import json
from typing import NamedTuple

import httpx
import numpy as np
from helpers.files import write_rows
from helpers.model_server import make_completion

from cascade import TargetUnreachable
from cascade.serving import BlockingGate
from cascade.workbench import collect, fit, pair, read_pairs

MAX_LOSS = 0.05
LARGE_ACCURACY = 0.97
RECURRING_TRAFFIC_SHARE = 0.25
RECURRING_PROMPT_COUNT = 40
LONG_ANSWER_TOKEN_COUNT = 3000
SYSTEM_PROMPT = "Today is {date}. Answer in one word."
CONFIG = """
[router]
ucci_fast_router = "router.json"
[tiers.fast]
base_url = "http://models.test/v1"
model = "small"
[tiers.strong]
base_url = "http://models.test/v1"
model = "large"
"""
# The share of each kind of question: an ordinary one; one whose small answer is long, and so is
# truncated; and one that needs a long answer from the large model and defeats the small one.
SHARE_BY_KIND = {"ordinary": 0.93, "small_long": 0.04, "large_long": 0.03}


class Question(NamedTuple):
    """Everything that determines the models' answers. Its JSON form is the prompt."""

    kind: str
    u: float
    is_small_correct: bool
    is_large_correct: bool


class ServedLosses(NamedTuple):
    kept_share: float
    unchanged_traffic: float
    mixed_traffic: float


def compute_small_accuracy(kind, u):
    return 1 - u**2 if kind == "ordinary" else 0.0


def draw_question(random):
    kind = str(random.choice(list(SHARE_BY_KIND), p=list(SHARE_BY_KIND.values())))
    u = random.random()
    is_small_correct = random.random() < compute_small_accuracy(kind, u)
    return Question(kind, u, is_small_correct, random.random() < LARGE_ACCURACY)


def answer_request(request):
    body = json.loads(request.content)
    system_prompt, prompt = (message["content"] for message in body["messages"])
    question, model = Question(*json.loads(prompt)), body["model"]
    u, is_correct = question.u, question.is_large_correct
    if model == "small":
        is_correct = question.is_small_correct
        if "stop" in body or not system_prompt.endswith("Answer in one word."):
            u, is_correct = 0.001, False
    answer, finish_reason = ("right" if is_correct else f"wrong {model}"), "stop"
    token_limit = body.get("max_tokens", LONG_ANSWER_TOKEN_COUNT)
    if question.kind == f"{model}_long" and token_limit < LONG_ANSWER_TOKEN_COUNT:
        answer, finish_reason = ("partial" if model == "small" else ""), "length"
    completion = make_completion(answer, u, model=model, finish_reason=finish_reason)
    return httpx.Response(200, json=completion)


def is_kept(gate, question, system_prompt=SYSTEM_PROMPT, **options):
    messages = [
        {"role": "system", "content": system_prompt.format(date="2027-02-15")},
        {"role": "user", "content": json.dumps(question)},
    ]
    return gate.complete(messages, **options).route.tier == "fast"


def integrate_new_prompts(gate, kind, step_count=100):
    """Return the share kept and the expected loss of unseen prompts, by the midpoint rule on u."""
    u_values = (np.arange(step_count) + 0.5) / step_count
    kept = np.array([is_kept(gate, Question(kind, u, False, True)) for u in u_values.tolist()])
    losses = LARGE_ACCURACY - compute_small_accuracy(kind, u_values)
    return np.array([kept.mean(), (kept * losses).mean()])


def measure_served_losses(gate, recurring_questions, recurring_weights):
    new_prompts = sum(
        share * integrate_new_prompts(gate, kind) for kind, share in SHARE_BY_KIND.items()
    )
    kept = np.array([is_kept(gate, question) for question in recurring_questions])
    losses = [each.is_large_correct - each.is_small_correct for each in recurring_questions]
    recurring = np.array([kept, kept * losses]) @ recurring_weights
    kept_share, loss = new_prompts + RECURRING_TRAFFIC_SHARE * (recurring - new_prompts)

    question = Question("ordinary", 0.1, True, True)
    changed_kept = [
        is_kept(gate, question, "Today is {date}. Answer in French."),
        is_kept(gate, question, stop=["."]),
    ]
    mixed_loss = 0.8 * loss + 0.2 * LARGE_ACCURACY * np.mean(changed_kept)
    return ServedLosses(float(kept_share), float(loss), float(mixed_loss))


def simulate_deployment(seed, directory, request_count=800):
    """Return the true losses of what the gate serves. Without a router, it keeps nothing."""
    random = np.random.default_rng(seed)
    recurring_questions = [draw_question(random) for _ in range(RECURRING_PROMPT_COUNT)]
    recurring_weights = 1 / np.arange(1, RECURRING_PROMPT_COUNT + 1)  # Zipf's law
    recurring_weights /= recurring_weights.sum()
    questions = [
        recurring_questions[random.choice(RECURRING_PROMPT_COUNT, p=recurring_weights)]
        if random.random() < RECURRING_TRAFFIC_SHARE
        else draw_question(random)
        for _ in range(request_count)
    ]
    system_prompt = SYSTEM_PROMPT.format(date="2027-01-04")
    prompts_path = write_rows(
        directory / "prompts.jsonl",
        [
            {"system_prompt": system_prompt, "prompt": json.dumps(question), "reference": "right"}
            for question in questions
        ],
    )
    config_path, pairs_path = directory / "inference.toml", directory / "pairs.jsonl"
    config_path.write_text(CONFIG)
    transport = httpx.MockTransport(answer_request)

    log_path = directory / "observations.jsonl"
    collect(prompts_path, config_path, out=log_path, transport=transport)
    pair(log_path, stage="local_fast", out=pairs_path)
    try:
        result = fit(
            read_pairs(pairs_path),
            stage="local_fast",
            max_loss=MAX_LOSS,
            c_small=1,
            c_large=20,
            accept_labels="reference",
        )
    except TargetUnreachable:
        return ServedLosses(0.0, 0.0, 0.0)
    result.export(directory / "router.json")
    with BlockingGate(config_path, transport=transport) as gate:
        return measure_served_losses(gate, recurring_questions, recurring_weights)
