"""A user's own prompts and models, for a workspace that `cascade init` created."""

import csv
import re
import zlib

from helpers.model_server import make_completion, make_token_logprobs

SMALL_MODEL, LARGE_MODEL = "team-small", "team-large"


def write_prompts_csv(path, prompt_count):
    """Write addition prompts, with a column of the user's own."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(f"What is {number} + 7?", "sums") for number in range(prompt_count)]
        csv.writer(file).writerows([("prompt", "category"), *rows])


def answer_sum(request):
    """Answer an addition prompt. The small model is wrong where its u exceeds 0.9."""
    prompt = request["messages"][-1]["content"]
    u = (zlib.crc32(prompt.encode()) % 999 + 1) / 1000
    is_wrong = u > 0.9 and request["model"] == SMALL_MODEL
    answer = str(sum(map(int, re.findall(r"\d+", prompt))) + is_wrong)
    entries = [make_token_logprobs(1 - u / 2, u / 2, answer), make_token_logprobs(0.9, 0.1, "")]
    return make_completion(answer, model=request["model"], entries=entries)


def edit_config(text, base_url, prompts_name, *fit_lines):
    """Return the template's `text` with the user's models, prompts and lines for `[fit]`."""
    for pattern, replacement in {
        r"http://127\.0\.0\.1:808\d/v1": base_url,
        "smollm2-135m": SMALL_MODEL,
        r"smollm2-1\.7b": LARGE_MODEL,
        r"# prompts = .*": f'prompts = "{prompts_name}"',
        r"(?m)^\[fit\]": "\n".join(["[fit]", *fit_lines]),
    }.items():
        text, match_count = re.subn(pattern, replacement, text)
        assert match_count, pattern
    return text
