"""Leads the imports of one editable project to its source. Runs in the user's environment, on Python 3.8 or later."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec


class EditableFinder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files  # each module's file, or each package's __init__.py

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file else None


def install(files: dict[str, str]) -> None:
    # First, so that a folder of the same name beside the user's script is not taken for a namespace package.
    sys.meta_path.insert(0, EditableFinder(files))
