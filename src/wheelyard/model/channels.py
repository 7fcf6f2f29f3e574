"""Channels. A channel is a CUDA version and a runtime, and has one package index.

A runtime is what a wheel runs on besides CUDA: a release of torch, a custom build of torch, or no torch. Only this
module writes and parses a runtime's label, paths and pins.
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

_CUDA_TAG = r"cu\d{3,4}"
_TORCH_MINOR = r"\d+\.\d+"
_RELEASE_PATH = rf"({_CUDA_TAG})(?:/torch({_TORCH_MINOR}))?"
_ENVIRONMENT_PATH = r"env/([a-z][a-z0-9._-]*)"
# The groups are the CUDA tag, the torch minor and the id of a custom torch.
LABEL = rf"({_CUDA_TAG})(?:torch({_TORCH_MINOR})(?:\.id([0-9a-f]+))?)?"
CHANNEL_PATH = re.compile(rf"(?<![^/\s\"'>])(?:{_RELEASE_PATH}|{_ENVIRONMENT_PATH})(?![^/])")
# PyTorch promises its stable ABI for two years, and makes six minor releases a year.
_STABLE_ABI_RELEASES = 12


def cuda_tag(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


def cuda_serves(built: str, running: str) -> bool:
    """Returns whether code compiled by the `built` CUDA toolkit runs with the libraries of the `running` CUDA."""
    return as_version(built).major == as_version(running).major and as_version(built) <= as_version(running)


def names_an_environment(text: str) -> bool:
    """Returns whether the text, such as a file name, contains the label of a custom torch."""
    return any(match[3] for match in re.finditer(LABEL, text))


class Comparison(NamedTuple):
    """One property of a machine, compared with what a wheel needs."""

    fits: bool
    found: object
    needed: str


class Host(Protocol):
    """What a runtime needs to know about a machine. A `torch` or `cuda` of None is undecided, and fits any."""

    @property
    def torch(self) -> str | None: ...

    @property
    def cuda(self) -> str | None: ...

    @property
    def has_odd_torch(self) -> bool:
        """Returns whether the machine's torch is anything other than a CUDA release from PyTorch."""

    @property
    def find_torch_id(self) -> Callable[[], str | None]: ...


class Runtime(ABC):
    @staticmethod
    def from_axes(axes: Mapping[str, str]) -> Runtime:
        """Returns the runtime that has these axes. Empty axes may be absent, as they are in records."""
        if axes["torch"] == NO_TORCH:
            return NoTorch()
        if axes.get("torch_id") or axes.get("environment"):
            return OwnTorch(axes.get("environment", ""), axes["torch"], axes.get("torch_id", ""))
        return TorchRelease(axes["torch"])

    @property
    @abstractmethod
    def axes(self) -> dict[str, str]:
        """Returns the `torch`, `environment` and `torch_id` values that selectors match and records store."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Returns the part of a wheel's label that follows the CUDA tag."""

    @property
    @abstractmethod
    def pins(self) -> tuple[str, ...]:
        """Returns the requirements that are added to every wheel built for this runtime."""

    @property
    @abstractmethod
    def first_imports(self) -> tuple[str, ...]:
        """Returns the modules to import first, to load the libraries that this runtime's wheels link to."""

    @abstractmethod
    def title(self, cuda: str) -> str:
        """Returns the name under which people see the channel of this runtime and CUDA version."""

    @abstractmethod
    def compared_with(self, host: Host, cuda: str) -> dict[str, Comparison]:
        """Compares a machine with what the channel's wheels need, and returns the result for each property."""

    @abstractmethod
    def supplies(self, library: str) -> bool:
        """Returns whether every environment with this runtime has the shared library."""

    @abstractmethod
    def objection_to(self, torch_requirement: SpecifierSet, cuda: str) -> str | None:
        """Returns why a package with this requirement cannot be built for the runtime, or None if it can.

        The reason completes the sentence "it requires torch, ...".
        """

    def path(self, cuda: str) -> str:
        """Returns the path of the channel's index, relative to the top of a store."""
        return f"{cuda_tag(cuda)}/{self.label}" if self.label else cuda_tag(cuda)

    def folder(self, cuda: str) -> str:
        """Returns the folder that holds the channel's records and the page that lists its wheels."""
        return self.path(cuda)

    @property
    def summary(self) -> str:
        """Returns the text for the `torch` column of a table."""
        return self.axes["torch"]

    @property
    def has_torch(self) -> bool:
        """Returns whether this runtime's wheels need a torch, which then brings them NVIDIA's libraries."""
        return False

    @property
    def is_known_by_version(self) -> bool:
        """Returns whether a version pin identifies this runtime. pip and the site's picker can go by nothing else."""
        return True

    def stable_abi_serves(self, other: Runtime) -> bool:
        """Returns whether a wheel built for this runtime with only torch's stable ABI can be tried on `other`."""
        return False


