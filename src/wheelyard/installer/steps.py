"""The runs of pip or uv that make up an install. Each can be tried first, which changes nothing.

Our wheels are installed by hash, in a step of their own, so that no index can serve a namesake in their place. To
resolve, each is replaced by a stand-in that holds only its metadata. So nothing is downloaded or built for that.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.installer.commands import ONLY_BINARY, Installer, Packages, trust_options
from wheelyard.installer.inspection import Environment
from wheelyard.installer.requirement_files import Line, RequirementSet, pip_constraint_files
from wheelyard.installer.supplier import Candidate
from wheelyard.model.channels import TorchRelease
from wheelyard.model.errors import ProgramError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.urls import Mirrors, redact
from wheelyard.model.wheel_names import WheelName

OTHERS = "other-requirements.txt"
_CONSTRAINTS = "other-constraints.txt"
_INDEXES = "indexes.txt"
_OURS = "wheels.txt"
_PLAIN_IN_A_FILE = "%/:@?=&#+,;!*()[]"  # pip splits an option's line as a shell would
_NOT_FOR_UV = ("--prefer-binary", "--use-feature")
_HASH_OPTIONS = ("--require-hashes", "--no-require-hashes")  # the steps themselves heed these
_FIRST_PIP_WITH_REPORT = Version("22.2")
_CHANGE_BY_UV = re.compile(r"^ \+ ([\w.-]+)(?:==(\S+))?", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    files: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the name that the command gives each


@dataclass(frozen=True)
class Others:
    """The requirements that are left to pip or uv."""

    requirements: RequirementSet
    only_binary: Sequence[str] = (":all:",)  # the projects of which only a wheel will do

    @property
    def has_hashes(self) -> bool:
        return any(line.hashes for line in self.requirements.lines)

    @property
    def allows_unhashed(self) -> bool:
        return bool(self.requirements.values_of("--no-require-hashes"))

    @property
    def has_torch(self) -> bool:
        return any(line.name == "torch" for line in self.requirements.lines)


class Steps:
    """Composes and runs the steps of an install. None can compile CUDA code, or change an installed torch."""

    def __init__(self, environment: Environment, others: Others, find_uv: Callable[[], str]) -> None:
        self._environment = environment
        self._others = others
        self._only_binary = ["--only-binary", ",".join(others.only_binary)]
        if environment.pip_version:
            self._installer = Installer.pip_of(environment.interpreter)
        else:
            self._installer = Installer.uv_for(environment.interpreter, find_uv())
        torch = environment.distributions.get("torch")
        self._torch_pins = [f"torch=={torch.version}"] if torch else []

    def resolve(self, wheels: Sequence[Candidate]) -> dict[str, str]:
        """Returns the version of each project that would be installed. Raises ProgramError if there is no solution."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "whole")
            folder.mkdir()
            stand_ins = [_stand_in_for(wheel, folder) for wheel in wheels]
            resolved = {}
            for step in self._torch_steps(wheels):
                resolved = self._try(step)
                # They may come from an index that the next step does not ask.
                for name in resolved.keys() & {"torch", *self._packages(wheels).torch_packages}:
                    filename = f"{name.replace('-', '_')}-{resolved[name]}-py3-none-any.whl"
                    stand_ins.append(f"{name} @ {_write_stand_in(filename, (), folder).as_uri()}")
            # pip looks for each name on its command line before it reads the URL that a file gives for it.
            index = [*_links_to(wheels), "--find-links", folder.as_uri()]
            words = self._installer.command(self._packages(wheels), index, self._only_binary)
            resolved.update(self._try(self._with_others(words, stand_ins, keeps_hashes=False)))
            if self._others.has_hashes:
                hashed = []
                for wheel in wheels:
                    path = _write_stand_in(wheel.filename, (), Path(scratch, "bare"))
                    hashed.append(f"{path.as_uri()} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}")
                self._try(self._with_others(self._installer.words, hashed, keeps_hashes=True))
        return resolved

    def resolve_torch(self) -> str | None:
        """Returns the version of the torch that the other requirements would bring."""
        names = {"torch", "torchvision", "torchaudio"}
        lines = [str(line.without_hashes()) for line in self._others.requirements.lines if line.name in names]
        step = self._with_others(self._installer.words, (), keeps_hashes=False)
        return self._try(replace(step, files={**step.files, OTHERS: lines})).get("torch")

    def install(self, wheels: Sequence[Candidate], lock: int) -> None:
        """Runs the steps. The installer inherits the file descriptor `lock`, in case it outlives us."""
        steps = self._torch_steps(wheels)
        if wheels:  # even if one of that name is installed, which may be a local or a prebuilt one
            options = ["--force-reinstall", "--no-deps", "--no-index", *ONLY_BINARY, *_links_to(wheels)]
            lines = [f"{wheel.project}=={wheel.wheel_name.version} --hash=sha256:{wheel.sha256}" for wheel in wheels]
            steps.append(Step([*self._installer.words, *options, "--requirement", _OURS], {_OURS: lines}))
        for step in [*steps, *self._main_steps(wheels, _links_to(wheels))]:
            _run("the install", step, [lock])

    def commands(self, wheels: Sequence[Candidate]) -> list[list[str]]:
        """Returns commands that a person could type to the same effect. They go by name, unguarded by a hash."""
        commands = [list(step.command) for step in self._torch_steps(wheels)]
        for wheel in wheels:
            replaces_another_build = wheel.project in self._environment.distributions and self._needs_installing(wheel)
            if self._others.has_hashes or replaces_another_build:
                commands.append(self._installer.replacing_command([wheel.pin], wheel.index))
        indexes = [word for words in dict.fromkeys(tuple(wheel.index) for wheel in wheels) for word in words]
        return [*commands, *(list(step.command) for step in self._main_steps(wheels, indexes))]

    def _needs_installing(self, wheel: Candidate) -> bool:
        return wheel.is_local or not wheel.is_installed_in(self._environment)

    def _packages(self, wheels: Sequence[Candidate]) -> Packages:
        built = [wheel.pin for wheel in wheels]
        torch = self._torch_pins or [pin for wheel in wheels for pin in wheel.cell.channel.runtime.pins]
        wanted = dict.fromkeys([*(wheel.requirement for wheel in wheels), *built, *torch])
        return Packages.of(list(wanted), built, [wheel.usage for wheel in wheels])

    def _torch_steps(self, wheels: Sequence[Candidate]) -> list[Step]:
        """Returns the step, if one is needed, that installs torch or the packages that must come from its index."""
        releases = [wheel.cell for wheel in wheels if isinstance(wheel.cell.channel.runtime, TorchRelease)]
        packages = self._packages(wheels)
        is_torch_settled = self._torch_pins or self._others.has_torch
        if not releases or (is_torch_settled and not packages.torch_packages):
            return []
        cell = releases[0]
        on_pypi = known_platforms().build_for(cell.channel, cell.arch).on_pypi
        return [Step([*self._installer.torch_command(packages, cell.channel, on_pypi), *self._torch_pins])]

    def _main_steps(self, wheels: Sequence[Candidate], index: Sequence[str]) -> list[Step]:
        words = self._installer.command(self._packages(wheels), index, self._only_binary)
        if not self._others.has_hashes:
            return [self._with_others(words, (), keeps_hashes=False)]
        # Once one requirement has a hash, pip wants one for all.
        hashed = self._with_others(self._installer.words, (), keeps_hashes=True)
        is_all = not (wheels or self._others.allows_unhashed)
        return [hashed] if is_all else [hashed, self._with_others(words, (), keeps_hashes=False)]

    def _with_others(self, words: Sequence[str], more_lines: Sequence[str], keeps_hashes: bool) -> Step:
        """Adds the other requirements and `more_lines` to a command, with their files' options and constraints."""

        def texts_of(lines: Sequence[Line]) -> list[str]:
            return [str(line if keeps_hashes else line.without_hashes()) for line in lines]

        requirements = self._others.requirements
        command = list(words)
        for name, value in requirements.options:
            if name not in _HASH_OPTIONS and not (self._installer.is_uv and name in _NOT_FOR_UV):
                command += [name, value] if value else [name]
        if requirements.options or keeps_hashes:  # it must come after any --no-binary of theirs
            command += self._only_binary
        lines = requirements.lines
        if keeps_hashes and self._others.allows_unhashed:
            lines = [line for line in lines if line.hashes]
            command.append("--no-deps")
        files = {OTHERS: [*texts_of(lines), *more_lines], _CONSTRAINTS: texts_of(requirements.constraints)}
        if files[OTHERS]:
            command += ["--requirement", OTHERS]
            files[_CONSTRAINTS] += self._torch_pins
        if files[_CONSTRAINTS]:
            command += ["--constraint", _CONSTRAINTS]
        if self._installer.is_uv:  # it does not read PIP_CONSTRAINT
            command += [f"--constraint={file}" for file in pip_constraint_files()]
        return Step(command, files)

    def _try(self, step: Step) -> dict[str, str]:
        """Runs a step as a dry run, and returns the version of each project that it would install."""
        task = "resolving the requirements"
        pip_version = self._environment.pip_version
        if not pip_version:
            output = _run(task, replace(step, command=[*step.command, "--dry-run", "--color=never"]))
            return changes_by_uv(output)
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            if Version(pip_version) >= _FIRST_PIP_WITH_REPORT:
                command = [*step.command, "--dry-run", "--report", str(report)]
            else:
                script = Path(__file__).with_name("old_pip_script.py")
                arguments = step.command[len(self._installer.words) :]
                command = [self._environment.interpreter, str(script), str(report), "install", *arguments]
            _run(task, replace(step, command=command))
            items = json.loads(report.read_bytes())["install"]
        return {canonicalize_name(item["metadata"]["name"]): item["metadata"]["version"] for item in items}


