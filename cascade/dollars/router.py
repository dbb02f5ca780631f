"""`DollarRouter`: select a candidate for each task, and record the result of each run."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from msgspec import Struct, structs

from cascade.config.dollars import DollarsConfig
from cascade.config.loader import ProjectConfig, load_optional_config
from cascade.dollars.candidates import Candidate
from cascade.dollars.catalog import CandidateCatalog, UnroutableTaskError
from cascade.dollars.categories.classifier import TaskClassifier
from cascade.dollars.cost_estimator import CostEstimator
from cascade.dollars.oracle.aggregates import RunAggregate
from cascade.dollars.oracle.database import IN_MEMORY_PATH
from cascade.dollars.oracle.run_store import RunStore
from cascade.dollars.runs import SECONDS_PER_DAY, BilledCall, Call, Run, TokenSource
from cascade.dollars.selection import Decision, Requirements, score_candidates, select_candidate
from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.llm.pricing import MAX_TOKEN_COUNT, Tokens
lazy from cascade.dollars.billing import build_manual_calls, price_answer_calls, update_billing
lazy from cascade.utils.terminal import replace_control_characters

_MAX_MODEL_NAME_LENGTH = 200
_MAX_ERROR_LENGTH = 600
_USER_ORACLE_PATH = "~/.cascade/oracle.sqlite"


class PendingRun(Struct, frozen=True):
    """A decision whose run has not been stored yet."""

    decision: Decision
    run: Run
    cost_estimator: CostEstimator


class DollarRouter:
    """Routes each task to the capable candidate with the lowest expected cost.

    An instance is thread-safe, and several processes may share one database. Use it as a context
    manager, or call `close`.

    Parameters
    ----------
    config : str, Path or ProjectConfig, optional
        The config. The default is the nearest `inference.toml` in the working directory or its
        parents, if there is one.
    oracle : str or Path, optional
        The path of the SQLite database of runs, or ":memory:". Overrides `[dollars] oracle`.
    use_tiers : bool, default=False
        If the config lists no models, use its tiers as the candidates even if none has a price.
    clock : callable, default=time.time
        Returns the current Unix time in seconds.
    """

    def __init__(
        self,
        config: PathLike | ProjectConfig | None = None,
        *,
        oracle: PathLike | None = None,
        use_tiers: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not isinstance(config, ProjectConfig):
            config = load_optional_config(config)
        self.catalog = CandidateCatalog(config, use_tiers=use_tiers)
        self.run_store = RunStore(_resolve_oracle_path(oracle, config, self.catalog.dollars_config))
        self.clock = clock
        self._classifier = TaskClassifier(self.catalog.dollars_config.categories, self.run_store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connection."""
        self.run_store.close()

    def route(
        self,
        task: str,
        *,
        category: str | None = None,
        dry_run: bool = False,
        get_exclusion_reason: Callable[[Candidate], str | None] = lambda candidate: None,
    ) -> Decision:
        """Select a candidate for `task`, and store an open run for it.

        Parameters
        ----------
        task : str
            The text of the task. Only its length is stored.
        category : str, optional
            The task's category. By default it is derived from examples and keywords.
        dry_run : bool, default=False
            If true, nothing is stored, and the decision has no `number`.
        get_exclusion_reason : callable, optional
            Returns the reason why the caller cannot use a candidate, or None if it can.

        Returns
        -------
        Decision
            `model` is the selected candidate, and `number` is the ID of the run.

        Raises
        ------
        InputError
            If `category` is unknown, every candidate is excluded, or a price is unknown.
        """
        pending_run = self.plan_run(task, category, get_exclusion_reason)
        if dry_run:
            return pending_run.decision
        return structs.replace(pending_run.decision, run_id=self.insert_run(pending_run))

    def plan_run(
        self,
        task: str,
        category: str | None,
        get_exclusion_reason: Callable[[Candidate], str | None],
    ) -> PendingRun:
        """Do the part of `route` that only reads the database."""
        catalog, config = self.catalog, self.catalog.dollars_config
        catalog.reload_if_changed()
        category = category or self._classifier.classify_task(task)
        requirements = Requirements(
            capability_floor=catalog.get_category(category, "category").floor,
            min_success=catalog.get_min_success(category),
        )
        candidates, exclusion_reasons = self._filter_candidates(category, get_exclusion_reason)
        cost_estimator = self.create_cost_estimator()
        # If the baseline has no price, raise now, before the caller pays for the task.
        cost_estimator.get_quote(catalog.resolve_model(catalog.baseline))
        scored_candidates = score_candidates(
            candidates,
            aggregates=self.read_aggregates(category),
            task_length=len(task),
            requirements=requirements,
            prior_output_tokens=config.prior_output_tokens,
            cost_estimator=cost_estimator,
        )
        chosen, mode = select_candidate(scored_candidates, config)
        run = Run(
            created_at=self.clock(),
            category=category,
            task_length=len(task),
            chosen_candidate=chosen.candidate.name,
            model=chosen.candidate.name,
            basis=chosen.basis,
            predicted_input_tokens=chosen.token_estimate.tokens.input,
            predicted_output_tokens=chosen.token_estimate.tokens.output,
            predicted_cost=chosen.cost,
        )
        decision = Decision(
            run_id=None,
            category=category,
            requirements=requirements,
            chosen=chosen,
            mode=mode,
            scored_candidates=scored_candidates,
            exclusion_reasons=exclusion_reasons,
        )
        return PendingRun(decision, run, cost_estimator)

    def insert_run(self, pending_run: PendingRun) -> int:
        """Do the part of `route` that writes to the database, and return the run's ID."""
        with self.run_store.open_transaction():
            pending_run.cost_estimator.save_quotes()
            self._classifier.save_model()
            return self.run_store.insert_run(pending_run.run)

    def finish(
        self, run_id: int, calls: Sequence[Call], *, token_source: TokenSource = "measured"
    ) -> Run:
        """Close a run with the calls that were made for it, and compute its cost.

        The outcome is unchanged. So is a run that already has token counts, whether the user or
        another process recorded them.

        Parameters
        ----------
        run_id : int
            The `number` of the decision.
        calls : sequence of Call
            Every call that was made, in order. The last one's answer was served.
        token_source : {"measured", "split", "estimated"}, default="measured"
            The origin of the token counts. Estimated counts are not used to predict tokens.

        Returns
        -------
        Run
            The updated run.
        """
        with self.run_store.edit_run(run_id) as run:
            if run.tokens is None:
                sanitized_calls = _sanitize_calls(calls or [Call("", None)], run)
                run.is_model_set_by_user = False
                self._close_run(run, sanitized_calls, token_source)
        return run

    def record_error(self, run_id: int, message: str, calls: Sequence[Call] | None = None) -> Run:
        """Close an open run that received no answer.

        This records no outcome, because an outage is not evidence about the model's quality.

        Parameters
        ----------
        run_id : int
            The `number` of the decision.
        message : str
            The cause of the error.
        calls : sequence of Call, optional
            The calls that may have been billed. The default is one call with unknown token counts.

        Returns
        -------
        Run
            The updated run.
        """
        with self.run_store.edit_run(run_id) as run:
            if run.status == "open":
                run.status, run.finished_at = "error", self.clock()
                run.error = _sanitize_text(message, _MAX_ERROR_LENGTH)
                # They are stored as extra calls, because `Run.calls` ends with a served answer.
                failed_calls = _sanitize_calls([Call("", None)] if calls is None else calls, run)
                failed_run = structs.replace(run, calls=failed_calls)
                run.extra_calls += price_answer_calls(failed_run, self.catalog)
                update_billing(run, self.catalog)
        return run

    def add_extra_calls(self, run_id: int, calls: Sequence[BilledCall]) -> Run:
        """Add to a run's cost `calls` that did not lead to its answer, such as shadow calls."""
        with self.run_store.edit_run(run_id) as run:
            run.extra_calls += [
                call._replace(model=_sanitize_model_name(call.model, run)) for call in calls
            ]
            update_billing(run, self.catalog)
        return run

    def record_fallback(self, run_id: int, candidate_name: str) -> None:
        """Attribute a run's answer and outcome to `candidate_name`, as the selected one failed."""
        with self.run_store.edit_run(run_id) as run:
            is_chosen = candidate_name == run.chosen_candidate
            run.fallback_candidate = None if is_chosen else candidate_name
            update_billing(run, self.catalog)

    def record_outcome(self, run_id: int, success: bool | None) -> Run:
        """Set or correct the outcome of a run.

        Parameters
        ----------
        run_id : int
            The `number` of the decision.
        success : bool or None
            Whether the task succeeded. None resets the outcome to unknown.

        Returns
        -------
        Run
            The updated run.
        """
        with self.run_store.edit_run(run_id) as run:
            run.success = None if success is None else bool(success)
            # A run with a session stays open, so that `reconcile_runs` fetches its token counts.
            if run.status == "open" and run.session_id is None and success is not None:
                run.status, run.finished_at = "finished", self.clock()
        return run

    def record_tokens(
        self, run_id: int, tokens: Tokens | int | None, *, model: str | None = None
    ) -> Run:
        """Set or correct the token counts of a run, or the model that answered.

        Parameters
        ----------
        run_id : int
            The `number` of the decision.
        tokens : Tokens, int or None
            The token counts. An int is a total, which is split into input and output in the
            predicted ratio. None keeps the stored counts.
        model : str, optional
            The model that answered, if it differs from the stored one.

        Returns
        -------
        Run
            The updated run.
        """
        with self.run_store.edit_run(run_id) as run:
            token_source: TokenSource = run.token_source if tokens is None else "measured"
            if isinstance(tokens, int):
                tokens, token_source = _split_total(tokens, run.predicted_tokens), "split"
            if tokens is not None and not tokens.is_valid:
                raise InputError(
                    f"#{run_id}: invalid token counts. They must be non-negative, with cached + "
                    f"cache_write <= input and a total from 1 to {MAX_TOKEN_COUNT:,}; got "
                    f"input={tokens.input}, output={tokens.output}, cached={tokens.cached}, "
                    f"cache_write={tokens.cache_write}."
                )
            tokens = tokens or run.tokens
            if model or not run.calls:
                model_name = _sanitize_model_name(model, run)
                calls = build_manual_calls(model_name, tokens, run, self.catalog)
                run.is_model_set_by_user = True
            else:
                calls = [*run.calls[:-1], Call(run.calls[-1].model, tokens)]
            self._close_run(run, calls, token_source)
        return run

    def attach_session(self, run_id: int, gateway_url: str, session_id: str) -> None:
        """Store a run's session, so that `reconcile_runs` can close it if this process exits."""
        with self.run_store.edit_run(run_id) as run:
            run.gateway_url, run.session_id = gateway_url, session_id

    def read_aggregates(self, category: str) -> dict[str, RunAggregate]:
        """Return by model the aggregate of the runs in `category` within `memory_days`."""
        start_time = self.clock() - self.catalog.dollars_config.memory_days * SECONDS_PER_DAY
        return self.run_store.read_aggregates(category, start_time)

    def create_cost_estimator(self) -> CostEstimator:
        """Return an estimator that uses the prices in effect now."""
        return CostEstimator(self.run_store, self.clock())

    def _close_run(self, run: Run, calls: list[Call], token_source: TokenSource) -> None:
        if run.status == "error" and run.extra_calls and run.extra_calls[-1].tokens is None:
            run.extra_calls.pop()  # `calls` has the counts that this one lacked
        run.status, run.error = "finished", None
        run.finished_at = run.finished_at or self.clock()
        run.calls, run.token_source = calls, token_source
        update_billing(run, self.catalog)

    def _filter_candidates(
        self, category: str, get_exclusion_reason: Callable[[Candidate], str | None]
    ) -> tuple[list[Candidate], dict[str, str]]:
        """Return the usable candidates, and by name the reason for excluding each other one."""
        usable_candidates = []
        exclusion_reasons = {}
        for candidate in self.catalog.candidates:
            if candidate.categories is not None and category not in candidate.categories:
                exclusion_reasons[candidate.name] = f"its categories do not include `{category}`"
            elif reason := get_exclusion_reason(candidate):
                exclusion_reasons[candidate.name] = reason
            else:
                usable_candidates.append(candidate)
        if not usable_candidates:
            distinct_reasons = "; ".join(dict.fromkeys(exclusion_reasons.values()))
            raise UnroutableTaskError(
                f"{self.catalog.config.path}: none of {', '.join(exclusion_reasons)} can take this "
                f"task: {distinct_reasons}. Change or add a model under [dollars.models]."
            )
        return usable_candidates, exclusion_reasons


def _resolve_oracle_path(
    override: PathLike | None, config: ProjectConfig, dollars_config: DollarsConfig
) -> Path:
    if override:
        return Path(override).expanduser()
    if Path(dollars_config.oracle) == IN_MEMORY_PATH:
        return IN_MEMORY_PATH
    return config.resolve_path(dollars_config.oracle if config.has_file else _USER_ORACLE_PATH)


def _sanitize_calls(calls: Sequence[Call], run: Run) -> list[Call]:
    return [Call(_sanitize_model_name(model_name, run), tokens) for model_name, tokens in calls]


def _sanitize_model_name(name: str | None, run: Run) -> str:
    """Return `name` in a form that is safe to store, or the candidate's name if it is empty."""
    return _sanitize_text(name or run.last_candidate, _MAX_MODEL_NAME_LENGTH)


def _sanitize_text(text: str, max_length: int) -> str:
    """Make text from a server safe to store and to print in a terminal."""
    return replace_control_characters(text[:max_length], " ")


def _split_total(total: int, predicted_tokens: Tokens) -> Tokens:
    input_tokens = total * predicted_tokens.input // max(1, predicted_tokens.total)
    return Tokens(input_tokens, total - input_tokens)
