"""The texts that the site offers to copy, with @blanks@ that its picker fills in."""

import json
import shlex

from wheelyard.model.cells import Channel
from wheelyard.model.recipes import Usage
from wheelyard.pages.instructions import (
    KEEP_TORCH,
    UPGRADE,
    before_import,
    binary_options,
    channel_url,
    index_options,
    torch_index,
    torch_options,
)

_ROOT = "@root@"
_TRUSTED = "@trusted@"  # pip ignores an index on plain http, unless it is told to trust the host
_CHANNEL = Channel("@cuda@", "@torch@")  # @cuda@ is filled with digits alone
_PIP = ["python", "-m", "pip", "install"]
_UV_KEEP_TORCH = "$(uv pip list --quiet --format=freeze | grep '^torch==')"
_FIND_CHANNEL = (
    """python -c 'import torch; print("cu%s/torch%s" % """
    """(torch.version.cuda.replace(".", ""), ".".join(torch.__version__.split(".")[:2])))'"""
)


def snippets(project: str, usage: Usage) -> dict[str, str]:
    """`TOOL` is for an environment that has its torch, and `TOOL-new` for one that is still to get it."""
    wanted = f"{usage.install}==@version@"
    options = index_options([usage], _CHANNEL, _ROOT)
    torch = [_CHANNEL.torch_pin, "--only-binary", ":all:"]
    pip_torch = f"{shlex.join([*_PIP, *torch, *torch_options(_CHANNEL)])} {KEEP_TORCH}"
    uv_torch = f"{shlex.join(['uv', 'pip', 'install', *torch, *torch_options(_CHANNEL, uv=True)])} {_UV_KEEP_TORCH}"
    pip = f"{shlex.join([*_PIP, wanted, *options, UPGRADE])}{_TRUSTED} {KEEP_TORCH}"
    uv = f"{shlex.join(['uv', 'pip', 'install', wanted, *options])} {_UV_KEEP_TORCH}"
    after = before_import(usage)
    dockerfile = _dockerfile(usage, shlex.join([*_PIP, *torch, *torch_options(_CHANNEL)]), pip)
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
    install = shlex.join([*_PIP, usage.install, *binary_options([usage]), *others])
    return (
        f'CHANNEL=$({_FIND_CHANNEL}) && {install} --extra-index-url "{_ROOT}/$CHANNEL/simple/"{_TRUSTED} {KEEP_TORCH}'
    )


def _requirements(wanted: str, options: list[str], after: list[str]) -> str:
    lines = [f"# Install with: python -m pip install -r requirements.txt {KEEP_TORCH}"]
    lines += [f"{name} {value}" for name, value in zip(options[::2], options[1::2], strict=True)]
    lines[-1] += _TRUSTED
    return "\n".join([*lines, _CHANNEL.torch_pin, wanted, *_as_comments(after)])


def _pyproject(project: str, usage: Usage, wanted: str, own_torch_index: str) -> str:
    """The picker keeps a line that starts with @off-pypi@ only if PyPI's torch has another CUDA."""
    # uv asks an explicit index only for direct dependencies, so the built distribution is named too.
    dependencies = list(dict.fromkeys([wanted, f"{project}==@version@", _CHANNEL.torch_pin]))
    ours = ["[[tool.uv.index]]", 'name = "wheelyard"', f'url = "{channel_url(_ROOT, _CHANNEL)}"', "explicit = true"]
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
