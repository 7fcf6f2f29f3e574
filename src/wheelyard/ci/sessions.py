"""Nox sessions. Each runs the `wheelyard` command, and passes on whatever follows `--`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import nox

from wheelyard.ci.job_sessions import job_sessions
from wheelyard.config.matrix import read_matrix
from wheelyard.model.errors import InputError

_ERRANDS = {
    "plan": "Show what is missing, published, failed and skipped.",
    "build": "Build the missing cells into built/.",
    "gpu-test": "Run built wheels' smoke tests on this machine's GPU.",
    "publish": "Publish a folder of built wheels.",
    "release": "Plan, build and publish.",
    "index": "Rebuild every page from the records.",
    "ci": "The steps of the GitHub workflows.",
}


def register(matrix_file: Path) -> None:
    # A bare `nox` must not build and publish everything; but `--list --json` shows only what is selected.
    is_listing = not {"-l", "--list", "--list-sessions"}.isdisjoint(sys.argv)

    def add(name: str, description: str, command: list[str], tags: list[str]) -> None:
        session = _running(command, ["--matrix", str(matrix_file)])
        session.__doc__ = description
        nox.session(name=name, tags=tags, venv_backend="none", default=is_listing)(session)

    for errand, description in _ERRANDS.items():
        add(errand, description, [errand], [])
    with suppress(InputError):  # the errands will say what is wrong with it
        for job in job_sessions(read_matrix(matrix_file, offline=True)):
            what = "this job" if job.version else "every version of it"
            add(job.name, f"Build {what} into built/.", ["build", *job.selectors], job.tags)


def _running(command: list[str], options: list[str]) -> Callable[[nox.Session], None]:
    def run(session: nox.Session) -> None:
        arguments = session.posargs
        own_matrix = any(word.startswith("--matrix") for word in arguments)
        session.run(
            sys.executable, "-m", "wheelyard", *command, *arguments, *([] if own_matrix else options), external=True
        )

    return run
