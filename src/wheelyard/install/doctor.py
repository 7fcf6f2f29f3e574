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
from wheelyard.installer.machine import extra_torches_in, machine_of, obstacle_in, why_no_release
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
_SYSTEM_FOLDERS = ("/usr/local/cuda/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64")


def examine(environment: Environment, catalog: Catalog | None = None) -> list[Finding]:
    torch = environment.torch
    findings = [
        *_unfinished_installs(environment),
        *_copies(environment),
        *_mismatched_sets(environment),
        *_incomplete_packages(environment),
    ]
    if obstacle := obstacle_in(environment):
        findings.append(Finding("environment", obstacle.problem, obstacle.fix, harmless=bool(torch and torch.cuda)))
    elif torch and (problem := why_no_release(environment)):
        fix = "get its extensions with `wheelyard install PKG --build`"
        findings.append(Finding("environment", problem, fix, harmless=True))
    if torch and torch.cuda:
        findings += [*_driver_misfits(environment, torch.cuda), *_shadowed_cudnn(environment)]
    for name, distribution in sorted(environment.distributions.items()):
        findings += _unloadable_libraries(distribution, environment)
        if name != "torch" and not name.startswith("nvidia-"):
            findings += _extension_misfits(distribution, environment)
    if catalog:
        findings += _yanked_wheels(environment, catalog)
    return findings


def _unfinished_installs(environment: Environment) -> Iterator[Finding]:
    if projects := ", ".join(Rollback(environment).unfinished_projects()):
        fix = "unless it is still running, run `wheelyard install` or install.py again, which first puts that back"
        yield Finding("environment", f"an install of {projects} has not ended, and may have left it half replaced", fix)
    elif leftovers := sorted(Path(environment.site_packages).glob("~*")):
        problem = f"pip was stopped while it replaced a package, and left {leftovers[0]}"
        fix = "install that package again, and delete what starts with ~ there"
        yield Finding("environment", problem, fix, harmless=True)


def _copies(environment: Environment) -> Iterator[Finding]:
    if torches := extra_torches_in(environment):
        yield replace(torches, harmless=False)  # any other tool may take the other one
    for name, (first, *others) in environment.copies.items():
        versions = [other.version for other in others if other.folder == first.folder]
        if versions and name != "torch":
            problem = f"{first.folder} has a dist-info for {first.version}, and one for {' and '.join(versions)}"
            fix = "uninstall it until none is left, and install it again"
            yield Finding(first.name, problem, fix, harmless=not first.libraries)


def _unloadable_libraries(distribution: Distribution, environment: Environment) -> Iterator[Finding]:
    subject = _subject(distribution)
    paths = [Path(library) for library in distribution.libraries]
    modules = [path for path in paths if _PYTHON_OF_MODULE.search(path.name) or ".abi3." in path.name]
    fix = "install it again with this Python"
    for module in modules:
        if fault := _fault_of(module, environment):
            yield Finding(subject, f"its compiled module {module} {fault}", fix)
            break
    pythons = {match[1] for path in paths if (match := _PYTHON_OF_MODULE.search(path.name))}
    if pythons and environment.python.replace(".", "") not in pythons:
        yield Finding(subject, f"it is compiled for Python {parse_python(min(pythons))}", fix)
    if not cpu_runs(environment.cpu_level, distribution.cpu_level):
        level = describe_cpu_level(str(distribution.cpu_level))
        problem = f"it needs a CPU of level {level}, and this is {environment.cpu_level}"
        yield Finding(subject, problem, "use a newer machine, or build it with a lower `cpu_level`")
    path_by_glibc = {version: path for path in paths for version in glibc_versions_needed_by(path)}
    newest = max(path_by_glibc, default=None)
    if environment.glibc and newest and newest > Version(environment.glibc):
        problem = f"{path_by_glibc[newest].name} needs glibc {newest}, and this system has {environment.glibc}"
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
    needed = {
        canonicalize_name(requirement.name)
        for requirement in _requirements(distribution)
        if applies(requirement, environment.python, environment.arch)
    }
    return sorted(needed - {"torch", *environment.distributions})


