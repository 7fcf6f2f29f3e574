"""Reads platforms.toml. Python 3.8 has no tomllib, so install.py replaces this module with the parsed table."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tomllib


def read_table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("platforms.toml").read_text(encoding="utf-8"))
