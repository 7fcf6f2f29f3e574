"""The commands and files that the site offers to copy.

Its picker puts the visitor's choice in place of each @name@. Where `site_blanks` has a list of that name, it puts the
items of all the chosen packages, each after the white space that stands before the blank.
"""

import json
import shlex
from collections.abc import Iterable, Sequence

from wheelyard.installer.commands import (
    ONLY_BINARY,
    Packages,
    channel_url,
    export_lines,
    index_options,
    options_of,
    pinned,
    torch_index,
    usage_notes,
)
from wheelyard.model.channels import Channel, Runtime, TorchRelease
from wheelyard.model.usage import Usage
from wheelyard.site.instructions import PIP, UV, keeping_torch, script_command, shell_steps

_ROOT = "@root@"
_ANY_RELEASE = TorchRelease("@torch@")
_PACKAGES = Packages(["@requirements@"], ["@built@"], ["@options@"], ["@torch-packages@"])
_APT = "RUN apt-get update && apt-get install --yes --no-install-recommends"
_DOCKER_TOOLKIT = [
    f"{_APT} g++",  # nvcc needs a host compiler
    "COPY --from=nvidia/cuda:@cuda@.0-devel-ubuntu22.04 /usr/local/cuda-@cuda@ /usr/local/cuda",
    "ENV CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:$PATH",
]
_STEPS = "It checks your torch, installs torch if you have none, and then installs the wheels in place of any others."
SITE_NOTES = {
    "pip": _STEPS,
    "uv": _STEPS,
    "requirements": (
        "Run the command on its first line. Plain pip install -r does not check your torch's CUDA, and keeps a wheel "
        "that came from another channel."
    ),
    "pyproject": "uv sync installs the torch that this file names, in place of any other.",
}


def site_texts(on_pypi: bool, runtime: Runtime = _ANY_RELEASE) -> dict[str, str]:
    """Returns the text to copy for each tool, with its blanks unfilled."""
    channel = Channel("@cuda@", runtime)
    index = [*index_options(_ROOT, channel), "@trusted@"]
    pip_steps = shell_steps(PIP, _PACKAGES, channel, on_pypi, index)
    uv_steps = shell_steps(UV, _PACKAGES, channel, on_pypi, index)
    return {
        "auto": script_command("@names@", _ROOT),
        "pip": " &&\n".join(pip_steps) + "\n@exports@",
        "uv": " &&\n".join(uv_steps) + "\n@exports@",
        "requirements": _requirements(pip_steps[:-1], channel, index, on_pypi),
        "pyproject": _pyproject(channel, on_pypi),
        "docker": _dockerfile(pip_steps[-1], channel, on_pypi),
    }


def site_blanks(project: str, usage: Usage, has_label: bool, skip_yanked: bool) -> dict[str, list[str]]:
    """Returns what one package puts in each blank of `site_texts`."""
    wanted = pinned(usage.install, "@version@", skip_yanked)
    built = pinned(project, "@version@", skip_yanked)
    variables = usage.variables("/usr/local/lib/python@python@/site-packages")
    blanks = {
        "requirements": [shlex.quote(wanted)],
        "built": [shlex.quote(pinned(project, "@version@", skip_yanked=True))],
        "options": [shlex.join(pair) for pair in options_of(usage)],
        "torch-packages": [shlex.quote(name) for name in usage.torch_packages],
        "exports": export_lines(usage),
        "notes": usage_notes(usage),
        "comments": [f"# Before you import it: {line}" for line in export_lines(usage)],
        "requirement-lines": [*map(" ".join, options_of(usage)), *usage.torch_packages, wanted],
        # uv asks an explicit index only for direct dependencies, so the built distribution is named too.
        "dependencies": _toml_items([wanted, built, *usage.torch_packages]),
        "sdists": _toml_items(usage.pure_sdists),
        "unlabelled": _toml_items([] if has_label else [project]),
        "sources": [f'{project} = {{ index = "wheelyard" }}'],
        "torch-sources": [f'{json.dumps(name)} = {{ index = "pytorch" }}' for name in usage.torch_packages],
        "indexes": [f"\n[[tool.uv.index]]\nurl = {json.dumps(index)}" for index in usage.indexes],
        "docker-packages": [f"{_APT} {shlex.quote(name)}" for name in usage.system_packages],
        "docker-toolkit": _DOCKER_TOOLKIT if usage.needs_cuda_toolkit else [],
        "docker-variables": [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()],
    }
    return {name: items for name, items in blanks.items() if items}


def _requirements(first_steps: Sequence[str], channel: Channel, index: Sequence[str], on_pypi: bool) -> str:
    command = " && ".join([*first_steps, keeping_torch(PIP, [*PIP.words, "-r", "requirements.txt"])])
    lines = [f"# Install with: {command}", " ".join(ONLY_BINARY), " ".join(index)]
    if not on_pypi:
        lines.append(f"--extra-index-url {torch_index(channel)}")
    return "\n".join([*lines, *channel.runtime.pins, "@requirement-lines@", "@comments@"])


def _pyproject(channel: Channel, on_pypi: bool) -> str:
    def index(name: str, url: str) -> list[str]:
        return ["", "[[tool.uv.index]]", f'name = "{name}"', f'url = "{url}"', "explicit = true"]

    lines = [
        "[project]",
        'name = "my-project"',
        'version = "0.1.0"',
        'requires-python = "==@python@.*"',
        " ".join(["dependencies = [ @dependencies@", *map(json.dumps, channel.runtime.pins), "]"]),
        "",
        "[tool.uv]",
        "no-build = true",
        "no-binary-package = [ @sdists@ ]",
        "# These have the same version in every channel, so uv would keep another channel's wheel.",
        "reinstall-package = [ @unlabelled@ ]",
        """environments = ["sys_platform == 'linux' and platform_machine == '@arch@'"]""",
        "",
        "[tool.uv.sources]",
        "@sources@",
    ]
    if not on_pypi:
        lines += ['torch = { index = "pytorch" }', "@torch-sources@", *index("pytorch", torch_index(channel))]
    return "\n".join([*lines, *index("wheelyard", channel_url(_ROOT, channel)), "@indexes@", "@comments@"])


def _dockerfile(install_step: str, channel: Channel, on_pypi: bool) -> str:
    lines = ["FROM python:@python@-slim", "@docker-packages@", "@docker-toolkit@"]
    if channel.runtime.has_torch:
        lines.append(f"RUN {shlex.join(PIP.torch_command(_PACKAGES, channel, on_pypi))}")
    return "\n".join([*lines, f"RUN {install_step}", "@docker-variables@"])


def _toml_items(texts: Iterable[str]) -> list[str]:
    return [f"{json.dumps(text)}," for text in texts]
