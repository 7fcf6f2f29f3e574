"""The build backend of the stand-in project that cibuildwheel is given. Runs in the container.

cibuildwheel would copy the real project to /project and build it with the image's Python. This builds it where it
lies, in the mounted workspace, so that paths, cache keys and bytes are those of the native builder.
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    request = json.loads(Path(__file__).with_name("request.json").read_bytes())
    try:
        subprocess.run([request["python"], __file__], env=request["env"], cwd=request["project"], check=True)
    finally:
        # Under docker, what is written here belongs to root.
        owner = Path(request["project"]).stat()
        subprocess.run(["chown", "-hR", f"{owner.st_uid}:{owner.st_gid}", *request["writable"]], check=False)
    (wheel,) = Path(request["out"]).glob("*.whl")
    shutil.move(os.fspath(wheel), wheel_directory)
    return wheel.name


def _print_unless_from_backend(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Prints an exception, unless the backend has printed its own error, which must stay the last."""
    if kind.__name__ != "BuildBackendException":
        sys.__excepthook__(kind, error, traceback)


def _build_real_project() -> None:
    """Runs the real backend, under the workspace's Python.

    Further requirements are only listed. They are installed outside the container, where the mirrors' credentials stay.
    """
    request = json.loads(Path(__file__).with_name("request.json").read_bytes())
    builder = importlib.import_module("build").ProjectBuilder(request["project"])
    sys.excepthook = _print_unless_from_backend
    wanted = Path(request["wanted"])
    if not wanted.exists():
        further = sorted(builder.get_requires_for_build("wheel", request["config_settings"]))
        wanted.write_text(json.dumps(further))
        if further:
            sys.exit("more build requirements are needed")
    builder.build("wheel", request["out"], request["config_settings"])


if __name__ == "__main__":
    _build_real_project()
