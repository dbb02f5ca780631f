"""The prompts that one model has yet to answer, and the rule for when its failures stop a run."""

import random
from collections.abc import Iterator, Sequence

from cascade.collection.prompts import Prompt
from cascade.errors import ServerError, ServerUnreachable
from cascade.llm.error_classification import is_prompt_error

MAX_CONSECUTIVE_FAILURES = 20
# From this many failures on, the prompts are taken in random order. A block of bad prompts in the
# file then does not stop the run, whereas a failure of every request still does.
_SHUFFLE_FAILURE_COUNT = 4


class PromptQueue:
    """Yields each prompt once, to any number of workers.

    Attributes
    ----------
    has_answers : bool
        Whether the model has answered any prompt, in this run or an earlier one.
    last_error : ServerError or None
    """

    def __init__(self, prompts: Sequence[Prompt], *, has_answers: bool) -> None:
        self.has_answers = has_answers
        self.last_error: ServerError | None = None
        self._reversed_prompts = list(reversed(prompts))
        self._consecutive_failure_count = 0

    def __len__(self) -> int:
        return len(self._reversed_prompts)

    def __iter__(self) -> Iterator[Prompt]:
        while self._reversed_prompts:
            yield self._reversed_prompts.pop()

    def record_success(self) -> None:
        self.has_answers = True
        self._consecutive_failure_count = 0

    def record_failure(self, error: ServerError) -> None:
        """Raise `ServerError` if `error` shows that the remaining requests would fail too."""
        if error.fatal or isinstance(error, ServerUnreachable):
            raise error
        self.last_error = error
        # Without any answer, the cause of a context length error may be max_tokens.
        if self.has_answers and is_prompt_error(error):
            return
        self._consecutive_failure_count += 1
        if self._consecutive_failure_count == _SHUFFLE_FAILURE_COUNT:
            random.shuffle(self._reversed_prompts)
        if self._consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
            raise ServerError(f"{MAX_CONSECUTIVE_FAILURES} consecutive requests failed. {error}")
