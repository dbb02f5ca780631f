import msgspec
import pytest
from helpers.system_prompts import (
    ROLE,
    RULES,
    TEMPLATES,
    PromptGenerator,
    compute_match_rate,
    learn_prompts,
    list_edits,
)

from cascade.router import template_learning
from cascade.router.system_prompts import SystemPromptSet, learn_system_prompts

CONSTANT, RETRIEVAL = TEMPLATES["constant"], TEMPLATES["context_middle"]
OTHER_RETRIEVAL = (
    "You are a careful translator of legal texts.\n\nGlossary:\n{context}\n\nBe exact."
)


def list_accepted_edits(prompt_set, template, seed=1000):
    generator = PromptGenerator(seed)
    edits = list_edits(template)
    return [edit for edit in edits if prompt_set.matches_prompt(generator.make_prompt(edit))]


def compute_new_match_rate(prompt_set, template, seed=1000):
    return compute_match_rate(prompt_set, PromptGenerator(seed, day=40).make_prompts(template, 100))


@pytest.fixture(
    scope="module", params=[(name, seed) for name in TEMPLATES for seed in (0, 1)], ids=str
)
def learned_template(request):
    name, seed = request.param
    prompt_set = learn_prompts(PromptGenerator(seed).make_prompts(TEMPLATES[name], 150))
    return TEMPLATES[name], msgspec.json.decode(
        msgspec.json.encode(prompt_set), type=SystemPromptSet
    )


def test_learned_set_accepts_new_values_on_later_day(learned_template):
    template, prompt_set = learned_template
    assert compute_new_match_rate(prompt_set, template) >= 0.98


def test_learned_set_rejects_every_edit(learned_template):
    template, prompt_set = learned_template
    assert list_accepted_edits(prompt_set, template) == []


def test_learned_set_rejects_missing_prompt(learned_template):
    assert not learned_template[1].matches_prompt("")


def test_learned_set_stores_no_word(learned_template):
    content = msgspec.json.encode(learned_template[1]).decode()
    assert not [word for word in CONSTANT.split() if len(word) > 4 and word in content]


def test_sample_without_system_prompt_rejects_any():
    prompt_set = learn_system_prompts({"": 100})
    assert [prompt_set.matches_prompt(prompt) for prompt in ("", " ", ROLE)] == [True, False, False]


def test_constant_versions_match_only_themselves():
    versions = [CONSTANT.replace("50", str(count)) for count in (30, 50, 80, 90)]
    prompt_set = learn_prompts(versions[:3] * 40)
    assert list(map(prompt_set.matches_prompt, versions)) == [True, True, True, False]


@pytest.mark.parametrize(
    ("template", "word"), [(RETRIEVAL, "support"), (TEMPLATES["name"], "talking to")]
)
def test_template_versions_match_only_themselves(template, word):
    versions = [template.replace(word, new) for new in (word, "helping", "billing")]
    generator = PromptGenerator(0)
    sample = generator.make_prompts(versions[0], 100) + generator.make_prompts(versions[1], 50)
    prompt_set = learn_prompts(sample)
    assert [compute_new_match_rate(prompt_set, version) for version in versions] == [1, 1, 0]


@pytest.mark.parametrize("counts", [(100, 100, 100), (280, 20, 0), (30, 30, 900), (200, 80, 20)])
def test_several_templates_share_sample(counts):
    generator = PromptGenerator(0)
    templates = (RETRIEVAL, OTHER_RETRIEVAL, "You are a classifier. Reply with one word.")
    groups = map(generator.make_prompts, templates, counts, strict=True)
    prompt_set = learn_prompts([prompt for group in groups for prompt in group])
    for template, count in zip(templates, counts, strict=True):
        assert compute_new_match_rate(prompt_set, template) == pytest.approx(
            min(count, 1), abs=0.05
        )
        assert list_accepted_edits(prompt_set, template) == []


@pytest.mark.parametrize("name", ["constant", "name", "context_middle", "context_last"])
@pytest.mark.parametrize("kind", ["unrelated", "same_opening", "edited"])
def test_outliers_do_not_widen_scope(name, kind):
    generator, template = PromptGenerator(0), TEMPLATES[name]
    outlier_templates = {
        "unrelated": ["{document}"] * 20,
        "same_opening": ["You are {document}"] * 20,
        "edited": generator.random.sample(list_edits(template), 10),
    }[kind]
    outliers = list(map(generator.make_prompt, outlier_templates))
    prompt_set = learn_prompts(generator.make_prompts(template, 300) + outliers)
    assert compute_new_match_rate(prompt_set, template) >= 0.98
    assert list_accepted_edits(prompt_set, template) == []
    assert not prompt_set.matches_prompt("You are a pirate.")


@pytest.mark.parametrize("template", [RETRIEVAL, TEMPLATES["context_inline"], "Context: {context}"])
@pytest.mark.parametrize("corpus_size", [40, 400])
def test_recurring_documents_do_not_become_constant(template, corpus_size):
    generator = PromptGenerator(0)
    corpus = [generator.make_document() for _ in range(corpus_size)]
    prompt_set = learn_prompts(PromptGenerator(1, corpus).make_prompts(template, 300))
    assert compute_new_match_rate(prompt_set, template) >= 0.9


def test_optional_block_matches_with_and_without():
    generator = PromptGenerator(0)
    sample = generator.make_prompts(RETRIEVAL, 100) + [f"{ROLE}\n\n{RULES}"] * 50
    prompt_set = learn_prompts(sample)
    assert prompt_set.matches_prompt(sample[-1])
    assert compute_new_match_rate(prompt_set, RETRIEVAL) == 1


def test_learning_is_independent_of_order():
    sample = PromptGenerator(0).make_prompts(TEMPLATES["everything"], 100)
    assert learn_prompts(sample) == learn_prompts(sample[::-1])


def test_learning_aligns_bounded_sample(monkeypatch):
    sample_sizes = []
    learn_templates = template_learning.learn_templates

    def record_sample(prompts):
        sample_sizes.append(len(prompts))
        return learn_templates(prompts)

    monkeypatch.setattr(template_learning, "learn_templates", record_sample)
    prompt_set = learn_system_prompts({f"{ROLE} Order {index}.": 1 for index in range(50_000)})
    assert sample_sizes == [512]
    assert prompt_set.matches_prompt(f"{ROLE} Order 987654.")


def test_lone_surrogate_is_matched():
    prompt_set = learn_system_prompts({"a\ud800": 3})
    assert [prompt_set.matches_prompt(text) for text in ("a\ud800", "a\ud801")] == [True, False]
