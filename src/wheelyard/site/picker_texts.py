"""The commands and files that the site offers to copy.

Its picker puts the visitor's choice in place of each @name@. Where `site_blanks` has a list of that name, it puts the
items of all the chosen packages, each after the white space that stands before the blank.
"""

import json
import shlex
from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement

from wheelyard.installer.commands import (
    ONLY_BINARY,
    channel_url,
    export_lines,
    index_options,
    options_of,
    torch_index,
    usage_notes,
)
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.channels import Channel, Runtime, TorchRelease
from wheelyard.site.instructions import (
    PIP,
    REPLACING,
    TORCH_WARNING,
    UV,
    install_command,
    replacing_command,
    requirements_for,
    script_command,
)

_ROOT = "@root@"
_ANY_RELEASE = TorchRelease("@torch@")
_APT = "RUN apt-get update && apt-get install --yes --no-install-recommends"
_DOCKER_TOOLKIT = [
    f"{_APT} g++",  # nvcc needs a host compiler
    "COPY --from=nvidia/cuda:@cuda@.0-devel-ubuntu22.04 /usr/local/cuda-@cuda@ /usr/local/cuda",
    "ENV CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:$PATH",
]
# For each tool: how to use its text, and what is said where the channel has a torch.
SITE_NOTES = {
    "pip": ["", TORCH_WARNING],
    "uv": ["", TORCH_WARNING],
    "requirements": ["Save it as requirements.txt, and run pip install -r requirements.txt.", TORCH_WARNING],
    "pyproject": ["Save it as pyproject.toml, and run uv sync.", TORCH_WARNING],
    "poetry": ["Save it as pyproject.toml, and run poetry install.", TORCH_WARNING],
    "pixi": ["Save it as pixi.toml, and run pixi install.", ""],
    "docker": ["", ""],
}


def site_texts(on_pypi: bool, runtime: Runtime = _ANY_RELEASE) -> dict[str, object]:
    """Returns the text to copy for each tool, with its blanks unfilled."""
    channel = Channel("@cuda@", runtime)
    index = [*index_options(_ROOT, channel), "@trusted@"]

    def command(installer: Sequence[str]) -> str:
        return shlex.join(install_command(installer, ["@requirements@"], channel, on_pypi, index, ["@options@"]))

    by_pip, by_uv = (shlex.join(replacing_command(installer, ["@bare@"], index)) for installer in (PIP, UV))
    return {
        "auto": script_command("@names@", _ROOT),
        "pip": command(PIP),
        "uv": command(UV),
        "requirements": _requirements(channel, index, on_pypi),
        "pyproject": _uv_project(channel, on_pypi),
        "poetry": _poetry_project(channel, on_pypi),
        "pixi": _pixi_workspace(channel, on_pypi),
        "docker": "\n".join(
            ["FROM python:@python@-slim", "@docker-packages@", f"RUN {command(PIP)}", "@docker-variables@"]
        ),
        "replacing": {
            "when": REPLACING,
            "pip": by_pip,
            "requirements": by_pip,
            "poetry": f"poetry run {by_pip}",
            "uv": by_uv,
        },
    }


def site_blanks(wheel: WheelRecord) -> dict[str, list[str]]:
    """Returns what one wheel puts in each blank of `site_texts`. Its version and its channel's label stay blank."""
    project, usage = wheel.project, wheel.usage
    _, plus, label = wheel.wheel_name.version.partition("+")
    wheel_version = f"@version@{plus}{label.replace(wheel.channel.label, '@label@')}"
    requirements = requirements_for(project, usage, "@version@", wheel_version)
    variables = usage.variables("/usr/local/lib/python@python@/site-packages")
    extras = json.dumps(sorted(Requirement(usage.install).extras))
    ours = f'{project} = {{ version = "=={wheel_version}", index = "@index@"'
    if usage.project == project:
        pixi_lines = [f"{ours}, extras = {extras} }}" if extras != "[]" else f"{ours} }}"]
    else:
        pixi_lines = [f'{usage.project} = {{ version = "==@version@", extras = {extras} }}', f"{ours} }}"]
    bare = [project] if wheel.has_bare_version else []
    blanks = {
        "requirements": [shlex.quote(requirement) for requirement in requirements],
        "bare": [f"{name}==@version@" for name in bare],
        "options": [shlex.join(pair) for pair in options_of(usage)],
        "exports": export_lines(usage),
        "notes": usage_notes(usage),
        "requirement-lines": [*map(" ".join, options_of(usage)), *requirements],
        "dependencies": _toml_items(requirements),
        "sdists": _toml_items(usage.pure_sdists),
        "uv-reinstall": _toml_items(bare),
        "uv-sources": [f'{project} = {{ index = "wheelyard" }}'],
        "uv-torch-sources": [f'{json.dumps(name)} = {{ index = "pytorch" }}' for name in usage.torch_packages],
        "uv-indexes": [f"\n[[tool.uv.index]]\nurl = {json.dumps(index)}" for index in usage.indexes],
        "poetry-sources": [f'{project} = {{ source = "wheelyard" }}'],
        "poetry-torch-sources": [f'{json.dumps(name)} = {{ source = "pytorch" }}' for name in usage.torch_packages],
        "poetry-indexes": [
            "\n".join(_poetry_source(f"{project}-{number}", index, "supplemental"))
            for number, index in enumerate(usage.indexes, start=1)
        ],
        "pixi-dependencies": [*pixi_lines, *(f'{json.dumps(name)} = "*"' for name in usage.torch_packages)],
        "pixi-indexes": _toml_items(usage.indexes),
        "docker-packages": [
            *(f"{_APT} {shlex.quote(name)}" for name in usage.system_packages),
            *(_DOCKER_TOOLKIT if usage.needs_cuda_toolkit else ()),
        ],
        "docker-variables": [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()],
    }
    return {name: items for name, items in blanks.items() if items}


