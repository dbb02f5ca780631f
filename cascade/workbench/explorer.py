"""A widget that refits a router as its target and costs change, and exports the one it shows."""

import io
from collections.abc import Callable
from dataclasses import replace
from html import escape

import ipywidgets
from matplotlib.figure import Figure

from cascade.config.fit import COST_KEYS, FitOptions, document_fit_options
from cascade.config.fit_prices import PriceTable
from cascade.config.fit_table import save_fit_options
from cascade.config.loader import ProjectConfig
from cascade.config.stages import BOTH_STAGES, LOCAL_FAST
from cascade.data.pair_table import PairTable
from cascade.errors import CascadeError
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import CertificationAnalysis, OperatingPoint
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.fixed_sequence_test import NO_STEP
from cascade.fitting.label_budget import apply_looks, plan_looks
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.pipeline import complete_fit, prepare_fit
from cascade.fitting.result import FitResult
from cascade.fitting.val_sample import check_val_sample
from cascade.io.files import PathLike
from cascade.workbench.option_control import OptionControl
from cascade.workbench.plots import plot_candidates
from cascade.workspace.settings import load_workspace, shorten_path

_NO_ROUTER = OperatingPoint(NO_STEP, 0.0, 0.0)


@document_fit_options
class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Sliders for the target and the costs, with the router that `fit` returns for them.

    One button exports that router, and another saves the sliders' values to the config. Nothing
    else writes a file, and no result on the test set is shown. If the costs come from prices, they
    have no sliders.

    Parameters
    ----------
    pairs : PairTable
        The result of `read_pairs`.
    labels : str or path-like, optional
        A label file, written by `Bench` or by `cascade sheet import`. It is read once.
    {fit_options}
    router_path : str or path-like, optional
        The file to export to. The default is the workspace's router file.
    config_path : str, path-like or ProjectConfig, optional
        The config file. The default is the nearest `inference.toml`.

    Attributes
    ----------
    sliders : dict of str to ipywidgets.Widget
        The sliders, by option name.
    result : FitResult or None
        The fit at the sliders' current values. None if `fit` refuses them.
    operating_point : OperatingPoint
        The kept share and the saving that `result` certifies on the validation set.
    """

    def __init__(
        self,
        pairs: PairTable,
        *,
        labels: PathLike | None = None,
        stage: str,
        c_small: float | None = None,
        c_large: float | None = None,
        c_middle: float | None = None,
        prices: PriceTable | None = None,
        verifier: str | None = None,
        max_loss: float | None = None,
        tau: float | None = None,
        budget: float | None = None,
        method: str = FitOptions.method,
        signal: str = FitOptions.signal,
        val_sample: int | None = None,
        label_budget: int | None = None,
        accept_labels: str = FitOptions.accept_labels,
        checker: str | None = None,
        extract: str | None = None,
        compare: str = FitOptions.compare,
        small_model: str | None = None,
        large_model: str | None = None,
        since: str | None = None,
        router_path: PathLike | None = None,
        config_path: PathLike | ProjectConfig | None = None,
    ) -> None:
        self._prepared = prepare_fit(pairs, FitOptions.from_mapping(locals()), labels=labels)
        dataset, options = self._prepared.dataset, self._prepared.options
        self._requested_val_sample = val_sample if method == "certified" else None
        self._provenance = Provenance.from_dataset(dataset)
        self._workspace = load_workspace(
            config_path, pairs=pairs.source, router=router_path, stage=stage
        )
        self._candidates = build_candidates(dataset, options)
        self._candidate_options = options
        # Fixed margins, because a layout engine would run again on every slider change.
        self._figure = Figure(figsize=(7, 3.2))
        self._figure.subplots_adjust(left=0.11, right=0.98, top=0.97, bottom=0.15)
        self._ax = self._figure.subplots()

        priced_calls = PricedCalls(dataset, options)
        cost_names = () if priced_calls.is_in_dollars else COST_KEYS
        names = [options.target.key, *(name for name in cost_names if getattr(options, name))]
        self.controls = {
            name: OptionControl(name, options, priced_calls.mean_costs, self._refit_router)
            for name in names
        }
        self.sliders = {name: control.slider for name, control in self.controls.items()}
        self.headline = _create_text_widget()
        self.status = _create_text_widget()
        self.image = ipywidgets.Image(format="png", layout={"max_width": "700px"})
        self.export_button = self._create_button(
            f"Export to {self._workspace.router_path}", self._handle_export
        )
        self.export_button.button_style = "primary"
        self._config_path = shorten_path(self._workspace.config.path)
        self.save_button = self._create_button(f"Save to {self._config_path}", self._save_options)
        buttons = [self.export_button, *([self.save_button] if self._config_path.exists() else [])]
        source = _create_text_widget()
        source.value = _format_html(self._provenance.format_message())
        super().__init__(
            [
                source,
                *self.controls.values(),
                self.headline,
                ipywidgets.HBox(buttons),
                self.status,
                self.image,
            ]
        )
        self._refit_router()

    def _create_button(self, description: str, action: Callable[[], str]) -> ipywidgets.Button:
        def handle_click(_button: object) -> None:
            try:
                message = action()
            except CascadeError as error:
                message = str(error)
            self.status.value = _format_html(message)

        button = ipywidgets.Button(description=description, layout={"width": "auto"})
        button.on_click(handle_click)
        return button

    def parse_values(self) -> dict[str, float]:
        """Return the value of each slider's option. Raise `UsageError` if one is invalid."""
        return {name: control.parse_value() for name, control in self.controls.items()}

    def _refit_router(self) -> None:
        self.result: FitResult | None = None
        self.operating_point = _NO_ROUTER
        self.status.value = ""
        try:
            message = self._fit_current_values()
        except CascadeError as error:
            self._fit_error = error
            message = str(error)
        self.headline.value = _format_html(message, is_bold=True)
        self.export_button.disabled = self.save_button.disabled = self.result is None
        self._draw_candidates()

    def _fit_current_values(self) -> str:
        """Set `result` and `operating_point`, and return the headline."""
        dataset = self._prepared.dataset
        options = replace(self._prepared.options, **self.parse_values())  # type: ignore[arg-type]
        # The candidates depend on the target and the costs, unless they are one tier's u alone.
        is_plain = options.stage != BOTH_STAGES and options.is_plain_u
        if options != self._candidate_options and not is_plain:
            self._candidates = build_candidates(dataset, options)
        self._candidate_options = options
        check_val_sample(self._requested_val_sample, options.target)
        self.result = complete_fit(replace(self._prepared, options=options), self._candidates)
        return self.result.headline()

    def _draw_candidates(self) -> None:
        dataset, options = (self.result or self._prepared).dataset, self._candidate_options
        if self.result is None:  # a result's dataset has its looks already
            looks = plan_looks(dataset, options, self._prepared.recorded_looks, self._candidates)
            dataset = apply_looks(dataset, looks)
        sweep = self._candidates.build_sweep(dataset, options)
        analysis = CertificationAnalysis(dataset, sweep, options, self._candidates.scores)
        is_certified = self.result is not None and self.result.summary.is_certified
        if is_certified:
            self.operating_point = analysis.certified
        self._ax.clear()
        plot_candidates(analysis, show_certified=is_certified, ax=self._ax)
        buffer = io.BytesIO()
        # The lowest compression level keeps the sliders responsive.
        self._figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 1})
        self.image.value = buffer.getvalue()

    def _get_result(self) -> FitResult:
        """Return `result`, or raise the error that explains why there is none."""
        if self.result is None:
            raise self._fit_error
        return self.result

    def export_router(self) -> FitResult:
        """Export the router that the explorer shows, as its button does, and return that fit.

        Raises
        ------
        CascadeError
            The error of `fit` at the current values, or of `FitResult.export`.
        """
        result = self._get_result()
        result.export(self._workspace.router_path, config=self._workspace.config)
        return result

    def _handle_export(self) -> str:
        paths = self.export_router().provenance.router_paths
        return f"Wrote {' and '.join(map(str, paths))}."

    def _save_options(self) -> str:
        options = self._get_result().options
        values = self.parse_values()
        if self._provenance.is_demo:  # the demo's costs are not those of the user's models
            values = {options.target.key: options.target.value}
        elif "c_middle" in self._workspace.config.fit and values.keys() & COST_KEYS == {
            "c_small",
            "c_large",
        }:
            # The table has the costs of three tiers, and this fit uses two adjacent ones.
            values["c_middle"] = values.pop("c_large" if options.stage == LOCAL_FAST else "c_small")
        config = self._workspace.config
        save_fit_options(self._config_path, values, application=config.application)
        assignments = ", ".join(f"{name} = {value:.12g}" for name, value in values.items())
        return f"Saved {assignments} under [{config.table_prefix}fit] in {self._config_path}."


def _create_text_widget() -> ipywidgets.HTML:
    return ipywidgets.HTML(layout={"max_width": "700px"})


def _format_html(message: str, *, is_bold: bool = False) -> str:
    """Return `message` as escaped HTML. With `is_bold`, its first line is bold."""
    first_line, *other_lines = map(escape, message.split("\n"))
    lines = [f"<b>{first_line}</b>" if is_bold else first_line, *other_lines]
    return f'<div style="line-height: 1.5">{"<br>".join(lines)}</div>'
