"""Workloads whose replies have many tokens, as populations of labelled pairs."""

import gzip
import json
from dataclasses import dataclass
from functools import cache
from math import log
from typing import Any

import numpy as np
from populations import CAL_SIZE, RECORDED_VAL_SIZE, VAL_SIZE, WORKLOADS_DIRECTORY, Draw

from cascade.comparison.extractor import AnswerExtractor
from cascade.llm.completion import parse_completion

type Row = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """One row of the table. `target` is the share to keep, if there is one."""

    file_name: str
    small_model: str
    large_model: str
    extract: str | None
    compare: str = "exact"
    target: float | None = None
    label_budget: int = 100
    val_size: int = VAL_SIZE
    uses_logprobs: bool = True

    @property
    def name(self) -> str:
        suffix = "" if self.label_budget else ", no val label"
        suffix += "" if self.uses_logprobs else ", no logprobs"
        return f"{self.file_name}, {self.small_model} to {self.large_model}{suffix}"


_TRIAGE = ("triage_json", "smollm2-360m", "smollm2-1.7b", "json:intent")
_MMLU = ("mmlu_pro_confidence", "gpt-4.1-mini", "gpt-4.1", "regex:Answer: (.+)")
WORKLOADS = (
    Workload(*_TRIAGE, target=0.79, val_size=RECORDED_VAL_SIZE),
    Workload(*_TRIAGE, target=0.69, val_size=RECORDED_VAL_SIZE, label_budget=0),
    *(
        Workload("cot_qa_logprobs", "gemma-2-9b", model, r"regex:Answer:\s*(.+)", "text", target)
        for model, target in (("gemma-2-27b", 0.48), ("llama-3-70b", 0.46), ("qwen2-72b", 0.41))
    ),
    Workload(*_MMLU, target=0.65),
    Workload(*_MMLU, target=0.62, uses_logprobs=False),
    Workload("gsm8k_text", "mixtral-8x7b", "gpt-4-turbo", "last_number", uses_logprobs=False),
    Workload("evouna_human", "gpt-3.5", "gpt-4", None, "text", uses_logprobs=False),
)


@cache
def load_rows(workload: Workload) -> list[Row]:
    """Return one labelled pair per question, in the format of a pairs file."""
    extractor = AnswerExtractor(workload.extract, workload.compare)
    rows = []
    for question in read_questions(workload.file_name):
        small = question["answers"][workload.small_model]
        large = question["answers"][workload.large_model]
        answer, large_answer = get_reply_text(small), get_reply_text(large)
        # The sources label a few equal answers differently. Each distinct answer gets one label.
        is_equal = extractor.is_equal(answer, large_answer)
        row = {
            "prompt": question.get("prompt") or question["category"],
            "answer": answer,
            "large_answer": large_answer,
            "finish_reason": small.get("finish_reason", "stop"),
            "small_correct": int((large if is_equal else small)["correct"]),
            "large_correct": int(large["correct"]),
        }
        rows.append(row | _build_logprob_fields(small) if workload.uses_logprobs else row)
    return rows


def load_released_rows(workload: Workload) -> list[Row] | None:
    """Return the rows as version 0.1.0 can use them, or None if it cannot run without logprobs.

    Without top-2 logprobs, 1 minus the mean token probability stands in for u. Where the workload
    has no text, the answer is the final letter, which spares that version the extraction.
    """
    if not workload.uses_logprobs:
        return None
    rows = []
    questions = read_questions(workload.file_name)
    for row, question in zip(load_rows(workload), questions, strict=True):
        fields = {"u": row.get("u", 1 - np.exp(row["token_logprobs"]).mean())}
        for key, model in (
            ("answer", workload.small_model),
            ("large_answer", workload.large_model),
        ):
            if "text" not in (answer := question["answers"][model]):
                fields[key] = answer.get("final_answer", "")
        rows.append({key: row[key] for key in row.keys() - {"tokens", "token_logprobs"}} | fields)
    return rows


def draw_sample(workload: Workload, seed: int) -> Draw:
    """Draw cal without replacement, and val with replacement from the other questions.

    The other questions are the future traffic, so the true loss of a router is known.
    """
    rng = np.random.default_rng(seed)
    count = len(load_rows(workload))
    cal_indices, other_indices = np.split(rng.permutation(count), [min(count // 4, CAL_SIZE)])
    return Draw(cal_indices, rng.choice(other_indices, workload.val_size), other_indices)


@cache
def read_questions(file_name: str) -> list[Row]:
    with gzip.open(WORKLOADS_DIRECTORY / f"{file_name}.jsonl.gz") as file:
        return list(map(json.loads, file))


def get_reply_text(answer: Row) -> str:
    """Return the recorded reply, or else one that is built from the recorded fields.

    A built reply has one filler character per token, the final letter and the stated confidence.
    """
    if "text" in answer:
        return answer["text"]
    lines = ["x" * answer.get("completion_tokens", 0)]
    if "final_answer" in answer:
        lines.append(f"Answer: {answer['final_answer']}")
    if "verbal_confidence" in answer:
        lines.append(f"Confidence: {100 * answer['verbal_confidence']:g}%")
    return "\n".join(lines)


def _build_logprob_fields(answer: Row) -> Row:
    if "tokens" not in answer:  # only the mean probability is recorded: one token has all of it
        return {"token_logprobs": [log(answer["confidence"])]}
    fields = {"tokens": answer["tokens"], "token_logprobs": answer["token_logprobs"]}
    if "top2_logprobs" in answer:
        content = [
            {"top_logprobs": [{"logprob": logprob} for logprob in top2]}
            for top2 in answer["top2_logprobs"]
        ]
        choice = {
            "message": {"content": answer["text"]},
            "logprobs": {"content": content},
            "finish_reason": answer["finish_reason"],
        }
        completion = parse_completion({"choices": [choice]}, drop_stop_token=True)
        fields |= {"u": completion.u, "top2_logprobs": completion.top2_logprobs}
    return fields
