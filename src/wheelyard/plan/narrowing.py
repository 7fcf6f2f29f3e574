"""The jobs that `build` and `publish` may work on, when they are handed a saved plan or a folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from wheelyard.config.matrix import Matrix
from wheelyard.model.choices import LATEST
from wheelyard.model.errors import InputError
from wheelyard.model.plans import Job
from wheelyard.plan.planner import PlanOptions, plan_of_everything
from wheelyard.system.context import Context


def publishable_jobs(matrix: Matrix, filenames: Sequence[str], context: Context) -> tuple[Job, ...]:
    """The jobs of the packages that these files are named after.

    `latest` allows any release on the index, since a newer one may have come out during the build.
    """
    names = [name.replace("_", "-") for name in filenames]
    packages = []
    for package in matrix.packages:
        if any(name.startswith((f"{package.name}-", f"{package.rules.distribution}-")) for name in names):
            is_built = not (package.rules.source and package.rules.source.wheels)
            versions = {">=0" if is_built and one == LATEST else one: line for one, line in package.versions.items()}
            packages.append(replace(package, versions=versions))
    return plan_of_everything(replace(matrix, packages=tuple(packages)), context).jobs


def selected_jobs(jobs: Iterable[Job], options: PlanOptions) -> list[Job]:
    """Narrow the jobs of a saved plan."""
    if options.gpus or options.retry_failed or options.max_jobs:
        raise InputError("a saved plan is fixed; give --gpus, --retry-failed and --max-jobs to `plan`")
    selection = options.selection
    narrowed = [
        replace(job, pythons=pythons, builder=options.builder or job.builder)
        for job in jobs
        if (pythons := tuple(cell.python for cell in job.cells if selection.admits(vars(cell))))
    ]
    if selection.choices and not narrowed:
        raise InputError("the selectors match no cell of the saved plan")
    if idle := selection.idle_among([vars(cell) for job in narrowed for cell in job.cells]):
        raise InputError(*(f"{selector} matches no cell of the saved plan" for selector in idle))
    return narrowed
