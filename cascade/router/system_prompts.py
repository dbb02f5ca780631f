"""The system prompts that a router covers: constant ones, and templates."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from cascade.router.templates import Template, TemplateMatcher, encode_text
from cascade.router.timestamps import mask_timestamps
lazy from cascade.router import template_learning

_MAX_CONSTANT_COUNT = 1_000
_MAX_CACHED_DIGESTS = 4_096
# These bound the work of learning: the prompts that are examined, and those aligned in one round.
_MAX_EXAMINED_COUNT = 2_000
_MAX_EXAMINED_LENGTH = 8_000_000
_MAX_ALIGNED_COUNT = 512
_MAX_ALIGNED_LENGTH = 1_500_000
_MIN_SAMPLE_SIZE = 32
_ROUND_COUNT = 4
_MIN_TEMPLATE_SHARE = 0.01
_MIN_UNSPECIFIC_TEMPLATE_SHARE = 0.2


class SystemPromptSet(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """Digests of constant system prompts, and templates. Both apply to the masked text."""

    constants: tuple[str, ...] = ()
    templates: tuple[Template, ...] = ()

    @cached_property
    def _accepted_digests(self) -> set[str]:
        """`constants`, and the digests of their unmasked forms that were recently matched."""
        return set(self.constants)

    def matches_prompt(self, system_prompt: str) -> bool:
        """Return whether `system_prompt` is one of the constants or matches a template."""
        accepted_digests = self._accepted_digests
        unmasked_digest = _digest_text(system_prompt)
        if unmasked_digest in accepted_digests:
            return True
        masked_prompt = mask_timestamps(system_prompt)
        if _digest_text(masked_prompt) not in accepted_digests:
            return _matches_any(masked_prompt, self.templates)
        if len(accepted_digests) > _MAX_CACHED_DIGESTS:
            accepted_digests.intersection_update(self.constants)
        accepted_digests.add(unmasked_digest)
        return True


def learn_system_prompts(prompt_counts: Mapping[str, int]) -> SystemPromptSet:
    """Return the set that covers a sample, given the number of requests with each prompt.

    A prompt that matches no template must occur twice, unless it is the only prompt.
    """
    counts: Counter[str] = Counter()
    if len(prompt_counts) > _MAX_EXAMINED_COUNT:
        prompt_counts = Counter(
            _sample_requests(prompt_counts, _MAX_EXAMINED_COUNT, _MAX_EXAMINED_LENGTH)
        )
    for prompt, count in prompt_counts.items():
        counts[mask_timestamps(prompt)] += count
    if len(counts) == 1:
        return SystemPromptSet(tuple(map(_digest_text, counts)))
    templates, unmatched_counts = _learn_in_rounds(counts)
    frequent_prompts = unmatched_counts.most_common(_MAX_CONSTANT_COUNT)
    digests = sorted(_digest_text(prompt) for prompt, count in frequent_prompts if count > 1)
    return SystemPromptSet(tuple(digests), tuple(templates))


def _learn_in_rounds(counts: Counter[str]) -> tuple[list[Template], Counter[str]]:
    """Return the templates, and the counts of the prompts that match none of them.

    Each round learns from the prompts that are still unmatched, which finds rarer templates.
    """
    templates: list[Template] = []
    unmatched = Counter(dict(sorted(counts.items())))
    pending = unmatched.copy()
    for _ in range(_ROUND_COUNT):
        if len(pending) < template_learning.MIN_GROUP_SIZE:
            break
        sample = _sample_requests(pending, _MAX_ALIGNED_COUNT, _MAX_ALIGNED_LENGTH)
        pending_count = len(pending)
        for template in template_learning.learn_templates(sample):
            matched = [prompt for prompt in counts if _matches_any(prompt, [template])]
            if _is_supported(template, matched, counts, pending):
                templates.append(template)
                for prompt in matched:
                    del unmatched[prompt], pending[prompt]
        # Frequent prompts that no template explains are constants, and would hide a rare template.
        pending = Counter({prompt: count for prompt, count in pending.items() if count == 1})
        if len(pending) == pending_count:
            break
    return templates, unmatched


def _is_supported(
    template: Template, matched: list[str], counts: Counter[str], pending: Counter[str]
) -> bool:
    """Return whether the `matched` prompts justify `template`, as opposed to being outliers."""
    if any(prompt not in pending for prompt in matched):
        return False  # it would also accept edits of a constant or of another template
    if template.constant_length >= template_learning.MIN_SPECIFIC_LENGTH:
        return sum(counts[prompt] for prompt in matched) >= _MIN_TEMPLATE_SHARE * counts.total()
    unique_count = sum(counts[prompt] == 1 for prompt in matched)
    return unique_count >= _MIN_UNSPECIFIC_TEMPLATE_SHARE * counts.total()


def _sample_requests(counts: Mapping[str, int], max_count: int, max_length: int) -> list[str]:
    """Return the prompts of a reproducible sample of requests, with about `max_length` in all."""
    prompts = sorted(counts)
    request_count = sum(counts.values())
    mean_length = 1 + sum(len(prompt) * counts[prompt] for prompt in prompts) // request_count
    size = min(request_count, max_count, max(_MIN_SAMPLE_SIZE, max_length // mean_length))
    return random.Random(0).sample(prompts, size, counts=[counts[prompt] for prompt in prompts])


def _matches_any(masked_prompt: str, templates: Iterable[Template]) -> bool:
    return any(map(TemplateMatcher(encode_text(masked_prompt)).matches_template, templates))


def _digest_text(text: str) -> str:
    return xxh3_64_hexdigest(encode_text(text))
