"""Every Python name, keyword, command and flag that the 0.1.0 manual or notebooks show."""

import inspect
import pkgutil
import re

import pytest

from cascade.cli import main
from cascade.serving import Reason

FIT_KEYWORDS = (
    "labels stage max_loss tau budget c_small c_middle c_large method signal val_sample "
    "accept_labels compare small_model large_model"
)
KEYWORDS_BY_NAME = {
    "cascade:Router.load": "path",
    "cascade:Router.escalates": "u",
    "cascade:uncertainty": "reply drop_stop_token",
    "cascade.errors:UsageError": "",
    "cascade.errors:ServerError": "",
    **{f"cascade.serving:{gate}": "dry_run" for gate in ("Gate", "BlockingGate")},
    **{
        f"cascade.serving:{gate}.{method}": ""
        for gate in ("Gate", "BlockingGate")
        for method in ("complete", "stream", "flush")
    },
    "cascade.serving:create_app": "gate",
    "cascade.dollars:DollarRouter": "",
    "cascade.dollars:DollarRouter.route": "task",
    "cascade.dollars:DollarRouter.finish": "calls",
    "cascade.dollars:DollarRouter.record_outcome": "",
    "cascade.dollars:Call": "model tokens",
    "cascade.dollars:Tokens": "input output",
    "cascade.dollars:read_history": "config oracle baseline",
    "cascade.workbench:collect": "out probe",
    "cascade.workbench:pair": "observations stage out cloud_observations compare",
    "cascade.workbench:read_pairs": "",
    "cascade.workbench:preview": "pairs stage max_loss compare",
    "cascade.workbench:fit": FIT_KEYWORDS,
    "cascade.workbench:load_result": "",
    "cascade.workbench:write_report": "result path segments examples",
    "cascade.workbench:monitor": "logs router labels",
    **{
        f"cascade.workbench:FitResult.{method}": ""
        for method in ("verdict", "headline", "details", "export")
    },
    "cascade.workbench.labelling:Bench": f"pairs reviewer {FIT_KEYWORDS}",
    "cascade.workbench.labelling:BenchWidget": "bench router_path show_reference",
    "cascade.workbench.labelling:ReviewBench": "rows labels reviewer",
    "cascade.workbench.labelling:with_labels": "pairs",
    "cascade.workbench.notebook:start": "",
    "cascade.workbench.notebook:fit_arguments": "",
    "cascade.workbench.overview:log_overview": "path",
    "cascade.workbench.overview:split_overview": "pairs compare",
    "cascade.workbench.explorer:Explorer": FIT_KEYWORDS,
    "cascade.workbench.plots:plot_frontier": "",
    "cascade.workbench.plots:plot_reliability": "result calibrated",
    "cascade.workbench.plots:plot_drift": "",
    "cascade.workbench.plots:plot_kept_share": "",
    "cascade.workbench.dollar_plots:plot_spend": "",
    "cascade.workbench.dollar_plots:plot_success": "",
    "cascade.workbench.dollar_plots:plot_tokens": "",
    "cascade.workbench.dollar_plots:success_table": "",
}

DATA_FLAGS = (
    "--data --stage --signal --val-sample --compare --small-model --large-model --max-loss "
    "--c-small --c-middle --c-large"
)
DOLLAR_FLAGS = "--config --oracle --json"
FLAGS_BY_COMMAND = {
    "init": "",
    "run": "-p --out",
    "collect": "--prompts --config --out --no-probe",
    "pair": "--observations --cloud-observations --stage --out --compare",
    "preview": DATA_FLAGS,
    "fit": f"{DATA_FLAGS} --tau --budget --accept-labels --method --labels --out --json",
    "report": "--router --out --by --examples",
    "monitor": "--logs --router --labels",
    "sheet export": (
        f"{DATA_FLAGS} --tau --budget --accept-labels --labels --out --rows --queue --reviewer"
    ),
    "sheet import": "--sheet --data --labels --reviewer --settle",
    "agreement": "--data --labels",
    "serve": "--config --host --port --dry-run",
    "route": f"{DOLLAR_FLAGS} --category --execute --dry-run --no-wait",
    "record": (
        f"{DOLLAR_FLAGS} --outcome --model --input-tokens --output-tokens --cached-tokens --tokens"
    ),
    "learn": f"{DOLLAR_FLAGS} --watch --interval",
    "savings": f"{DOLLAR_FLAGS} --baseline",
}

REASONS = (
    "confident uncertain no_router no_u empty_answer failed timed_out router_missing "
    "router_invalid other_model other_large_model large_model_unconfirmed other_stop_token "
    "other_length dropped tools several_choices not_text option dry_run disabled auto"
)


@pytest.mark.parametrize(("name", "keywords"), KEYWORDS_BY_NAME.items(), ids=KEYWORDS_BY_NAME)
def test_released_name_accepts_released_keywords(name, keywords):
    released = pkgutil.resolve_name(name)
    assert callable(released)
    if keywords:
        inspect.signature(released).bind_partial(**dict.fromkeys(keywords.split()))


@pytest.mark.parametrize(("command", "flags"), FLAGS_BY_COMMAND.items(), ids=FLAGS_BY_COMMAND)
def test_released_command_accepts_released_flags(command, flags, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([*command.split(), "--help"])
    assert exit_info.value.code == 0
    assert set(flags.split()) <= set(re.findall(r"-[-\w]+", capsys.readouterr().out))


def test_reason_has_released_values():
    assert set(REASONS.split()) <= {reason.value for reason in Reason}
