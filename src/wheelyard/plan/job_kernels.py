"""Reads the kernels of the sources that a plan will build. One that cannot be read stops no plan."""

from contextlib import suppress
from dataclasses import replace

from wheelyard.config.matrix import Matrix
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.sources import SdistSource
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.system.processes import Context
from wheelyard.trees.kernels import Kernels, kernels_of


class JobKernels:
    def __init__(self, matrix: Matrix, context: Context) -> None:
        self._matrix = matrix
        self._context = context
        self._read: dict[object, Kernels | None] = {}
        self.unreachable: set[str] = set()  # the packages of which a source could not be fetched

    def of(self, job: BuildJob, version: str) -> Kernels | None:
        """Returns the kernels of this version of the job's package, if its recipe has a claim and they can be read."""
        if version != job.version:
            package = self._matrix.package_named(job.package)
            if not (package and isinstance(job.source, SdistSource)):
                return None
            recipe = package.rules.recipe_for({**job.cells[0].axes, "version": version})
            job = replace(job, version=version, recipe=recipe)
        key = job.package, version, job.source, job.recipe.digest, bool(job.shared_ptx)
        if key not in self._read and job.package not in self.unreachable:
            self._read[key] = None
            try:
                with suppress(CellError, ProgramError):
                    self._read[key] = kernels_of(job, self._context)
            except MachineError:
                self.unreachable.add(job.package)
        return self._read.get(key)
