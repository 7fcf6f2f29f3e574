"""Finds all that a dependency file says of its torch, CUDA and Python."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.installer.requirement_files import Line, parse_line, pinned_version, without_label
from wheelyard.model.errors import InputError, MachineError
from wheelyard.model.labels import RELEASE_IN_LABEL, label_agrees
from wheelyard.model.libraries import CUDA_RUNTIME, PART_OF_TORCH, is_on_torch
from wheelyard.model.platforms import TorchBuild, known_platforms
from wheelyard.model.wheel_names import tags_serve
from wheelyard.requirements.classifier import Classifier
from wheelyard.requirements.dependencies import CondaPackage, Dependencies
from wheelyard.sources.metadata import metadata_of, requirements_for

ARCH = "x86_64"
_PATCHES = range(30)
_CUDA_TAG = re.compile(r"(?<![a-z0-9])(?:cu|cuda[-_]?)(\d\d)\.?(\d)?(?![0-9])")
_OTHER_HARDWARE = re.compile(r"(?<![a-z0-9])(cpu|rocm[\d.]*|xpu)(?![a-z0-9])")
# Each gives the version of a package that is released with torch 2.MINOR. From 2.11, torchaudio fits later ones too.
_RELEASED_WITH_TORCH: dict[str, Callable[[int], str]] = {
    "torch": lambda minor: f"2.{minor}",
    "torchvision": lambda minor: f"0.{minor + 15}",
    "torchaudio": lambda minor: f"2.{min(minor, 11)}",
}
_CONDA_NAMES = {"pytorch": "torch", "pytorch-gpu": "torch", "torchvision": "torchvision", "torchaudio": "torchaudio"}
_CONDA_CUDA = re.compile(r"pytorch-cuda|cudatoolkit(-dev)?|cuda(-version|-toolkit|-nvcc|-runtime|-cudart)?")

Fits = Callable[[TorchBuild, str], bool]  # for a build of torch and a Python


@dataclass(frozen=True)
class Clue:
    axis: Literal["torch", "CUDA", "Python"]
    text: str  # with its place in the file, and never a URL
    fits: Fits
    is_firm: bool = True  # if not, it only chooses among what the firm ones allow
    line: Line | None = None  # whose marker and group say when it counts


def clues_in(dependencies: Dependencies, origin: str, classifier: Classifier) -> list[Clue]:
    """Returns the clues, the more telling first."""
    requirements = dependencies.requirements
    lines = [*requirements.lines, *requirements.constraints]
    if dependencies.is_resolved:  # each of several torches is for a set of extras of its own
        lines = [replace(line, group=f"torch {number}") for number, line in enumerate(_on_torch(lines), start=1)]
    if not all(map(_is_for_other_hardware, _on_torch(lines))):
        lines = [line for line in lines if not (line.group and _is_for_other_hardware(line))]
    lines.sort(key=lambda line: line.name != "torch")
    clues = [replace(clue, line=line) for line in lines for clue in _in_line(line)]
    if dependencies.python:
        clues.append(_python_range(str(dependencies.python), origin))
    has_condas_torch = any(package.name in _CONDA_NAMES for package in dependencies.conda_packages)
    clues += [clue for package in dependencies.conda_packages for clue in _in_conda(package, has_condas_torch)]
    if dependencies.is_resolved:
        return clues
    others = [line.index for line in lines if line.index and not line.group and line.name not in _RELEASED_WITH_TORCH]
    clues += _in_indexes([*(value for _, value in requirements.options), *others], origin)
    clues += _in_runtime_pins(lines)
    is_pinned = any(line.name == "torch" and not line.group and _pin_of(line) for line in lines)
    if not (is_pinned or has_condas_torch):
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(partial(_in_metadata, classifier), requirements.lines)
            clues += sorted(filter(None, found), key=lambda clue: not clue.is_firm)
    if not any(clue.axis == "CUDA" for clue in clues):
        clues += [replace(clue, line=line) for line in lines for clue in _in_name(line)]
    return clues


def _on_torch(lines: list[Line]) -> list[Line]:
    return [line for line in lines if line.name == "torch"]


def _is_for_other_hardware(line: Line) -> bool:
    hardware = _OTHER_HARDWARE.search(f"{_label_of(line)} {_path_of(line.index)}")
    return line.name in _RELEASED_WITH_TORCH and bool(hardware)


def _pin_of(line: Line) -> str | None:
    if wheel := line.wheel:
        return wheel.public_version
    return pinned_version(line.requirement) if line.requirement else None


def _label_of(line: Line) -> str:
    if wheel := line.wheel:
        return f"{wheel.label} {wheel.build_tag or ''}".lower()
    return str(line.requirement or "").partition("+")[2].lower()


def _path_of(url: str | None) -> str:
    return unquote(urlsplit(url or "").path).lower()


def _in_line(line: Line) -> Iterator[Clue]:
    wheel, label = line.wheel, _label_of(line)
    if wheel and not any(tags_serve(wheel.tags, python, ARCH) for python in known_platforms().pythons):
        wheel = None
    text = f"{f'{line.name} {wheel.version}' if wheel else line.requirement} ({line.origin})"
    if line.name in _RELEASED_WITH_TORCH and line.requirement:
        pin, versions = _pin_of(line), without_label(line.requirement).specifier
        if minor := re.match(r"\d+\.\d+", pin or ""):
            versions = SpecifierSet(f"=={minor[0]}.*")
        if versions or line.name == "torch":
            yield Clue("torch", text, _released_with(line.name, versions.contains))
        if tag := _CUDA_TAG.search(f"{label} {_path_of(line.location)}"):
            yield Clue("CUDA", text, _with_cuda(tag))
        elif tag := _CUDA_TAG.search(_path_of(line.index)):
            yield Clue("CUDA", f"{line.name}'s index for {tag[0]} ({line.origin})", _with_cuda(tag))
    elif release := RELEASE_IN_LABEL.search(label):
        yield Clue("torch", text, lambda build, _: label_agrees(release[0], build))
        if tag := _CUDA_TAG.search(label.replace("torch", " ").replace("cu", " cu")):
            yield Clue("CUDA", text, lambda build, _: build.cuda.startswith(f"{tag[1]}."))
            yield Clue("CUDA", text, lambda build, _: label_agrees(label, build), is_firm=False)
    if wheel and not wheel.tags.startswith("py3"):
        tags = wheel.tags
        text = f"{line.name}'s wheel for {tags.partition('-')[0]} ({line.origin})"
        yield Clue("Python", text, lambda _, python: tags_serve(tags, python, ARCH), is_firm="abi3" not in tags)


def _released_with(name: str, allows: Callable[[str], bool]) -> Fits:
    def fits(build: TorchBuild, python: str) -> bool:
        minor = _RELEASED_WITH_TORCH[name](Version(build.torch).minor)
        return any(allows(f"{minor}.{patch}") for patch in range(3))

    return fits


def _with_cuda(tag: re.Match[str]) -> Fits:
    return lambda build, _: build.cuda.startswith(f"{tag[1]}.{tag[2] or ''}")


def _with_python(allows: Callable[[str], bool]) -> Fits:
    return lambda _, python: any(allows(f"{python}.{patch}") for patch in _PATCHES)


def _python_range(stated: str, origin: str) -> Clue:
    try:
        return Clue("Python", f"Python {stated} ({origin})", _with_python(SpecifierSet(stated).contains))
    except InvalidSpecifier:
        raise InputError(f"{origin}: {stated!r} is not a range of Pythons; write it like >=3.10") from None


def _in_conda(package: CondaPackage, has_condas_torch: bool) -> Iterator[Clue]:
    text = f"{package.text.rpartition('/')[2]} ({package.origin})"
    tag = _CUDA_TAG.search(package.text)
    if package.name == "python" and not package.allows("0"):
        yield Clue("Python", text, _with_python(package.allows))
    elif package.name in _CONDA_NAMES:
        yield Clue("torch", text, _released_with(_CONDA_NAMES[package.name], package.allows))
        if tag:
            yield Clue("CUDA", text, _with_cuda(tag))
    elif _CONDA_CUDA.fullmatch(package.name) and (tag or not package.allows("0")):

        def fits(build: TorchBuild, python: str) -> bool:
            if tag:
                return _with_cuda(tag)(build, python)
            return any(package.allows(f"{build.cuda}.{patch}") for patch in range(200))

        # pip's torch brings its own CUDA, whichever toolkit lies beside it.
        usable = fits if has_condas_torch else lambda build, python: build.on_pypi and fits(build, python)
        yield Clue("CUDA", text, usable, is_firm=package.name == "pytorch-cuda" and has_condas_torch)


def _in_indexes(urls: list[str], origin: str) -> Iterator[Clue]:
    """Reads URLs that end like whl/cu128, torch-2.6.0+cu124.html or cu121/torch2.4/simple."""
    paths = list(map(_path_of, urls))
    if minors := dict.fromkeys(minor for path in paths for minor in re.findall(r"torch[-_]?(\d\.\d+)", path)):
        text = f"the index for torch {' or '.join(minors)} ({origin})"
        yield Clue("torch", text, lambda build, _: build.torch in minors, is_firm=False)
    if tags := [tag for path in paths for tag in _CUDA_TAG.finditer(path)]:
        text = f"the index for {' or '.join(dict.fromkeys(tag[0] for tag in tags))} ({origin})"
        yield Clue("CUDA", text, lambda build, _: any(_with_cuda(tag)(build, "") for tag in tags), is_firm=False)


def _in_runtime_pins(lines: list[Line]) -> Iterator[Clue]:
    """An environment may hold the runtimes of two major versions, so either may be torch's."""
    pinned = [line for line in lines if CUDA_RUNTIME.fullmatch(line.name or "") and _pin_of(line)]
    if pinned:
        text = " or ".join(f"{line.requirement} ({line.origin})" for line in pinned)
        cudas = {".".join(str(_pin_of(line)).split(".")[:2]) for line in pinned}
        yield Clue("CUDA", text, lambda build, _: build.cuda in cudas, is_firm=False, line=pinned[0])


