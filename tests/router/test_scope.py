import msgspec
import pytest
from helpers.router_files import build_router_document

from cascade import Router
from cascade.router.scope import (
    EmptyScope,
    RequestContext,
    SettingsMismatch,
    SystemPromptMismatch,
    learn_scope,
)

STOP = {"stop": "digest-1"}
SCOPE = learn_scope([(RequestContext("A", {}, {}), 50), (RequestContext("B", STOP, STOP), 20)])


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (("A", {}, {}), None),
        (("B", STOP, STOP), None),
        ((None, None, None), None),
        (("B", None, None), None),
        (("CC", {}, {}), SystemPromptMismatch(2)),
        (("B", {}, {}), SystemPromptMismatch(1)),
        (("B", {"stop": "digest-2"}, STOP), SettingsMismatch("small", changed=("stop",))),
        (("A", {"seed": "d"}, {}), SettingsMismatch("small", added=("seed",))),
        (("B", STOP, {}), SettingsMismatch("large", removed=("stop",))),
    ],
)
def test_find_mismatch_names_difference(context, expected):
    assert SCOPE.find_mismatch(RequestContext(*context)) == expected


def test_scope_with_unknown_settings_checks_only_system_prompt():
    scope = learn_scope([(RequestContext("A"), 5)])
    assert not scope.has_settings
    assert scope.find_mismatch(RequestContext("A", STOP, STOP)) is None
    assert scope.find_mismatch(RequestContext("B", {}, {})) == SystemPromptMismatch(1)


def test_scope_with_unknown_system_prompts_checks_only_settings():
    scope = learn_scope([(RequestContext(None, {}, {}), 5)])
    assert scope.find_mismatch(RequestContext("A", {}, {})) is None
    assert scope.find_mismatch(RequestContext("A", STOP, {})) is not None


def test_unknown_settings_do_not_widen_known_ones():
    scope = learn_scope([(RequestContext("A"), 500), (RequestContext("B", {}, {}), 5)])
    assert scope.find_mismatch(RequestContext("A", {}, {})) is None
    assert scope.find_mismatch(RequestContext("A", STOP, {})) is not None


def test_scope_survives_router_file():
    document = build_router_document(fit={"scope": msgspec.to_builtins(SCOPE)})
    assert Router(msgspec.json.decode(msgspec.json.encode(document))).metadata.scope == SCOPE


@pytest.mark.parametrize("value", [{}, 3, {"variants": [{}]}, {"variants": [], "later_key": 1}])
def test_invalid_scope_covers_no_request(value):
    scope = Router(build_router_document(fit={"scope": value})).metadata.scope
    assert scope.find_mismatch(RequestContext("A", {}, {})) == EmptyScope()
