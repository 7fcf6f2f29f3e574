"""Requirements that have no wheel and need no compiler. uv would build them with no sandbox, so we build them."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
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
from wheelyard.sources.indexes import IndexFile, files_in
from wheelyard.sources.sdists import unpack
from wheelyard.system.files import sha256_of, written_aside
from wheelyard.system.processes import Context

_MOST_SECONDS = 1800


def needed_versions(venv: Venv, requirements: Iterable[str], cell: Cell) -> dict[str, SpecifierSet]:
    """What is asked of each project, by these requirements and by those of theirs that are installed."""
    found = metadata.distributions(path=[str(venv.site_packages)])
    requires = {canonicalize_name(one.name): one.requires or [] for one in found}
    versions: dict[str, SpecifierSet] = {}
    to_follow, followed = [(text, "") for text in requirements], set()
    while to_follow:
        text, extra = pair = to_follow.pop()
        with suppress(InvalidRequirement):  # a wheel's bare URL
            if pair not in followed and applies(requirement := Requirement(text), cell.python, cell.arch, extra):
                followed.add(pair)
                name = canonicalize_name(requirement.name)
                versions[name] = versions.get(name, SpecifierSet()) & requirement.specifier
                to_follow += [(text, extra) for text in requires.get(name, ()) for extra in ("", *requirement.extras)]
    return versions


def newest_sdist(
    project: str, versions: SpecifierSet, cell: Cell, indexes: Sequence[str], context: Context
) -> IndexFile | None:
    for index in indexes:
        sdists = {
            file.version: file
            for file in files_in(PackageIndexes((index,)), project, context.mirrors)
            if not (file.is_wheel or file.yanked) and python_allowed(file.requires_python, cell.python)
        }
        if fitting := list(versions.filter(sdists)):
            return sdists[max(fitting)]
    return None


def wheel_from(sdist: IndexFile, project: str, base: Path, indexes: Sequence[str], context: Context) -> Path:
    """Its path in the cache. `base` is the Python that builds it."""
    archive = download(sdist, context)
    name = digest_of([sha256_of(archive), str(base), list(indexes)])
    kept = context.cache.root / "sdist-wheels" / name
    with context.cache.lock(f"sdist-{name}"):
        if not (wheel := next(kept.glob("*.whl"), None)):
            with context.cache.scratch() as scratch:
                built = _build(archive, base, indexes, scratch, context)
                if WheelName.parse(built.name).project != project:
                    raise CellError(f"{sdist.filename} builds {built.name}, which is not {project}")
                with written_aside(wheel := kept / built.name) as partial:
                    shutil.copyfile(built, partial)
    return wheel


def _build(archive: Path, base: Path, indexes: Sequence[str], scratch: Path, context: Context) -> Path:
    source, home, out, task = scratch / "source", scratch / "home", scratch / "out", f"building {archive.name}"
    unpack(archive, source)
    home.mkdir()
    out.mkdir()
    venv = Venv.create(scratch / "env", base, context)
    env = {"PATH": f"{venv.python.parent}{os.pathsep}{os.defpath}", "LANG": "C.UTF-8"}
    env |= dict.fromkeys(["HOME", "TMPDIR"], str(home))

    def run(sandbox: Sandbox, command: Sequence[str], more: Mapping[str, str]) -> None:
        sandbox.run(task, command, context, env={**env, **more}, cwd=source, timeout=_MOST_SECONDS)

    try:
        with build_backend(source, venv, Sandbox([source, home, out], venv.paths), run) as backend:
            venv.install(task, from_an_index(backend.build_system_requires), indexes, context)
            if further := from_an_index(backend.get_requires_for_build("wheel")):
                venv.install(task, further, indexes, context)
            return require_own_file(out, Path(backend.build("wheel", out)))
    except build.BuildException as error:
        raise CellError(f"{archive.name} cannot be built: {error}") from None
