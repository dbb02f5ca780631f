import pytest
from helpers.gate import (
    build_chunk,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion
from helpers.processes import wait_until

from cascade.gate.policies.served_model import ServedModel

SNAPSHOT, NEXT_SNAPSHOT = "big-2026-08-06", "big-2026-11-20"
STREAMED, UNSTREAMED = True, False


@pytest.mark.parametrize(
    ("requested_name", "fitted_name", "responses", "expected_match"),
    [
        ("prod", SNAPSHOT, [], None),
        ("prod", SNAPSHOT, [("prod", STREAMED), (None, STREAMED)], None),
        ("prod", SNAPSHOT, [(SNAPSHOT, UNSTREAMED), ("prod", STREAMED)], True),
        ("prod", SNAPSHOT, [(SNAPSHOT, UNSTREAMED), ("big", STREAMED)], True),
        ("prod", SNAPSHOT, [(f"vendor/{SNAPSHOT}", UNSTREAMED)], True),
        ("prod", "prod", [("prod", STREAMED), ("other", UNSTREAMED), ("prod", STREAMED)], True),
        ("prod", SNAPSHOT, [("prod", STREAMED), ("prod", UNSTREAMED)], False),
        ("prod", SNAPSHOT, [(SNAPSHOT, UNSTREAMED), ("other", STREAMED)], False),
        ("prod", SNAPSHOT, [(NEXT_SNAPSHOT, UNSTREAMED), ("big", STREAMED)], False),
        ("big", SNAPSHOT, [(NEXT_SNAPSHOT, UNSTREAMED), ("big", STREAMED)], False),
        ("big", SNAPSHOT, [(SNAPSHOT, UNSTREAMED), (NEXT_SNAPSHOT, UNSTREAMED)], False),
        ("prod", "prod", [("prod", UNSTREAMED), ("other", UNSTREAMED)], False),
    ],
)
def test_is_model_tells_second_name_from_other_model(
    requested_name, fitted_name, responses, expected_match
):
    model = ServedModel(requested_name)
    for name, is_streamed in responses:
        model.is_model(fitted_name)  # a cached result must not outlive the next response
        model.record_name(name, is_streamed=is_streamed)
    assert model.is_model(fitted_name) is expected_match


@pytest.mark.parametrize(
    ("unstreamed_name", "expected_reason"),
    [(SNAPSHOT, "confident"), (NEXT_SNAPSHOT, "other_large_model")],
)
def test_gate_resolves_alias_if_every_client_streams(
    gate_harness, unstreamed_name, expected_reason
):
    def build_response(body):
        if body.get("stream"):
            return build_stream_response(encode_sse(build_chunk("yes", "stop", model="strong")))
        return make_completion(model=unstreamed_name)

    def get_stream_reason():
        with gate.stream("Hello") as stream:
            list(stream)
        return stream.route.reason

    gate_harness.write_fit_metadata(models={"small": "fast", "large": SNAPSHOT})
    gate_harness.responses["strong"] = build_response
    with gate_harness.open_gate() as gate:
        wait_until(lambda: get_stream_reason() != "large_model_unconfirmed")
        assert {get_stream_reason() for _ in range(3)} == {expected_reason}
        assert gate.metrics.total("tokens", purpose="probe") == 12
