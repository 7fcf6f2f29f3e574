"""Wording that several messages share."""

import difflib
from collections.abc import Iterable


def nearest(word: str, words: Iterable[str]) -> str:
    """The tail of a message about an unknown word."""
    words = list(words)
    if close := difflib.get_close_matches(word.lower(), words, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(words)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
