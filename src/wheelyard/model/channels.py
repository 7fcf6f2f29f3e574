"""Channels. Each is a CUDA version and a runtime, and has one index.

A runtime is what a wheel runs on, beside CUDA: a release of torch, someone's own torch, or no torch. Its label, paths
and pins are written and read only here.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

from packaging.specifiers import SpecifierSet

from wheelyard.model.axes import NO_TORCH, as_version, parse_cuda
from wheelyard.model.libraries import TORCH_LIBRARY

_CUDA_TAG, _TORCH_MINOR = r"cu\d{3,4}", r"\d+\.\d+"
_RELEASE_PATH = rf"({_CUDA_TAG})(?:/torch({_TORCH_MINOR}))?"
_ENVIRONMENT_PATH = r"env/([a-z][a-z0-9._-]*)"
LABEL = rf"({_CUDA_TAG})(?:torch({_TORCH_MINOR})(?:\.id([0-9a-f]+))?)?"
CHANNEL_PATH = re.compile(rf"(?<![^/\s\"'>])(?:{_RELEASE_PATH}|{_ENVIRONMENT_PATH})(?![^/])")
# PyTorch promises its stable ABI for two years, and makes six minor releases in one.
_STABLE_ABI_RELEASES = 12


def cuda_tag(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


def cuda_serves(built: str, running: str) -> bool:
    """Whether code that one CUDA's toolkit built runs with another CUDA's libraries."""
    return as_version(built).major == as_version(running).major and as_version(built) <= as_version(running)


def names_an_environment(text: str) -> bool:
    """Whether the text, such as a file's name, holds the label of someone's own torch."""
    return any(match[3] for match in re.finditer(LABEL, text))


class Comparison(NamedTuple):
    """One fact about a machine, beside what a wheel needs."""

    fits: bool
    found: object
    needed: str


class Host(Protocol):
    """What a runtime needs to know of a machine. A torch or CUDA of None is still open."""

    @property
    def torch(self) -> str | None: ...

    @property
    def cuda(self) -> str | None: ...

    @property
    def has_odd_torch(self) -> bool:
        """Whether its torch is anything but a release for CUDA."""

    @property
    def find_torch_id(self) -> Callable[[], str | None]: ...


class Runtime(ABC):
    @staticmethod
    def from_axes(axes: Mapping[str, str]) -> Runtime:
        """The inverse of `axes`. A record leaves out the empty ones."""
        if axes["torch"] == NO_TORCH:
            return NoTorch()
        if axes.get("torch_id") or axes.get("environment"):
            return OwnTorch(axes.get("environment", ""), axes["torch"], axes.get("torch_id", ""))
        return TorchRelease(axes["torch"])

    @property
    @abstractmethod
    def axes(self) -> dict[str, str]:
        """Its `torch`, `environment` and `torch_id`, as selectors match them and records store them."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What follows the CUDA tag in a wheel's label."""

    @property
    @abstractmethod
    def pins(self) -> tuple[str, ...]:
        """The requirements that each of its wheels gets."""

    @property
    @abstractmethod
    def first_imports(self) -> tuple[str, ...]:
        """The modules that load the libraries which its wheels link to."""

    @abstractmethod
    def title(self, cuda: str) -> str:
        """Its channel, in words."""

    @abstractmethod
    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        """Whether its channel's wheels run on a machine, fact by fact."""

    @abstractmethod
    def supplies(self, library: str) -> bool:
        """Whether every environment that has it has this shared library."""

    @abstractmethod
    def objection_to(self, torch_requirement: SpecifierSet, cuda: str) -> str | None:
        """Completes "it requires torch, ...", if a package with this requirement cannot be built for it."""

    def path(self, cuda: str) -> str:
        """Where its channel's index is, from the top of a store."""
        return "/".join(filter(None, [cuda_tag(cuda), self.label]))

    def folder(self, cuda: str) -> str:
        """Where its channel's records are, and the page that lists its wheels."""
        return self.path(cuda)

    @property
    def summary(self) -> str:
        """What a table shows of it, under `torch`."""
        return self.axes["torch"]

    @property
    def is_known_by_version(self) -> bool:
        """Whether a pin is enough to tell it from any other. pip, and the site's picker, have nothing else."""
        return True

    def stable_abi_serves(self, other: Runtime) -> bool:
        """Whether a wheel that was built for this runtime, with only torch's stable ABI, can be tried on the other."""
        return False


