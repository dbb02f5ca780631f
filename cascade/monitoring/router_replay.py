"""Decide a logged answer as the gate would with the monitored router."""

from cascade.llm.answer_defects import find_answer_defect
from cascade.llm.validation import validate_answer
from cascade.router.model import Router, is_within_threshold
from cascade.router.scope import RequestContext, SettingDigests
from cascade.schemas.observation import Observation
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import decode_request_options


def is_in_scope(
    router: Router, row: Observation | Pair, large_settings: SettingDigests | None = None
) -> bool:
    scope = router.metadata.scope
    context = RequestContext(row.system_prompt or "", row.request_settings, large_settings)
    return scope is None or scope.find_mismatch(context) is None


def is_answer_kept(router: Router, row: Observation | Pair) -> bool:
    """Return whether `router` keeps the answer to a request that is in its scope.

    Only a pair has the answer of a verifier.
    """
    if row.answer is None and row.u is None:
        return False
    # A UCCI reader of the router on u checks nothing, and that router is certified for it.
    if not router.metadata.is_companion and _is_unusable(router, row):
        return False
    score = router.signal.compute_row_score(row)
    if score is None:
        return False
    return is_within_threshold(router.predict_error_probability(score), router.theta)


def _is_unusable(router: Router, row: Observation | Pair) -> bool:
    return bool(
        find_answer_defect(row.answer, row.finish_reason)
        or validate_answer(row.answer, decode_request_options(row))
        or (router.extract and not router.extractor.normalize(row.answer))
    )
