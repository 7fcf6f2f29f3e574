"""Resolves what can move: `latest`, ranges, git refs and folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from packaging.version import Version

from wheelyard.config.matrix import Package
from wheelyard.config.recipe_book import namesake_warning
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.sources import BUILD_FROM_GIT, BuildSource, SdistSource, WheelsSource
from wheelyard.model.axes import LATEST, as_version, fits, is_exact
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.errors import InputError, MachineError, ProgramError
from wheelyard.sources.facts import SourceFacts, facts_of, reason_not_to_build
from wheelyard.sources.indexes import files_of, pypi_url
from wheelyard.sources.pinning import pinned_source
from wheelyard.system.processes import Context

_MOST_RELEASES_TRIED = 24  # each may cost a download


@dataclass(frozen=True)
class Release:
    version: str
    origin: str
    requires_python: str | None = None


class Releases:
    """Resolves a package's versions and sources. The network is asked only for what is not pinned."""

    def __init__(self, package: Package, context: Context) -> None:
        self._package = package
        self._context = context
        self.notes: list[str] = []
        self.problem: str | None = None  # why its sources could not be read
        warning = None if package.rules.source else namesake_warning(package.rules.distribution)
        if warning:
            self.notes.append(f"{warning}; for that one, set `source: {{git: URL, ref: REF}}`")
        self._facts: dict[str, SourceFacts | None] = {}
        self._sources: dict[BuildSource, BuildSource] = {}
        self._listed = {} if all(map(is_exact, package.versions)) else self._list_versions()
        self._fixed = self._fixed_releases()

    def __len__(self) -> int:
        return len(self._fixed) + (LATEST in self._package.versions)

    def for_platform(
        self, fits_platform: Callable[[Release], bool], can_work: Callable[[Release], bool]
    ) -> list[Release]:
        """Returns the releases to plan on one platform, oldest first.

        `latest` is the newest that fits and can work. If none can, it is the newest that fits, which is then skipped
        with its reason. `can_work` may need the network, so it is asked of only a few.
        """
        releases = list(self._fixed)
        if origin := self._package.versions.get(LATEST):
            oldest_first = sorted(self._listed, key=as_version)
            newest_first = [Release(version, origin, self._listed[version]) for version in reversed(oldest_first)]
            fitting = list(islice(filter(fits_platform, newest_first), _MOST_RELEASES_TRIED))
            fallback = fitting[0] if fitting else newest_first[0]
            latest = next(filter(can_work, fitting), fallback)
            if not any(fits(latest.version, release.version) for release in releases):
                releases.append(latest)
        return sorted(releases, key=lambda release: as_version(release.version))

    def reason_against(self, release: Release, cell: Cell) -> str | None:
        if python_allowed(release.requires_python, cell.python):
            return None
        return f"{cell.package} {cell.version} requires Python {release.requires_python}"

    def reason_in_source(self, release: Release, cell: Cell, recipe: Recipe) -> str | None:
        """Returns why the source rules this cell out, but only for a version that the index gave.

        A pinned version fails when its build starts instead, which leaves a record.
        """
        if release.version not in self._listed or self._package.rules.source:
            return None
        facts = self.facts_of(release)
        return reason_not_to_build(facts, cell, recipe, self._context.mirrors) if facts else None

    def facts_of(self, release: Release) -> SourceFacts | None:
        """Returns the facts of the release's source, or None for a vendor or once a source could not be fetched."""
        if release.version not in self._facts and not (self.problem or self._package.vendor):
            source = self._pinned_source(release)
            project = self._package.rules.distribution
            try:
                self._facts[release.version] = facts_of(source, project, release.version, self._context)
            except (MachineError, ProgramError) as error:
                self.problem = str(error)
        return self._facts.get(release.version)

    def source_of(self, release: Release, cells: Sequence[Cell]) -> BuildSource | WheelsSource:
        return self._pinned_source(release)

    def _pinned_source(self, release: Release) -> BuildSource:
        keys = self._package.rules.source
        source = keys.for_version(release.version, self._context.matrix_folder) if keys else SdistSource()
        if source not in self._sources:
            self._sources[source] = pinned_source(source, release.origin, self._context)
        return self._sources[source]

    def _fixed_releases(self) -> list[Release]:
        """Returns the releases that exact versions and ranges pick, which are the same on every platform."""
        releases: dict[str, Release] = {}
        for choice, origin in self._package.versions.items():
            if is_exact(choice):
                releases[choice] = Release(choice, origin)
                continue
            found = [version for version in self._listed if choice == LATEST or fits(version, choice)]
            if not found:
                project = self._package.rules.distribution
                raise InputError(f"{origin}: the index has no release of {project} that is {choice}")
            if choice != LATEST:
                releases |= {version: Release(version, origin, self._listed[version]) for version in found}
        # 1.0 and 1.0.0 are one version.
        return list({as_version(version): release for version, release in releases.items()}.values())

    def _list_versions(self) -> dict[str, str | None]:
        """Returns each version that `latest` or a range may pick, with its Requires-Python."""
        project = self._package.rules.distribution
        listed = files_of(project, pypi_url(self._context.mirrors), self._context.mirrors)
        files = [file for file in listed if not (file.yanked or file.version.is_prerelease)]
        sdists = [file for file in files if not file.is_wheel]
        if files and not sdists:
            origin = next(iter(self._package.versions.values()))
            raise InputError(
                f"{origin}: {project} has releases on the index, but only wheels and no sdist; {BUILD_FROM_GIT}"
            )
        newest = max((Version(file.version.public) for file in files), default=None)
        newest_sdist = max((Version(sdist.version.public) for sdist in sdists), default=None)
        if newest != newest_sdist and LATEST in self._package.versions:
            self.notes.append(
                f"the newest sdist of {project} is {newest_sdist}, so `latest` goes no further. Later releases, up to "
                f"{newest}, have only wheels; for one of those, {BUILD_FROM_GIT}"
            )
        return {str(sdist.version): sdist.requires_python for sdist in sdists}
