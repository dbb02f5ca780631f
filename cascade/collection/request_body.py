"""Build the request that collection sends to a tier."""

from cascade.collection.prompts import Prompt
from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.config.stages import LOCAL_FAST
from cascade.llm.request_body import RequestBody, build_gated_body, build_top_tier_body


def build_collection_body(config: ProjectConfig, tier: TierConfig, prompt: Prompt) -> RequestBody:
    """Return the body that the gate would send to `tier` for the request of `prompt`."""
    client_body = {"messages": prompt.messages, **prompt.options}
    # A config may have only the fast tier, to collect the small model's answers separately.
    if tier is config.tiers[-1] and tier.stage != LOCAL_FAST:
        return build_top_tier_body(client_body, tier, config)
    return build_gated_body(client_body, tier, config.generation)
