"""Values as text: sizes, counts, suggestions and digests."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
from collections.abc import Iterable

MB = 1024**2
GB = 1024**3
_BYTES_PER_UNIT = {"m": MB, "g": GB, "t": 1024 * GB}
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600}


def parse_size(text: str) -> int:
    """Returns a size in bytes. `12G`, `12 GB` and `12GiB` are all 12 * 1024**3."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([mgt])(?:i?b?)", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size; write it with its unit, like 12GB or 800MB")
    return int(float(match[1]) * _BYTES_PER_UNIT[match[2]])


def parse_duration(text: str) -> float:
    """Returns a duration in seconds. `90m`, `1.5 h` and `5400s` are all 5,400."""
    match = re.fullmatch(
        r"(\d{1,6}(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?)", text.strip().lower()
    )
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a time; write it with its unit, like 90m or 6h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2][0]]


def format_size(size: int) -> str:
    if size >= GB:
        return f"{size / GB:.1f} GB"
    if size >= MB:
        return f"{size / MB:.1f} MB"
    return f"{size / 1024:.0f} kB"


def nearest(word: str, words: Iterable[str]) -> str:
    """Returns the end of a message about an unknown word: the closest match, or else all the choices."""
    words = list(words)
    if close := difflib.get_close_matches(word.lower(), words, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(words)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def digest_of(value: object) -> str:
    """Returns a short digest of any value that JSON can hold, dataclasses included."""
    text = json.dumps(value, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
