"""The axes of the matrix: the spellings that people use, and the one form that we keep.

Each parser raises ValueError with a message fit for the user.
"""

import re
from functools import cache

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

_ARCHS = {"x86_64": "x86_64", "amd64": "x86_64", "x64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def parse_package(text: str) -> str:
    try:
        return str(canonicalize_name(text.strip(), validate=True))
    except InvalidName:
        raise ValueError(f"{text!r} is not a package name; write it like flash-attn") from None


def parse_version(text: str) -> str:
    try:
        version = Version(text)
    except InvalidVersion:
        raise ValueError(f"{text!r} is not a version; write it like 2.8.3") from None
    if version.local:
        raise ValueError(f"{text!r} has a local label, which wheelyard sets itself; write {version.public}")
    return str(version)


def parse_cuda(text: str) -> str:
    """`cu128`, `12.8` and `12.8.1` are all `12.8`."""
    match = re.fullmatch(r"(?:cuda|cu)?[ -]?(\d\d)(?:\.(\d{1,2})(?:\.\d+)?|(\d))", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a CUDA version; write it like 12.8 or cu128")
    return f"{match[1]}.{match[2] or match[3]}"


def parse_torch(text: str) -> str:
    """One wheel serves a whole minor release, so `2.7.1` is `2.7`."""
    match = re.fullmatch(r"(?:torch|v)?(\d{1,2}\.\d{1,3})(?:\.(?:\d+|\*|x))?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a torch version; write it like 2.11")
    return match[1]


def parse_python(text: str) -> str:
    """`cp312`, `py312` and `3.12` are all `3.12`. A final `t` is the free-threaded build."""
    match = re.fullmatch(r"(?:cp|python|py)?3\.?(\d{1,2})(?:\.\d+)?(t?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a Python version; write it like 3.12 or cp312")
    return f"3.{match[1]}{match[2]}"


def parse_arch(text: str) -> str:
    arch = _ARCHS.get(text.strip().lower().replace("-", "_"))
    if arch is None:
        raise ValueError(f"{text!r} is not a CPU arch; write x86_64 or aarch64")
    return arch


AXIS_PARSERS = {
    "package": parse_package,
    "version": parse_version,
    "cuda": parse_cuda,
    "torch": parse_torch,
    "python": parse_python,
    "arch": parse_arch,
}


@cache
def as_version(value: str) -> Version:
    """An axis value as something to order and compare: as text, 2.9 would follow 2.10."""
    return Version(value.removesuffix("t"))


def python_order(python: str) -> tuple[Version, str]:
    return as_version(python), python


def python_tag(python: str) -> str:
    """The ABI tag of wheels for this Python: `cp312`, `cp314t`."""
    return "cp" + python.replace(".", "")
