"""Lists the prebuilt wheels whose names fit a machine, in every version that a request allows."""

from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from wheelyard.config.recipe_book import RecipeBook, namesake_warning
from wheelyard.installer.machine import Machine
from wheelyard.installer.supplier import Request
from wheelyard.jobs.prebuilt import AUTHORS, PrebuiltSource, PrebuiltWheel, third_parties
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel, NoTorch, OwnTorch
from wheelyard.model.errors import MachineError
from wheelyard.model.libraries import MANYLINUX_GLIBC
from wheelyard.model.platforms import known_platforms
from wheelyard.sources.indexes import files_in, indexes_in
from wheelyard.sources.prebuilt import OWN_INDEXES, PrebuiltFinder, WantedWheel, sources_named
from wheelyard.system.processes import Context

_MOST_VERSIONS = 8
_AT_ONCE = 8


@dataclass(frozen=True)
class PrebuiltChoice:
    """Whose binaries the user will run."""

    allowed: Sequence[str]  # as `--prebuilt` names them
    on_request: Sequence[str] = ()  # these are listed too, but a wheel of theirs is taken only if the user agrees
    private: Set[str] = frozenset()  # the projects of the user's --index, which PyPI may have a namesake of

    @classmethod
    def of(cls, named: Sequence[str], context: Context) -> "PrebuiltChoice":
        """Returns the named sources, or else the usual ones, unless the user's installer is to ask no index."""
        if named or not indexes_in(context).urls:
            return cls(named)
        return cls([AUTHORS], list(third_parties()))


class PrebuiltSearch:
    def __init__(self, choice: PrebuiltChoice, book: RecipeBook, glibc: str | None, context: Context) -> None:
        self.finder = PrebuiltFinder(context)
        self._choice = choice
        self._book = book
        self._glibc = glibc or MANYLINUX_GLIBC
        self._context = context

    def newest_sdist(self, request: Request) -> Version | None:
        return max(self._sdist_versions(request), default=None)

    def wheels(self, request: Request, machine: Machine) -> Iterator[tuple[WantedWheel, PrebuiltWheel]]:
        """Yields the wheels to try, the newest version first."""
        newest = self._wanted(request, str(self.newest_sdist(request) or 0), machine)
        if not newest:
            return
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            listed = pool.map(lambda source: self.finder.versions_at(source, newest), self._sources(newest))
            versions = request.requirement.specifier.filter(self._sdist_versions(request).union(*listed))
            cells = [self._wanted(request, str(version), machine) for version in sorted(versions, reverse=True)]
            recent = [wanted for wanted in cells if wanted][:_MOST_VERSIONS]
            found = list(pool.map(lambda wanted: self.finder.wheels_for(wanted, self._sources(wanted)), recent))
        for wanted, wheels in zip(recent, found, strict=True):
            yield from ((wanted, wheel) for wheel in wheels)

    def _sources(self, wanted: WantedWheel) -> list[PrebuiltSource]:
        named = sources_named([*self._choice.allowed, *self._choice.on_request], wanted.recipe)
        if wanted.recipe.distribution in self._choice.private:
            return named
        sources = list(dict.fromkeys([OWN_INDEXES, *named]))
        return sources[1:] if namesake_warning(wanted.recipe.distribution) else sources

    def _sdist_versions(self, request: Request) -> set[Version]:
        if not (namesake_warning(request.project) or request.project in self._choice.private):
            with suppress(MachineError):
                files = files_in(indexes_in(self._context), request.project, self._context.mirrors)
                versions = {file.version for file in files if not (file.is_wheel or file.yanked)}
                return set(request.requirement.specifier.filter(versions))
        return set()

    def _wanted(self, request: Request, version: str, machine: Machine) -> WantedWheel | None:
        rules = self._book.rules_for(request.project)
        if not rules.links_torch:
            channel = Channel(machine.cuda, NoTorch()) if machine.cuda else None
        elif machine.foreign_torch and machine.torch and machine.cuda:
            channel = Channel(machine.cuda, OwnTorch("local", machine.torch, str(machine.find_torch_id())))
        else:
            channel = None if machine.unusable_torch else machine.channel
        if not channel:
            return None
        cell = Cell(rules.package, version, channel, machine.python, machine.arch)
        return WantedWheel(
            cell, rules.recipe_for(cell.axes), known_platforms().build_for(channel, cell.arch), self._glibc
        )
