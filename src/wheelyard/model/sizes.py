"""Amounts of memory and disk."""

import re

MB = 1024**2
GB = 1024**3


def parse_size(text: str) -> int:
    """`12G`, `12 GB` and `12GiB` are all 12 * 1024**3 bytes."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([mgt])(?:i?b?)", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size; write it with its unit, like 12GB or 800MB")
    return int(float(match[1]) * MB * 1024 ** "mgt".index(match[2]))


def format_size(size: int) -> str:
    if size >= GB:
        return f"{size / GB:.1f} GB"
    return f"{size / MB:.1f} MB" if size >= MB else f"{size / 1024:.0f} kB"
