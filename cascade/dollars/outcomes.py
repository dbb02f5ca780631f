"""The names of a run's outcome. This module imports nothing, as the argument parser needs it."""

SUCCESS_BY_OUTCOME_NAME = frozendict(success=True, failure=False, unknown=None)
OUTCOME_NAMES = frozendict({success: name for name, success in SUCCESS_BY_OUTCOME_NAME.items()})
