"""Wheels' file names: how we write ours, and what any wheel's name says."""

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
    """What our own label or build tag says of a wheel."""

    channel: Channel  # without the name of its environment
    is_stable_abi: bool

    @classmethod
    def of(cls, version: str, build_tag: str | None) -> BuildLabel | None:
        for text in (version.partition("+")[2], build_tag or ""):
            match = _OUR_LABEL.fullmatch(text)
            if match and (channel := Channel.from_label(match["channel"])):
                return cls(channel, bool(match["stable"]))
        return None


@dataclass(frozen=True)
class WheelName:
    """A wheel's file name, taken apart."""

    project: str  # normalised
    version: str  # with its label
    build_tag: str | None
    tags: str  # such as cp312-cp312-manylinux_2_28_x86_64

    @staticmethod
    @lru_cache(maxsize=65536)
    def parse(filename: str) -> WheelName:
        """Raises ValueError."""
        fields = filename[: -len(".whl")].split("-")
        if not filename.endswith(".whl") or len(fields) not in {5, 6}:
            raise ValueError(f"{filename!r} is not a wheel's file name")
        build_tag = fields[2] if len(fields) == 6 else None
        return WheelName(canonicalize_name(fields[0]), fields[1], build_tag, "-".join(fields[-3:]))

    @classmethod
    def find(cls, filename: str) -> WheelName | None:
        """As `parse`, for a name that may be any file's."""
        return cls.parse(filename) if WHEEL_NAME.fullmatch(filename) else None

    @property
    def public_version(self) -> str:
        return self.version.partition("+")[0]

    @property
    def label(self) -> str:
        return self.version.partition("+")[2]

    @property
    def built_for(self) -> Channel | None:
        """The channel in our label or build tag. None for someone else's wheel."""
        ours = BuildLabel.of(self.version, self.build_tag)
        return ours.channel if ours else None

    @property
    def is_stable_abi(self) -> bool:
        """Whether our label or build tag says that it uses only torch's stable ABI."""
        ours = BuildLabel.of(self.version, self.build_tag)
        return bool(ours and ours.is_stable_abi)

    @property
    def rank(self) -> tuple[Version, int]:
        """Of two wheels that fit, installers take the one with the higher rank."""
        number = re.match(r"\d+", self.build_tag or "")
        return Version(self.version), int(number[0]) if number else -1

    def serves(self, cell: Cell) -> bool:
        """Whether pip would take it on the cell's Python and CPU."""
        return tags_serve(self.tags, cell.python, cell.arch)


@dataclass(frozen=True)
class WheelIdentity:
    """What we call one of our wheels, apart from its tags, and the torch that it must require."""

    distribution: str
    version: str
    build_tag: str | None
    pins: tuple[str, ...]
    is_stable_abi: bool = False

    @classmethod
    def of(
        cls, distribution: str, version: str, channel: Channel, build_number: int, label: bool, stable_abi: bool = False
    ) -> WheelIdentity:
        pins, stable = channel.runtime.pins, ""
        if stable_abi:
            pins, stable = (f"torch>={channel.torch}",), ".stable"
        if not label:
            return cls(distribution, version, f"{build_number}_{channel.label}{stable}", pins, stable_abi)
        # The number is a segment of its own, so that 10 sorts above 2, and comes first, so that it outweighs the rest.
        number = f".build.{build_number}" if build_number > 1 or stable else ""
        return cls(distribution, f"{version}+{channel.label}{number}{stable}", None, pins, stable_abi)

    @property
    def leaves_cuda_open(self) -> bool:
        """Whether no one torch is sure to bring NVIDIA's libraries, so that the wheel must require them itself."""
        return self.is_stable_abi or not self.pins

    @property
    def stem(self) -> str:
        """What `.dist-info` and `.data` are appended to."""
        return f"{self.distribution.replace('-', '_')}-{self.version}"

    def filename(self, tags: str) -> str:
        return "-".join(filter(None, [self.stem, self.build_tag, tags])) + ".whl"

    def names(self, filename: str) -> bool:
        """Whether the file has this identity, whatever its tags are."""
        return filename == self.filename(WheelName.parse(filename).tags)


@lru_cache(maxsize=4096)
def tags_serve(tags: str, python: str, arch: str) -> bool:
    """Whether pip under this Python would take a wheel with these tags. An abi3 wheel serves many."""
    return any(
        (tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(f"_{arch}")))
        and "musl" not in tag.platform
        and _abi_serves(tag.interpreter, tag.abi, python)
        for tag in parse_tag(tags)
    )


def _abi_serves(interpreter: str, abi: str, python: str) -> bool:
    if abi == "abi3":
        oldest = interpreter.partition("cp3")[2]
        return not python.endswith("t") and oldest.isdigit() and int(oldest) <= as_version(python).minor
    if abi == "none":
        older = (f"py3{minor}" for minor in range(as_version(python).minor + 1))
        return interpreter in {"py3", python_tag(python).rstrip("t"), *older}
    return abi == python_tag(python)
