"""Gives pip before 22.2 the `--dry-run --report FILE` of later releases, as far as we read that report.

Runs under the environment's Python: `python old_pip_script.py REPORT install ...`. It relies on pip's internals, which
can no longer change in those releases.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def version_of(requirement: Any) -> str:
    if requirement.is_wheel:
        return str(requirement.link.filename.split("-")[1])
    return str(requirement.metadata["Version"])


def report_and_install_nothing(requirements: list[Any], *arguments: Any, **options: Any) -> list[Any]:
    items = [
        {"metadata": {"name": requirement.name, "version": version_of(requirement)}} for requirement in requirements
    ]
    Path(sys.argv[1]).write_text(json.dumps({"install": items}), encoding="utf-8")
    return []


if __name__ == "__main__":
    del sys.path[0]  # this file's folder
    vars(importlib.import_module("pip._internal.commands.install"))["install_given_reqs"] = report_and_install_nothing
    sys.exit(importlib.import_module("pip._internal.cli.main").main(sys.argv[2:]))