@dataclass(frozen=True)
class NoTorch(Runtime):
    """For a package that links only CUDA's own libraries."""

    @property
    def axes(self) -> dict[str, str]:
        return {"torch": NO_TORCH, "environment": "", "torch_id": ""}

    @property
    def label(self) -> str:
        return ""

    @property
    def pins(self) -> tuple[str, ...]:
        return ()

    @property
    def first_imports(self) -> tuple[str, ...]:
        return ()

    def title(self, cuda: str) -> str:
        return f"CUDA {cuda}, with any torch or none"

    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        return {"CUDA": Comparison(cuda_serves(cuda, host.cuda or cuda), host.cuda, cuda)}

    def supplies(self, library: str) -> bool:
        return False

    def objection_to(self, torch_requirement: SpecifierSet, cuda: str) -> str | None:
        return "but is to be built with `torch: none`"


class Torch(Runtime):
    """What a release and someone's own build have in common."""

    minor: str

    @property
    def pins(self) -> tuple[str, ...]:
        # Unlike ">=2.9,<2.10", this form keeps a pre-release such as a container's 2.9.0a0.
        return (f"torch=={self.minor}.*",)

    @property
    def first_imports(self) -> tuple[str, ...]:
        return ("torch",)

    def title(self, cuda: str) -> str:
        return f"torch {self.minor}, CUDA {cuda}"

    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        return {
            "torch": Comparison(host.torch in {None, self.minor}, host.torch, self.minor),
            "CUDA": Comparison(host.cuda in {None, cuda}, host.cuda, cuda),
        }

    def supplies(self, library: str) -> bool:
        return bool(TORCH_LIBRARY.match(library))

    def objection_to(self, torch_requirement: SpecifierSet, cuda: str) -> str | None:
        releases = (f"{self.minor}.{patch}+{cuda_tag(cuda)}" for patch in range(10))
        return None if any(map(torch_requirement.contains, releases)) else f"which leaves out torch {self.minor}"


@dataclass(frozen=True)
class TorchRelease(Torch):
    """PyTorch's own builds of one minor version. One wheel serves all its patch releases."""

    minor: str

    @property
    def axes(self) -> dict[str, str]:
        return {"torch": self.minor, "environment": "", "torch_id": ""}

    @property
    def label(self) -> str:
        return f"torch{self.minor}"

    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        facts = super().compared_with(host, cuda)
        if host.has_odd_torch:
            facts["torch build"] = Comparison(False, host.find_torch_id() or "unknown", "one of PyTorch's own")
        return facts

    def stable_abi_serves(self, other: Runtime) -> bool:
        if not isinstance(other, TorchRelease):
            return False
        built, wanted = as_version(self.minor), as_version(other.minor)
        return built.major == wanted.major and 0 <= wanted.minor - built.minor <= _STABLE_ABI_RELEASES


