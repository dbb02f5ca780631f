import httpx
import msgspec
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, HIGH_UNCERTAINTY, MESSAGES, THREE_TIERS
from helpers.model_server import make_completion
from helpers.proxy import COMPLETIONS_PATH
from helpers.router_files import build_scope

from cascade.router.scope import RequestContext, learn_scope

SYSTEM_PROMPT = "Answer yes if the parcel is insured."
JSON_MODE = {"response_format": {"type": "json_object"}}


def build_messages(system_prompt=SYSTEM_PROMPT):
    return [{"role": "system", "content": system_prompt}, *MESSAGES] if system_prompt else MESSAGES


def write_scope(gate_harness, context, tier="fast"):
    gate_harness.write_fit_metadata(tier, scope=msgspec.to_builtins(learn_scope([(context, 100)])))


def learn_from_dry_run(gate_harness, config, **options):
    """Write `config`, and routers whose scopes come from the rows of a dry run with `options`."""
    gate_harness.write_config(**{"router_toml": ENABLE_LOG} | config)
    with gate_harness.open_gate(dry_run=True) as gate:
        gate.complete(build_messages(), **options)
    top_row, *gated_rows = gate_harness.read_log()
    for small, large in zip(gated_rows, [*gated_rows[1:], top_row], strict=True):
        settings = small["request_settings"], large["request_settings"]
        context = RequestContext(small["system_prompt"], *settings)
        write_scope(gate_harness, context, small["model_id"])
    gate_harness.log_path.unlink()
    gate_harness.requests.clear()


def edit_config(gate_harness, old_text, new_text):
    path = gate_harness.config_path
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))


@pytest.mark.parametrize("tiers", [("fast", "strong"), THREE_TIERS])
@pytest.mark.parametrize("options", [{}, {"stop": "END"}, JSON_MODE, {"logit_bias": {"7": 9}}])
def test_request_like_dry_run_is_in_scope(gate_harness, options, tiers):
    gate_harness.responses["fast"] = make_completion("{}", model="fast")
    config = {"tiers": tiers, "extra_toml": '[generation]\nstop = ["\\n"]'}
    learn_from_dry_run(gate_harness, config, **options)
    trace = gate_harness.send_request(build_messages(), temperature=0.7, seed=1, **options).route
    assert trace.reason == "confident"


@pytest.mark.parametrize("system_prompt", ["Answer no if the parcel is insured.", ""])
def test_other_system_prompt_skips_gated_tiers(gate_harness, caplog, system_prompt):
    learn_from_dry_run(gate_harness, {"tiers": THREE_TIERS})
    trace = gate_harness.send_request(build_messages(system_prompt)).route
    assert (trace.reason, gate_harness.called_tiers) == ("out_of_scope", ["cloud"])
    assert "system prompt" in caplog.text
    assert "parcel" not in caplog.text


@pytest.mark.parametrize(
    ("fitted_options", "options", "expected_option"),
    [
        ({}, {"stop": "END"}, "stop"),
        ({"stop": "END"}, {"stop": "."}, "stop"),
        ({}, JSON_MODE, "response_format"),
        (JSON_MODE, {}, "response_format"),
    ],
)
def test_other_option_is_out_of_scope(gate_harness, fitted_options, options, expected_option):
    learn_from_dry_run(gate_harness, {}, **fitted_options)
    with gate_harness.run_proxy() as base_url:
        body = {"messages": build_messages(), **options}
        headers = httpx.post(base_url + COMPLETIONS_PATH, json=body).headers
    values = [headers[f"x-cascade-{name}"] for name in ("tier", "reason", "option")]
    assert values == ["strong", "out_of_scope", expected_option]


@pytest.mark.parametrize("tier", THREE_TIERS)
def test_edited_extra_body_is_out_of_scope(gate_harness, caplog, tier):
    learn_from_dry_run(gate_harness, {"tiers": THREE_TIERS})
    model_line = f'model = "{tier}"'
    edit_config(gate_harness, model_line, f'{model_line}\nextra_body = {{effort = "low"}}')
    with gate_harness.open_gate() as gate:
        reasons = {gate.complete(build_messages()).route.reason for _ in range(3)}
    assert reasons == {"out_of_scope"}
    assert caplog.text.count("'effort' was added") == 1


@pytest.mark.parametrize(
    ("extra_toml", "options", "expected_reason"),
    [
        ("", {}, "confident"),
        ("", {"stop": "END"}, "out_of_scope"),
        ('[serving]\ngated_options = ["stop"]', {"stop": "END"}, "confident"),
        ('[serving]\ngated_options = ["stop"]', JSON_MODE, "out_of_scope"),
    ],
)
def test_scope_without_settings_requires_listed_options(
    gate_harness, extra_toml, options, expected_reason
):
    gate_harness.write_config(extra_toml=extra_toml)
    write_scope(gate_harness, RequestContext(""))
    assert gate_harness.send_request(**options).route.reason == expected_reason


def test_router_without_scope_covers_any_system_prompt_and_stop(gate_harness):
    assert gate_harness.send_request(build_messages(), stop="END").route.reason == "confident"


def test_unsampled_request_out_of_scope_is_logged_as_escalated(gate_harness):
    learn_from_dry_run(gate_harness, {})
    gate_harness.send_request()
    row, _ = gate_harness.read_log()
    assert (row["gate_reason"], row["escalated"], row["answer"]) == ("out_of_scope", True, None)


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("tiers", [("fast", "strong"), THREE_TIERS])
def test_sampled_request_out_of_scope_is_recorded_by_every_tier(gate_harness, tiers, dry_run):
    learn_from_dry_run(gate_harness, {"router_toml": ENABLE_SHADOWS, "tiers": tiers})
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.open_gate(dry_run=dry_run) as gate:
        assert gate.complete("Hello", **JSON_MODE).route.tier == tiers[-1]
        gate.flush()
        assert gate.metrics.total("escalations", reason="out_of_scope") == len(tiers) - 1
    top_row, *gated_rows = rows = gate_harness.read_log()
    assert [row["answer"] for row in (*gated_rows, top_row)] == [f"from {tier}" for tier in tiers]
    assert all(row["sampled"] and "response_format" in row["request_settings"] for row in rows)
    assert {(row["gate_reason"], row["escalated"]) for row in gated_rows} == {
        ("out_of_scope", True)
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_tokens": 99},
        {"max_completion_tokens": 99},
        {"store": True, "metadata": {"a": "b"}},
    ],
)
@pytest.mark.parametrize("role", ["system", "developer"])
def test_scope_ignores_spelling_of_equal_request(gate_harness, role, options):
    gate_harness.write_fit_metadata(scope=build_scope("Be brief."))
    messages = [
        {"role": role, "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    ]
    assert gate_harness.send_request(messages, **options).route.reason == "confident"