def _in_name(line: Line) -> Iterator[Clue]:
    """A name such as cupy-cuda12x does not change which build pip takes, so it can only choose among PyPI's."""
    if tag := _CUDA_TAG.search(line.name or ""):
        text = f"{line.name} ({line.origin})"
        yield Clue("CUDA", text, lambda build, _: build.on_pypi and build.cuda.startswith(f"{tag[1]}."), is_firm=False)


def _in_metadata(classifier: Classifier, line: Line) -> Clue | None:
    """Returns the limit that a requirement's own wheel sets on torch, as vllm's and xformers' do."""
    if line.location or not line.requirement or line.name in _RELEASED_WITH_TORCH:
        return None
    pin = pinned_version(line.requirement)
    with suppress(MachineError):  # the verdict on that package will say so
        if line.name == "triton" and pin:
            return _in_pin_on_triton(classifier, line, pin)
        if PART_OF_TORCH.match(str(line.name)):
            return None
        for requirement in filter(is_on_torch, _requirements_of(classifier, line)):
            versions = without_label(requirement).specifier
            if not versions.contains(f"{known_platforms().torches[-1]}.0") or pinned_version(requirement):
                text = f"{line.requirement} ({line.origin}), which requires torch{versions}"
                return Clue("torch", text, _released_with("torch", versions.contains), bool(pin), line)
    return None


def _in_pin_on_triton(classifier: Classifier, line: Line, pin: str) -> Clue:
    torches = {
        torch
        for torch in known_platforms().torches
        for requirement in _requirements_of(classifier, parse_line(f"torch=={torch}.0", ""))
        if canonicalize_name(requirement.name) == "triton" and requirement.specifier.contains(pin)
    }
    return Clue("torch", f"{line.requirement} ({line.origin})", lambda build, _: build.torch in torches, False, line)


def _requirements_of(classifier: Classifier, line: Line) -> list[Requirement]:
    wheel = next((file for file in classifier.newest_files(line) if file.is_wheel), None)
    return requirements_for(metadata_of(wheel, classifier.context), classifier.python, ARCH) if wheel else []
