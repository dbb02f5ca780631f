import html
import re
import tomllib
from dataclasses import replace

import pytest
from helpers.demo_rows import make_demo_rows
from helpers.synthetic_data import (
    PRICED,
    fit_rows,
    make_long_hard_rows,
    make_rows,
    make_topical_rows,
    remove_labels,
)

from cascade import InputError
from cascade.fitting.costs.call_plan import CallPlan
from cascade.router.saving_options import OptionGain
from cascade.workbench import load_result, write_report

XSS_PAYLOAD = "<script>alert(1)</script>"
PROMPT_WORD = "question"  # occurs once in each prompt of make_rows


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A fit whose prompts contain markup, as does the name of the segment with excess loss."""
    rows = make_rows(4000)
    for index, row in enumerate(rows):
        row["Team"] = XSS_PAYLOAD if index % 11 == 0 else "rest"
        row["prompt"] += XSS_PAYLOAD
        if index % 33 == 0:
            row |= {"small_correct": 0, "answer": "wrong"}
    (router_path,) = fit_rows(rows).export(tmp_path_factory.mktemp("fit") / "router.json")
    return load_result(router_path)


@pytest.fixture(scope="module")
def default_page(result, tmp_path_factory):
    return write_report(result, tmp_path_factory.mktemp("report") / "report.html").read_text()


@pytest.fixture(scope="module")
def detailed_page(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return write_report(result, path, segments=["team"], examples=3).read_text()


def test_report_heading_is_verdict(result, default_page):
    assert html.unescape(re.search(r"<h1[^>]*>([^<]*)", default_page)[1]) == result.verdict()


def test_report_names_data_models_router_and_date(result, default_page):
    provenance = result.provenance
    assert re.findall(r"<dd>(.*)", default_page) == [
        "rows",
        "small → large. Cost per call: 1, 10",
        str(provenance.router_paths[0]),
        provenance.format_time(),
    ]


def test_report_of_user_data_does_not_say_demo(default_page):
    assert "demo" not in default_page.partition("</style>")[2]


def test_report_of_demo_says_so_and_does_not_recommend_router(tmp_path):
    page = write_report(fit_rows(make_demo_rows()), tmp_path / "report.html").read_text()

    assert "This is the demo" in page
    assert "Enable the router" not in page


@pytest.mark.parametrize(
    ("repeat_count", "expected"), [(0, "the 1,000 validation rows"), (500, "all 2,500 requests")]
)
def test_report_explains_rows_behind_headline(tmp_path, repeat_count, expected):
    rows = make_rows()
    confident_row = min(rows, key=lambda row: row["u"])
    rows += [confident_row | {"id": str(index)} for index in range(repeat_count)]

    assert expected in write_report(fit_rows(rows), tmp_path / "report.html").read_text()


def test_report_embeds_all_images(default_page):
    assert default_page.count('src="data:image/png') == default_page.count("src=") == 2


def test_report_omits_prompts_by_default(default_page):
    assert PROMPT_WORD not in default_page


def test_report_quotes_requested_number_of_examples(detailed_page):
    assert detailed_page.count(PROMPT_WORD) == 3


def test_report_flags_segment_with_excess_loss(detailed_page):
    assert detailed_page.count('<td class="flag">excess loss') == 1


def test_report_escapes_prompts_and_segment_names(detailed_page):
    assert "<script>" not in detailed_page
    assert html.escape(XSS_PAYLOAD) in detailed_page


@pytest.mark.parametrize("keywords", [{"segments": ["team"]}, {"examples": 1}])
def test_report_with_user_text_is_private(result, tmp_path, keywords):
    path = write_report(result, tmp_path / "report.html", **keywords)

    assert path.stat().st_mode & 0o777 == 0o600


def test_report_states_that_test_set_is_unlabelled(tmp_path):
    rows = [remove_labels(row) if row["split"] == "test" else row for row in make_rows()]

    page = write_report(fit_rows(rows), tmp_path / "report.html").read_text()

    assert "No test row is labelled" in page


def test_report_never_overwrites_non_html_file(result, tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text("{}\n")

    with pytest.raises(InputError, match=r"must end in \.html"):
        write_report(result, path)

    assert path.read_text() == "{}\n"


def render_exported_fit(directory, rows, **options):
    router_path = fit_rows(rows, **options).export(directory / "router.json")[0]
    result = load_result(router_path)
    return result, write_report(result, directory / "report.html").read_text()


def test_report_limits_guarantee_to_escaped_extraction(tmp_path):
    _, page = render_exported_fit(tmp_path, make_rows(), extract=r"regex:<b>|\w+$")

    assert r"guarantee covers the last match of <code>&lt;b&gt;|\w+$</code> only" in page


def test_report_of_plain_fit_has_no_extraction_looks_or_second_router(default_page):
    assert not re.search(r'id="(coverage|looks|routers)"', default_page)


def test_report_names_checker_labels(tmp_path):
    rows = make_rows(label_source="checker")

    _, page = render_exported_fit(tmp_path, rows, accept_labels="checker")

    assert "2,000 checker (from a program, not from a person)" in page


def test_report_lists_looks(tmp_path):
    rows = [row | {"answer": "reworded"} for row in make_rows()]

    result, page = render_exported_fit(tmp_path, rows, label_budget=200)

    assert f"{result.validation.n} rows, tested at 4%." in page


def test_report_shows_learned_router_and_router_on_u(tmp_path):
    result, page = render_exported_fit(
        tmp_path, make_topical_rows(1000), signal="learned", max_loss=0.08
    )

    assert re.findall(r"diagrams of the signal (\w+)", page) == ["learned", "u"]
    assert re.findall(r"<td>(learned|u)<td>(\d+%)", page) == [
        ("learned", f"{result.kept_share:.0%}"),
        ("u", f"{result.u_result.kept_share:.0%}"),
    ]


def test_report_says_how_to_route_segment_with_excess_loss(detailed_page):
    gated, ungated = map(tomllib.loads, re.findall(r"<pre>([^<]*)</pre>", detailed_page))
    assert gated == {"applications": {"script-alert": {}}}
    assert ungated == {"applications": {"script-alert": {"enabled": False}}}
    assert "cascade fit --application script-alert" in detailed_page


def test_report_gives_dollars_latency_and_cost_bands(tmp_path):
    latencies = {"small_latency_ms": 200, "large_latency_ms": 1000}
    result = fit_rows([row | latencies for row in make_long_hard_rows()], **PRICED)
    page = write_report(result, tmp_path / "report.html").read_text()
    cost = result.test.cost
    assert f"${1000 * cost.value:.2f} (${1000 * cost.low:.2f} to ${1000 * cost.high:.2f})" in page
    assert "Latency, p95<td>1.2 s<td>1 s" in page
    assert re.findall(r"<tr><td>(\$[\d.]+)<td>", page) == ["$0.280", "$5.60"]


def test_report_lists_gain_of_each_option(result, tmp_path):
    gains = OptionGain("verifier", False, None), OptionGain("token_cap", True, 0.123)
    capped = replace(result, option_gains=gains, call_plans=(CallPlan(token_cap=64),))
    page = html.unescape(write_report(capped, tmp_path / "report.html").read_text())
    assert "Verifier<td>no<td>too few usable answers" in page
    assert "Token cap<td>yes: ends the small model's reply at 64 tokens<td>+12.3 points" in page
