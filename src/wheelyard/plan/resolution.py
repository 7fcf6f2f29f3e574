"""Resolves each job's target, from the platform table and the conda lock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.environments.conda import solve
from wheelyard.installer.inspection import Environment
from wheelyard.jobs.jobs import BuildJob, Job, build_jobs_in
from wheelyard.jobs.plans import Plan
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.targets import CondaSpec, Target, TorchSource
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel, OwnTorch, TorchRelease
from wheelyard.model.errors import ProgramError
from wheelyard.model.platforms import Table, Toolkit, TorchBuild, known_platforms
from wheelyard.model.text import counted, digest_of
from wheelyard.plan.conda_lock import assembler_for, preferred_packages, target_environments
from wheelyard.plan.expansion import table_with
from wheelyard.plan.named_environments import NamedEnvironments
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class _RuntimeNeeds:
    """Holds the part of a target that depends on the kind of runtime."""

    torch: TorchSource
    cxx11_abi: bool
    header_wheels: tuple[str, ...]  # NVIDIA's, where torch does not bring those that packages count on


class Targets:
    def __init__(self, table: Table, environments: NamedEnvironments | None = None) -> None:
        self._table = table
        self._environments = environments
        self._resolved: dict[object, Target] = {}

    def resolve(
        self,
        channel: Channel,
        arch: str,
        pythons: Sequence[str],
        recipe: Recipe | None = None,
        gpus: Sequence[str] = (),
    ) -> Target:
        """Returns the target without using the network. A conda environment that the lock lacks stays unsolved."""
        conda_requires = recipe.conda_requires if recipe else ()
        wants_oldest = bool(recipe and recipe.oldest_toolkit)
        key = channel, arch, tuple(pythons), conda_requires, wants_oldest, tuple(gpus)
        if key not in self._resolved:
            build = self._table.build_for(channel, arch)
            toolkit = self._toolkit_for(channel, gpus, wants_oldest)
            needs = self._runtime_needs(channel, build, toolkit)
            environments = target_environments(toolkit, arch, pythons, conda_requires)
            assembler = assembler_for(toolkit, arch)
            self._resolved[key] = Target(
                channel=channel,
                arch=arch,
                torch=needs.torch,
                cxx_standard=build.cxx_standard,
                cxx11_abi=needs.cxx11_abi,
                toolkit=toolkit.version,
                toolchain_id=digest_of([environments["toolchain"], assembler]),
                assembler=assembler,
                build_requires=needs.header_wheels,
                environments=environments,
            )
        return self._resolved[key]

    def _toolkit_for(self, channel: Channel, gpus: Sequence[str], wants_oldest: bool) -> Toolkit:
        exact = self._table.toolkit(channel.cuda)
        if wants_oldest:
            return self._table.oldest_toolkit(exact, gpus)
        # Only a release's CUDA is sure to have a toolkit.
        return exact if isinstance(channel.runtime, TorchRelease) else self._table.known_toolkit(exact, gpus)

    def _runtime_needs(self, channel: Channel, build: TorchBuild, toolkit: Toolkit) -> _RuntimeNeeds:
        if isinstance(channel.runtime, TorchRelease):
            return _RuntimeNeeds(self._source_of(build), build.cxx11_abi, _headers_beside_release(build))
        if isinstance(channel.runtime, OwnTorch):
            assert self._environments
            environment = self._environments.read(channel.environment)
            torch = environment.torch
            assert torch
            source = TorchSource("environment", self._environments.python_of(channel.environment), (torch.version,))
            return _RuntimeNeeds(source, torch.cxx11_abi, _headers_beside_own(environment, toolkit.version))
        return _RuntimeNeeds(TorchSource("none"), build.cxx11_abi, (_toolkit_wheels(toolkit.version),))

    def _source_of(self, build: TorchBuild) -> TorchSource:
        index = self._table.torch_index_of(build.cuda)
        if not build.on_pypi:
            return TorchSource("pytorch-index", index, build.releases)
        known = known_platforms().builds.get((build.torch, build.cuda, build.arch))
        may_lack_a_python = not known or known.pythons != build.pythons
        return TorchSource("pypi", index if may_lack_a_python else None, build.releases)


def _headers_beside_release(build: TorchBuild) -> tuple[str, ...]:
    """Returns the wheels with the NVIDIA headers that this release of torch does not bring.

    They are of torch's own CUDA, for which its headers are written, even where an older toolkit compiles.
    """
    if build.arch != "x86_64" and as_version(build.torch) < as_version("2.9"):  # that torch bundles only the libraries
        return (_toolkit_wheels(build.cuda),)
    return (f"cuda-toolkit[curand]=={build.cuda}.*",) if as_version(build.torch) >= as_version("2.15") else ()


def _toolkit_wheels(toolkit: str) -> str:
    return f"cuda-toolkit[cublas,cufft,curand,cusolver,cusparse,nvrtc,nvtx]=={toolkit}.*"


def _headers_beside_own(environment: Environment, toolkit: str) -> tuple[str, ...]:
    """Returns the NVIDIA wheels that PyPI's torch would bring, with a cuDNN and NCCL no newer than this torch's."""
    assert environment.torch
    if any(name.startswith("nvidia-cublas") for name in environment.distributions):
        return ()
    cuda_major = toolkit.partition(".")[0]
    wheels = [_toolkit_wheels(toolkit)]
    for path in environment.torch.loaded_libraries:
        if match := re.fullmatch(r"lib(cudnn|nccl)\.so\.(\d+)\.(\d+)\.(\d+)", Path(path).resolve().name):
            name, major, minor, patch = match.groups()
            wheels.append(f"nvidia-{name}-cu{cuda_major}=={major}.*,<{major}.{minor}.{int(patch) + 1}")
    return tuple(wheels)


def target_of(cell: Cell, context: Context, environments: NamedEnvironments | None = None) -> Target:
    """Returns the target for a wheel that has no job, as when it is adopted or tested."""
    table = table_with(cell.channel, cell.arch, context)
    return Targets(table, environments).resolve(cell.channel, cell.arch, [cell.python])


def solved_plan(plan: Plan, context: Context) -> Plan:
    """Solves a plan's conda environments before it is saved, so that every shard and build gets the same packages."""
    jobs, notes = with_solved_targets(plan.jobs, context)
    return replace(plan, jobs=tuple(jobs), notes=(*plan.notes, *notes))


