"""Writes the file names of our wheels, and parses the file name of any wheel."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.model.axes import as_version, python_tag
from wheelyard.model.cells import Cell
from wheelyard.model.channels import LABEL, Channel

WHEEL_NAME = re.compile(r"[A-Za-z0-9][\w.]*(?:-[\w.+!]+){4,5}\.whl", re.ASCII)
_OUR_LABEL = re.compile(rf"(?:\d+_)?(?P<channel>{LABEL})(?:\.build\.\d+)?(?P<stable>\.stable)?")


@dataclass(frozen=True)
class BuildLabel:
    """The facts that wheelyard records in a wheel's version label or build tag."""

    channel: Channel  # without the name of its environment
    is_stable_abi: bool

    @classmethod
    def of(cls, version: str, build_tag: str | None) -> BuildLabel | None:
        for text in (version.partition("+")[2], build_tag or ""):
            match = _OUR_LABEL.fullmatch(text)
            if not match:
                continue
            if channel := Channel.from_label(match["channel"]):
                return cls(channel, bool(match["stable"]))
        return None


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name."""

    project: str  # normalised
    version: str  # with its label
    build_tag: str | None
    tags: str  # such as cp312-cp312-manylinux_2_28_x86_64

    @staticmethod
    @lru_cache(maxsize=65536)
    def parse(filename: str) -> WheelName:
        """Splits a wheel's file name into its parts. Raises ValueError if it is not one."""
        fields = filename[: -len(".whl")].split("-")
        if not filename.endswith(".whl") or len(fields) not in {5, 6}:
            raise ValueError(f"{filename!r} is not a wheel's file name")
        build_tag = fields[2] if len(fields) == 6 else None
        return WheelName(canonicalize_name(fields[0]), fields[1], build_tag, "-".join(fields[-3:]))

    @classmethod
    def find(cls, filename: str) -> WheelName | None:
        """Parses a file name if it is a wheel's, and returns None otherwise."""
        return cls.parse(filename) if WHEEL_NAME.fullmatch(filename) else None

    @property
    def public_version(self) -> str:
        return self.version.partition("+")[0]

    @property
    def label(self) -> str:
        return self.version.partition("+")[2]

    @property
    def built_for(self) -> Channel | None:
        """Returns the channel in our label or build tag, or None for another builder's wheel."""
        build_label = BuildLabel.of(self.version, self.build_tag)
        return build_label.channel if build_label else None

    @property
    def is_stable_abi(self) -> bool:
        """Returns whether our label or build tag says that the wheel uses only torch's stable ABI."""
        build_label = BuildLabel.of(self.version, self.build_tag)
        return build_label is not None and build_label.is_stable_abi

    @property
    def rank(self) -> tuple[Version, int]:
        """Returns the sort key of installers: of two compatible wheels, they take the one with the higher rank."""
        number = re.match(r"\d+", self.build_tag or "")
        return Version(self.version), int(number[0]) if number else -1

    def serves(self, cell: Cell) -> bool:
        """Returns whether pip would accept the wheel on the cell's Python and CPU arch."""
        return tags_serve(self.tags, cell.python, cell.arch)


@dataclass(frozen=True)
class WheelIdentity:
    """The name of one of our wheels, apart from its tags, and the torch that it must require."""

    distribution: str
    version: str
    build_tag: str | None
    pins: tuple[str, ...]
    is_stable_abi: bool = False

    @classmethod
    def of(
        cls, distribution: str, version: str, channel: Channel, build_number: int, label: bool, stable_abi: bool = False
    ) -> WheelIdentity:
        pins = (f"torch>={channel.torch}",) if stable_abi else channel.runtime.pins
        stable = ".stable" if stable_abi else ""
        if not label:
            return cls(distribution, version, f"{build_number}_{channel.label}{stable}", pins, stable_abi)
        # The number is a segment of its own, so that 10 sorts above 2, and comes first, so that it outweighs the rest.
        number = f".build.{build_number}" if build_number > 1 or stable_abi else ""
        return cls(distribution, f"{version}+{channel.label}{number}{stable}", None, pins, stable_abi)

    @property
    def leaves_cuda_open(self) -> bool:
        """Returns whether the wheel must require NVIDIA's libraries itself, because no pinned torch brings them."""
        return self.is_stable_abi or not any(pin.startswith("torch") for pin in self.pins)

    @property
    def stem(self) -> str:
        """Returns the start of the names of the wheel's `.dist-info` and `.data` folders."""
        return f"{self.distribution.replace('-', '_')}-{self.version}"

    def filename(self, tags: str) -> str:
        if self.build_tag:
            return f"{self.stem}-{self.build_tag}-{tags}.whl"
        return f"{self.stem}-{tags}.whl"

    def names(self, filename: str) -> bool:
        """Returns whether a file name has this identity, whatever its tags are."""
        return filename == self.filename(WheelName.parse(filename).tags)


@lru_cache(maxsize=4096)
def tags_serve(tags: str, python: str, arch: str) -> bool:
    """Returns whether pip would accept a wheel with these tags on this Python and CPU arch."""
    return any(
        _platform_serves(tag.platform, arch) and _abi_serves(tag.interpreter, tag.abi, python)
        for tag in parse_tag(tags)
    )


def _platform_serves(platform: str, arch: str) -> bool:
    is_glibc_linux = "linux" in platform and "musl" not in platform
    return platform == "any" or (is_glibc_linux and platform.endswith(f"_{arch}"))


def _abi_serves(interpreter: str, abi: str, python: str) -> bool:
    if abi == "abi3":  # serves its own Python and every later one, except free-threaded builds
        oldest = interpreter.partition("cp3")[2]
        return not python.endswith("t") and oldest.isdigit() and int(oldest) <= as_version(python).minor
    if abi == "none":
        older = (f"py3{minor}" for minor in range(as_version(python).minor + 1))
        return interpreter in {"py3", python_tag(python).rstrip("t"), *older}
    return abi == python_tag(python)
