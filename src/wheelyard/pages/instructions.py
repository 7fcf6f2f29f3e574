"""What we tell a user to type."""

import shlex
from urllib.parse import urlsplit

from wheelyard.model.cells import Cell
from wheelyard.model.recipes import SITE_PACKAGES, Usage
from wheelyard.platforms.table import known_platforms

# Pins the torch that is installed, so that pip stops, and does not replace it, if the channel is the wrong one.
# With no torch installed it expands to nothing.
_KEEP_TORCH = "$(python -m pip list --format=freeze | grep '^torch==')"
_FIND_SITE_PACKAGES = """$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"""


def pip_command(cell: Cell, usage: Usage, store_url: str) -> str:
    """`--only-binary :all:` is what stops a compile: naming the package would miss the ones that it pulls in."""
    words = ["python", "-m", "pip", "install", f"{usage.install}=={cell.version}", "--only-binary", ":all:"]
    words += [word for name in usage.pure_sdists for word in ("--no-binary", name)]
    words += ["--extra-index-url", f"{store_url}/{cell.channel.path}/simple/"]
    address = urlsplit(store_url)
    if address.scheme == "http" and address.hostname not in {"localhost", "127.0.0.1", "::1"}:
        words += ["--trusted-host", str(address.hostname)]
    table = known_platforms()
    if not table.build(cell.torch, cell.cuda, cell.arch).on_pypi:
        words += ["--extra-index-url", f"{table.torch_index}/{cell.channel.cuda_tag}"]
    words += [word for index in usage.indexes for word in ("--extra-index-url", index)]
    return f"{shlex.join(words)} {_KEEP_TORCH}"


def before_import(usage: Usage) -> list[str]:
    """Shell lines, to run after the install."""
    lines = []
    for name, value in usage.env.items():
        parts = [shlex.quote(part) if part else "" for part in value.split(SITE_PACKAGES)]
        lines.append(f"export {name}=" + f'"{_FIND_SITE_PACKAGES}"'.join(parts))
    if usage.import_torch_first:
        lines.append("# In Python, `import torch` before you import this package.")
    return lines
