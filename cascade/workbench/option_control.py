"""A slider with a text field, for one numeric fit option."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import log10

import ipywidgets

from cascade.config.fit import FitOptions, parse_option
from cascade.config.targets import Budget, MaxLoss, MinAccuracy
from cascade.errors import UsageError

_PROPORTION_RANGES = frozendict({MaxLoss.key: (0.002, 0.1), MinAccuracy.key: (0.5, 0.999)})
_PROPORTION_STEP = 0.001
_SLIDER_DIGITS = 3  # significant digits of a value that is set with the slider


class OptionControl(ipywidgets.HBox):  # type: ignore[misc]
    """Edits the option `name`, starting at its value in `options`, and calls `on_change`.

    The slider's own readout is not used, because it reads a typed "3%" as 3.
    """

    def __init__(
        self,
        name: str,
        options: FitOptions,
        mean_costs: Sequence[float],
        on_change: Callable[[], None],
    ) -> None:
        self._name = name
        self._method = options.method
        self._on_change = on_change
        self._is_proportion = name in _PROPORTION_RANGES
        self._is_syncing = False
        self.slider = _create_slider(name, options, mean_costs)
        self.slider.description = name
        self.slider.readout = False
        self.slider.layout.width = "420px"
        self.text = ipywidgets.Text(continuous_update=False, layout={"width": "100px"})
        self._show_value(getattr(options, name))
        self.slider.observe(self._handle_slider_change, "value")
        self.text.observe(self._handle_text_change, "value")
        super().__init__([self.slider, self.text])

    def parse_value(self) -> float:
        """Return the value in the text field. Raise `UsageError` if it is invalid."""
        text = self.text.value.strip()
        is_percentage = self._is_proportion and text.endswith("%")
        try:
            # An exponent, because 5.3 / 100 is not the float nearest to 0.053.
            number = float(f"{text[:-1].strip()}e-2" if is_percentage else text)
        except ValueError:
            example = "3% or 0.03" if self._is_proportion else "12.5"
            raise UsageError(
                f"{self._name} must be a number, such as {example}; got {text!r}."
            ) from None
        return float(parse_option(self._name, number, method=self._method))

    def _show_value(self, value: float) -> None:
        """Set the text field and the slider, whose range is extended if necessary."""
        slider = self.slider
        position = log10(value) if isinstance(slider, ipywidgets.FloatLogSlider) else value
        self._is_syncing = True
        slider.min, slider.max = min(slider.min, position), max(slider.max, position)
        slider.value = value
        self.text.value = f"{100 * value:.12g}%" if self._is_proportion else f"{value:.12g}"
        self._is_syncing = False

    def _handle_slider_change(self, _change: object) -> None:
        if not self._is_syncing:
            self._show_value(float(f"{self.slider.value:.{_SLIDER_DIGITS}g}"))
            self._on_change()

    def _handle_text_change(self, _change: object) -> None:
        if self._is_syncing:
            return
        with suppress(UsageError):  # `on_change` reports it
            self._show_value(self.parse_value())
        self._on_change()


def _create_slider(
    name: str, options: FitOptions, mean_costs: Sequence[float]
) -> ipywidgets.Widget:
    if name in _PROPORTION_RANGES:
        minimum, maximum = _PROPORTION_RANGES[name]
        return ipywidgets.FloatSlider(min=minimum, max=maximum, step=_PROPORTION_STEP)
    if name == Budget.key:
        minimum, maximum = sorted(log10(cost or options.target.value / 10) for cost in mean_costs)
    else:  # from a tenth of the cost to ten times the cost
        exponent = log10(getattr(options, name))
        minimum, maximum = exponent - 1, exponent + 1
    return ipywidgets.FloatLogSlider(min=minimum, max=maximum, step=0.01)
