"""Defines a nox session for each main command and each job of the matrix. Listing them needs no network.

Each runs the `wheelyard` command, and passes on whatever follows `--`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.config.matrix import Matrix, read_matrix
from wheelyard.model.axes import Selection, is_exact
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.platforms import known_platforms
from wheelyard.plan.expansion import platforms_of

if TYPE_CHECKING:
    from nox import Session

_MOST_SESSIONS = 10_000
_COMMAND_SESSIONS = {
    "plan": "Show what is missing, published, failed and skipped.",
    "check": "Try the store and its URL, and see that each job fits its runner.",
    "build": "Build the missing cells into built/.",
    "gpu-test": "Run built wheels' smoke tests on this machine's GPU.",
    "publish": "Publish a folder of built wheels.",
    "release": "Plan, build and publish.",
    "index": "Rebuild every page from the records.",
    "ci": "The steps of the GitHub workflows.",
}


@dataclass(frozen=True)
class JobSession:
    package: str
    version: str | None  # None: it is not pinned, so the session builds every version
    channel: Channel
    arch: str

    @property
    def name(self) -> str:
        release = f"{self.package}-{self.version}" if self.version else self.package
        return f"wheel({release}-{self.channel.name}-{self.arch})"

    @property
    def tags(self) -> list[str]:
        return [self.package, self.channel.cuda_tag, f"torch{self.channel.torch}", self.arch]

    @property
    def selectors(self) -> list[str]:
        channel = self.channel
        axes = {"package": self.package, "version": self.version, "cuda": channel.cuda, "torch": channel.torch}
        axes |= {"arch": self.arch, "environment": channel.environment}
        return [f"--{axis}={value}" for axis, value in axes.items() if value]


def job_sessions(matrix: Matrix) -> list[JobSession]:
    return list(islice(_all_sessions(matrix), _MOST_SESSIONS))


def _all_sessions(matrix: Matrix) -> Iterator[JobSession]:
    for package in matrix.packages:
        if package.vendor:
            continue  # there is nothing to build
        versions = dict.fromkeys(choice if is_exact(choice) else None for choice in package.versions)
        for platform in platforms_of(package, Selection(), known_platforms()):
            for version in versions:
                axes = {"package": package.name, **platform.axes}
                if version:
                    axes["version"] = version
                cells = [axes | {"python": python} for python, reason in platform.pythons.items() if not reason]
                if any(not matrix.reason_to_skip(package, cell) for cell in cells):
                    yield JobSession(package.name, version, platform.channel, platform.arch)


def register(matrix_file: Path) -> None:
    import nox  # slow to import, and `wheelyard ci` needs only the sessions' names

    # A bare `nox` must not build and publish everything; but `--list --json` shows only what is selected.
    is_listing = any(option in sys.argv for option in ("-l", "--list", "--list-sessions"))

    def add(name: str, description: str, command: list[str], tags: list[str]) -> None:
        session = _session_function(command, matrix_file)
        session.__doc__ = description
        nox.session(name=name, tags=tags, venv_backend="none", default=is_listing)(session)

    for name, description in _COMMAND_SESSIONS.items():
        add(name, description, [name], [])
    with suppress(InputError):  # the commands will say what is wrong with it
        matrix = read_matrix(matrix_file)
        # An environment's torch is not known without running it, so its cells are built by the session `build`.
        only_releases = ["--environment=none"] if matrix.environments else []
        for job in job_sessions(matrix):
            what = "this job" if job.version else "every version of it"
            add(job.name, f"Build {what} into built/.", ["build", *job.selectors, *only_releases], job.tags)


def _session_function(command: list[str], matrix_file: Path) -> Callable[["Session"], None]:
    def run(session: "Session") -> None:
        arguments = session.posargs
        given = {word.partition("=")[0] for word in arguments}
        defaults = [] if "--matrix" in given else ["--matrix", str(matrix_file)]
        # nox runs sessions in any order. With a saved plan, the workflow has seen to the order.
        if command[0] == "build" and "--plan" not in given:
            defaults.append("--with-needs")
        session.run(sys.executable, "-m", "wheelyard", *command, *arguments, *defaults, external=True)

    return run
