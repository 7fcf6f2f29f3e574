"""Resolves what can move: `latest`, ranges, git refs and folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from packaging.version import Version

from wheelyard.config.matrix import Package
from wheelyard.config.recipe_book import namesake_warning
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.sources import (
    BUILD_FROM_GIT,
    BuildSource,
    SdistSource,
    WheelsSource,
)
from wheelyard.model.axes import LATEST, as_version, fits, is_exact
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.errors import InputError, MachineError, ProgramError
from wheelyard.sources.facts import SourceFacts, facts_of, reason_not_to_build
from wheelyard.sources.pinning import pinned_source
from wheelyard.system.processes import Context

if TYPE_CHECKING:
    pass

_MOST_RELEASES_TRIED = 24  # each may cost a download


@dataclass(frozen=True)
class Release:
    version: str
    origin: str
    requires_python: str | None = None


class Releases:
    """A package's versions and sources. The network is asked only for what is not pinned."""

    def __init__(self, package: Package, context: Context) -> None:
        self._package, self._context = package, context
        self.notes: list[str] = []
        self.problem: str | None = None  # why its sources could not be read
        if not package.rules.source and (warning := namesake_warning(package.rules.distribution)):
            self.notes.append(f"{warning}; for that one, set `source: {{git: URL, ref: REF}}`")
        self._facts: dict[str, SourceFacts | None] = {}
        self._sources: dict[BuildSource, BuildSource] = {}
        self._listed = {} if all(map(is_exact, package.versions)) else self._list()
        self._fixed: dict[str, Release] = {}
        for choice, origin in package.versions.items():
            if is_exact(choice):
                self._fixed[choice] = Release(choice, origin)
            elif found := [version for version in self._listed if choice == LATEST or fits(version, choice)]:
                self._fixed |= {one: Release(one, origin, self._listed[one]) for one in found if choice != LATEST}
            else:
                raise InputError(f"{origin}: the index has no release of {package.rules.distribution} that is {choice}")
        # 1.0 and 1.0.0 are one version.
        self._fixed = {one.version: one for one in {as_version(v): r for v, r in self._fixed.items()}.values()}

    def __len__(self) -> int:
        return len(self._fixed) + (LATEST in self._package.versions)

    def for_platform(
        self, fits_platform: Callable[[Release], bool], can_work: Callable[[Release], bool]
    ) -> list[Release]:
        """Oldest first. If no version will do, `latest` is the newest that fits, which is skipped with its reason.

        `can_work` may need the network, so it is asked of only a few.
        """
        releases = dict(self._fixed)
        if origin := self._package.versions.get(LATEST):
            newest_first = [
                Release(one, origin, self._listed[one]) for one in sorted(self._listed, key=as_version)[::-1]
            ]
            fitting = list(islice(filter(fits_platform, newest_first), _MOST_RELEASES_TRIED))
            latest = next(filter(can_work, fitting), next(iter(fitting), newest_first[0]))
            if not any(fits(latest.version, version) for version in releases):
                releases[latest.version] = latest
        return sorted(releases.values(), key=lambda release: as_version(release.version))

    def reason_against(self, release: Release, cell: Cell) -> str | None:
        if python_allowed(release.requires_python, cell.python):
            return None
        return f"{cell.package} {cell.version} requires Python {release.requires_python}"

    def reason_in_source(self, release: Release, cell: Cell, recipe: Recipe) -> str | None:
        """For a version that the index gave. A pinned one fails when its build starts, which makes a record."""
        if release.version not in self._listed or self._package.rules.source:
            return None

        facts = self.facts_of(release)
        return reason_not_to_build(facts, cell, recipe, self._context.mirrors) if facts else None

    def facts_of(self, release: Release) -> "SourceFacts | None":
        """None for a vendor, and once the index has been out of reach."""

        if release.version not in self._facts and not (self.problem or self._package.vendor):
            source, project = self._source_of(release), self._package.rules.distribution
            try:
                self._facts[release.version] = facts_of(source, project, release.version, self._context)
            except (MachineError, ProgramError) as error:
                self.problem = str(error)
        return self._facts.get(release.version)

    def source_of(self, release: Release, cells: Sequence[Cell]) -> BuildSource | WheelsSource:
        return self._source_of(release)

    def _source_of(self, release: Release) -> BuildSource:
        keys = self._package.rules.source
        source = keys.for_version(release.version, self._context.matrix_folder) if keys else SdistSource()
        if source not in self._sources:
            self._sources[source] = pinned_source(source, release.origin, self._context)
        return self._sources[source]

    def _list(self) -> dict[str, str | None]:
        """Each version that `latest` or a range may pick, with its Requires-Python."""
        from wheelyard.sources.indexes import files_of, pypi_url  # slow to import

        project, mirrors = self._package.rules.distribution, self._context.mirrors
        files = [
            one
            for one in files_of(project, pypi_url(mirrors), mirrors)
            if not (one.yanked or one.version.is_prerelease)
        ]
        sdists = [one for one in files if not one.is_wheel]
        if files and not sdists:
            origin = next(iter(self._package.versions.values()))
            raise InputError(
                f"{origin}: {project} has releases on the index, but only wheels and no sdist; {BUILD_FROM_GIT}"
            )
        newest, newest_sdist = (
            max((Version(one.version.public) for one in some), default=None) for some in (files, sdists)
        )
        if newest != newest_sdist and LATEST in self._package.versions:
            self.notes.append(
                f"the newest sdist of {project} is {newest_sdist}, so `latest` goes no further. Later releases, up to "
                f"{newest}, have only wheels; for one of those, {BUILD_FROM_GIT}"
            )
        return {str(one.version): one.requires_python for one in sdists}


def read_facts(source: BuildSource, project: str, version: str, context: Context) -> "SourceFacts | None":
    """A source that cannot be fetched stops no plan."""

    try:
        return facts_of(source, project, version, context)
    except (MachineError, ProgramError):
        return None
