"""The names of a session's queues. This module imports no numpy, so the CLI can list them."""

from typing import Literal, get_args

# next: the prompts that the session needs labelled. test: unlabelled prompts of the test set.
# second: prompts that only other reviewers have labelled. disputes: prompts with conflicting votes.
type QueueName = Literal["next", "test", "second", "disputes"]

QUEUE_NAMES: tuple[QueueName, ...] = get_args(QueueName.__value__)
