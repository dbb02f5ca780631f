"""Time the gate's decision from the bytes of a 200-token response, against ucci-router's."""

import json
import tempfile
from pathlib import Path

from cpu_timing import compare_timings, measure_microseconds
from scripted_upstream import generate_completion
from server_processes import ROUTER_DOCUMENT
from ucci import UCCIRouter
from ucci.integrations.openai import u_from_chat_completion

from cascade.config.models import TierConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.policies.router_loader import RouterLoader
from cascade.llm.completion import parse_completion

MIN_SPEEDUP = 10
TOKEN_COUNT = 200
RESPONSE_COUNT = 50
ROUND_COUNT = 30


def generate_response_body(seed: int) -> bytes:
    completion = generate_completion(TOKEN_COUNT, (seed + 0.5) / RESPONSE_COUNT * 0.9, seed)
    return json.dumps(completion, separators=(",", ":")).encode()


def main() -> None:
    bodies = [generate_response_body(seed) for seed in range(RESPONSE_COUNT)]
    with tempfile.TemporaryDirectory() as directory:
        router_path = Path(directory, "router.json")
        router_path.write_text(json.dumps(ROUTER_DOCUMENT))
        ucci_router = UCCIRouter.load(router_path)
        tier = TierConfig(name="fast", router_path=router_path)
        loader = RouterLoader(tier, [], {}, drop_stop_token=True)
        request = ChatRequest.from_messages("Hello", {})

        def is_escalated_by_cascade(body: bytes) -> bool:
            loader.reload_if_changed()
            completion = parse_completion(body, drop_stop_token=True)
            return not loader.policy.evaluate_response(completion, request, None).reason.is_served

        def is_escalated_by_ucci(body: bytes) -> bool:
            u = u_from_chat_completion(json.loads(body), drop_stop_token=True)
            return ucci_router.escalate(u)

        decisions = list(map(is_escalated_by_cascade, bodies))
        assert decisions == list(map(is_escalated_by_ucci, bodies)), "the decisions differ"
        cascade_us, ucci_us = compare_timings(
            lambda: measure_microseconds(is_escalated_by_cascade, bodies),
            lambda: measure_microseconds(is_escalated_by_ucci, bodies),
            ROUND_COUNT,
        )
    print(
        f"{RESPONSE_COUNT} responses of {TOKEN_COUNT} tokens; "
        f"both escalate the same {sum(decisions)}."
    )
    print(f"CPU time per decision: cascade {cascade_us:.0f} us, ucci-router {ucci_us:.0f} us")
    print(f"{ucci_us / cascade_us:.1f}x faster (target: at least {MIN_SPEEDUP}x)")


if __name__ == "__main__":
    main()
