"""Sums up a plan's cells and skips for the store, whose site shows them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelyard.jobs.jobs import BuildJob, Job
from wheelyard.jobs.wanted import WantedCells
from wheelyard.model.axes import Selection
from wheelyard.model.urls import without_credentials
from wheelyard.plan.package_jobs import PackageJobs


def wanted_cells(jobs: Sequence[Job], packages: Iterable[PackageJobs], selection: Selection) -> tuple[WantedCells, ...]:
    groups = [
        WantedCells(
            project=job.recipe.distribution,
            package=job.package,
            version=job.version,
            channel=job.channel,
            arch=job.arch,
            pythons=job.pythons,
            build_number=job.build_number,
            attempt=job.attempt if isinstance(job, BuildJob) else "",
        )
        for job in jobs
    ]
    planned = {cell for job in jobs for cell in job.cells}
    for package_jobs in packages:
        package = package_jobs.package
        versions = {job.version for job in jobs if job.package == package.name}
        reasons = {skip.cell: skip.reason for skip in (*package_jobs.passed_over(versions), *package_jobs.skipped)}
        pythons_by_group = defaultdict(list)
        for cell, reason in reasons.items():
            if cell not in planned and selection.admits(cell.axes):
                pythons_by_group[cell.version, cell.channel, cell.arch, reason].append(cell.python)
        groups += [
            WantedCells(
                project=package.rules.distribution,
                package=package.name,
                version=version,
                channel=channel,
                arch=arch,
                pythons=tuple(pythons),
                skip_reason=without_credentials(reason),
            )
            for (version, channel, arch, reason), pythons in pythons_by_group.items()
        ]
    return tuple(groups)
