"""Cells: the wheels that a matrix asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.model.axes import python_tag
from wheelyard.model.channels import Channel

_STORED_ORDER = ("package", "version", "cuda", "torch", "python", "arch", "environment", "torch_id")


@dataclass(frozen=True)
class Cell:
    """One wheel that the matrix asks for."""

    package: str
    version: str
    channel: Channel
    python: str
    arch: str

    @classmethod
    def from_axes(cls, axes: Mapping[str, str]) -> Cell:
        return cls(axes["package"], axes["version"], Channel.from_axes(axes), axes["python"], axes["arch"])

    @property
    def axes(self) -> dict[str, str]:
        """Returns the cell's value on each axis, for selectors and rules to match."""
        wheel_axes = {"package": self.package, "version": self.version, "python": self.python, "arch": self.arch}
        return {**wheel_axes, **self.channel.axes}

    def to_data(self) -> dict[str, str]:
        """Returns the cell's axes as they are stored in JSON, without the empty ones."""
        axes = self.axes
        return {axis: axes[axis] for axis in (*_STORED_ORDER, *axes) if axes[axis]}

    @property
    def job_id(self) -> str:
        return f"{self.package}-{self.version}-{self.channel.name}-{self.arch}"

    @property
    def id(self) -> str:
        return f"{self.package}-{self.version}-{self.channel.name}-{python_tag(self.python)}-{self.arch}"


@lru_cache(maxsize=4096)
def python_allowed(requires_python: str | None, python: str) -> bool:
    """Returns whether the newest patch releases of a Python satisfy `requires_python`.

    Like pip, it ignores a requirement that it cannot parse.
    """
    try:
        return SpecifierSet(requires_python or "").contains(f"{python.rstrip('t')}.99")
    except InvalidSpecifier:
        return True


def applies(requirement: Requirement, python: str, arch: str, extra: str = "") -> bool:
    """Returns whether the requirement's marker holds on Linux with this Python and CPU arch."""
    minor = python.rstrip("t")
    environment = {
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": arch,
        "python_version": minor,
        "python_full_version": f"{minor}.99",
        "extra": extra,
    }
    return not requirement.marker or requirement.marker.evaluate(environment)
