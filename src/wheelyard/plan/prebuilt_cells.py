"""Gives each job the prebuilt wheels that may fill its cells."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from wheelyard.config.matrix import Matrix
from wheelyard.config.recipe_book import RecipeBook
from wheelyard.jobs.jobs import BuildJob, Job
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.libraries import MANYLINUX_GLIBC
from wheelyard.model.platforms import Table
from wheelyard.sources.prebuilt import PrebuiltFinder, WantedWheel, sources_named
from wheelyard.system.processes import Context

_AT_ONCE = 8


def with_prebuilt_wheels(
    jobs: Sequence[Job], matrix: Matrix, table: Table, context: Context
) -> tuple[list[Job], list[str]]:
    """Returns the jobs, and notes on the sources and packages that are left out."""
    finder = PrebuiltFinder(context)
    built_in = RecipeBook()
    notes = []

    def with_wheels(job: Job) -> Job:
        package = matrix.package_named(job.package)
        if not (isinstance(job, BuildJob) and package and package.prebuilt):
            return job
        usual = built_in.rules_for(job.package).recipe_for(job.cells[0].axes)
        if not isinstance(job.source, SdistSource) or job.recipe.digest != usual.digest:
            notes.append(f"{job.package} has its own source or build options, so it takes no prebuilt wheel")
            return job
        sources = sources_named(package.prebuilt, job.recipe)
        build = replace(table.build_for(job.channel, job.arch), cxx11_abi=job.target.cxx11_abi)
        wanted = (WantedWheel(cell, job.recipe, build, MANYLINUX_GLIBC) for cell in job.cells)
        return replace(job, prebuilt=tuple(wheel for cell in wanted for wheel in finder.wheels_for(cell, sources)))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = list(pool.map(with_wheels, jobs))
    return found, [*sorted(notes), *finder.notes]
