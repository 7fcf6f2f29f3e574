"""The table of torch builds and CUDA toolkits from platforms.toml, as typed values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from wheelyard.model.axes import ARCHS, NO_TORCH, as_version, python_order
from wheelyard.model.channels import Channel, OwnTorch, TorchRelease, cuda_tag
from wheelyard.model.gpus import GpuCode, GpuTarget, parse_gpu
from wheelyard.model.platforms_file import read_table

_FIRST_MAJOR_WITH_SUFFIX = {"a": 9, "f": 10}


@dataclass(frozen=True)
class TorchBuild:
    """One CUDA build of one torch minor, for one CPU arch."""

    torch: str
    cuda: str
    arch: str
    pythons: tuple[str, ...]
    on_pypi: bool
    cxx_standard: int
    cxx11_abi: bool
    releases: tuple[str, ...] = ()  # oldest first

    @property
    def channel(self) -> Channel:
        return Channel.from_axes({"cuda": self.cuda, "torch": self.torch})


@dataclass(frozen=True)
class Toolkit:
    version: str
    gcc: int
    gpus: tuple[str, ...]
    suffixes: str
    unavailable: str | None
    driver: str  # the oldest driver that runs its code

    def runs_with(self, driver: str) -> bool:
        return as_version(driver) >= as_version(self.driver)

    def runs_on(self, capability: str) -> bool:
        return GpuCode(self.gpus).runs_on(capability)

    def builds(self, target: GpuTarget) -> bool:
        if target.capability not in self.gpus:
            return False
        if not target.suffix:
            return True
        return target.suffix in self.suffixes and target.major >= _FIRST_MAJOR_WITH_SUFFIX[target.suffix]


@dataclass(frozen=True)
class Table:
    builds: Mapping[tuple[str, str, str], TorchBuild]  # by torch, CUDA and arch
    toolkits: Mapping[str, Toolkit]
    default_gpus: tuple[str, ...]
    torch_index: str
    gpu_names: Mapping[str, list[str]]  # by compute capability

    @cached_property
    def torches(self) -> list[str]:
        return sorted({build.torch for build in self.builds.values()}, key=as_version)

    @cached_property
    def cudas(self) -> list[str]:
        return sorted({build.cuda for build in self.builds.values()}, key=as_version)

    @cached_property
    def pythons(self) -> list[str]:
        return sorted({python for build in self.builds.values() for python in build.pythons}, key=python_order)

    def capability_of(self, gpu: str) -> str:
        """Returns the compute capability for `9.0`, `sm_90`, `H100`, `RTX 4090` or a name from nvidia-smi.

        Raises ValueError for an unknown GPU.
        """
        words = re.sub(r"[\s-]+", " ", gpu.lower())
        words = re.sub(r"\b(rtx|gtx) ?(\d0)[5-9]0[a-z]*\b", r"\1 \2 series", words)  # the table has "RTX 40 series"
        for capability, names in self.gpu_names.items():
            if any(f" {name.lower()} " in f" {words} " for name in names):
                return capability
        try:
            return parse_gpu(gpu).capability
        except ValueError:
            raise ValueError(f"{gpu!r} is not a GPU that we know; give its compute capability, such as 8.9") from None

    def capabilities_of(self, gpus: str) -> str:
        """Converts a comma-separated list of GPUs to a comma-separated list of their compute capabilities."""
        return ",".join(dict.fromkeys(map(self.capability_of, gpus.strip(", ").split(","))))

    def cudas_of(self, torch: str, arch: str) -> list[str]:
        return [cuda for cuda in self.cudas if (torch, cuda, arch) in self.builds]

    def torch_index_of(self, cuda: str) -> str:
        return f"{self.torch_index}/{cuda_tag(cuda)}"

    def build(self, torch: str, cuda: str, arch: str) -> TorchBuild:
        """Returns a torch build. An unknown one is assumed to be like the nearest older one, but not on PyPI."""
        if known := self.builds.get((torch, cuda, arch)):
            return known
        if torch == NO_TORCH:  # then nothing limits the Python, or asks for a later C++
            return TorchBuild(torch, cuda, arch, tuple(self.pythons), on_pypi=True, cxx_standard=0, cxx11_abi=True)
        candidates = [build for build in self.builds.values() if as_version(build.torch) <= as_version(torch)]
        if not candidates:
            candidates = [build for build in self.builds.values() if build.torch == self.torches[0]]
        nearest = max(candidates, key=lambda build: (as_version(build.torch), as_version(build.cuda)))
        releases = nearest.releases if nearest.torch == torch else ()
        return replace(nearest, torch=torch, cuda=cuda, arch=arch, on_pypi=False, releases=releases)

    def build_for(self, channel: Channel, arch: str) -> TorchBuild:
        """Returns a channel's torch build. A custom torch is on no index, and has only its environment's Python."""
        build = self.build(channel.torch, channel.cuda, arch)
        return replace(build, on_pypi=False, pythons=()) if isinstance(channel.runtime, OwnTorch) else build

    def lacks(self, channel: Channel, arch: str) -> bool:
        """Returns whether the channel is for a torch release that is not in the table, and so may be newer."""
        return isinstance(channel.runtime, TorchRelease) and (channel.torch, channel.cuda, arch) not in self.builds

    def toolkit(self, cuda: str) -> Toolkit:
        """Returns the toolkit of a CUDA version. An unknown one is assumed to be like the nearest older one."""
        if known := self.toolkits.get(cuda):
            return known
        older = [version for version in self.toolkits if as_version(version) <= as_version(cuda)]
        nearest = max(older, key=as_version, default=self.cudas[0])
        return replace(self.toolkits[nearest], version=cuda)

    def known_toolkit(self, wanted: Toolkit, gpus: Sequence[str]) -> Toolkit:
        """Returns the nearest usable toolkit that is no newer than `wanted`, or else `wanted` itself.

        This is for a CUDA version that no channel has, such as NGC's 13.1.
        """
        toolkits = self._usable_toolkits_up_to(wanted, gpus)
        return toolkits[-1] if toolkits else wanted

    def oldest_toolkit(self, newest: Toolkit, gpus: Sequence[str]) -> Toolkit:
        """Returns the oldest usable toolkit of the same major version, whose code runs on every later runtime."""
        toolkits = self._usable_toolkits_up_to(newest, gpus)
        return toolkits[0] if toolkits else newest

    def _usable_toolkits_up_to(self, newest: Toolkit, gpus: Sequence[str]) -> list[Toolkit]:
        """Returns the available toolkits of the same major version that build these GPU targets, oldest first."""
        limit = as_version(newest.version)
        usable = (
            toolkit
            for version, toolkit in self.toolkits.items()
            if as_version(version).major == limit.major and as_version(version) <= limit
            if not toolkit.unavailable and all(toolkit.builds(parse_gpu(gpu)) for gpu in gpus)
        )
        return sorted(usable, key=lambda toolkit: as_version(toolkit.version))


@lru_cache(maxsize=None)
def known_platforms() -> Table:
    data = read_table()
    builds = [build for torch, row in data["torch"].items() for build in _builds_of(torch, row)]
    return Table(
        builds={(build.torch, build.cuda, build.arch): build for build in builds},
        toolkits={
            cuda: Toolkit(
                version=cuda,
                gcc=row["gcc"],
                gpus=tuple(row["gpus"].split()),
                suffixes=row["suffixes"],
                unavailable=row.get("unavailable"),
                driver=data["drivers"][cuda.partition(".")[0]],
            )
            for cuda, row in data["cuda"].items()
        },
        gpu_names=data["gpu_names"],
        default_gpus=tuple(data["default_gpus"]),
        torch_index=data["torch_index"],
    )


def _builds_of(torch: str, row: dict[str, Any]) -> list[TorchBuild]:
    return [
        TorchBuild(
            torch=torch,
            cuda=cuda,
            arch=arch,
            pythons=tuple(row.get(f"python_{arch}", row["python"]).split()),
            on_pypi=row["pypi"].get(arch) == cuda,
            cxx_standard=row["cxx"],
            cxx11_abi=arch != "x86_64" or cuda not in row.get("old_abi", "").split(),
            releases=tuple(row["releases"].split()),
        )
        for arch in ARCHS
        for cuda in row[arch].split()
    ]
