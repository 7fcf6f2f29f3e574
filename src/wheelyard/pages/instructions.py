"""What we tell a user to type, and what `install` runs.

No command here can start a compile, or replace a torch that is installed.
"""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from wheelyard.model.cells import Cell, Channel
from wheelyard.model.locations import without_credentials
from wheelyard.model.recipes import SITE_PACKAGES, Usage
from wheelyard.platforms.table import known_platforms

# Takes a rebuild of the version that is installed. pip leaves the requirements as they are.
_UPGRADE = "--upgrade"
_FIND_SITE_PACKAGES = """$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')"""
_ROOT = "@root@"
_TRUSTED = "@trusted@"  # pip ignores an index on plain http, unless it is told to trust the host
_CHANNEL = Channel("@cuda@", "@torch@")  # @cuda@ is filled with digits alone
_FIND_CHANNEL = (
    """python -c 'import torch; print("cu%s/torch%s" % """
    """(torch.version.cuda.replace(".", ""), ".".join(torch.__version__.split(".")[:2])))'"""
)


@dataclass(frozen=True)
class Installer:
    """pip or uv. Every install command is composed here."""

    words: tuple[str, ...]  # up to and with `install`
    is_uv: bool = False

    @classmethod
    def pip_of(cls, interpreter: str) -> "Installer":
        return cls((interpreter, "-m", "pip", "install"))

    @classmethod
    def uv_for(cls, interpreter: str, uv: str) -> "Installer":
        return cls((uv, "pip", "install", "--python", interpreter), is_uv=True)

    @property
    def keep_torch(self) -> str:
        """Shell text that pins the installed torch, so that the wrong channel cannot replace it.

        With no torch installed it expands to nothing.
        """
        pip_list = "uv pip list --quiet" if self.is_uv else "python -m pip list"
        return f"$({pip_list} --format=freeze | grep '^torch==')"

    def torch_command(self, channel: Channel, from_pypi: bool = False) -> list[str]:
        # uv lets a UV_DEFAULT_INDEX in the environment outrank --index-url.
        index = [] if from_pypi else ["--default-index" if self.is_uv else "--index-url", torch_index(channel)]
        return [*self.words, channel.torch_pin, *_binary_options([]), *index]

    def command(
        self, requirements: Sequence[str], usages: Sequence[Usage], channel: Channel, store_url: str
    ) -> list[str]:
        return [*self.words, *requirements, *_index_options(usages, channel, store_url)]

    def replacing_command(
        self, requirements: Sequence[str], usages: Sequence[Usage], channel: Channel, store_url: str
    ) -> list[str]:
        """Otherwise an installer would keep another build of the same version, and obey its torch pin."""
        return self.command(["--force-reinstall", "--no-deps", *requirements], usages, channel, store_url)


_PIP, _UV = Installer.pip_of("python"), Installer(("uv", "pip", "install"), is_uv=True)


def torch_index(channel: Channel) -> str:
    return known_platforms().torch_index_of(channel.cuda)


def _channel_url(store_url: str, channel: Channel) -> str:
    return f"{store_url}/{channel.path}/simple/"


def _binary_options(usages: Sequence[Usage]) -> list[str]:
    """`:all:` is what stops a compile: naming the package would miss the ones that it pulls in."""
    words = ["--only-binary", ":all:"]
    words += [word for usage in usages for name in usage.pure_sdists for word in ("--no-binary", name)]
    return words


def _index_options(usages: Sequence[Usage], channel: Channel, store_url: str) -> list[str]:
    indexes = dict.fromkeys([_channel_url(store_url, channel), *(index for usage in usages for index in usage.indexes)])
    words = [*_binary_options(usages), *(word for index in indexes for word in ("--extra-index-url", index))]
    address = urlsplit(store_url)
    if address.scheme == "http" and address.hostname not in {"localhost", "127.0.0.1", "::1"}:
        words += ["--trusted-host", str(address.hostname)]
    return words


def pip_command(cell: Cell, usage: Usage, store_url: str) -> str:
    """For an environment with or without torch."""
    words = _PIP.command([f"{usage.install}=={cell.version}"], [usage], cell.channel, without_credentials(store_url))
    if not known_platforms().build(cell.torch, cell.cuda, cell.arch).on_pypi:
        words += ["--extra-index-url", torch_index(cell.channel)]
    return f"{shlex.join(words)} {_UPGRADE} {_PIP.keep_torch}"


def before_import(usage: Usage) -> list[str]:
    """Shell lines, to run after the install."""
    lines = []
    for name, value in usage.env.items():
        parts = [shlex.quote(part) if part else "" for part in value.split(SITE_PACKAGES)]
        lines.append(f"export {shlex.quote(name)}=" + f'"{_FIND_SITE_PACKAGES}"'.join(parts))
    if usage.import_torch_first:
        lines.append("# In Python, `import torch` before you import this package.")
    return lines


