"""How a cell's wheel is named, and which Pythons a name serves."""

import re
from dataclasses import dataclass
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from wheelyard.model.axes import as_version, python_tag
from wheelyard.model.cells import Cell, Channel


@dataclass(frozen=True)
class WheelIdentity:
    """The part of a wheel's file name that comes before its tags."""

    distribution: str
    version: str
    build_tag: str | None

    @classmethod
    def of(cls, distribution: str, version: str, channel: Channel, build_number: int, label: bool) -> "WheelIdentity":
        if not label:
            return cls(distribution, version, f"{build_number}_{channel.label}")
        # The number is a segment of its own, so that 10 sorts above 2.
        rebuild = f".build.{build_number}" if build_number > 1 else ""
        return cls(distribution, f"{version}+{channel.label}{rebuild}", None)

    @property
    def stem(self) -> str:
        """What `.dist-info` and `.data` are appended to."""
        return f"{self.distribution.replace('-', '_')}-{self.version}"

    def filename(self, tags: str) -> str:
        return "-".join(filter(None, [self.stem, self.build_tag, tags])) + ".whl"


def channel_in(filename: str) -> Channel | None:
    """The channel that our label or build tag names."""
    match = re.search(r"[+_]cu(\d\d)(\d)torch(\d+\.\d+)(\.build\.\d+)?-", filename)
    return Channel(f"{match[1]}.{match[2]}", match[3]) if match else None


def project_of(filename: str) -> str:
    return str(canonicalize_name(filename.partition("-")[0]))


def wheel_serves(filename: str, cell: Cell) -> bool:
    return tags_serve(tags_of(filename), cell.python, cell.arch)


def tags_of(filename: str) -> str:
    return "-".join(filename.removesuffix(".whl").split("-")[-3:])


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
        oldest = interpreter.removeprefix("cp3")
        return not python.endswith("t") and oldest.isdigit() and int(oldest) <= as_version(python).minor
    if abi == "none":
        return interpreter in {"py3", python_tag(python).removesuffix("t")}
    return abi == python_tag(python)


@lru_cache(maxsize=4096)
def python_allowed(requires_python: str | None, python: str) -> bool:
    """Whether the newest releases of this Python minor fit. Like pip, ignores a requirement that it cannot read."""
    try:
        return SpecifierSet(requires_python or "").contains(f"{python.removesuffix('t')}.99")
    except InvalidSpecifier:
        return True
