"""Update stored runs: close those that finished on odysseus, and price those that had no cost."""

from collections.abc import Iterator

from cascade.dollars.billing import update_billing
from cascade.dollars.router import DollarRouter
from cascade.dollars.runs import SECONDS_PER_DAY, Run
from cascade.errors import ServerError, ServerTimeout, ServerUnreachable
lazy from cascade.dollars.odysseus_client import OdysseusClient, UnusableAnswerError

_ANSWER_TIMEOUT_SECONDS = SECONDS_PER_DAY


def reconcile_runs(router: DollarRouter) -> Iterator[Run]:
    """Make one pass over the runs that have no cost or are pending on odysseus.

    Parameters
    ----------
    router : DollarRouter
        The router whose runs are updated.

    Yields
    ------
    Run
        Each run that was changed, after the change is committed.

    Raises
    ------
    ServerError
        Immediately if odysseus is down or rejects the token. An error that concerns only one
        session is raised after the other runs have been processed.
    """
    yield from _update_unpriced_runs(router)
    odysseus_config = router.catalog.dollars_config.odysseus
    if odysseus_config is None:
        return
    pending_runs = router.run_store.list_pending_runs(odysseus_config.gateway_url)
    if not pending_runs:
        return
    session_error = None
    with OdysseusClient(odysseus_config) as client:
        for run in pending_runs:
            try:
                if closed_run := _close_pending_run(run, client, router):
                    yield closed_run
            except ServerError as error:
                is_down = isinstance(error, ServerUnreachable | ServerTimeout)
                if is_down or error.status in (401, 403):
                    raise
                session_error = error
    if session_error:
        raise session_error


def _close_pending_run(run: Run, client: OdysseusClient, router: DollarRouter) -> Run | None:
    """Close and return `run`, or return None if it may still receive an answer."""
    assert run.session_id is not None
    age_seconds = router.clock() - run.created_at
    try:
        # odysseus stores no message for an empty or failed answer. The status is read first, so
        # that an answer cannot arrive between the two requests. Within the timeout, another
        # process may not have sent the task yet.
        has_ended = age_seconds > client.timeout_seconds and not client.is_task_running(
            run.session_id
        )
        usage = client.fetch_usage(run.session_id)
    except UnusableAnswerError as error:
        return router.record_error(run.id, str(error), error.billed_calls)
    except ServerError as error:
        if error.status == 404:
            return router.record_error(run.id, "odysseus no longer has its session")
        raise
    if usage:
        return router.finish(run.id, [usage.call], token_source=usage.token_source)
    if has_ended:
        return router.record_error(run.id, "the run ended on odysseus without an answer")
    if age_seconds > _ANSWER_TIMEOUT_SECONDS:
        return router.record_error(run.id, "odysseus had no answer after a day")
    return None


def _update_unpriced_runs(router: DollarRouter) -> Iterator[Run]:
    """Price the runs whose model has been given a price since they finished."""
    for unpriced_run in router.run_store.list_unpriced_runs():
        if unpriced_run.tokens is None:
            continue
        # Try a copy first, so that a run that still has no price causes no write transaction.
        update_billing(unpriced_run, router.catalog)
        if unpriced_run.cost is not None:
            with router.run_store.edit_run(unpriced_run.id) as run:
                update_billing(run, router.catalog)
            yield run
