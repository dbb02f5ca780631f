"""The data, models, time and router files of a fit, which every result and report names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cascade.fitting.dataset import FitDataset
from cascade.schemas.demo import is_demo_row


@dataclass(kw_only=True)
class Provenance:
    """Where a result comes from.

    Attributes
    ----------
    data_path : str
        The pairs file, as it was named to the fit.
    models : list of str or None
        The model of each tier, or None where the pairs name none.
    is_demo : bool
        Whether the pairs are the demo's.
    fitted_at : str or None
        The time of the fit in ISO 8601 format, in UTC. None if it is not recorded.
    router_paths : sequence of Path
        The files from which the result was loaded, or to which it was last exported.
    disabled_paths : sequence of Path
        The earlier routers on u that this export replaced with ones that keep no answer.
    """

    data_path: str
    models: list[str | None]
    is_demo: bool
    fitted_at: str | None = None
    router_paths: Sequence[Path] = ()
    disabled_paths: Sequence[Path] = ()

    @classmethod
    def from_dataset(
        cls,
        dataset: FitDataset,
        *,
        data_path: str | None = None,
        fitted_at: str | None = None,
        router_paths: Sequence[Path] = (),
    ) -> Self:
        """Describe `dataset`. `data_path` defaults to the file from which it was read."""
        return cls(
            data_path=data_path or dataset.source,
            models=dataset.models,
            is_demo=is_demo_row(dataset.tier_pairs[0][0]),
            fitted_at=fitted_at,
            router_paths=router_paths,
        )

    def format_models(self) -> str:
        return " → ".join(model or "(unnamed)" for model in self.models)

    def format_time(self) -> str | None:
        return self.fitted_at and f"{self.fitted_at[:16].replace('T', ' ')} UTC"

    def format_message(self) -> str:
        """Return one line that names everything that is known."""
        parts = [
            f"{'Demo data, not yours' if self.is_demo else 'Data'}: {self.data_path}.",
            f"Models: {self.format_models()}.",
        ]
        if self.router_paths:
            parts.append(f"Router: {' and '.join(map(str, self.router_paths))}.")
        if self.fitted_at:
            parts.append(f"Fitted {self.format_time()}.")
        return " ".join(parts)

    def list_disabled_notes(self) -> list[str]:
        return [
            f"{path} now escalates every request, because this fit certifies no router on u. "
            "`cascade router rollback` restores the earlier fit with its -u file."
            for path in self.disabled_paths
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "data_path": self.data_path,
            "models": self.models,
            "is_demo": self.is_demo,
            "fitted_at": self.fitted_at,
        }
