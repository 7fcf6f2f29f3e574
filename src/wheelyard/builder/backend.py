"""Calls the package's own build backend."""

import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import build
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.builder.sources import SourceTree
from wheelyard.builder.workspace import Workspace
from wheelyard.diagnose.blame import BUILD
from wheelyard.model.errors import CellError, WheelyardError
from wheelyard.model.libraries import is_on_torch
from wheelyard.model.recipes import Recipe, overridden
from wheelyard.system.processes import Context

# Packages that need torch to build are installed with --no-build-isolation, and take these for granted.
_TAKEN_FOR_GRANTED = ("setuptools", "wheel", "packaging", "numpy")


def declared_requirements(source: SourceTree, recipe: Recipe) -> list[str]:
    try:
        declared = build.ProjectBuilder(source.project).build_system_requires
    except build.BuildException as error:
        raise CellError(f"the source cannot be built: {error}") from None
    cmake = ["cmake"] if any(Path(name).name == "CMakeLists.txt" for name in source.files) else []
    return [*build_requirements([*_TAKEN_FOR_GRANTED, *cmake, *declared], recipe), *recipe.build_requires]


def build_wheel(
    workspace: Workspace,
    env: Mapping[str, str],
    install: Callable[[list[str]], None],
    watch: Callable[[int], None],
    context: Context,
) -> Path:
    with _backend(workspace, env, install, watch, context) as builder:
        return Path(builder.build("wheel", workspace.root / "raw", workspace.job.recipe.config_settings))


def name_and_version(
    workspace: Workspace, env: Mapping[str, str], install: Callable[[list[str]], None], context: Context
) -> tuple[str, str]:
    """For a source that computes them."""
    with _backend(workspace, env, install, None, context) as builder:
        metadata = parse_email(Path(builder.metadata_path(workspace.root / "raw"), "METADATA").read_bytes())[0]
    return canonicalize_name(metadata["name"]), Version(metadata["version"]).public


@contextmanager
def _backend(
    workspace: Workspace,
    env: Mapping[str, str],
    install: Callable[[list[str]], None],
    watch: Callable[[int], None] | None,
    context: Context,
) -> Iterator[build.ProjectBuilder]:
    source, settings, venv = workspace.source, workspace.job.recipe.config_settings, workspace.venv

    def runner(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        variables, timeout = {**env, **(extra_environ or {})}, workspace.job.timeout
        context.run(BUILD, cmd, cwd=source.project, env=variables, watch=watch, timeout=timeout, ends_daemons=True)

    builder = build.ProjectBuilder(source.project, python_executable=str(venv.python), runner=runner)
    try:
        with warnings.catch_warnings(action="ignore"):  # the backend's own, passed on by `build`
            if _may_ask_for_more(source) and (further := builder.get_requires_for_build("wheel", settings)):
                install(build_requirements(further, workspace.job.recipe))
            yield builder
    except build.BuildBackendException as error:
        if isinstance(error.exception, WheelyardError | OSError):
            raise error.exception from None
        raise CellError(f"the build backend failed: {error}. A missing backend goes under `build_requires:`") from None


def _may_ask_for_more(source: SourceTree) -> bool:
    """Asking runs setup.py, which imports torch. setuptools' answer is `setup_requires`, which few sources have."""
    project = source.project / "pyproject.toml"
    build_system = tomllib.loads(project.read_text("utf-8")).get("build-system", {}) if project.is_file() else {}
    if not build_system.get("build-backend", "setuptools.build_meta").startswith("setuptools.build_meta"):
        return True
    paths = (source.root / name for name in source.files if name.endswith((".py", ".cfg")))
    return any(re.search(rb"setup[_-]requires", path.read_bytes()) for path in paths if path.is_file())


def build_requirements(declared: Iterable[str], recipe: Recipe) -> list[str]:
    return overridden(without_torch(declared), recipe.build_overrides)


def without_torch(requirements: Iterable[str]) -> list[str]:
    """The cell decides which torch."""
    try:
        return sorted(text for text in requirements if not is_on_torch(Requirement(text)))
    except InvalidRequirement as error:
        raise CellError(f"a build requirement of the source cannot be read: {str(error).splitlines()[0]}") from None
