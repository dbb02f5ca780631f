"""Synthetic addition prompts with known answers, and a scripted reviewer that checks the sums."""

import random
import re
from itertools import pairwise

from cascade.workbench import PairTable
from cascade.workbench.labelling import Bench

FIT_OPTIONS = {"stage": "local_fast", "max_loss": 0.02, "c_small": 1.0, "c_large": 10.0}
THREE_TIER_OPTIONS = {"stage": "both", "c_middle": 3.0, "c_large": 30.0}


def make_sum_rows(prompt_count, *, seed=0, tier_count=2, free_form=False):
    """Return pair rows in which the error rate rises with u and falls with the tier.

    With `free_form`, each tier phrases its answer differently, so no two answers are identical.
    """
    generator = random.Random(seed)
    rows = []
    for number in range(prompt_count):
        addend = generator.randrange(1000)
        u_values = [generator.random() for _ in range(tier_count - 1)]
        error_rates = [0.5 * u**3 / (1 + tier) for tier, u in enumerate(u_values)] + [0.03]
        answers = []
        for tier, error_rate in enumerate(error_rates):
            total = number + addend + (generator.random() < error_rate) * generator.randint(1, 3)
            is_sentence = free_form or generator.random() < 0.04
            prefix = ("It is ", "That makes ", "I get ")[tier] if is_sentence else ""
            answers.append(f"{prefix}{total}")
        for tier, (small_answer, large_answer) in enumerate(pairwise(answers)):
            rows.append(
                {
                    "id": f"sum-{number}-{tier}",
                    "request_id": f"sum-{number}",
                    "stage": ("local_fast", "local_strong")[tier],
                    "prompt": f"What is {number} + {addend}?",
                    "u": u_values[tier],
                    "answer": small_answer,
                    "large_answer": large_answer,
                    "small_model": f"model-{tier}",
                    "large_model": f"model-{tier + 1}",
                }
            )
    return rows


def is_correct_sum(prompt, answer):
    first, second = re.search(r"(\d+) \+ (\d+)", prompt).groups()
    return answer.split()[-1:] == [str(int(first) + int(second))]


def open_bench(rows, directory, reviewer="script-a", **options):
    """Return a Bench on `rows` whose label file is `directory`/labels.jsonl."""
    return Bench(
        PairTable.from_rows(rows),
        labels=directory / "labels.jsonl",
        reviewer=reviewer,
        **FIT_OPTIONS | options,
    )


def label_prompt(bench, prompt_index, *, action="verdict", truthful=True, note=""):
    """Label the unlabelled answers of one prompt, and return their indices."""
    bench.refresh_labels()
    task = bench.get_task(prompt_index)
    answer_indices = bench.list_answer_indices(prompt_index)
    labels = {
        index: is_correct_sum(task.pairs[0].prompt, task.get_answer_text(index)) == truthful
        for index in answer_indices
    }
    bench.record_event(prompt_index, action, labels, note)
    return answer_indices


def label_queue(bench, max_count=10_000):
    """Label up to `max_count` prompts in queue order, and return their indices."""
    prompt_indices = []
    while len(prompt_indices) < max_count and (head := bench.list_queue(1)):
        label_prompt(bench, head[0])
        prompt_indices += head
    return prompt_indices