def changes_by_uv(output: str) -> dict[str, str]:
    """Returns the version of each project that a dry run of uv would install."""
    return {canonicalize_name(name): version for name, version in _CHANGE_BY_UV.findall(output)}


def _links_to(wheels: Sequence[Candidate]) -> list[str]:
    pages = dict.fromkeys(wheel.page for wheel in wheels if wheel.sha256)
    return [word for page in pages for word in ("--find-links", page, *trust_options(page))]


def _stand_in_for(wheel: Candidate, folder: Path) -> str:
    requirements = wheel.read_requirements()
    url = wheel.url if requirements is None else _write_stand_in(wheel.filename, requirements, folder).as_uri()
    return f"{wheel.project} @ {url}"


def _write_stand_in(filename: str, requirements: Sequence[str], folder: Path) -> Path:
    name = WheelName.parse(filename)
    extras = dict.fromkeys(re.findall(r"""extra *== *['"]([^'"]+)""", " ".join(requirements)))
    fields = ["Metadata-Version: 2.1", f"Name: {name.project}", f"Version: {name.version}"]
    fields += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {text}" for text in requirements)]
    texts = {"METADATA": "\n".join(fields), "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false", "RECORD": ""}
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / filename, "w") as archive:
        for member, text in texts.items():
            archive.writestr(f"{name.project.replace('-', '_')}-{name.version}.dist-info/{member}", f"{text}\n")
    return folder / filename


