"""Find the applications in mixed traffic by their system prompts."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from cascade.config.application_proposal import create_application_name, format_application_table
from cascade.router.system_prompts import SystemPromptSet, learn_system_prompts
from cascade.router.timestamps import MASK, mask_timestamps

_MIN_REQUEST_COUNT = 10
_MIN_REQUEST_SHARE = 0.02
_MIN_COVERED_SHARE = 0.9  # of a group's requests, that must contain its fragment
_MAX_EXAMPLE_COUNT = 40  # per group
_MIN_FRAGMENT_LENGTH = 12
_FRAGMENT_LENGTHS = (72, 36, 18)
_SENTENCE_BOUNDARY_PATTERN = re.compile(rf"(?<=[.!?])\s+|(?<=。)|\s*[\n{MASK}]\s*")


@dataclass(frozen=True)
class ProposedApplication:
    """The `request_count` requests whose system prompts contain the text `fragment`."""

    name: str
    fragment: str
    request_count: int

    def format_table(self) -> str:
        """Return the application's table, to append to `inference.toml`."""
        return format_application_table(self.name, [self.fragment])


def propose_applications(
    prompt_counts: Mapping[str, int], used_names: Collection[str] = ()
) -> list[ProposedApplication]:
    """Return one application per frequent system prompt or template, the largest first.

    `prompt_counts` has the number of requests with each system prompt, or with "" for none. The
    result is empty unless there are several groups. Requests without a system prompt, and a group
    without any text of its own, are left to the default application.
    """
    min_count = max(_MIN_REQUEST_COUNT, _MIN_REQUEST_SHARE * sum(prompt_counts.values()))
    if sum(prompt_counts.values()) < 2 * min_count or len(prompt_counts) < 2:
        return []
    groups = [group for group in _group_prompts(prompt_counts) if group.total() >= min_count]
    if len(groups) < 2:
        return []
    groups.sort(key=Counter.total, reverse=True)
    examples = [[prompt for prompt, _ in group.most_common(_MAX_EXAMPLE_COUNT)] for group in groups]
    applications: list[ProposedApplication] = []
    for group, own_examples in zip(groups, examples, strict=True):
        others = [prompt for item in examples if item is not own_examples for prompt in item]
        if fragment := _find_distinctive_fragment(group, own_examples, others):
            names = [*used_names, *(application.name for application in applications)]
            request_count = _count_matches(prompt_counts, fragment)
            name = create_application_name(fragment, names)
            applications.append(ProposedApplication(name, fragment, request_count))
    return applications


def _group_prompts(prompt_counts: Mapping[str, int]) -> list[Counter[str]]:
    """Return the prompts of each constant and each template, as a router's scope learns them."""
    learned = learn_system_prompts({key: count for key, count in prompt_counts.items() if key})
    constants = SystemPromptSet(constants=learned.constants)
    templates = [SystemPromptSet(templates=(template,)) for template in learned.templates]
    groups: defaultdict[str | int, Counter[str]] = defaultdict(Counter)
    for prompt, count in prompt_counts.items():
        if not prompt or constants.matches_prompt(prompt):
            groups[mask_timestamps(prompt)][prompt] = count
            continue
        for index, template in enumerate(templates):
            if template.matches_prompt(prompt):
                groups[index][prompt] = count
                break
    return list(groups.values())


def _find_distinctive_fragment(
    group: Counter[str], examples: list[str], other_prompts: list[str]
) -> str | None:
    """Return the first text that the prompts of `group` contain and `other_prompts` do not."""
    for fragment in _iter_fragments(mask_timestamps(examples[0])):
        if (
            fragment.isprintable()
            and not any(fragment in prompt for prompt in other_prompts)
            and all(fragment in prompt for prompt in examples)
            and _count_matches(group, fragment) >= _MIN_COVERED_SHARE * group.total()
        ):
            return fragment
    return None


def _iter_fragments(masked_prompt: str) -> Iterator[str]:
    """Yield parts of sentences, the most readable first. None includes a date or a time."""
    sentences = list(filter(None, _SENTENCE_BOUNDARY_PATTERN.split(masked_prompt.strip())))
    starts = [(sentence, 0) for sentence in sentences]
    word_starts = [
        (sentence, match.end()) for sentence in sentences for match in re.finditer(" ", sentence)
    ]
    for positions in (starts, word_starts):
        for length in _FRAGMENT_LENGTHS:
            for sentence, start in positions:
                text = sentence[start : start + length]
                if start + length < len(sentence):  # omit the last word, which is incomplete
                    text = text.rpartition(" ")[0] or text
                if len(text := text.strip()) >= _MIN_FRAGMENT_LENGTH:
                    yield text
    yield from sentences


def _count_matches(prompt_counts: Mapping[str, int], fragment: str) -> int:
    return sum(count for prompt, count in prompt_counts.items() if fragment in prompt)
