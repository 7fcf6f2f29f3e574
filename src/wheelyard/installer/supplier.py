"""What the pipeline asks of a source of wheels, such as a store or a local build."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from wheelyard.installer.commands import pinned
from wheelyard.installer.inspection import Environment
from wheelyard.installer.machine import Machine
from wheelyard.model.cells import Cell
from wheelyard.model.gpus import GpuCode
from wheelyard.model.usage import Usage
from wheelyard.model.wheel_names import WheelName


@dataclass(frozen=True)
class Request:
    """A package that must come from a supplier, and is not left to pip or uv."""

    origin: str  # what asked for it
    project: str  # the distribution that holds its compiled code
    requirement: Requirement  # under the name that was asked for
    hashes: Sequence[str] = ()  # its wheel, or the sdist that the wheel is built from, must have one of these
    source_identity: str | None = None  # of a repository or folder: only a wheel that was built from it will do
    config_settings: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)  # for its build


@dataclass(frozen=True)
class Provenance:
    """Where a prebuilt wheel came from, as it was before it got our label."""

    source: str
    owner: str
    url: str
    sha256: str


@dataclass(frozen=True)
class Candidate:
    """A wheel that a supplier has, or can make."""

    cell: Cell
    filename: str
    sha256: str  # empty until it is made
    url: str
    page: str  # a folder or page of links on which installers find it
    index: Sequence[str]  # the options by which a printed command finds it
    usage: Usage
    gpu_code: GpuCode
    read_requirements: Callable[[], Sequence[str] | None]  # gives None if only the wheel itself lists them
    build_requires: Sequence[str] = ()  # of a wheel still to be built; those that need compiling are installed too
    build_number: int = 1
    yanked: str | None = None
    source_identity: str = ""
    source_sha256: str = ""  # of the sdist that it was built from
    is_local: bool = False  # built on this machine, where one name can stand for several builds
    extras: frozenset[str] = frozenset()  # that the user asked for
    has_yanked_build: bool = False  # another build with the same version and label is yanked
    provenance: Provenance | None = None  # if someone else built it

    @property
    def wheel_name(self) -> WheelName:
        return WheelName.parse(self.filename)

    @property
    def project(self) -> str:
        return self.wheel_name.project

    @property
    def requirement(self) -> str:
        """Returns the requirement that a user would type, which may name a package that requires this one."""
        wanted = Requirement(self.usage.install)
        wanted.extras |= self.extras
        return pinned(str(wanted), self.cell.version, self.has_yanked_build)

    @property
    def pin(self) -> str:
        return pinned(self.project, self.wheel_name.version, self.has_yanked_build)

    @property
    def description(self) -> str:
        return f"{self.filename}, from {self.provenance.owner}" if self.provenance else self.filename

    def is_installed_in(self, environment: Environment) -> bool:
        installed = environment.distributions.get(self.project)
        name = self.wheel_name
        return bool(installed and (installed.version, installed.build_tag) == (name.version, name.build_tag))


class Supplier(ABC):
    @abstractmethod
    def offer(self, requests: Sequence[Request], machine: Machine, supplied: Set[str]) -> Mapping[str, Candidate | str]:
        """Returns, by project, the wheel that it would supply, or why it has none if that is worth saying.

        `supplied` names all the projects that come from our suppliers, and so from no index.
        """

    def costs(self, chosen: Sequence[Candidate]) -> list[str]:
        """Describes what getting its share of these wheels will take, if that is more than a download."""
        return []

    def obtain(self, chosen: Sequence[Candidate]) -> list[Candidate]:
        """Makes its share of these wheels, without touching the environment, and returns them all."""
        return list(chosen)

    def installing(self) -> AbstractContextManager[object]:
        """Returns the context in which the environment is changed. It must undo what it did if that fails."""
        return nullcontext()
