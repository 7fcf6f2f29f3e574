"""Resolves what can move: `latest`, ranges, git refs and folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.config.matrix import Package
from wheelyard.model.axes import LATEST, as_version, fits, is_exact
from wheelyard.model.cells import Cell, python_allowed
from wheelyard.model.errors import InputError
from wheelyard.model.locations import BuildSource, FolderSource, GitSource, SdistSource, WheelsSource, located
from wheelyard.system.processes import Context
from wheelyard.upstream.folders import folder_digest
from wheelyard.upstream.git import resolve_ref


@dataclass(frozen=True)
class Release:
    version: str
    origin: str
    requires_python: str | None = None


class Releases:
    """A package's versions and sources. The network is asked only for what is not pinned."""

    def __init__(self, package: Package, context: Context) -> None:
        self._package, self._context = package, context
        self._sources: dict[BuildSource, BuildSource] = {}
        self._listed = {} if all(map(is_exact, package.versions)) else self._list()
        if within := package.latest_within:
            self._listed = {one: self._listed[one] for one in self._listed if fits(one, within)}
        self._fixed: dict[str, Release] = {}
        for choice, origin in package.versions.items():
            if is_exact(choice):
                self._fixed[choice] = Release(choice, origin)
            elif found := [version for version in self._listed if choice == LATEST or fits(version, choice)]:
                self._fixed |= {one: Release(one, origin, self._listed[one]) for one in found if choice != LATEST}
            else:
                raise InputError(
                    f"{origin}: the index has no release of {package.rules.distribution} that is {within or choice}"
                )
        # 1.0 and 1.0.0 are one version.
        self._fixed = {one.version: one for one in {as_version(v): r for v, r in self._fixed.items()}.values()}

    def __len__(self) -> int:
        return len(self._fixed) + (LATEST in self._package.versions)

    def for_platform(self, fits_platform: Callable[[Release], bool]) -> list[Release]:
        """Oldest first. If no version fits, `latest` is the newest of all, which will be skipped with its reason."""
        releases = dict(self._fixed)
        if origin := self._package.versions.get(LATEST):
            newest_first = [
                Release(one, origin, self._listed[one]) for one in sorted(self._listed, key=as_version)[::-1]
            ]
            latest = next(filter(fits_platform, newest_first), newest_first[0])
            if not any(fits(latest.version, version) for version in releases):
                releases[latest.version] = latest
        return sorted(releases.values(), key=lambda release: as_version(release.version))

    def reason_against(self, release: Release, cell: Cell) -> str | None:
        if python_allowed(release.requires_python, cell.python):
            return None
        return f"{cell.package} {cell.version} requires Python {release.requires_python}"

    def source_of(self, release: Release, cells: Sequence[Cell]) -> BuildSource | WheelsSource:
        keys = self._package.rules.source
        source = keys.for_version(release.version, self._context.matrix_folder) if keys else SdistSource()
        if source not in self._sources:
            self._sources[source] = self._pinned(source, release.origin)
        return self._sources[source]

    def _list(self) -> dict[str, str | None]:
        """Each version that `latest` or a range may pick, with its Requires-Python."""
        from wheelyard.upstream.indexes import sdists_of  # slow to import

        files = sdists_of(self._package.rules.distribution, self._context.mirrors)
        return {str(one.version): one.requires_python for one in files if not (one.yanked or one.version.is_prerelease)}

    def _pinned(self, source: BuildSource, origin: str) -> BuildSource:
        match source, located(source, self._context.matrix_folder):
            case FolderSource() as folder, FolderSource(path=path):
                return replace(folder, digest=folder_digest(Path(path)))
            case GitSource() as repository, GitSource(url=url):
                try:
                    return replace(repository, commit=resolve_ref(url, repository.ref, self._context))
                except LookupError as error:
                    raise InputError(f"{origin}: {error}") from None
        return source
