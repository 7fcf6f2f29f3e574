"""Finds what does not fit in an environment, whoever built it. It reads files, and imports nothing but torch."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.binaries.elf import (
    ELF_MAGIC,
    Elf,
    arch_of,
    glibc_versions_needed_by,
    merged_gpu_code,
    read_elf,
    undefined_in,
)
from wheelyard.binaries.torch_use import code_contradictions, torch_symbols
from wheelyard.installer.catalog import Catalog
from wheelyard.installer.inspection import Distribution, Environment
from wheelyard.installer.machine import extra_torches_in, obstacle_in, why_no_release
from wheelyard.installer.rollback import Rollback
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.model.axes import parse_python
from wheelyard.model.cells import applies
from wheelyard.model.channels import OwnTorch
from wheelyard.model.cpus import cpu_runs, describe_cpu_level
from wheelyard.model.labels import RELEASE_IN_LABEL, label_contradictions
from wheelyard.model.libraries import TORCH_LIBRARY, is_on_torch
from wheelyard.model.platforms import TorchBuild, known_platforms
from wheelyard.model.reports import Finding
from wheelyard.model.urls import without_credentials
from wheelyard.model.wheel_names import BuildLabel, tags_serve

_PYTHON_OF_MODULE = re.compile(r"\.cpython-(3\d{1,2}t?)m?-")
_BUILD = "`wheelyard install {} --build`"
_SYSTEM_FOLDERS = ("/usr/local/cuda/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64")


def examine(environment: Environment, catalog: Catalog | None = None) -> list[Finding]:
    torch, obstacle = environment.torch, obstacle_in(environment)
    findings = [
        *_unfinished_installs(environment),
        *_copies(environment),
        *_split_sets(environment),
        *_incomplete_packages(environment),
    ]
    if obstacle:
        findings.append(Finding("environment", obstacle.problem, obstacle.fix, harmless=bool(torch and torch.cuda)))
    elif torch and (foreign := why_no_release(environment)):
        findings.append(Finding("environment", foreign, f"get its extensions with {_BUILD.format('PKG')}", True))
    if torch and torch.cuda:
        findings += [*_driver(environment, torch.cuda), *_shadowed_cudnn(environment)]
    for name, distribution in sorted(environment.distributions.items()):
        findings += _unloadable_libraries(distribution, environment)
        if name != "torch" and not name.startswith("nvidia-"):
            findings += _extension(distribution, environment)
    return [*findings, *(_yanked_wheels(environment, catalog) if catalog else ())]


def _unfinished_installs(environment: Environment) -> Iterator[Finding]:
    if projects := ", ".join(Rollback(environment).unfinished_projects()):
        fix = "unless it is still running, run `wheelyard install` or install.py again, which first puts that back"
        yield Finding("environment", f"an install of {projects} has not ended, and may have left it half replaced", fix)
    elif leftovers := sorted(Path(environment.site_packages).glob("~*")):
        problem = f"pip was stopped while it replaced a package, and left {leftovers[0]}"
        yield Finding("environment", problem, "install that package again, and delete what starts with ~ there", True)


def _copies(environment: Environment) -> Iterator[Finding]:
    if torches := extra_torches_in(environment):
        yield replace(torches, harmless=False)  # any other tool may take the other one
    for name, (first, *others) in environment.copies.items():
        if name != "torch" and (versions := [one.version for one in others if one.folder == first.folder]):
            problem = f"{first.folder} has a dist-info for {first.version}, and one for {' and '.join(versions)}"
            fix = "uninstall it until none is left, and install it again"
            yield Finding(first.name, problem, fix, harmless=not first.libraries)


def _unloadable_libraries(distribution: Distribution, environment: Environment) -> Iterator[Finding]:
    subject, paths = f"{distribution.name} {distribution.version}", list(map(Path, distribution.libraries))
    fix = "install it again with this Python"
    for path in paths:
        if (_PYTHON_OF_MODULE.search(path.name) or ".abi3." in path.name) and (fault := _fault_of(path, environment)):
            yield Finding(subject, f"its compiled module {path} {fault}", fix)
            break
    pythons = {match[1] for path in paths if (match := _PYTHON_OF_MODULE.search(path.name))}
    if pythons and environment.python.replace(".", "") not in pythons:
        yield Finding(subject, f"it is compiled for Python {parse_python(min(pythons))}", fix)
    if not cpu_runs(environment.cpu_level, distribution.cpu_level):
        level = describe_cpu_level(str(distribution.cpu_level))
        problem = f"it needs a CPU of level {level}, and this is {environment.cpu_level}"
        yield Finding(subject, problem, "use a newer machine, or build it with a lower `cpu_level`")
    needs = {version: path for path in paths for version in glibc_versions_needed_by(path)}
    if environment.glibc and needs and (newest := max(needs)) > Version(environment.glibc):
        problem = f"{needs[newest].name} needs glibc {newest}, and this system has {environment.glibc}"
        yield Finding(subject, problem, "install a wheel that was built for an older system, such as manylinux_2_28")


def _fault_of(module: Path, environment: Environment) -> str | None:
    try:
        arch = arch_of(module)
    except OSError:
        return "is missing"
    except ValueError:
        return "is damaged"
    return None if arch == environment.arch else f"is for {arch}"


def _missing_requirements(distribution: Distribution, environment: Environment) -> list[str]:
    needed = (one for one in _requirements(distribution) if applies(one, environment.python, environment.arch))
    return sorted({canonicalize_name(one.name) for one in needed} - {"torch", *environment.distributions})


def _yanked_wheels(environment: Environment, catalog: Catalog) -> Iterator[Finding]:
    for project in sorted(environment.distributions.keys() & set(catalog.projects.values())):
        installed = environment.distributions[project]
        wheels = catalog.candidates(project)
        fitting = [one for one in wheels if tags_serve(one.wheel_name.tags, environment.python, environment.arch)]
        same = (one for one in fitting if one.is_installed_in(environment))
        if yanked := next((one for one in same if one.yanked is not None), None):
            fix = "the index has nothing to replace it yet; uninstall it, or ask the index's owner"
            if any(one.yanked is None and one.cell.channel == yanked.cell.channel for one in fitting):
                fix = (
                    f"`wheelyard install {yanked.cell.package} --index {without_credentials(catalog.url)}` replaces it"
                )
            yield Finding(f"{installed.name} {installed.version}", f"{yanked.filename} is yanked: {yanked.yanked}", fix)


def _incomplete_packages(environment: Environment) -> Iterator[Finding]:
    """A recipe says where a package keeps its compiled code in another distribution."""
    for name in sorted(
        folder.name for folder in resources.files("wheelyard").joinpath("recipes").iterdir() if folder.is_dir()
    ):
        installed = environment.distributions.get(name)
        if not installed or installed.libraries:
            continue
        from wheelyard.config.recipe_book import RecipeBook  # slow to load, and seldom needed

        built = RecipeBook().recipes[name].distribution or name
        if built in environment.distributions:  # also where the package holds its own code
            continue
        if not any(other.startswith(f"{name}-") for other in environment.distributions):
            problem = "it is an empty meta package: none of the packages with its code is installed"
        elif environment.torch:
            problem = f"{built}, which holds its code for torch, is not installed"
        else:
            continue
        yield Finding(f"{installed.name} {installed.version}", problem, f"run `wheelyard install {name} --index URL`")


def _driver(environment: Environment, cuda: str) -> Iterator[Finding]:
    toolkit = known_platforms().toolkit(cuda)
    if environment.driver and not toolkit.runs_with(environment.driver):
        problem = f"driver {environment.driver} is too old for torch's CUDA {cuda}"
        yield Finding(
            "driver", problem, f"upgrade it to {toolkit.driver} or later, or install a torch for an older CUDA"
        )
    for gpu in environment.gpus:
        if not toolkit.runs_on(gpu.capability):
            problem = f"CUDA {cuda} has no code for the {gpu.name} ({gpu.capability})"
            yield Finding("torch", problem, "install a torch for a CUDA that has")


def _extension(distribution: Distribution, environment: Environment) -> Iterator[Finding]:
    binaries, torch = _binaries_of(distribution), environment.torch
    if not any(TORCH_LIBRARY.match(library) for elf in binaries.values() for library in elf.needed):
        return
    subject = f"{distribution.name} {distribution.version}"
    fix = f"install its build for this environment: `wheelyard install {distribution.name} --index URL`, or --build"
    if not torch and not any(TORCH_LIBRARY.match(Path(path).name) for path in distribution.libraries):
        yield Finding(subject, "it is linked to torch, which is not installed", "install the torch that it is for")
    if missing := _missing_requirements(distribution, environment):
        yield Finding(subject, f"it requires {', '.join(missing)}, which is not installed", "install that with pip")
    if not (torch and torch.cuda):
        return
    build = TorchBuild(torch.minor, torch.cuda, environment.arch, (), False, 0, torch.cxx11_abi)
    if evidence := next(_contradictions(distribution, binaries, build, environment), None):
        yield Finding(subject, f"it was built for another torch, CUDA or C++ ABI: {evidence}", fix)
    code = merged_gpu_code(elf.gpu_code for elf in binaries.values())
    for gpu in environment.gpus:
        if not code.runs_on(gpu.capability):
            yield Finding(
                subject, f"it has no code for the {gpu.name} ({gpu.capability}), only {', '.join(code.cubins)}", fix
            )


def _contradictions(
    distribution: Distribution, binaries: dict[str, Elf], build: TorchBuild, environment: Environment
) -> Iterator[str]:
    torch = environment.distributions["torch"]
    for requirement in _requirements(distribution):
        if (
            is_on_torch(requirement)
            and not requirement.marker
            and not requirement.specifier.contains(torch.version, True)
        ):
            yield f"it requires {requirement}"
    label = f"{distribution.version.partition('+')[2]} {distribution.build_tag or ''}"
    ours = BuildLabel.of(distribution.version, distribution.build_tag)
    if ours and isinstance(runtime := ours.channel.runtime, OwnTorch):
        if runtime.id != (found := torch_id_of(environment)):
            yield f"its label names the torch with the id {runtime.id}, and this one's is {found or 'unknown'}"
    elif ours and ours.is_stable_abi:
        pass  # its requirement and its libraries say what it needs
    elif not (obstacle_in(environment) or why_no_release(environment)):
        yield from label_contradictions(label, build, known_platforms().cudas_of(build.torch, build.arch))
    elif release := RELEASE_IN_LABEL.search(label):
        yield f"its label says {release[0]}, a release, and this torch has no release's ABI"
    yield from code_contradictions(binaries, build)
    needed = {symbol for elf in binaries.values() for symbol in torch_symbols(elf)}
    libraries = [path for path in torch.libraries if TORCH_LIBRARY.match(Path(path).name)] + distribution.libraries
    if absent := undefined_in(
        [Path(path) for path in libraries if Path(path).name in binaries or path in torch.libraries], needed
    ):
        yield f"it needs {min(absent)}, which this torch lacks"


def _binaries_of(distribution: Distribution) -> dict[str, Elf]:
    found = {}
    for path in map(Path, distribution.libraries):
        with suppress(OSError, ValueError), path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) == ELF_MAGIC and (elf := read_elf(path, only_if_needs=TORCH_LIBRARY)):
                found[path.name] = elf
    return found


def _split_sets(environment: Environment) -> Iterator[Finding]:
    """Packages that are released as a set pin each other to their own version."""
    for distribution in environment.distributions.values():
        own = distribution.version.partition("+")[0]
        pinned = {
            canonicalize_name(one.name) for one in _requirements(distribution) if str(one.specifier) == f"=={own}"
        }
        others = [environment.distributions[name] for name in sorted(pinned) if name in environment.distributions]
        family = distribution.name.replace("_", "-").split("-")[0].lower()
        if odd := [
            one for one in others if one.version != distribution.version and one.name.lower().startswith(family)
        ]:
            versions = ", ".join(f"{one.name} {one.version}" for one in odd)
            problem = f"it belongs to a set whose versions must be equal, but there is {versions}"
            yield Finding(
                f"{distribution.name} {distribution.version}", problem, "uninstall them all, and install one version"
            )


def _shadowed_cudnn(environment: Environment) -> Iterator[Finding]:
    own = next(
        (one for name, one in environment.distributions.items() if re.fullmatch(r"nvidia-cudnn-cu\d+", name)), None
    )
    if not own or not own.libraries:
        return
    own_folder, major = Path(own.libraries[0]).parent, own.version.partition(".")[0]
    homes = [
        Path(home, lib)
        for name in ("CUDNN_HOME", "CUDA_HOME")
        if (home := os.environ.get(name))
        for lib in ("lib", "lib64")
    ]
    for folder in [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *map(str, homes), *_SYSTEM_FOLDERS]:
        library = Path(folder, f"libcudnn.so.{major}")
        if library.exists():
            version = library.resolve().name.partition(".so.")[2]
            if library.resolve().parent != own_folder.resolve() and (
                version == major or not f"{own.version}.".startswith(f"{version}.")
            ):
                problem = (
                    f"cuDNN {version} in {folder} can be loaded in place of torch's {own.version}, or mixed with it"
                )
                yield Finding("cuDNN", problem, f"put {own_folder} first on LD_LIBRARY_PATH")
            return


def _requirements(distribution: Distribution) -> Iterator[Requirement]:
    for text in distribution.requires:
        with suppress(InvalidRequirement):
            yield Requirement(text)
