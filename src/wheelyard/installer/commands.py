"""Composes pip's and uv's commands, and the steps that a user must take before an import.

No shell line has a comment, because zsh would run it.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from wheelyard.model.channels import Channel
from wheelyard.model.cpus import describe_cpu_level
from wheelyard.model.platforms import known_platforms
from wheelyard.model.usage import SITE_PACKAGES, Usage

ONLY_BINARY = ("--only-binary", ":all:")  # naming the package would miss the ones that it pulls in
_FIND_SITE_PACKAGES = """$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"""


@dataclass(frozen=True)
class Packages:
    """The requirements and options that a set of packages adds to a command."""

    requirements: Sequence[str]  # as users ask for them
    built: Sequence[str]  # the distributions that the channel holds
    options: Sequence[str]
    torch_packages: Sequence[str]

    @classmethod
    def of(cls, requirements: Sequence[str], built: Sequence[str], usages: Sequence[Usage]) -> Packages:
        pairs = dict.fromkeys(pair for usage in usages for pair in options_of(usage))
        torch_packages = dict.fromkeys(name for usage in usages for name in usage.torch_packages)
        return cls(requirements, built, [word for pair in pairs for word in pair], list(torch_packages))


@dataclass(frozen=True)
class Installer:
    """Composes every install command, for pip or for uv."""

    words: tuple[str, ...]  # up to and with `install`
    is_uv: bool = False

    @classmethod
    def pip_of(cls, interpreter: str) -> Installer:
        return cls((interpreter, "-m", "pip", "install"))

    @classmethod
    def uv_for(cls, interpreter: str, uv: str) -> Installer:
        return cls((uv, "pip", "install", "--python", interpreter), is_uv=True)

    @property
    def _main_index_option(self) -> str:
        # uv lets a UV_DEFAULT_INDEX in the environment outrank --index-url.
        return "--default-index" if self.is_uv else "--index-url"

    def torch_command(self, packages: Packages, channel: Channel, on_pypi: bool) -> list[str]:
        index = [] if on_pypi else [self._main_index_option, torch_index(channel)]
        return [*self.words, *channel.runtime.pins, *packages.torch_packages, *ONLY_BINARY, *index]

    def replacing_command(self, built: Sequence[str], index: Sequence[str]) -> list[str]:
        """Returns the command that replaces another build of the same version.

        Without it, an installer would keep that build and obey its torch pin. The command asks our index alone, so
        that a wheel which is yanked there is not replaced by a stranger's from PyPI.
        """
        options = [self._main_index_option if word == "--extra-index-url" else word for word in index]
        if self._main_index_option not in options:
            options.insert(0, "--no-index")
        return [*self.words, "--force-reinstall", "--no-deps", *built, *ONLY_BINARY, *options]

    def command(self, packages: Packages, index: Sequence[str], only_binary: Sequence[str] = ONLY_BINARY) -> list[str]:
        return [*self.words, *packages.requirements, *only_binary, *index, *packages.options]


def pinned(name: str, version: str, skip_yanked: bool) -> str:
    """Returns a requirement for exactly this version. `skip_yanked` avoids `==`, which accepts a yanked wheel."""
    return f"{name}>={version},<={version}" if skip_yanked else f"{name}=={version}"


def index_options(store_url: str, channel: Channel) -> list[str]:
    if channel.folder == channel.path:
        words = ["--extra-index-url", channel_url(store_url, channel)]
    else:  # an environment's index may have moved on to another torch
        words = ["--find-links", f"{store_url}/{channel.folder}/index.html"]
    return [*words, *trust_options(store_url)]


def trust_options(url: str) -> list[str]:
    """Returns the options without which pip would ignore a host that it reaches by plain HTTP."""
    address = urlsplit(url)
    is_plain = address.scheme == "http" and address.hostname not in {"localhost", "127.0.0.1", "::1"}
    return ["--trusted-host", str(address.hostname)] if is_plain else []


def before_import(usage: Usage) -> list[str]:
    """Returns the shell lines and comments that a user needs between the install and the import."""
    return [*export_lines(usage), *(f"# {note}" for note in usage_notes(usage))]


def export_lines(usage: Usage) -> list[str]:
    lines = []
    for name, value in usage.env.items():
        parts = [shlex.quote(part) if part else "" for part in value.split(SITE_PACKAGES)]
        lines.append(f"export {shlex.quote(name)}=" + f'"{_FIND_SITE_PACKAGES}"'.join(parts))
    return lines


def usage_notes(usage: Usage) -> list[str]:
    notes = [f"It needs {need}." for need in usage.system_needs]
    if usage.cpu_level:
        notes.append(f"It needs a CPU of level {describe_cpu_level(usage.cpu_level)} or later.")
    if usage.import_torch_first:
        notes.append("In Python, import torch before you import this package.")
    return notes


def options_of(usage: Usage) -> list[tuple[str, str]]:
    sdists = [("--no-binary", name) for name in usage.pure_sdists]
    return [*sdists, *(("--extra-index-url", index) for index in usage.indexes)]


def torch_index(channel: Channel) -> str:
    return known_platforms().torch_index_of(channel.cuda)


def channel_url(store_url: str, channel: Channel) -> str:
    return f"{store_url}/{channel.path}/simple/"