def _requirements(channel: Channel, index: Sequence[str], on_pypi: bool) -> str:
    lines = [" ".join(ONLY_BINARY), " ".join(index)]
    if not on_pypi:
        lines.append(f"--extra-index-url {torch_index(channel)}")
    return "\n".join([*lines, *channel.runtime.pins, "@requirement-lines@"])


def _project_table(channel: Channel) -> list[str]:
    return [
        "[project]",
        'name = "my-project"',
        'version = "0.1.0"',
        'requires-python = "==@python@.*"',
        " ".join(["dependencies = [ @dependencies@", *map(json.dumps, channel.runtime.pins), "]"]),
    ]


def _uv_project(channel: Channel, on_pypi: bool) -> str:
    def index(name: str, url: str) -> list[str]:
        return ["", "[[tool.uv.index]]", f'name = "{name}"', f'url = "{url}"', "explicit = true"]

    lines = [
        *_project_table(channel),
        "",
        "[tool.uv]",
        "no-build = true",
        "no-binary-package = [ @sdists@ ]",
        # A bare version is the same in every channel, so uv would keep another channel's wheel.
        "reinstall-package = [ @uv-reinstall@ ]",
        """environments = ["sys_platform == 'linux' and platform_machine == '@arch@'"]""",
        "",
        "[tool.uv.sources]",
        "@uv-sources@",
    ]
    if not on_pypi:
        lines += ['torch = { index = "pytorch" }', "@uv-torch-sources@", *index("pytorch", torch_index(channel))]
    return "\n".join([*lines, *index("wheelyard", channel_url(_ROOT, channel)), "@uv-indexes@"])


def _poetry_project(channel: Channel, on_pypi: bool) -> str:
    lines = [*_project_table(channel), "", "[tool.poetry]", "package-mode = false"]
    lines += ["", "[tool.poetry.dependencies]", "@poetry-sources@"]
    if not on_pypi:
        lines += ['torch = { source = "pytorch" }', "@poetry-torch-sources@"]
        lines += _poetry_source("pytorch", torch_index(channel), "explicit")
    return "\n".join(
        [*lines, *_poetry_source("wheelyard", channel_url(_ROOT, channel), "explicit"), "@poetry-indexes@"]
    )


def _poetry_source(name: str, url: str, priority: str) -> list[str]:
    return ["", "[[tool.poetry.source]]", f'name = "{name}"', f"url = {json.dumps(url)}", f'priority = "{priority}"']


def _pixi_workspace(channel: Channel, on_pypi: bool) -> str:
    indexes = [] if on_pypi else _toml_items([torch_index(channel)])
    pins = (pin.partition("==") for pin in channel.runtime.pins)
    return "\n".join(
        [
            "[workspace]",
            'channels = ["conda-forge"]',
            'platforms = ["@subdir@"]',
            "",
            "[dependencies]",
            'python = "@python@.*"',
            "",
            "[pypi-options]",
            " ".join(["extra-index-urls = [", *indexes, "@pixi-indexes@", "]"]),
            'index-strategy = "unsafe-first-match"',
            "no-build = @wheels-only@",
            "",
            "[pypi-dependencies]",
            *(f'{name} = "=={version}"' for name, _, version in pins),
            "@pixi-dependencies@",
        ]
    )


def _toml_items(texts: Iterable[str]) -> list[str]:
    return [f"{json.dumps(text)}," for text in texts]
