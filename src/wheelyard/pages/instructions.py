"""What we tell a user to type. No command here can start a compile, or replace a torch that is installed."""

import shlex
from collections.abc import Sequence
from urllib.parse import urlsplit

from wheelyard.model.cells import Cell, Channel
from wheelyard.model.recipes import SITE_PACKAGES, Usage
from wheelyard.model.sources import without_credentials
from wheelyard.platforms.table import known_platforms

# Pins the torch that is installed, so that pip stops, and does not replace it, if the channel is the wrong one.
# With no torch installed it expands to nothing.
KEEP_TORCH = "$(python -m pip list --format=freeze | grep '^torch==')"
# Takes a rebuild of the version that is installed. pip leaves the requirements as they are.
UPGRADE = "--upgrade"
_FIND_SITE_PACKAGES = """$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"""


def channel_url(store_url: str, channel: Channel) -> str:
    return f"{store_url}/{channel.path}/simple/"


def torch_index(channel: Channel) -> str:
    return f"{known_platforms().torch_index}/{channel.cuda_tag}"


def torch_options(channel: Channel, uv: bool = False) -> list[str]:
    """uv lets a UV_DEFAULT_INDEX in the environment outrank --index-url."""
    return ["--default-index" if uv else "--index-url", torch_index(channel)]


def binary_options(usages: Sequence[Usage]) -> list[str]:
    """`:all:` is what stops a compile: naming the package would miss the ones that it pulls in."""
    words = ["--only-binary", ":all:"]
    words += [word for usage in usages for name in usage.pure_sdists for word in ("--no-binary", name)]
    return words


def index_options(usages: Sequence[Usage], channel: Channel, store_url: str) -> list[str]:
    indexes = dict.fromkeys([channel_url(store_url, channel), *(index for usage in usages for index in usage.indexes)])
    words = [*binary_options(usages), *(word for index in indexes for word in ("--extra-index-url", index))]
    address = urlsplit(store_url)
    if address.scheme == "http" and address.hostname not in {"localhost", "127.0.0.1", "::1"}:
        words += ["--trusted-host", str(address.hostname)]
    return words


def pip_command(cell: Cell, usage: Usage, store_url: str) -> str:
    """For an environment with or without torch."""
    words = ["python", "-m", "pip", "install", f"{usage.install}=={cell.version}"]
    words += index_options([usage], cell.channel, without_credentials(store_url))
    if not known_platforms().build(cell.torch, cell.cuda, cell.arch).on_pypi:
        words += ["--extra-index-url", torch_index(cell.channel)]
    return f"{shlex.join(words)} {UPGRADE} {KEEP_TORCH}"


def before_import(usage: Usage) -> list[str]:
    """Shell lines, to run after the install."""
    lines = []
    for name, value in usage.env.items():
        parts = [shlex.quote(part) if part else "" for part in value.split(SITE_PACKAGES)]
        lines.append(f"export {shlex.quote(name)}=" + f'"{_FIND_SITE_PACKAGES}"'.join(parts))
    if usage.import_torch_first:
        lines.append("# In Python, `import torch` before you import this package.")
    return lines