def _run(task: str, step: Step, inherited: Sequence[int] = ()) -> str:
    """Writes a step's files and runs it. It runs in the user's folder, where uv finds its project's settings."""
    words, indexes, variables = _moved_to_files(step.command)
    variables["PIP_CONSTRAINT"] = " ".join(pip_constraint_files())
    with tempfile.TemporaryDirectory() as scratch:
        paths = {}
        for name, lines in {**step.files, _INDEXES: indexes}.items():
            path = Path(scratch, name)
            path.write_text("\n".join(lines), encoding="utf-8")
            paths[name] = path.as_uri() if name == _CONSTRAINTS else str(path)  # uv would split that path at its spaces
        return run_as_user(task, [paths.get(word, word) for word in words], variables, inherited=inherited)


def run_as_user(
    task: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    cwd: str | None = None,
    inherited: Sequence[int] = (),
) -> str:
    """Runs a program with the user's own variables, and returns its output. Raises ProgramError."""
    with subprocess.Popen(
        command,
        env={**os.environ, **variables},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=inherited,
    ) as process:
        try:
            output = process.communicate()[0]
        except BaseException:
            process.kill()
            process.wait()  # it must not go on changing the environment while that is put back
            raise
    if process.returncode:
        raise ProgramError(task, redact(output, Mirrors()))
    return output


def _moved_to_files(command: Sequence[str]) -> tuple[list[str], list[str], dict[str, str]]:
    """Takes the index URLs out of a command line, which every user of the machine can read.

    Returns the rest of the command, and the requirements file's lines and the variables that now hold the URLs.
    """
    words = []
    lines = []
    variables = {}
    main_line = None
    remaining = iter(command)
    for word in remaining:
        if word == "--default-index":
            variables["UV_DEFAULT_INDEX"] = next(remaining)
        elif word in {"--index-url", "--extra-index-url", "--find-links"}:
            line = f"{word} {quote(next(remaining), safe=_PLAIN_IN_A_FILE)}"
            if word == "--index-url":
                main_line = line
            else:
                lines.append(line)
        else:
            words.append(word)
    if main_line:  # in a file, pip's --index-url drops the indexes before it, and uv takes only one
        lines.insert(0, main_line)
    if lines:
        words += ["--requirement", _INDEXES]
    return words, lines, variables
