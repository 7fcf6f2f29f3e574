"""Gives a build its own copy of an installed file before it writes to it. Runs there, on Python 3.8 or later.

Installed files are hard links into the cache, which other builds share, and some builds patch torch's headers.
"""

from __future__ import annotations

import os
import sys
from typing import Any

_SITE_PACKAGES = os.path.dirname(os.path.realpath(__file__)) + os.sep  # noqa: PTH120 (pathlib is slow to import)


def _unshare(event: str, arguments: tuple[Any, ...]) -> None:
    is_write = (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)) or event == "os.truncate"
    if not is_write or isinstance(arguments[0], int):
        return
    import shutil
    from pathlib import Path

    path = Path(os.fsdecode(arguments[0])).resolve()
    if str(path).startswith(_SITE_PACKAGES) and path.is_file() and path.stat().st_nlink > 1:
        Path(shutil.copy2(path, f"{path}.{os.getpid()}")).replace(path)


sys.addaudithook(_unshare)
