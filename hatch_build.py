"""Gives wheelyard's wheel the copy of `packaging` that install.py holds. pyproject.toml pins it for the build alone."""

import json
import tempfile
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Those that the installer imports, directly or not.
_MODULES = (
    "__init__ _elffile _manylinux _musllinux _parser _tokenizer markers requirements specifiers tags utils version"
)


class PackagingCopy(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        packaging = metadata.distribution("packaging")
        if f"packaging=={packaging.version}" not in self.metadata.build.requires:
            raise RuntimeError(f"packaging {packaging.version} is not what pyproject.toml pins; build with isolation")
        folder = resources.files("packaging")
        files = {f"packaging/{name}.py": (folder / f"{name}.py").read_text("utf-8") for name in _MODULES.split()}
        files["packaging/LICENSE"] = packaging.read_text("licenses/LICENSE.BSD")
        self._scratch = tempfile.TemporaryDirectory()
        (path := Path(self._scratch.name, "packaging.json")).write_text(json.dumps(files), encoding="utf-8")
        build_data["extra_metadata"][str(path)] = path.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