def snippets(project: str, usage: Usage) -> dict[str, str]:
    """The texts that the site offers to copy, with @blanks@ that its picker fills in.

    `TOOL` is for an environment that has its torch, and `TOOL-new` for one that is still to get it.
    """
    wanted = f"{usage.install}==@version@"
    options = _index_options([usage], _CHANNEL, _ROOT)
    pip_torch = f"{shlex.join(_PIP.torch_command(_CHANNEL))} {_PIP.keep_torch}"
    uv_torch = f"{shlex.join(_UV.torch_command(_CHANNEL))} {_UV.keep_torch}"
    pip = f"{shlex.join(_PIP.command([wanted], [usage], _CHANNEL, _ROOT))} {_UPGRADE}{_TRUSTED} {_PIP.keep_torch}"
    uv = f"{shlex.join(_UV.command([wanted], [usage], _CHANNEL, _ROOT))} {_UV.keep_torch}"
    after = before_import(usage)
    dockerfile = _dockerfile(usage, shlex.join(_PIP.torch_command(_CHANNEL)), pip)
    return {
        "pip": "\n".join([pip, *after]),
        "pip-new": "\n".join([f"{pip_torch} &&", pip, *after]),
        "uv": "\n".join([uv, *after]),
        "uv-new": "\n".join([f"{uv_torch} &&", uv, *after]),
        "pyproject": _pyproject(project, usage, wanted, own_torch_index="@off-pypi@"),
        "pyproject-new": _pyproject(project, usage, wanted, own_torch_index=""),
        "requirements": _requirements(wanted, options, after),
        "requirements-new": _requirements(wanted, [*options, "--extra-index-url", torch_index(_CHANNEL)], after),
        "docker": dockerfile,
        "docker-new": dockerfile,
        "auto": _auto(usage),
    }


def _auto(usage: Usage) -> str:
    """For someone who does not know their versions."""
    others = [word for index in usage.indexes for word in ("--extra-index-url", index)]
    install = shlex.join([*_PIP.words, usage.install, *_binary_options([usage]), *others])
    index = f'--extra-index-url "{_ROOT}/$CHANNEL/simple/"{_TRUSTED}'
    return f"CHANNEL=$({_FIND_CHANNEL}) && {install} {index} {_PIP.keep_torch}"


def _requirements(wanted: str, options: list[str], after: list[str]) -> str:
    lines = [f"# Install with: python -m pip install -r requirements.txt {_PIP.keep_torch}"]
    lines += [f"{name} {value}" for name, value in zip(options[::2], options[1::2], strict=True)]
    lines[-1] += _TRUSTED
    return "\n".join([*lines, _CHANNEL.torch_pin, wanted, *_as_comments(after)])


def _pyproject(project: str, usage: Usage, wanted: str, own_torch_index: str) -> str:
    """The picker keeps a line that starts with @off-pypi@ only if PyPI's torch has another CUDA."""
    # uv asks an explicit index only for direct dependencies, so the built distribution is named too.
    dependencies = list(dict.fromkeys([wanted, f"{project}==@version@", _CHANNEL.torch_pin]))
    ours = ["[[tool.uv.index]]", 'name = "wheelyard"', f'url = "{_channel_url(_ROOT, _CHANNEL)}"', "explicit = true"]
    torchs = ["", "[[tool.uv.index]]", 'name = "pytorch"', f'url = "{torch_index(_CHANNEL)}"', "explicit = true"]
    others = [line for index in usage.indexes for line in ("", "[[tool.uv.index]]", f"url = {json.dumps(index)}")]
    lines = [
        "[project]",
        'name = "my-project"',
        'version = "0.1.0"',
        'requires-python = "==@python@.*"',
        f"dependencies = {json.dumps(dependencies)}",
        "",
        "[tool.uv]",
        "no-build = true",
        *([f"no-binary-package = {json.dumps(usage.pure_sdists)}"] if usage.pure_sdists else []),
        """environments = ["sys_platform == 'linux' and platform_machine == '@arch@'"]""",
        "",
        "[tool.uv.sources]",
        f'{project} = {{ index = "wheelyard" }}',
        f'{own_torch_index}torch = {{ index = "pytorch" }}',
        "",
    ]
    return "\n".join(
        [*lines, *ours, *(own_torch_index + line for line in torchs), *others, *_as_comments(before_import(usage))]
    )


def _dockerfile(usage: Usage, install_torch: str, install: str) -> str:
    variables = usage.variables("/usr/local/lib/python@python@/site-packages")
    lines = ["FROM python:@python@-slim", f"RUN {install_torch}", f"RUN {install}"]
    return "\n".join(lines + [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()])


def _as_comments(lines: list[str]) -> list[str]:
    return [line if line.startswith("#") else f"# Before you import it: {line}" for line in lines]