@dataclass(frozen=True)
class NoTorch(Runtime):
    """The runtime of a package that links only CUDA's own libraries."""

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
    """The common base of torch releases and custom builds."""

    minor: str

    @property
    def has_torch(self) -> bool:
        return True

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
        if any(release in torch_requirement for release in releases):
            return None
        return f"which leaves out torch {self.minor}"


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
        comparisons = super().compared_with(host, cuda)
        if host.has_odd_torch:
            comparisons["torch build"] = Comparison(False, host.find_torch_id() or "unknown", "one of PyTorch's own")
        return comparisons

    def stable_abi_serves(self, other: Runtime) -> bool:
        if not isinstance(other, TorchRelease):
            return False
        built, wanted = as_version(self.minor), as_version(other.minor)
        return built.major == wanted.major and 0 <= wanted.minor - built.minor <= _STABLE_ABI_RELEASES


@dataclass(frozen=True)
class OwnTorch(Torch):
    """The custom torch of one environment, such as NGC's, conda's or a source build. No release has the same ABI."""

    name: str  # the environment's name in the matrix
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
        """Returns a path without the label, so that an environment keeps its index when its torch is replaced."""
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
        """Returns the channel with this label, or None. The environment's name is not part of a label."""
        match = re.fullmatch(LABEL, label)
        if not match:
            return None
        cuda, torch, torch_id = match.groups()
        return _channel(parse_cuda(cuda), torch or NO_TORCH, environment, torch_id or "")

    @classmethod
    def from_folder(cls, folder: str) -> Channel | None:
        if match := re.fullmatch(f"{_ENVIRONMENT_PATH}/(.+)", folder):
            channel = cls.from_label(match[2], environment=match[1])
        else:
            channel = cls.from_label(folder.replace("/", ""))
        return channel if channel and channel.folder == folder else None

    @property
    def axes(self) -> dict[str, str]:
        return {"cuda": self.cuda, **self.runtime.axes}

    @property
    def torch(self) -> str:
        """Returns the channel's value on the `torch` axis: a minor version, or `none`."""
        return self.runtime.axes["torch"]

    @property
    def environment(self) -> str:
        """Returns the channel's value on the `environment` axis, which is empty unless it has a custom torch."""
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
        """Returns a unique name. The label is not unique, because two environments can have the same torch."""
        return f"{self.environment}-{self.label}" if self.environment else self.label

    @property
    def title(self) -> str:
        return self.runtime.title(self.cuda)

    @property
    def offered(self) -> tuple[Channel, ...]:
        """Returns the channels whose wheels this channel's index lists: the same CUDA with no torch, and itself."""
        return tuple(dict.fromkeys([Channel(self.cuda, NoTorch()), self]))

    def offers(self, built_for: Channel) -> bool:
        return built_for in self.offered

    def can_run(self, built_for: Channel) -> bool:
        """Returns whether an environment of this channel can run a wheel built for another.

        This allows more than `offers`: a wheel with no torch may be for an older CUDA.
        """
        if isinstance(built_for.runtime, NoTorch):
            return cuda_serves(built_for.cuda, self.cuda)
        return built_for.label == self.label

    def objection_to(self, torch_requirement: SpecifierSet) -> str | None:
        return self.runtime.objection_to(torch_requirement, self.cuda)

    def stable_abi_serves(self, other: Channel) -> bool:
        return self.runtime.stable_abi_serves(other.runtime) and cuda_serves(self.cuda, other.cuda)


@lru_cache(maxsize=None)
def _channel(cuda: str, torch: str, environment: str, torch_id: str) -> Channel:
    """Returns a cached channel, because a store's thousands of records share a few dozen of them."""
    return Channel(cuda, Runtime.from_axes({"torch": torch, "environment": environment, "torch_id": torch_id}))