@dataclass(frozen=True)
class OwnTorch(Torch):
    """The torch of one environment, such as NGC's, conda's or a source build. Its ABI is no release's."""

    name: str  # of the environment, in the matrix
    minor: str
    id: str  # a digest of its binaries

    @property
    def axes(self) -> dict[str, str]:
        return {"torch": self.minor, "environment": self.name, "torch_id": self.id}

    @property
    def label(self) -> str:
        return f"torch{self.minor}.id{self.id}"

    def title(self, cuda: str) -> str:
        return f"{self.name} ({super().title(cuda)})"

    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        found = host.find_torch_id()
        build = Comparison(self.id == found, found or "unknown", f"{self.id} ({self.name})")
        return {**super().compared_with(host, cuda), "torch build": build}

    @property
    def summary(self) -> str:
        return f"{self.minor} ({self.name})"

    @property
    def is_known_by_version(self) -> bool:
        return False

    def path(self, cuda: str) -> str:
        """An environment keeps its index when its torch is replaced."""
        return f"env/{self.name}"

    def folder(self, cuda: str) -> str:
        return f"{self.path(cuda)}/{cuda_tag(cuda)}{self.label}"


@dataclass(frozen=True)
class Channel:
    cuda: str
    runtime: Runtime

    @classmethod
    def from_axes(cls, axes: Mapping[str, str]) -> Channel:
        return _channel(axes["cuda"], axes["torch"], axes.get("environment", ""), axes.get("torch_id", ""))

    @classmethod
    def from_label(cls, label: str, environment: str = "") -> Channel | None:
        """A label does not hold the name of an environment."""
        match = re.fullmatch(LABEL, label)
        return _channel(parse_cuda(match[1]), match[2] or NO_TORCH, environment, match[3] or "") if match else None

    @classmethod
    def from_folder(cls, folder: str) -> Channel | None:
        match = re.fullmatch(f"{_ENVIRONMENT_PATH}/(.+)", folder)
        channel = cls.from_label(match[2], match[1]) if match else cls.from_label(folder.replace("/", ""))
        return channel if channel and channel.folder == folder else None

    @property
    def axes(self) -> dict[str, str]:
        return {"cuda": self.cuda, **self.runtime.axes}

    @property
    def torch(self) -> str:
        """Its value on the `torch` axis: a minor version, or `none`."""
        return self.runtime.axes["torch"]

    @property
    def environment(self) -> str:
        """Its value on the `environment` axis, which is empty for all but someone's own torch."""
        return self.runtime.axes["environment"]

    @property
    def cuda_tag(self) -> str:
        return cuda_tag(self.cuda)

    @property
    def path(self) -> str:
        return self.runtime.path(self.cuda)

    @property
    def folder(self) -> str:
        return self.runtime.folder(self.cuda)

    @property
    def label(self) -> str:
        return self.cuda_tag + self.runtime.label

    @property
    def name(self) -> str:
        """Unique, unlike its label: two environments can have the same torch."""
        return f"{self.environment}-{self.label}" if self.environment else self.label

    @property
    def title(self) -> str:
        return self.runtime.title(self.cuda)

    @property
    def offered(self) -> tuple[Channel, ...]:
        """The channels whose wheels this one's index lists: that of its CUDA with no torch, and itself."""
        return tuple(dict.fromkeys([Channel(self.cuda, NoTorch()), self]))

    def offers(self, built_for: Channel) -> bool:
        return built_for in self.offered

    def can_run(self, built_for: Channel) -> bool:
        """Whether an environment of this channel runs such a wheel. Beyond those on offer, an older CUDA's may do."""
        if isinstance(built_for.runtime, NoTorch):
            return cuda_serves(built_for.cuda, self.cuda)
        return built_for.label == self.label

    def objection_to(self, torch_requirement: SpecifierSet) -> str | None:
        return self.runtime.objection_to(torch_requirement, self.cuda)

    def stable_abi_serves(self, other: Channel) -> bool:
        return self.runtime.stable_abi_serves(other.runtime) and cuda_serves(self.cuda, other.cuda)


@lru_cache(maxsize=None)
def _channel(cuda: str, torch: str, environment: str, torch_id: str) -> Channel:
    """A store's thousands of records share a few dozen channels."""
    return Channel(cuda, Runtime.from_axes({"torch": torch, "environment": environment, "torch_id": torch_id}))
