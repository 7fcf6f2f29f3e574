"""Nox sessions. Each runs the `wheelyard` command, and passes on whatever follows `--`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import nox

from wheelyard.config.matrix import Matrix, read_matrix
from wheelyard.model.cells import Channel
from wheelyard.model.choices import Selection, is_exact
from wheelyard.model.errors import InputError
from wheelyard.plan.platforms import platforms_of
from wheelyard.platforms.table import known_platforms

_MOST_SESSIONS = 10_000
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
        for package, version, channel, arch in islice(_jobs(read_matrix(matrix_file, offline=True)), _MOST_SESSIONS):
            axes = {"package": package, "version": version, "cuda": channel.cuda, "torch": channel.torch, "arch": arch}
            name = "-".join(filter(None, [package, version, channel.label, arch]))
            selectors = [f"--{axis}={value}" for axis, value in axes.items() if value]
            tags = [package, channel.cuda_tag, f"torch{channel.torch}", arch]
            add(f"wheel({name})", "Build this job into built/.", ["build", *selectors], tags)


def _running(command: list[str], options: list[str]) -> Callable[[nox.Session], None]:
    def run(session: nox.Session) -> None:
        arguments = session.posargs
        own_matrix = any(word.startswith("--matrix") for word in arguments)
        session.run(
            sys.executable, "-m", "wheelyard", *command, *arguments, *([] if own_matrix else options), external=True
        )

    return run


def _jobs(matrix: Matrix) -> Iterator[tuple[str, str | None, Channel, str]]:
    """Without the network, so a version that is not pinned is None."""
    for package in matrix.packages:
        versions = dict.fromkeys(choice if is_exact(choice) else None for choice in package.versions)
        for platform in platforms_of(package, Selection(), known_platforms()):
            for version in versions:
                axes = {"package": package.name, **platform.axes} | ({"version": version} if version else {})
                cells = [axes | {"python": python} for python, gap in platform.pythons.items() if not gap]
                if any(not matrix.reason_to_skip(package, cell) for cell in cells):
                    yield package.name, version, Channel(platform.cuda, platform.torch), platform.arch
