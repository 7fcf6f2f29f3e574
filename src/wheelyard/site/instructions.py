"""The install commands that we print and show. None can start a compile."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from wheelyard.installer.commands import ONLY_BINARY, before_import, index_options, options_of, torch_index
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.channels import Channel
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import without_credentials
from wheelyard.model.usage import Usage
from wheelyard.store.record_log import RecordLog

PIP, UV = ("pip", "install"), ("uv", "pip", "install")
TORCH_WARNING = "pip and uv replace a torch of another version, and install.py never does."
REPLACING = "If you have that version for another torch or CUDA, first run:"


@dataclass(frozen=True)
class Instructions:
    command: str
    replacing_command: str | None  # for a bare version, which pip cannot tell from another channel's
    before_import: tuple[str, ...]
    may_replace_torch: bool = False

    @property
    def data(self) -> dict[str, object]:
        return {"command": self.command, "replace": self.replacing_command, "before_import": self.before_import}

    @property
    def lines(self) -> list[str]:
        replacing = [f"# {REPLACING} {self.replacing_command}"] if self.replacing_command else []
        return [self.command, *replacing, *self.before_import]


def instructions_for(
    wheels: Iterable[WheelRecord], log: RecordLog, store_url: str
) -> dict[Instructions, list[WheelRecord]]:
    """Returns the ways to install these wheels, each with the wheels that it serves."""
    wheels = list(wheels)
    inventory = log.inventory_of(*(name.project for wheel in wheels for name in wheel.built_with.values()))
    served = defaultdict(list)
    for wheel in wheels:
        served[_instructions(wheel, inventory.wheels_needed_by(wheel), without_credentials(store_url))].append(wheel)
    return dict(served)


def _instructions(wheel: WheelRecord, needed: Sequence[WheelRecord], store_url: str) -> Instructions:
    cell, channel = wheel.cell, wheel.channel
    wheels = [wheel, *needed]
    steps = tuple(dict.fromkeys(line for record in wheels for line in before_import(record.usage)))
    # pip cannot tell an environment's torch from another of the same version, nor sign a request to a bucket.
    if not channel.runtime.is_known_by_version or store_url.startswith("s3://"):
        return Instructions(script_command(shlex.quote(f"{cell.package}=={cell.version}"), store_url), None, steps)
    requirements = [
        requirement
        for record in wheels
        for requirement in requirements_for(
            record.project, record.usage, record.cell.version, record.wheel_name.version
        )
    ]
    options = [
        word for pair in dict.fromkeys(pair for record in wheels for pair in options_of(record.usage)) for word in pair
    ]
    index = index_options(store_url, channel)
    on_pypi = known_platforms().build_for(channel, cell.arch).on_pypi
    command = install_command(PIP, list(dict.fromkeys(requirements)), channel, on_pypi, index, options)
    bare = [f"{record.project}=={record.cell.version}" for record in wheels if record.has_bare_version]
    replacing = shlex.join(replacing_command(PIP, bare, index)) if bare else None
    return Instructions(shlex.join(command), replacing, steps, may_replace_torch=bool(channel.runtime.pins))


def requirements_for(project: str, usage: Usage, version: str, wheel_version: str) -> list[str]:
    """Returns what to ask an installer for. `wheel_version` has the label, so that no other index's file can serve."""
    if usage.project == project:
        return [f"{usage.install}=={wheel_version}", *usage.torch_packages]
    return [f"{usage.install}=={version}", f"{project}=={wheel_version}", *usage.torch_packages]


def install_command(
    installer: Sequence[str],
    requirements: Sequence[str],
    channel: Channel,
    on_pypi: bool,
    index: Sequence[str],
    options: Sequence[str],
) -> list[str]:
    command = [*installer, *requirements, *channel.runtime.pins, *ONLY_BINARY, *index]
    if not on_pypi:
        # Beside PyPI and not in its place, because PyTorch's index has at times lost torch's own requirements.
        command += ["--extra-index-url", torch_index(channel)]
        if installer == UV:
            command.append("--index-strategy=unsafe-first-match")
    return [*command, *options]


def replacing_command(installer: Sequence[str], requirements: Sequence[str], index: Sequence[str]) -> list[str]:
    """Returns the command that replaces another channel's wheel of the same version. It asks our index alone."""
    option = "--default-index" if installer == UV else "--index-url"
    only_ours = [option if word == "--extra-index-url" else word for word in index]
    return [*installer, "--force-reinstall", "--no-deps", *requirements, *only_ours]


def script_command(names: str, store_url: str) -> str:
    """Returns the command that finds the user's versions itself, and installs the wheels that fit them."""
    url = without_credentials(store_url)
    if url.startswith("s3://"):
        return f"wheelyard install {names} --index {shlex.quote(url)}"
    if url.startswith("file://"):
        return f"python {shlex.quote(f'{unquote(urlsplit(url).path)}/install.py')} {names}"
    return f"curl -fsSL {shlex.quote(f'{url}/install.py')} | python - {names}"
