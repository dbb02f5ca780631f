"""What each option for a larger saving was expected to contribute. Router files store this."""

from typing import Literal, get_args

from msgspec import Struct

type OptionName = Literal["learned_score", "verifier", "cost_ranking", "token_cap", "pre_router"]

OPTION_NAMES: tuple[OptionName, ...] = get_args(OptionName.__value__)  # in the order of the search
_TITLE_BY_NAME = frozendict(
    learned_score="Learned score",
    verifier="Verifier",
    cost_ranking="Ranking by risk per dollar",
    token_cap="Token cap",
    pre_router="Pre-router",
)


class OptionGain(Struct, frozen=True):
    """An option that the fit tried on the calibration set, after the used options before it.

    `expected_gain` is the change in the saving, as a proportion of the baseline cost. It is None
    for a verifier that has too few usable answers to be tried.
    """

    name: OptionName
    is_used: bool
    expected_gain: float | None

    @property
    def title(self) -> str:
        return _TITLE_BY_NAME[self.name]

    def format_message(self) -> str:
        if self.expected_gain is None:
            return f"{self.title}: not used, as too few cal pairs have a usable answer from it."
        gain = f"{100 * self.expected_gain:+.1f} points of saving on cal"
        if self.is_used:
            return f"{self.title}: used, for {gain}."
        cause = "within noise" if self.expected_gain > 0 else "no gain"
        return f"{self.title}: not used ({gain}, {cause})."
