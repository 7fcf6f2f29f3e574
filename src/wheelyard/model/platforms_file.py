"""Reads platforms.toml. Python 3.8 cannot, so install.py has another module of this name that holds the result."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tomllib


def read_table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("platforms.toml").read_text(encoding="utf-8"))
