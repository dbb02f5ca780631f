"""Compare the settings that a logged answer records with those that a tier has now."""

from cascade.collection.prompts import Prompt
from cascade.collection.request_body import build_collection_body
from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.llm.messages import extract_prompt_texts
from cascade.llm.request_body import get_token_limit
from cascade.llm.request_options import select_request_options
from cascade.llm.request_settings import extract_request_settings, list_changed_options
from cascade.schemas.observation import Observation
from cascade.utils.messages import truncate_repr


def is_other_model(
    config: ProjectConfig, tier: TierConfig, prompt: Prompt, row: Observation
) -> bool:
    """Return whether `row` is from another model than `tier`'s, or from it with other options."""
    settings = extract_request_settings(build_collection_body(config, tier, prompt), tier)
    is_other_name = row.requested_model not in (None, tier.model)
    return is_other_name or row.request_settings not in (None, settings)


def describe_changed_setting(
    config: ProjectConfig, tier: TierConfig, prompt: Prompt, row: Observation
) -> str | None:
    """Return the first setting in which `row` differs from what `tier` would be sent, or None."""
    texts = extract_prompt_texts(prompt.messages)
    logged_and_current_values: dict[str, tuple[object, object]] = {
        "prompt": (row.prompt, texts.prompt),
        "system prompt": (row.system_prompt, texts.system_prompt),
        "model": (row.requested_model, tier.model),
        "ucci_drop_stop_token": (
            row.drop_stop_token if tier.logprobs else None,  # it affects only u
            config.get_drop_stop_token(tier),
        ),
    }
    if row.request_settings is None:
        # Such a row has the value from [generation], even if the tier was sent another.
        current_limit = get_token_limit(prompt.options) or config.generation.max_tokens
        logged_and_current_values["max_tokens"] = row.max_tokens, current_limit
    for setting, (logged_value, current_value) in logged_and_current_values.items():
        if logged_value not in (None, current_value):
            return f"{setting} ({truncate_repr(logged_value)}, now {truncate_repr(current_value)})"
    if row.request_settings is None:
        # The version that wrote such a row did not send a prompt's own options.
        return " and ".join(select_request_options(prompt.options)) or None
    body = build_collection_body(config, tier, prompt)
    if row.max_tokens != (token_limit := get_token_limit(body)):
        return f"max_tokens ({row.max_tokens or 'no limit'}, now {token_limit or 'no limit'})"
    changed = list_changed_options(row.request_settings, extract_request_settings(body, tier))
    return " and ".join(changed) or None
