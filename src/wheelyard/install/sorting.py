"""Tells the install pipeline which of the requirements that the store lacks need compiling."""

import re
from collections.abc import Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from wheelyard.config.recipe_book import RecipeBook, namesake_warning
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.installer.requests import COMMAND_LINE, request_of
from wheelyard.installer.requirement_files import Line, pinned_version, without_label
from wheelyard.installer.supplier import Request
from wheelyard.jobs.sources import FolderSource, GitSource
from wheelyard.model.reports import Notice, Phase, Reporter
from wheelyard.model.text import digest_of
from wheelyard.model.urls import path_of
from wheelyard.requirements.classifier import Classifier
from wheelyard.requirements.repositories import projects_in
from wheelyard.sources.facts import Compiles
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class SourceRequest(Request):
    """A request for a repository or a folder."""

    source: FolderSource | GitSource | None = None
    is_editable: bool = False


@dataclass(frozen=True)
class SourceSorter:
    environment: Environment
    book: RecipeBook
    may_build: bool
    takes_prebuilt: bool
    on_plain_index: Set[str]  # the projects that --index lists, if it is no store
    context: Context
    report: Reporter

    def compiled_names(self) -> Set[str]:
        return self.book.names

    def projects_in(self, line: Line) -> Sequence[Line]:
        return projects_in(line, self.may_build, self.context, self.report)

    def request_for(self, lines: Sequence[Line], machine: Machine) -> list[Request | None]:
        self.report(Phase("the requirements", "finding those that need compiling"))
        classifier = Classifier(machine.python, machine.arch, self.book, self.context)
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(partial(self._request_for, classifier), lines))

    def _request_for(self, classifier: Classifier, line: Line) -> Request | None:
        if line.requirement and line.name in self.on_plain_index and not line.location:
            return request_of(line, str(line.name), without_label(line.requirement))
        if line.name and not line.location:
            if warning := namesake_warning(line.name):
                self.report(Notice(f"{line.origin}: {warning}"))
                if line.requirement and line.origin == COMMAND_LINE and not pinned_version(line.requirement):
                    return request_of(line, line.name, line.requirement)
            if self._needs_no_build(classifier, line):
                return None
        project = classifier.project_of(line)
        # A package that is named with --build is built whatever it compiles.
        is_named = self.may_build and line.origin == COMMAND_LINE and project.compiles is Compiles.PLAIN_CODE
        # Many CUDA packages are on no index of the user's, and yet have wheels.
        may_be_prebuilt = self.takes_prebuilt and project.compiles is Compiles.UNKNOWN and not line.location
        if project.compiles is not Compiles.CUDA and not (is_named or may_be_prebuilt):
            return None
        # Until its build backend says what it is called, a source goes by its folder's or repository's name.
        name = project.name or _name_from_location(str(line.location))
        requirement = without_label(line.requirement) if line.requirement else Requirement(name + line.extras)
        if not project.source:
            return request_of(line, self.book.rules_for(name).distribution, requirement)
        source = project.source
        is_folder = str(line.url).startswith("file:") and path_of(str(line.url)).is_dir()
        if line.is_editable and not is_folder:
            self.report(Notice(f"{line.origin}: only a folder can be editable, so this is installed as a wheel"))
        is_editable = line.is_editable and is_folder
        identity = f"editable {source.identity}" if is_editable else source.identity  # no store has such a wheel
        request = replace(request_of(line, name, requirement), source_identity=identity)
        return SourceRequest(**vars(request), source=source, is_editable=is_editable)

    def _needs_no_build(self, classifier: Classifier, line: Line) -> bool:
        assert line.name
        assert line.requirement
        if line.name not in self.book.names:
            # A package that the user names is to be installed again.
            return line.origin != COMMAND_LINE and self.environment.satisfies(line.requirement)
        rules = self.book.rules_for(line.name)
        if rules.source or rules.distribution != line.name:
            return False
        # Some packages with a recipe have a wheel on PyPI too. It is left to pip if we can do no better.
        version = classifier.version_with_wheel(line)
        if not version:
            return False
        return not (self.may_build or self.takes_prebuilt) or bool(rules.skip_reason({"version": version}))


def _name_from_location(location: str) -> str:
    stem = PurePosixPath(urlsplit(location).path.partition("@")[0]).stem
    # Two extensions of one repository are often both in a folder called ops.
    return re.sub(r"[^a-z0-9]+", "-", f"{stem} {digest_of(location)[:6]}".lower()).strip("-")