def with_solved_targets(jobs: Sequence[Job], context: Context) -> tuple[list[Job], list[str]]:
    """Solves the conda environments that the lock lacks. Returns the jobs, and a note if any stays unsolved."""
    targets = {id(job.target): job.target for job in build_jobs_in(jobs)}
    specs = (spec for target in targets.values() for spec in target.environments.values())
    unsolved = {(spec.subdir, spec.specs): spec for spec in specs if not spec.packages}
    if not unsolved:
        return list(jobs), []
    try:
        answers = dict(zip(unsolved, solve(list(unsolved.values()), context, preferred_packages), strict=True))
    except ProgramError as error:
        answers = dict.fromkeys(unsolved, str(error))

    def solved(spec: CondaSpec) -> CondaSpec:
        answer = answers.get((spec.subdir, spec.specs))
        return answer if isinstance(answer, CondaSpec) else spec

    targets = {
        key: replace(target, environments={purpose: solved(spec) for purpose, spec in target.environments.items()})
        for key, target in targets.items()
    }
    jobs = [replace(job, target=targets[id(job.target)]) if isinstance(job, BuildJob) else job for job in jobs]
    failures = {}
    for key, answer in answers.items():
        if isinstance(answer, str):
            failures[f"{unsolved[key].name} for {unsolved[key].subdir}"] = answer
    if not failures:
        return jobs, []
    name, why = next(iter(failures.items()))
    note = (
        f"{counted(len(failures), 'conda environment')} could not be solved, so each builder will try for itself. "
        f"The first is {name}: {' '.join(why.split())[:300]}"
    )
    return jobs, [note]
