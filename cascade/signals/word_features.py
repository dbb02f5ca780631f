"""Hash the words of a prompt and an answer to buckets, so that a router file holds no word.

Routers store weights for these buckets, so any change to them requires a new `FEATURES_VERSION`.
"""

import string
from collections.abc import Iterable
from zlib import crc32

BUCKET_COUNT = 4096  # a power of 2, so that a bit mask can reduce a hash to a bucket
_BUCKET_MASK = BUCKET_COUNT - 1
# Only the end of a long text is hashed, because a prompt usually ends with its question, and a
# reply with its conclusion.
_SUFFIX_LENGTH = 160
_PUNCTUATION_TO_SPACES = bytes.maketrans(
    string.punctuation.encode(), b" " * len(string.punctuation)
)

# Each kind of text feature has its own CRC seed, so that one word maps to different buckets.
_QUESTION_WORD_SEED = 0
_ANSWER_WORD_SEED = 1
_ANSWER_TEXT_SEED = 2
_ANSWER_LENGTH_SEED = 3
_FIRST_CONTEXT_SEED = 4  # and the next three
REPLY_WORD_SEED = 8
FIELD_SEED = 9
_PROMPT_START_SEED = 10
_SYSTEM_PROMPT_SEED = 11


def get_question(prompt: str) -> str:
    """Return the end of the last user message of `prompt`."""
    return prompt[-_SUFFIX_LENGTH:].rpartition("\n\nuser: ")[2]


def split_words(text: str) -> list[bytes]:
    """Return the lower-case words at the end of `text`.

    Splitting bytes is faster than a regular expression, and gives `crc32` its input.
    """
    return text[-_SUFFIX_LENGTH:].encode().lower().translate(_PUNCTUATION_TO_SPACES).split()


def hash_words(words: Iterable[bytes], seed: int) -> set[int]:
    return {crc32(word, seed) & _BUCKET_MASK for word in words}


def hash_request(prompt: str, system_prompt: str) -> set[int]:
    """Return the buckets of the words at each end of `prompt`, and of the system prompt's start."""
    buckets = hash_words(split_words(get_question(prompt)), _QUESTION_WORD_SEED)
    start = prompt[: max(min(len(prompt) - _SUFFIX_LENGTH, _SUFFIX_LENGTH), 0)]
    buckets |= hash_words(split_words(start), _PROMPT_START_SEED)
    return buckets | hash_words([system_prompt[:_SUFFIX_LENGTH].encode()], _SYSTEM_PROMPT_SEED)


def hash_question_and_answer(question: str, answer: str) -> set[int]:
    """Return the buckets of the words of both texts, and of the answer as a whole."""
    answer_words = split_words(answer)
    buckets = hash_words(split_words(question), _QUESTION_WORD_SEED)
    buckets |= hash_words(answer_words, _ANSWER_WORD_SEED)
    buckets.add(crc32(answer[-_SUFFIX_LENGTH:].encode(), _ANSWER_TEXT_SEED) & _BUCKET_MASK)
    buckets.add(crc32(b"%d" % len(answer_words), _ANSWER_LENGTH_SEED) & _BUCKET_MASK)
    # If the answer is copied from the question, the adjacent words indicate whether the model
    # copied the correct span.
    if answer and (answer_offset := question.rfind(answer)) >= 0:
        preceding_words = question[:answer_offset].lower().split()[-2:]
        following_words = question[answer_offset + len(answer) :].lower().split()[:2]
        contexts = (preceding_words[-1:], preceding_words, following_words[:1], following_words)
        for seed, words in enumerate(contexts, _FIRST_CONTEXT_SEED):
            buckets.add(crc32(" ".join(words).encode(), seed) & _BUCKET_MASK)
    return buckets
