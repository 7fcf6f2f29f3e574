"""Reads what the user asked for, and sorts it into requests for our suppliers and requirements for pip or uv."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.requirement_files import (
    Line,
    RequirementSet,
    constrained,
    parse_line,
    pip_constraints,
    without_label,
)
from wheelyard.installer.steps import Others
from wheelyard.installer.supplier import Candidate, Request
from wheelyard.model.cells import applies
from wheelyard.model.errors import InputError
from wheelyard.model.labels import RELEASE_IN_LABEL, label_contradictions
from wheelyard.model.libraries import PART_OF_TORCH
from wheelyard.model.platforms import known_platforms
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.urls import without_credentials
from wheelyard.model.wheel_names import WheelName

COMMAND_LINE = "the command line"


class Sorter(Protocol):
    """Decides which lines need compiling, among those that name no project of the store. install.py has no sorter."""

    def request_for(self, lines: Sequence[Line], machine: Machine) -> list[Request | None]:
        """Returns a request for each line that needs compiling, and None for each other line."""

    def projects_in(self, line: Line) -> Sequence[Line]:
        """Returns the lines that a folder or URL stands for. A repository may hold several extensions."""

    def compiled_names(self) -> Set[str]:
        """Returns the names of the projects that are known to need compiling."""


def parse_argument(text: str, is_editable: bool = False) -> Line:
    """Parses a requirement or a path from the command line. As for pip, a bare name is never a folder."""
    if ("/" in text or is_editable) and Path(text).is_dir():
        return Line(COMMAND_LINE, None, os.path.abspath(text), is_editable=is_editable)  # noqa: PTH100 (keeps symlinks)
    try:
        return parse_line(text, COMMAND_LINE, is_editable)
    except ValueError as error:
        raise InputError(str(error)) from None


def is_project_folder(path: str) -> bool:
    return any(Path(path, name).is_file() for name in ("setup.py", "pyproject.toml"))


class Requests:
    """The requests of one install. They grow as the requirements of the chosen wheels become known."""

    def __init__(
        self,
        requirements: RequirementSet,
        store_projects: Mapping[str, str],
        sorter: Sorter | None,
        environment: Environment,
        machine: Machine,
        report: Reporter,
    ) -> None:
        """`store_projects` maps every name that the store answers to onto the project that it stands for."""
        self.by_project: dict[str, Request] = {}
        self._requirements = requirements
        self._store_projects = store_projects
        self._sorter = sorter
        self._environment = environment
        self._machine = machine
        self._report = report
        self._pip_constraints = pip_constraints(machine.python, machine.arch)
        self._constraints = self._for_this_machine(requirements.constraints)
        lines = [self._without_misfit_url(line) for line in self._for_this_machine(requirements.lines)]
        lines = [own for line in lines for own in (sorter.projects_in(line) if sorter else [line])]
        self._other_lines = self._add(lines)
        for line in self._other_lines:
            self._reject_typo(line)
            if not sorter:
                report(Notice(f"the store has no {line.name}, so it is looked for among your usual indexes' wheels"))

    @property
    def others(self) -> Others:
        ours = {
            *self.by_project,
            *(canonicalize_name(request.requirement.name) for request in self.by_project.values()),
        }
        constraints = [replace(line, options="") if line.name in ours else line for line in self._constraints]
        requirements = replace(self._requirements, lines=self._other_lines, constraints=constraints)
        if not (self._sorter and self._other_lines):
            return Others(requirements)
        compiled = {"torch", *self._store_projects, *self._sorter.compiled_names()}
        from_source = {line.name for line in self._other_lines if line.location}
        return Others(requirements, only_binary=sorted(compiled - from_source))

    def add_requirements_of(self, wheel: Candidate) -> bool:
        """Adds the wheel's unmet requirements that the store has or that need compiling.

        Returns whether any request was added or changed.
        """
        before = dict(self.by_project)
        compiled = self._sorter.compiled_names() if self._sorter and (wheel.is_local or wheel.provenance) else ()
        cell = wheel.cell
        lines = []
        for text in [*(wheel.read_requirements() or ()), *wheel.build_requires]:
            with suppress(InvalidRequirement):  # the installer will say what is wrong with it
                requirement = Requirement(text)
                name = canonicalize_name(requirement.name)
                project = self._store_projects.get(name, name)
                is_needed = any(applies(requirement, cell.python, cell.arch, extra) for extra in ("", *wheel.extras))
                if is_needed and project != wheel.project and (name in self._store_projects or name in compiled):
                    line = replace(parse_line(text, wheel.filename), marker="")
                    if project in self.by_project or not self._is_met(line) or self._is_for_another_channel(project):
                        lines.append(line)
        self._add(lines)
        return self.by_project != before

    def add_project(self, requirement: Requirement) -> None:
        """Adds a request for a project of the store that some other package turns out to require."""
        self._add([Line("another package's requirements", requirement)])

    def _add(self, lines: Sequence[Line]) -> list[Line]:
        """Adds a request for each line that is for our suppliers, and returns the lines left to pip or uv."""
        left = []
        undecided = []
        for line in lines:
            project = None if line.location else self._store_projects.get(str(line.name))
            if self._is_kept_by_constraint(line):
                left.append(line)
            elif project and line.requirement:
                self._merge(request_of(line, project, without_label(line.requirement)))
            else:
                undecided.append(line)
        requests: Sequence[Request | None] = [None] * len(undecided)
        if self._sorter and undecided:
            requests = self._sorter.request_for(undecided, self._machine)
        for line, request in zip(undecided, requests):
            if request:
                self._merge(request)
            else:
                left.append(line)
        return left

    def _merge(self, request: Request) -> None:
        names = {request.project, canonicalize_name(request.requirement.name)}
        names |= {name for name, project in self._store_projects.items() if project == request.project}
        requirement = constrained(request.requirement, names, [*self._constraints, *self._pip_constraints])
        request = replace(request, requirement=requirement)
        earlier = self.by_project.get(request.project)
        self.by_project[request.project] = _merged(earlier, request) if earlier else request

    def _is_met(self, line: Line) -> bool:
        return bool(line.requirement and self._environment.satisfies(line.requirement))

    def _is_for_another_channel(self, project: str) -> bool:
        """Returns whether the installed wheel has a label of ours that does not fit, though its version may."""
        installed = self._environment.distributions.get(project)
        name = installed and WheelName(project, installed.version, installed.build_tag, tags="")
        if not (name and name.built_for) or name.is_stable_abi:
            return False
        comparisons = name.built_for.runtime.compared_with(self._machine, name.built_for.cuda)
        return not all(comparison.fits for comparison in comparisons.values())

    def _is_kept_by_constraint(self, line: Line) -> bool:
        """Returns whether PIP_CONSTRAINT holds the line's installed package, as NGC's does its own flash-attn.

        Only a line of a file counts: a package that the user names is to be installed again.
        """
        is_constrained = any(constraint.name == line.name for constraint in self._pip_constraints)
        return is_constrained and line.origin != COMMAND_LINE and not line.location and self._is_met(line)

    def _reject_typo(self, line: Line) -> None:
        """Refuses a misspelt name of one of the store's packages, which could install a stranger's package."""
        if line.origin != COMMAND_LINE or not line.name or line.location or self._is_met(line):
            return
        if similar := difflib.get_close_matches(line.name, self._store_projects, n=1, cutoff=0.7):
            raise InputError(f"the index has no {line.name}; did you mean {similar[0]!r}? If not, install it with pip")

    def _for_this_machine(self, lines: Sequence[Line]) -> list[Line]:
        """Returns the lines whose markers hold, without torch if it is installed.

        If the lines ask for another torch, NVIDIA's wheels are left out too, since they belong to that torch.
        """
        lines = [line for line in lines if line.applies_to(self._machine.python, self._machine.arch)]
        torch = self._environment.distributions.get("torch")
        if not torch:
            return lines
        versions = [torch.version]
        if self._environment.torch:
            versions.append(self._environment.torch.version)
        asks_for_another = False
        for line in lines:
            if line.requirement and line.name == "torch":
                specifier = line.requirement.specifier
                if line.location or not any(specifier.contains(version, prereleases=True) for version in versions):
                    asks_for_another = True
                    asked = without_credentials(str(replace(line, options="")))
                    self._report(
                        Notice(f"{line.origin} asks for {asked}, but torch {torch.version} stays, with its libraries")
                    )
        if asks_for_another:
            return [line for line in lines if not PART_OF_TORCH.match(line.name or "")]
        return [line for line in lines if line.name != "torch"]

    def _without_misfit_url(self, line: Line) -> Line:
        """Replaces the URL of a wheel that was built for another torch with a pin on its version.

        Files often name a prebuilt wheel for their author's torch, which pip would install beside any torch.
        """
        name, channel = line.wheel, self._machine.channel
        if not (name and line.requirement and channel):
            return line
        label = f"{name.label} {name.build_tag or ''}".lower()
        cudas = known_platforms().cudas_of(channel.torch, self._machine.arch)
        build = known_platforms().build_for(channel, self._machine.arch)
        misfit = next(label_contradictions(label, build, cudas), self._machine.foreign_torch)
        if not (misfit and RELEASE_IN_LABEL.search(label)):
            return line
        self._report(Notice(f"{line.origin}: {line.filename} does not fit ({misfit}), so only its version is taken"))
        requirement = Requirement(f"{line.requirement}=={name.public_version}")
        return replace(line, requirement=requirement, location=None, options="")


def request_of(line: Line, project: str, requirement: Requirement) -> Request:
    # The hashes of a package that only requires the project say nothing of the project's own files.
    hashes = line.hashes if line.name == project and not line.location else ()
    return Request(
        line.origin, project, requirement, hashes, config_settings=line.config_settings, variables=line.variables
    )


def _merged(first: Request, second: Request) -> Request:
    """Joins two requests for one project. A request that names a repository or folder wins."""
    if first.source_identity and second.source_identity and first.source_identity != second.source_identity:
        raise InputError(f"{second.origin}: {first.origin} gives another source for {second.project}; keep one")
    if first.source_identity or second.source_identity:
        return first if first.source_identity else second
    requirement = Requirement(str(first.requirement))
    requirement.specifier &= second.requirement.specifier
    if canonicalize_name(requirement.name) == canonicalize_name(second.requirement.name):
        requirement.extras |= second.requirement.extras
    settings = {**second.config_settings, **first.config_settings}
    return replace(first, requirement=requirement, hashes=first.hashes or second.hashes, config_settings=settings)
