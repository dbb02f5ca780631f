import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY
from helpers.router_files import build_scope, write_router

from cascade.config.loader import load_config
from cascade.errors import UsageError
from cascade.serving import BlockingGate

APPLICATIONS_TOML = """
[applications.support.tiers.fast]
model = "support-model"
[applications.search]
[applications.legal]
system_prompt_contains = "lawyer"
enabled = false
"""


@pytest.fixture
def harness(gate_harness):
    gate_harness.write_config(ENABLE_LOG, APPLICATIONS_TOML)
    gate_harness.write_fit_metadata(scope=build_scope("General."))
    for name in ("support", "search"):
        path = get_router_path(gate_harness, name)
        path.parent.mkdir(parents=True)
        write_router(path, fit={"scope": build_scope(f"Do {name}.")})
    return gate_harness


def get_router_path(harness, application):
    return harness.directory / "reports" / application / "fast-router.json"


def build_messages(system_prompt):
    return [{"role": "system", "content": system_prompt}, {"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("system_prompt", "options", "expected"),
    [
        ("Do support.", {}, ("support", "confident")),
        ("Do search.", {"model": "gpt-4o"}, ("search", "confident")),
        ("General.", {}, ("default", "confident")),
        ("Unknown.", {}, ("default", "out_of_scope")),
        ("You are a lawyer.", {}, ("legal", "disabled")),
        ("Do search.", {"model": "support"}, ("support", "out_of_scope")),
        ("Do search.", {"model": "support", "application": "search"}, ("search", "confident")),
        ("Do search.", {"application": "default"}, ("default", "out_of_scope")),
        ("Do search.", {"frequency_penalty": 1}, ("default", "out_of_scope")),
        ("Do search.", {"bypass": True}, ("search", "opted_out")),
    ],
)
def test_gate_selects_application(harness, system_prompt, options, expected):
    trace = harness.send_request(build_messages(system_prompt), **options).route
    assert (trace.application, trace.reason) == expected
    assert {row["application"] for row in harness.read_log()} == {trace.application}


def test_application_calls_its_own_tiers(harness):
    harness.send_request(build_messages("Do support."))
    assert harness.get_request_body("fast")["model"] == "support-model"


def test_router_without_scope_attracts_no_request(harness):
    write_router(get_router_path(harness, "support"))
    assert harness.send_request(build_messages("Unknown.")).route.application == "default"


def test_selection_follows_replaced_router(harness):
    with harness.open_gate() as gate:
        write_router(get_router_path(harness, "search"), fit={"scope": build_scope("New.")})
        assert gate.complete(build_messages("New.")).route.application == "search"


def test_selection_logs_no_mismatch_of_other_applications(harness, caplog):
    harness.send_request(build_messages("General."))
    assert "out_of_scope" not in caplog.text


def test_gate_rejects_unknown_application(harness):
    with pytest.raises(UsageError, match="default, support, search, legal; got 'sport'"):
        harness.send_request(application="sport")
    assert harness.called_tiers == []


def test_gate_of_one_application_serves_only_it(harness):
    config = load_config(harness.config_path, application="support")
    with BlockingGate(config, transport=harness.transport) as gate:
        trace = gate.complete(build_messages("Do search.")).route
    assert (trace.application, trace.reason) == ("support", "out_of_scope")


def test_application_writes_its_own_log(harness):
    own_log_toml = '[applications.own.router]\nucci_observations = "own.jsonl"'
    harness.write_config(ENABLE_SHADOWS, own_log_toml)
    harness.send_request(model="own")
    assert harness.read_log() == []
    assert len((harness.directory / "own.jsonl").read_text().splitlines()) == 2


def test_health_is_ok_without_router_of_default_application(harness):
    harness.get_router_path().unlink()
    with harness.run_proxy() as base_url:
        health = httpx.get(f"{base_url}/health").json()
    assert (health["status"], health["routers"]) == ("ok", {"fast": "router_missing"})


def test_proxy_names_application_in_headers_metrics_and_health(harness):
    get_router_path(harness, "search").unlink()
    with harness.run_proxy() as base_url, httpx.Client(base_url=base_url) as client:
        headers = {"x-cascade-application": "support"}
        response = client.post(COMPLETIONS_PATH, json=REQUEST_BODY, headers=headers)
        health = client.get("/health").json()
    assert response.headers["x-cascade-application"] == "support"
    assert harness.proxy_gate.metrics.total("requests", application="support") == 1
    assert health["status"] == "degraded"
    assert {name: each["routers"]["fast"] for name, each in health["applications"].items()} == {
        "default": "active",
        "support": "active",
        "search": "router_missing",
        "legal": "disabled",
    }
