"""Load the result of a fit from its router files and its snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cascade.config.fit import CODE_KEYS, FitOptions, parse_option
from cascade.config.loader import ProjectConfig, load_optional_config
from cascade.errors import InputError, UsageError
from cascade.fitting.dataset import FitDataset
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.decision_rule import DecisionRule
from cascade.fitting.label_budget import apply_looks
from cascade.fitting.output.persistence import (
    read_companion_routers,
    read_fit_routers,
    read_snapshot,
)
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.preprocessing.ucci_replay import replay_ucci_reader
from cascade.fitting.result import FitResult
from cascade.fitting.savings.replay import replay_signal
from cascade.io.files import PathLike
from cascade.router.metadata import FitMetadata
from cascade.router.model import Router
from cascade.utils.diagnostics import Diagnostic


@dataclass(frozen=True)
class StoredMessage(Diagnostic):
    """A diagnostic or recommendation from a router file, which stores only the text."""

    text: str

    def format_message(self) -> str:
        return self.text


def load_result(
    path: PathLike,
    *,
    config: ProjectConfig | PathLike | None = None,
    extract: str | None = None,
    checker: str | None = None,
) -> FitResult:
    """Load the result of a fit from the files that `FitResult.export` wrote.

    Parameters
    ----------
    path : path-like
        The path that was passed to `export` or, with stage "both", either router file.
    config : ProjectConfig or path-like, optional
        A function that the router file names is imported only if `[fit]` of this config names it
        too. The default is the `inference.toml` nearest to the working directory.
    extract, checker : str, optional
        The functions to trust in place of those of `config`.

    Returns
    -------
    FitResult
        With metrics that are computed again from the snapshot of the pairs.

    Raises
    ------
    InputError
        If a file is missing or invalid, the snapshot has changed since the fit, or the fit's
        `extract` is a function that is not trusted.
    """
    router_by_path = read_fit_routers(Path(path))
    pairs = read_snapshot(router_by_path)
    routers = list(router_by_path.values())
    metadata = routers[0].metadata
    options = restore_options(path, metadata, config, {"extract": extract, "checker": checker})
    dataset = build_dataset(pairs, options, scopes=[router.metadata.scope for router in routers])
    dataset = apply_looks(dataset, (metadata.certificate and metadata.certificate.looks) or ())
    result = _restore_result(routers, [Path(path)], dataset, options)
    if all(router.is_ucci_format for router in routers):
        return result
    if companions := read_companion_routers(router_by_path):
        u_options = options.convert_to_plain_u()
        u_result = _restore_result(list(companions.values()), list(companions), dataset, u_options)
        return replace(result, u_result=u_result)
    return result


def restore_options(
    path: PathLike,
    metadata: FitMetadata,
    config: ProjectConfig | PathLike | None,
    arguments: Mapping[str, str | None],
) -> FitOptions:
    """Return the options of the router file `path`. `arguments` has the functions to trust."""
    stored_options = {**(metadata.options or {}), "since": metadata.since}
    trusted = _find_trusted_names(stored_options, config, arguments)
    try:
        return FitOptions.from_stored(stored_options, trusted)
    except (TypeError, UsageError) as error:
        raise InputError(f"{path}: fit.options is damaged ({error}). Fit again.") from error


def _find_trusted_names(
    stored_options: Mapping[str, Any],
    config: ProjectConfig | PathLike | None,
    arguments: Mapping[str, str | None],
) -> Mapping[str, Any]:
    """Return the functions that the caller's `arguments`, or else `config`, allow to import."""
    trusted = {key: parse_option(key, name) for key, name in arguments.items() if name}
    if not any(stored_options.get(key) for key in CODE_KEYS):
        return trusted
    project = config if isinstance(config, ProjectConfig) else load_optional_config(config)
    return {**project.fit, **trusted}


def _restore_result(
    routers: Sequence[Router], paths: Sequence[Path], dataset: FitDataset, options: FitOptions
) -> FitResult:
    metadata = routers[0].metadata
    if metadata.is_companion:
        dataset = replay_ucci_reader(dataset)
    routers = [router.trust_extract(options.extract) for router in routers]
    rules = list(map(DecisionRule.from_router, routers))
    replays = [replay_signal(rule.signal, dataset, tier) for tier, rule in enumerate(rules)]
    return FitResult(
        options=options,
        dataset=dataset,
        scores=np.array([replay.scores for replay in replays]),
        call_plans=tuple(replay.call_plan for replay in replays),
        option_gains=metadata.option_gains,
        decision_rules=rules,
        recommendations=tuple(map(StoredMessage, metadata.recommendations)),
        diagnostics=tuple(map(StoredMessage, metadata.diagnostics)),
        provenance=Provenance.from_dataset(
            dataset, data_path=metadata.data_path, fitted_at=metadata.fitted_at, router_paths=paths
        ),
        is_companion=metadata.is_companion,
    )
