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
from wheelyard.model.channels import Channel, NoTorch, OwnTorch, TorchRelease
from wheelyard.model.errors import ProgramError
from wheelyard.model.platforms import Table, Toolkit, TorchBuild, known_platforms
from wheelyard.model.text import counted, digest_of
from wheelyard.plan.conda_lock import assembler_for, preferred_packages, target_environments
from wheelyard.plan.expansion import table_with
from wheelyard.plan.named_environments import NamedEnvironments
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class _RuntimeNeeds:
    """The part of a target that depends on the kind of runtime."""

    torch: TorchSource
    toolkit: Toolkit
    cxx11_abi: bool
    header_wheels: tuple[str, ...]  # NVIDIA's, where torch does not bring those that packages count on


class Targets:
    def __init__(self, table: Table, environments: NamedEnvironments | None = None) -> None:
        self._table, self._environments = table, environments
        self._resolved: dict[object, Target] = {}

    def resolve(
        self,
        channel: Channel,
        arch: str,
        pythons: Sequence[str],
        recipe: Recipe | None = None,
        gpus: Sequence[str] = (),
    ) -> Target:
        """Needs no network. What the lock lacks stays unsolved."""
        conda_requires = recipe.conda_requires if recipe else ()
        is_oldest = bool(recipe and recipe.oldest_toolkit)
        key = channel, arch, tuple(pythons), conda_requires, is_oldest, tuple(gpus)
        if key not in self._resolved:
            build = self._table.build_for(channel, arch)
            needs = self._needs_of(channel, build, gpus, is_oldest)
            environments = target_environments(needs.toolkit, arch, pythons, conda_requires)
            assembler = assembler_for(needs.toolkit, arch)
            self._resolved[key] = Target(
                channel=channel,
                arch=arch,
                torch=needs.torch,
                cxx_standard=build.cxx_standard,
                cxx11_abi=needs.cxx11_abi,
                toolkit=needs.toolkit.version,
                toolchain_id=digest_of([environments["toolchain"], assembler]),
                assembler=assembler,
                build_requires=needs.header_wheels,
                environments=environments,
            )
        return self._resolved[key]

    def _needs_of(self, channel: Channel, build: TorchBuild, gpus: Sequence[str], is_oldest: bool) -> _RuntimeNeeds:
        exact = self._table.toolkit(channel.cuda)
        # Only a release's CUDA is sure to have a toolkit.
        nearest = self._table.known_toolkit(exact, gpus)
        if is_oldest:
            exact = nearest = self._table.oldest_toolkit(exact, gpus)
        by_runtime = {TorchRelease: self._of_release, OwnTorch: self._of_own_torch, NoTorch: self._of_no_torch}
        return by_runtime[type(channel.runtime)](channel, build, exact, nearest)

    def _of_release(self, channel: Channel, build: TorchBuild, exact: Toolkit, nearest: Toolkit) -> _RuntimeNeeds:
        return _RuntimeNeeds(self._source_of(build), exact, build.cxx11_abi, _headers_beside_release(build))

    def _of_own_torch(self, channel: Channel, build: TorchBuild, exact: Toolkit, nearest: Toolkit) -> _RuntimeNeeds:
        assert self._environments
        users = self._environments.read(channel.environment)
        assert users.torch
        source = TorchSource("environment", self._environments.python_of(channel.environment), (users.torch.version,))
        return _RuntimeNeeds(source, nearest, users.torch.cxx11_abi, _headers_beside_own(users, nearest.version))

    def _of_no_torch(self, channel: Channel, build: TorchBuild, exact: Toolkit, nearest: Toolkit) -> _RuntimeNeeds:
        return _RuntimeNeeds(TorchSource("none"), nearest, build.cxx11_abi, (_toolkit_wheels(nearest.version),))

    def _source_of(self, build: TorchBuild) -> TorchSource:
        index = self._table.torch_index_of(build.cuda)
        if not build.on_pypi:
            return TorchSource("pytorch-index", index, build.releases)
        known = known_platforms().builds.get((build.torch, build.cuda, build.arch))
        may_lack_a_python = not known or known.pythons != build.pythons
        return TorchSource("pypi", index if may_lack_a_python else None, build.releases)


def _headers_beside_release(build: TorchBuild) -> tuple[str, ...]:
    """They are of torch's own CUDA, for which its headers are written, even where an older toolkit compiles."""
    if build.arch != "x86_64" and as_version(build.torch) < as_version("2.9"):  # it holds only the libraries
        return (_toolkit_wheels(build.cuda),)
    return (f"cuda-toolkit[curand]=={build.cuda}.*",) if as_version(build.torch) >= as_version("2.15") else ()


def _toolkit_wheels(toolkit: str) -> str:
    return f"cuda-toolkit[cublas,cufft,curand,cusolver,cusparse,nvrtc,nvtx]=={toolkit}.*"


def _headers_beside_own(users: Environment, toolkit: str) -> tuple[str, ...]:
    """What PyPI's torch would have brought. cuDNN and NCCL are no newer than those that this torch loads."""
    assert users.torch
    if any(name.startswith("nvidia-cublas") for name in users.distributions):
        return ()
    files = (Path(path).resolve().name for path in users.torch.loaded_libraries)
    loaded = filter(None, (re.fullmatch(r"lib(cudnn|nccl)\.so\.(\d+)\.(\d+)\.(\d+)", name) for name in files))
    return (
        _toolkit_wheels(toolkit),
        *(
            f"nvidia-{name}-cu{toolkit.partition('.')[0]}=={major}.*,<{major}.{minor}.{int(patch) + 1}"
            for name, major, minor, patch in (match.groups() for match in loaded)
        ),
    )


def target_of(cell: Cell, context: Context, environments: NamedEnvironments | None = None) -> Target:
    """For a wheel that has no job, as when it is adopted or tested."""
    table = table_with(cell.channel, cell.arch, context)
    return Targets(table, environments).resolve(cell.channel, cell.arch, [cell.python])


def solved_plan(plan: Plan, context: Context) -> Plan:
    """For saving, so that every shard and every later build of it gets the same packages."""
    jobs, notes = with_solved_targets(plan.jobs, context)
    return replace(plan, jobs=tuple(jobs), notes=(*plan.notes, *notes))


def with_solved_targets(jobs: Sequence[Job], context: Context) -> tuple[list[Job], list[str]]:
    """Solves what the lock lacks, once for all jobs. Also returns a note for what is left to each builder."""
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
    failures = {f"{unsolved[key].name} for {key[0]}": why for key, why in answers.items() if isinstance(why, str)}
    notes = [
        f"{counted(len(failures), 'conda environment')} could not be solved, so each builder will try for itself. "
        f"The first is {name}: {' '.join(why.split())[:300]}"
        for name, why in list(failures.items())[:1]
    ]
    return jobs, notes
