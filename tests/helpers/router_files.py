"""Build the router files of tests."""

import json
import math

import msgspec

from cascade.router.scope import RequestContext, learn_scope
from cascade.signals.feature_groups import FEATURES_VERSION, STATISTIC_GROUPS
from cascade.signals.word_features import BUCKET_COUNT


def build_router_document(**overrides):
    """Return a router with p_hat = u and theta = 0.5. `overrides` replace top-level keys."""
    document = {
        "format": "ucci-router",
        "version": 1,
        "calibrator": {"x": [0, 1], "y": [0, 1]},
        "theta": 0.5,
        "c_small": 1,
        "c_large": 10,
        "cost_model": "sequential",
    }
    return document | overrides


def write_router(path, **overrides):
    """Write `build_router_document(**overrides)` to `path`, and return `path`."""
    path.write_text(json.dumps(build_router_document(**overrides)))
    return path


def build_learned_keys(groups=(), extract=None):
    """Return the overrides for a learned router that keeps every answer that it can score.

    It requires the inputs of the feature groups `groups`.
    """
    model = {
        "features_version": FEATURES_VERSION,
        "intercept": -3.0,
        "statistic_weights": {name: [0.0] * STATISTIC_GROUPS[name].size for name in groups},
        "bucket_weights": {},
    }
    return {
        "format": "cascade-router",
        "score_calibrator": {"x": [0, 1], "y": [0, 1]},
        "answer": {"extract": extract, "compare": "exact"},
        "model": model,
    }


def build_savings_keys(*, pre_routed_length=None, token_cap=None, verifier=None):
    """Return the overrides for a learned router that uses the given options.

    Prompts longer than `pre_routed_length` skip the small model. With `verifier`, the keys of a
    `Verifier`, an answer is kept only if the verifier agrees with it.
    """
    keys = build_learned_keys(["verifier"] if verifier else [])
    if verifier:
        keys["model"]["intercept"] = 3.0
        keys["model"]["statistic_weights"]["verifier"][0] = -6.0
    pre_router = pre_routed_length and {
        "intercept": math.log1p(pre_routed_length),
        "statistic_weights": [-1.0, 0.0],
        "bucket_weights": [0.0] * BUCKET_COUNT,
    }
    return keys | {
        "calls": {"pre_router": pre_router, "token_cap": token_cap, "verifier": verifier}
    }


def build_scope(system_prompt):
    """Return the `scope` of a fit whose requests have `system_prompt` and default settings."""
    return msgspec.to_builtins(learn_scope([(RequestContext(system_prompt, {}, {}), 100)]))
