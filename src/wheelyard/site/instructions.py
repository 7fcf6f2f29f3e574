"""The install commands that we print and show.

No command here can start a compile, or replace a torch that is installed. A shell line has no comment, because zsh
would run it.
"""

import shlex
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from wheelyard.installer.commands import Installer, Packages, index_options, pinned
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import without_credentials
from wheelyard.model.usage import Usage

# No installer can tell torch's CUDA or its maker from its version.
_CHECK_TORCH = (
    'import importlib.metadata as m, importlib.util as u, re, sys; getattr(u.find_spec("torch"), "origin", 0) or '
    'sys.exit(); import torch; t = "%s with CUDA %s, from %s" % (torch.__version__, torch.version.cuda, '
    'next((d.read_text("INSTALLER") for d in m.distributions(name="torch")), "a folder")); '
    're.match("{torch}[.][0-9]+([+]{tag})? with CUDA {cuda}, from (?!conda|a folder)", t) or '
    'sys.exit("These wheels need an official release of torch {torch} with CUDA {cuda}, not " + t)'
)
# Prints a pin for the installed torch, if there is one. The output of `pip list` would depend on the user's settings.
_PRINT_PIN = (
    'import importlib.metadata as m; print(*["torch==" + d.version for d in m.distributions(name="torch")][:1])'
)

PIP = Installer.pip_of("python")
UV = Installer(("uv", "pip", "install"), is_uv=True)


def shell_steps(
    installer: Installer, packages: Packages, channel: Channel, on_pypi: bool, index: Sequence[str]
) -> list[str]:
    """Returns the commands that install the packages, with or without a torch there. Join them with `&&`."""
    steps = []
    if channel.runtime.has_torch:
        check = _CHECK_TORCH.format(torch=channel.torch, cuda=channel.cuda, tag=channel.cuda_tag)
        steps.append(_python(installer, check))
        steps.append(keeping_torch(installer, installer.torch_command(packages, channel, on_pypi)))
    steps.append(shlex.join(installer.replacing_command(packages.built, index)))
    steps.append(keeping_torch(installer, installer.command(packages, index)))
    return steps


def keeping_torch(installer: Installer, command: Sequence[str]) -> str:
    """Returns an install command as a shell line that also pins whichever torch is installed when it runs."""
    return f"{shlex.join(command)} $({_python(installer, _PRINT_PIN)})"


def _python(installer: Installer, code: str) -> str:
    # With --no-config, `uv run` ignores .python-version, as `uv pip` does.
    python = ["uv", "run", "--no-project", "--no-config", "python"] if installer.is_uv else ["python"]
    return shlex.join([*python, "-c", code])


def pip_command(project: str, cell: Cell, usage: Usage, store_url: str) -> str:
    # pip cannot tell an environment's torch from another of the same version, nor sign a request to a bucket.
    if not cell.channel.runtime.is_known_by_version or store_url.startswith("s3://"):
        return script_command(shlex.quote(f"{cell.package}=={cell.version}"), store_url)
    packages = Packages.of(
        [f"{usage.install}=={cell.version}"], [pinned(project, cell.version, skip_yanked=True)], [usage]
    )
    on_pypi = known_platforms().build_for(cell.channel, cell.arch).on_pypi
    index = index_options(without_credentials(store_url), cell.channel)
    return " && ".join(shell_steps(PIP, packages, cell.channel, on_pypi, index))


def script_command(names: str, store_url: str) -> str:
    """Returns the command that finds the user's versions itself, and installs the wheels that fit them."""
    url = without_credentials(store_url)
    if url.startswith("s3://"):
        return f"wheelyard install {names} --index {shlex.quote(url)}"
    if url.startswith("file://"):
        folder = unquote(urlsplit(url).path)
        return f"python {shlex.quote(f'{folder}/install.py')} {names} --index {shlex.quote(folder)}"
    return f"curl -fsSL {shlex.quote(f'{url}/install.py')} | python - {names} --index {shlex.quote(url)}"
