"""Gives a build its own copy of an installed file before it writes to it. Runs there, on Python 3.8 or later.

Installed files are hard links into the cache, which other builds share, and some builds patch torch's headers.
The hook may run in the middle of any import, so it uses only `os`.
"""

from __future__ import annotations

import os
import sys

_SITE_PACKAGES = os.path.dirname(os.path.realpath(__file__)) + os.sep


def _unshare(event: str, arguments: tuple[str | int, object, int]) -> None:
    is_write = (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)) or event == "os.truncate"
    if not is_write or isinstance(arguments[0], int):
        return
    path = os.path.realpath(os.fsdecode(arguments[0]))
    if path.startswith(_SITE_PACKAGES) and os.path.isfile(path) and (status := os.stat(path)).st_nlink > 1:
        with open(path, "rb") as shared, open(f"{path}.{os.getpid()}", "wb") as own:
            own.writelines(shared)
        os.chmod(own.name, status.st_mode)
        os.utime(own.name, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.replace(own.name, path)


sys.addaudithook(_unshare)