def _yanked_wheels(environment: Environment, catalog: Catalog) -> Iterator[Finding]:
    for project in sorted(environment.distributions.keys() & set(catalog.projects.values())):
        wheels = catalog.candidates(project)
        fitting = [wheel for wheel in wheels if tags_serve(wheel.wheel_name.tags, environment.python, environment.arch)]
        installed = (wheel for wheel in fitting if wheel.is_installed_in(environment))
        yanked = next((wheel for wheel in installed if wheel.yanked is not None), None)
        if not yanked:
            continue
        if any(wheel.yanked is None and wheel.cell.channel == yanked.cell.channel for wheel in fitting):
            fix = f"`wheelyard install {yanked.cell.package} --index {without_credentials(catalog.url)}` replaces it"
        else:
            fix = "the index has nothing to replace it yet; uninstall it, or ask the index's owner"
        yield Finding(
            _subject(environment.distributions[project]), f"{yanked.filename} is yanked: {yanked.yanked}", fix
        )


def _incomplete_packages(environment: Environment) -> Iterator[Finding]:
    """Finds the packages whose compiled code is missing. Their recipes name the distribution that holds it."""
    recipes = resources.files("wheelyard") / "recipes"
    for name in sorted(folder.name for folder in recipes.iterdir() if folder.is_dir()):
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
        yield Finding(_subject(installed), problem, f"run `wheelyard install {name} --index URL`")


def _driver_misfits(environment: Environment, cuda: str) -> Iterator[Finding]:
    toolkit = known_platforms().toolkit(cuda)
    if environment.driver and not toolkit.runs_with(environment.driver):
        problem = f"driver {environment.driver} is too old for torch's CUDA {cuda}"
        fix = f"upgrade it to {toolkit.driver} or later, or install a torch for an older CUDA"
        yield Finding("driver", problem, fix)
    for gpu in environment.gpus:
        if not toolkit.runs_on(gpu.capability):
            problem = f"CUDA {cuda} has no code for the {gpu.name} ({gpu.capability})"
            yield Finding("torch", problem, "install a torch for a CUDA that has")


def _extension_misfits(distribution: Distribution, environment: Environment) -> Iterator[Finding]:
    binaries = _binaries_of(distribution)
    if not any(TORCH_LIBRARY.match(library) for elf in binaries.values() for library in elf.needed):
        return
    torch = environment.torch
    subject = _subject(distribution)
    if not torch and not any(TORCH_LIBRARY.match(Path(path).name) for path in distribution.libraries):
        yield Finding(subject, "it is linked to torch, which is not installed", "install the torch that it is for")
    if missing := _missing_requirements(distribution, environment):
        yield Finding(subject, f"it requires {', '.join(missing)}, which is not installed", "install that with pip")
    if not (torch and torch.cuda):
        return
    build = TorchBuild(
        torch.minor, torch.cuda, environment.arch, pythons=(), on_pypi=False, cxx_standard=0, cxx11_abi=torch.cxx11_abi
    )
    if evidence := next(_contradictions(distribution, binaries, build, environment), None):
        yield Finding(
            subject,
            f"it was built for another torch, CUDA or C++ ABI: {evidence}",
            _how_to_replace(distribution, environment),
        )
    code = merged_gpu_code(elf.gpu_code for elf in binaries.values())
    for gpu in environment.gpus:
        if not code.runs_on(gpu.capability):
            problem = f"it has no code for the {gpu.name} ({gpu.capability}), only {', '.join(code.cubins)}"
            fix = f"build it for this GPU: `wheelyard install {distribution.name} --build`"
            yield Finding(subject, problem, fix)


def _how_to_replace(distribution: Distribution, environment: Environment) -> str:
    from wheelyard.install.prebuilt_advice import PrebuiltAdviser  # slow to load, and seldom needed

    adviser = PrebuiltAdviser(environment.interpreter if environment.pip_version else None, environment.glibc)
    if advice := adviser.advice_for(canonicalize_name(distribution.name), machine_of(environment, {}, dry_run=True)):
        return str(advice)
    return f"install its build for this environment: `wheelyard install {distribution.name} --index URL`, or --build"


