"""Calls a source's build backend in a sandbox, and trusts nothing that it leaves behind."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import build
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.venvs import Venv
from wheelyard.model.errors import CellError, WheelyardError
from wheelyard.system.files import open_beneath

# Runs a command in a sandbox, with extra environment variables.
Runner = Callable[[Sandbox, Sequence[str], Mapping[str, str]], object]


@contextmanager
def build_backend(project: Path, venv: Venv, sandbox: Sandbox, run: Runner) -> Iterator[build.ProjectBuilder]:
    def call_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        script_folder = Path(cmd[1]).parent
        control_folder = Path(cmd[-1])  # holds the hook's input and output
        widened = replace(
            sandbox, readable=[*sandbox.readable, script_folder], writable=[*sandbox.writable, control_folder]
        )
        run(widened, cmd, extra_environ or {})
        require_own_file(control_folder, control_folder / "output.json")

    try:
        with warnings.catch_warnings(action="ignore"):  # `build` passes on the backend's warnings
            yield build.ProjectBuilder(project, python_executable=str(venv.python), runner=call_hook)
    except build.BuildBackendException as error:
        if isinstance(error.exception, WheelyardError | OSError):
            raise error.exception from None
        raise CellError(f"the build backend failed: {error}. A missing backend goes under `build_requires:`") from None


def require_own_file(folder: Path, path: Path) -> Path:
    """Returns `path` if it is a regular file in `folder`. Outside the sandbox, a link could lead us to any file."""
    try:
        open_beneath(folder, path).close()
    except OSError:
        raise CellError(f"the build backend did not leave {path.name} as a plain file of its own") from None
    return path


def from_an_index(requirements: Iterable[str]) -> list[str]:
    """Returns the requirements, and raises CellError if one names a URL.

    uv fetches a URL with the user's files, network and .netrc, so a package may not choose one.
    """
    requirements = list(requirements)
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise CellError(f"a build requirement of the source cannot be read: {str(error).splitlines()[0]}") from None
        if requirement.url:
            raise CellError(
                f"the source asks for {requirement.name} from a URL of its own choice. To allow that, repeat the "
                "requirement under `build_overrides:`, or under `overrides:` if it is needed at run time"
            )
    return requirements
