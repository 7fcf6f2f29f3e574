"""Finds the files that a Python needs in order to run, so that a sandbox can keep them readable."""

import json
import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from wheelyard.installer.inspection_script import loaded_libraries
from wheelyard.system.processes import Context, own_python_variables

# Not the whole prefix, which may be ~/.local, or a project that keeps its venv at its top.
_IN_A_PREFIX = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_IN_CONDAS_PREFIX = ("targets", "nvvm", "share", "ssl")
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_SEARCH_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME")
_PRINT_PREFIXES = "import sys; print(sys.base_prefix); print(sys.base_exec_prefix)"


@cache
def own_python_paths() -> tuple[Path, ...]:
    """Returns the paths that wheelyard's own Python needs, its site-packages included."""
    prefixes = map(Path, {sys.prefix, sys.base_prefix, sys.base_exec_prefix})
    library_folders = [Path(library).resolve().parent for library in loaded_libraries()]
    library_folders += _absolute_folders(own_python_variables().get("LD_LIBRARY_PATH"))
    return Path(sys.executable), *_parts_of(prefixes), *library_folders


def own_package_paths() -> list[Path]:
    """Returns the paths that wheelyard's own Python needs to import our dependencies, wherever they are installed."""
    elsewhere = [Path(site.getusersitepackages()), *_absolute_folders(own_python_variables().get("PYTHONPATH"))]
    return [*own_python_paths(), *elsewhere]


def users_python_paths(python: Path, env: dict[str, str], context: Context, folders: Iterable[Path] = ()) -> list[Path]:
    """Returns the paths that a user's Python needs, with the libraries that its loader can find.

    `folders` are further folders that hold its packages. No .pth file is run, as the environment may already hold the
    package that is to be sandboxed.
    """
    answer = context.run(f"looking at {python}", [python, "-I", "-S", "-c", _PRINT_PREFIXES], env=env, blameless=True)
    prefixes = [python.parent.parent, *map(Path, answer.splitlines()[-2:])]
    sites = [*folders, *(folder for prefix in prefixes for folder in prefix.glob("lib*/python*/*-packages"))]
    searched = [folder for name in _SEARCH_VARIABLES for folder in _absolute_folders(env.get(name))]
    added = [folder for site_packages in dict.fromkeys(sites) for folder in _added_by(site_packages)]
    return [python, *_parts_of(prefixes), *sites, *searched, *added, *_system_library_folders()]


def _parts_of(prefixes: Iterable[Path]) -> list[Path]:
    parts = []
    for prefix in prefixes:
        parts += [prefix / name for name in _IN_A_PREFIX]
        if (prefix / "conda-meta").is_dir():
            parts += [prefix / name for name in _IN_CONDAS_PREFIX]
    return parts


def _absolute_folders(search_path: str | None) -> list[Path]:
    return [Path(folder) for folder in (search_path or "").split(os.pathsep) if folder.startswith("/")]


def _added_by(site_packages: Path) -> Iterator[Path]:
    """Yields the folders of editable installs, and the targets of the links that uv or Spack installs packages as."""
    for file in site_packages.glob("*.pth"):
        with suppress(OSError):
            if not _is_from_a_wheel(file):
                lines = os.fsdecode(file.read_bytes()).splitlines()
                yield from (site_packages / line for line in lines if line and not line.startswith(("#", "import")))
    for file in site_packages.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            origin = json.loads(file.read_bytes())
            folder = Path(url2pathname(urlsplit(origin["url"]).path))
            if origin["dir_info"]["editable"] and any((folder / name).exists() for name in _PROJECT_FILES):
                yield folder
    yield from (file.resolve().parent.parent for file in site_packages.glob("*.dist-info/METADATA"))


def _is_from_a_wheel(file: Path) -> bool:
    """Returns whether a wheel installed this .pth file. It could then name any folder that its author wants to read."""
    records = file.parent.glob("*.dist-info/RECORD")
    return any(os.fsencode(f"{file.name},") in record.read_bytes() for record in records)


def _system_library_folders() -> Iterator[Path]:
    for file in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with suppress(OSError):
            yield from (Path(line) for line in os.fsdecode(file.read_bytes()).split() if line.startswith("/"))
    yield from Path("/usr/local").glob("cuda*")