def _contradictions(
    distribution: Distribution, binaries: dict[str, Elf], build: TorchBuild, environment: Environment
) -> Iterator[str]:
    """Yields the evidence that an extension was built for another torch, from its metadata and then its binaries."""
    torch = environment.distributions["torch"]
    for requirement in _requirements(distribution):
        is_unconditional = is_on_torch(requirement) and not requirement.marker
        if is_unconditional and not requirement.specifier.contains(torch.version, prereleases=True):
            yield f"it requires {requirement}"
    label = f"{distribution.version.partition('+')[2]} {distribution.build_tag or ''}"
    our_label = BuildLabel.of(distribution.version, distribution.build_tag)
    runtime = our_label.channel.runtime if our_label else None
    if isinstance(runtime, OwnTorch):
        torch_id = torch_id_of(environment)
        if runtime.id != torch_id:
            yield f"its label names the torch with the id {runtime.id}, and this one's is {torch_id or 'unknown'}"
    elif our_label and our_label.is_stable_abi:
        pass  # its requirement and its libraries say what it needs
    elif not (obstacle_in(environment) or why_no_release(environment)):
        yield from label_contradictions(label, build, known_platforms().cudas_of(build.torch, build.arch))
    elif release := RELEASE_IN_LABEL.search(label):
        yield f"its label says {release[0]}, a release, and this torch has no release's ABI"
    yield from code_contradictions(binaries, build)
    symbols = {symbol for elf in binaries.values() for symbol in torch_symbols(elf)}
    libraries = [path for path in torch.libraries if TORCH_LIBRARY.match(Path(path).name)]
    libraries += [path for path in distribution.libraries if Path(path).name in binaries or path in torch.libraries]
    if undefined := undefined_in(map(Path, libraries), symbols):
        yield f"it needs {min(undefined)}, which this torch lacks"


def _binaries_of(distribution: Distribution) -> dict[str, Elf]:
    """Returns the distribution's libraries that link to torch, by file name."""
    binaries = {}
    for path in map(Path, distribution.libraries):
        with suppress(OSError, ValueError), path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) != ELF_MAGIC:
                continue
            if elf := read_elf(path, only_if_needs=TORCH_LIBRARY):
                binaries[path.name] = elf
    return binaries


def _mismatched_sets(environment: Environment) -> Iterator[Finding]:
    """Finds unequal versions among packages that are released as a set, and so pin each other to their own version."""
    for distribution in environment.distributions.values():
        own_pin = f"=={distribution.version.partition('+')[0]}"
        pinned = {
            canonicalize_name(requirement.name)
            for requirement in _requirements(distribution)
            if str(requirement.specifier) == own_pin
        }
        others = [environment.distributions[name] for name in sorted(pinned) if name in environment.distributions]
        family = distribution.name.replace("_", "-").split("-")[0].lower()
        siblings = [other for other in others if other.name.lower().startswith(family)]
        if mismatched := [_subject(sibling) for sibling in siblings if sibling.version != distribution.version]:
            problem = f"it belongs to a set whose versions must be equal, but there is {', '.join(mismatched)}"
            yield Finding(_subject(distribution), problem, "uninstall them all, and install one version")


def _shadowed_cudnn(environment: Environment) -> Iterator[Finding]:
    """Finds another cuDNN that the loader may take in place of the one in torch's wheel."""
    names = [name for name in environment.distributions if re.fullmatch(r"nvidia-cudnn-cu\d+", name)]
    cudnn = environment.distributions[names[0]] if names else None
    if not cudnn or not cudnn.libraries:
        return
    own_folder = Path(cudnn.libraries[0]).parent
    major = cudnn.version.partition(".")[0]
    for folder in _library_folders():
        library = Path(folder, f"libcudnn.so.{major}")
        if not library.exists():
            continue
        library = library.resolve()
        version = library.name.partition(".so.")[2]
        is_same_version = version != major and f"{cudnn.version}.".startswith(f"{version}.")
        if library.parent != own_folder.resolve() and not is_same_version:
            problem = f"cuDNN {version} in {folder} can be loaded in place of torch's {cudnn.version}, or mixed with it"
            yield Finding("cuDNN", problem, f"put {own_folder} first on LD_LIBRARY_PATH")
        return


def _library_folders() -> list[str]:
    """Returns the folders in which cuDNN is looked for, in order."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    for name in ("CUDNN_HOME", "CUDA_HOME"):
        if home := os.environ.get(name):
            folders += [str(Path(home, "lib")), str(Path(home, "lib64"))]
    return [*folders, *_SYSTEM_FOLDERS]


def _subject(distribution: Distribution) -> str:
    return f"{distribution.name} {distribution.version}"


def _requirements(distribution: Distribution) -> Iterator[Requirement]:
    for text in distribution.requires:
        with suppress(InvalidRequirement):
            yield Requirement(text)
