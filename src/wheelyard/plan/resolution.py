"""Resolves each job's target, from the platform table and the conda lock."""

from collections.abc import Sequence
from dataclasses import replace

from wheelyard.environments.conda import solve
from wheelyard.model.cells import Cell, Channel, TorchBuild
from wheelyard.model.errors import ProgramError
from wheelyard.model.plans import BuildJob, Job, Plan, build_jobs_in
from wheelyard.model.recipes import Recipe
from wheelyard.model.targets import CondaSpec, Target, TorchSource
from wheelyard.model.text import counted, digest_of
from wheelyard.plan.expansion import table_with
from wheelyard.platforms.conda_lock import preferred_packages, target_environments
from wheelyard.platforms.table import Table
from wheelyard.system.processes import Context


class Targets:
    def __init__(self, table: Table) -> None:
        self._table = table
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
        oldest_for = tuple(gpus) if recipe and recipe.oldest_toolkit else None
        key = channel, arch, tuple(pythons), conda_requires, oldest_for
        if key not in self._resolved:
            build, toolkit = self._table.build(channel.torch, channel.cuda, arch), self._table.toolkit(channel.cuda)
            if oldest_for is not None:
                toolkit = self._table.oldest_toolkit(toolkit, oldest_for)
            environments = target_environments(toolkit, arch, pythons, conda_requires)
            self._resolved[key] = Target(
                channel=channel,
                arch=arch,
                torch=self._torch_source(build),
                cxx_standard=build.cxx_standard,
                cxx11_abi=build.cxx11_abi,
                toolkit=toolkit.version,
                toolchain_id=digest_of(environments["toolchain"]),
                environments=environments,
            )
        return self._resolved[key]

    def _torch_source(self, build: TorchBuild) -> TorchSource:
        if build.on_pypi:
            return TorchSource("pypi", releases=build.releases)
        return TorchSource("pytorch-index", self._table.torch_index_of(build.cuda), build.releases)


def target_of(cell: Cell, context: Context) -> Target:
    """For a wheel that has no job, as when it is adopted or tested."""
    return Targets(table_with(cell.channel, cell.arch, context)).resolve(cell.channel, cell.arch, [cell.python])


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
