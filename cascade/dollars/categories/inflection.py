"""The English forms of a keyword."""

import re

_VOWELS = "aeiou"
# Endings of a verb, with those of the noun that names its action.
_NOUN_ENDINGS = (
    ("ate", "ation"),
    ("ize", "ization"),
    ("ise", "isation"),
    ("ify", "ification"),
    ("ment", "mentation"),
    ("ct", "ction"),
)


def list_word_forms(word: str) -> set[str]:
    """Return `word` with its regular plural, tenses and action noun, in both -ize and -ise.

    A word that does not consist of ASCII letters, such as "c++", has no other form.
    """
    if not (word.isascii() and word.isalpha()):
        return {word}
    spellings = {word}
    if len(word) > len("prize") and word.endswith(("ize", "ise", "yze", "yse")):
        spellings = {f"{word[:-2]}ze", f"{word[:-2]}se"}
    nouns = {
        spelling.removesuffix(verb_ending) + noun_ending
        for spelling in spellings
        for verb_ending, noun_ending in _NOUN_ENDINGS
        if spelling.endswith(verb_ending) and len(spelling) > len(verb_ending) + 2
    }
    forms = spellings | nouns
    forms |= set(map(_add_plural_ending, forms))
    return forms.union(*map(_add_tense_endings, spellings))


def _add_plural_ending(word: str) -> str:
    if _ends_in_consonant_and_y(word):
        return f"{word[:-1]}ies"
    if word.endswith("sis"):
        return f"{word[:-2]}es"
    return f"{word}es" if word.endswith(("s", "x", "z", "ch", "sh")) else f"{word}s"


def _add_tense_endings(word: str) -> set[str]:
    """Return the past tense and the present participle."""
    if word.endswith("e"):
        return {f"{word}d", f"{word}ing" if word.endswith("ee") else f"{word[:-1]}ing"}
    if _ends_in_consonant_and_y(word):
        return {f"{word[:-1]}ied", f"{word}ing"}
    stems = {word}
    if re.search("[^aeiou][aeiou][^aeiouwxy]$", word):
        # One syllable always doubles its last consonant ("planned", not "planed"). In a longer
        # word that depends on the stress and the dialect ("debugged", "edited", "modelled").
        has_one_syllable = sum(letter in _VOWELS for letter in word) == 1
        stems = {word + word[-1]} if has_one_syllable else {word, word + word[-1]}
    return {stem + ending for stem in stems for ending in ("ed", "ing")}


def _ends_in_consonant_and_y(word: str) -> bool:
    return len(word) > 1 and word[-1] == "y" and word[-2] not in _VOWELS
