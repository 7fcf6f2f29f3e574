"""Calls the package's own build backend."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import build
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.builder.sources import SourceTree
from wheelyard.builder.workspace import Workspace
from wheelyard.diagnose.blame import BUILD
from wheelyard.environments.backends import build_backend, from_an_index, require_own_file
from wheelyard.environments.sandbox import Sandbox, is_sandboxed
from wheelyard.jobs.recipes import Recipe, overridden
from wheelyard.model.errors import CellError
from wheelyard.model.libraries import is_on_torch
from wheelyard.sources.build_files import read_folder, stated_setup_requires
from wheelyard.system.processes import Context
from wheelyard.wheels.archive import open_wheel

# Packages that need torch to build are installed with --no-build-isolation, and take these for granted.
_TAKEN_FOR_GRANTED = ("setuptools", "wheel", "packaging", "numpy")


def declared_requirements(source: SourceTree, recipe: Recipe) -> list[str]:
    try:
        declared = build.ProjectBuilder(source.project).build_system_requires
    except build.BuildException as error:
        raise CellError(f"the source cannot be built: {error}") from None
    undeclared = list(_TAKEN_FOR_GRANTED)
    if any(Path(name).name == "CMakeLists.txt" for name in source.files):
        undeclared.append("cmake")
    further = _known_further_requirements(source) or []
    return [*build_requirements([*undeclared, *declared, *further], recipe), *recipe.build_requires]


def build_wheel(
    workspace: Workspace,
    env: Mapping[str, str],
    install: Callable[[list[str]], None],
    watch: Callable[[int], None],
    context: Context,
) -> Path:
    with _backend(workspace, env, install, watch, context) as builder:
        wheel = builder.build("wheel", workspace.output, workspace.job.recipe.config_settings)
    return require_own_file(workspace.output, Path(wheel))


def prepare_metadata(
    workspace: Workspace, env: Mapping[str, str], install: Callable[[list[str]], None], context: Context
) -> RawMetadata:
    with _backend(workspace, env, install, None, context) as builder:
        settings = workspace.job.recipe.config_settings
        if dist_info := builder.prepare("wheel", workspace.output, settings):
            metadata, _ = parse_email(require_own_file(workspace.output, Path(dist_info, "METADATA")).read_bytes())
            return metadata
        built = Path(builder.build("wheel", workspace.output, settings))  # that hook is optional
    with open_wheel(require_own_file(workspace.output, built)) as wheel:
        return wheel.metadata


@contextmanager
def _backend(
    workspace: Workspace,
    env: Mapping[str, str],
    install: Callable[[list[str]], None],
    watch: Callable[[int], None] | None,
    context: Context,
) -> Iterator[build.ProjectBuilder]:
    source, job = workspace.source, workspace.job

    def run(sandbox: Sandbox, command: Sequence[str], hook_env: Mapping[str, str]) -> None:
        with workspace.installed_files(is_sandboxed(context)):
            variables = {**env, **hook_env}
            sandbox.run(BUILD, command, context, env=variables, cwd=source.project, watch=watch, timeout=job.timeout)

    with build_backend(source.project, workspace.venv, workspace.sandbox, run) as builder:
        if _known_further_requirements(source) is None:
            further = builder.get_requires_for_build("wheel", job.recipe.config_settings)
            if further:
                install(build_requirements(further, job.recipe))
        yield builder


def _known_further_requirements(source: SourceTree) -> list[str] | None:
    """Returns the backend's further build requirements, or None if it must be asked for them.

    Asking it runs setup.py, which imports torch. setuptools' answer is `setup_requires`, which few sources have.
    """
    pyproject = source.project / "pyproject.toml"
    build_system = tomllib.loads(pyproject.read_text("utf-8")).get("build-system", {}) if pyproject.is_file() else {}
    if not build_system.get("build-backend", "setuptools.build_meta").startswith("setuptools.build_meta"):
        return None
    setup_py = read_folder(source.project, ["setup.py"]).get("setup.py", b"")
    if (stated := stated_setup_requires(setup_py.decode("utf-8-sig", "replace"))) is not None:
        return stated
    paths = (source.root / name for name in source.files if name.endswith((".py", ".cfg")))
    is_mentioned = any(re.search(rb"setup[_-]requires", path.read_bytes()) for path in paths if path.is_file())
    return None if is_mentioned else []


def build_requirements(declared: Iterable[str], recipe: Recipe) -> list[str]:
    declared = without_torch(declared)
    from_an_index(text for text in declared if canonicalize_name(Requirement(text).name) not in recipe.build_overrides)
    return overridden(declared, recipe.build_overrides)


def without_torch(requirements: Iterable[str]) -> list[str]:
    """Drops any requirement on torch, because the cell decides which torch is installed."""
    try:
        return sorted(text for text in requirements if not is_on_torch(Requirement(text)))
    except InvalidRequirement as error:
        raise CellError(f"a build requirement of the source cannot be read: {str(error).splitlines()[0]}") from None
