"""Builds the requirements that have no wheel and need no compiler, as uv would build them with no sandbox."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from itertools import product
from pathlib import Path

import build
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.environments.backends import build_backend, from_an_index, require_own_file
from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.venvs import Venv
from wheelyard.model.cells import Cell, applies, python_allowed
from wheelyard.model.errors import CellError
from wheelyard.model.text import digest_of
from wheelyard.model.urls import PackageIndexes
from wheelyard.model.wheel_names import WheelName
from wheelyard.sources.downloads import download
from wheelyard.sources.indexes import IndexFile, files_in, indexes_in
from wheelyard.sources.sdists import unpack
from wheelyard.system.files import sha256_of, written_aside
from wheelyard.system.processes import Context

_BUILD_SECONDS = 1800


def needed_versions(venv: Venv, requirements: Iterable[str], cell: Cell) -> dict[str, SpecifierSet]:
    """Returns the allowed versions of each project that the requirements need, directly or through installed ones."""
    installed = metadata.distributions(path=[str(venv.site_packages)])
    dependencies = {canonicalize_name(distribution.name): distribution.requires or [] for distribution in installed}
    versions: dict[str, SpecifierSet] = {}
    to_follow = [(text, "") for text in requirements]  # each with the extra that its marker is evaluated for
    followed = set()
    while to_follow:
        text, extra = to_follow.pop()
        if (text, extra) in followed:
            continue
        followed.add((text, extra))
        try:
            requirement = Requirement(text)
        except InvalidRequirement:  # a wheel's bare URL
            continue
        if applies(requirement, cell.python, cell.arch, extra):
            project = canonicalize_name(requirement.name)
            versions[project] = versions.get(project, SpecifierSet()) & requirement.specifier
            to_follow += product(dependencies.get(project, ()), ["", *requirement.extras])
    return versions


def newest_sdist(
    project: str, versions: SpecifierSet, cell: Cell, indexes: Sequence[str], context: Context
) -> IndexFile | None:
    linked = PackageIndexes((), indexes_in(context).find_links)
    for places in (linked, *(PackageIndexes((index,)) for index in indexes)):
        sdists = {
            file.version: file
            for file in files_in(places, project, context.mirrors)
            if not (file.is_wheel or file.yanked) and python_allowed(file.requires_python, cell.python)
        }
        if fitting := list(versions.filter(sdists)):
            return sdists[max(fitting)]
    return None


def wheel_from(sdist: IndexFile, project: str, base: Path, indexes: Sequence[str], context: Context) -> Path:
    """Returns the sdist's wheel from the cache, and builds it with the Python `base` if need be."""
    archive = download(sdist, context)
    key = digest_of([sha256_of(archive), str(base), list(indexes)])
    folder = context.cache.root / "sdist-wheels" / key
    with context.cache.lock(f"sdist-{key}"):
        if cached := next(folder.glob("*.whl"), None):
            return cached
        with context.cache.scratch() as scratch:
            built = _build(archive, base, indexes, scratch, context)
            if WheelName.parse(built.name).project != project:
                raise CellError(f"{sdist.filename} builds {built.name}, which is not {project}")
            with written_aside(folder / built.name) as partial:
                shutil.copyfile(built, partial)
        return folder / built.name


def _build(archive: Path, base: Path, indexes: Sequence[str], scratch: Path, context: Context) -> Path:
    task = f"building {archive.name}"
    source, home, out = scratch / "source", scratch / "home", scratch / "out"
    unpack(archive, source)
    home.mkdir()
    out.mkdir()
    venv = Venv.create(scratch / "env", base, context)
    search_path = f"{venv.python.parent}{os.pathsep}{os.defpath}"
    env = {"PATH": search_path, "LANG": "C.UTF-8", "HOME": str(home), "TMPDIR": str(home)}

    def run(sandbox: Sandbox, command: Sequence[str], extra_env: Mapping[str, str]) -> None:
        sandbox.run(task, command, context, env={**env, **extra_env}, cwd=source, timeout=_BUILD_SECONDS)

    try:
        with build_backend(source, venv, Sandbox([source, home, out], venv.paths), run) as backend:
            venv.install(task, from_an_index(backend.build_system_requires), indexes, context)
            if dynamic_requires := from_an_index(backend.get_requires_for_build("wheel")):
                venv.install(task, dynamic_requires, indexes, context)
            return require_own_file(out, Path(backend.build("wheel", out)))
    except build.BuildException as error:
        raise CellError(f"{archive.name} cannot be built: {error}") from None
