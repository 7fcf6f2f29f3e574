"""Checks a `shared_ptx` claim: compiles the files both ways, and compares the machine code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.binaries.elf import KERNEL_SECTION, machine_code_in
from wheelyard.builder.cell_build import CellBuild
from wheelyard.builder.cell_work import CellWork, JobInputs, JobWork
from wheelyard.builder.ptx_verdicts import PtxVerdicts
from wheelyard.builder.workspace import Shard
from wheelyard.diagnose.blame import blame
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import SharedPtx
from wheelyard.launcher import object_files
from wheelyard.launcher.object_files import ObjectName
from wheelyard.model.errors import CellError, InputError, MachineError, ProgramError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.reports import Reporter
from wheelyard.system.processes import Context
from wheelyard.system.resources import Limits
from wheelyard.trees.kernels import kernels_of
from wheelyard.wheels.built import BuiltFolder

_NO_INPUTS = JobInputs()


@dataclass(frozen=True)
class Comparison:
    package: str
    version: str
    toolkit: str
    file: str
    ptx: str  # the target whose PTX was assembled
    target: str
    kernels: int
    is_identical: bool
    checked_on: str  # the digest of the source

    def __str__(self) -> str:
        return (
            f"{'identical' if self.is_identical else 'DIFFERENT'}  {self.package} {self.version}, CUDA {self.toolkit}, "
            f"{self.target} from the PTX of {self.ptx}: {self.kernels} kernel(s) of {self.file}"
        )


def jobs_to_check(jobs: Sequence[BuildJob], groups: Sequence[tuple[str, ...]]) -> list[BuildJob]:
    """Returns one job for each version, toolkit and set of targets.

    Each job claims that the targets of each of `groups` share their PTX; with no groups, those that its recipe names.
    """
    chosen: dict[object, BuildJob] = {}
    for job in jobs:
        wanted = groups or dict.fromkeys(claim.targets for claim in job.recipe.shared_ptx)
        claims = tuple(SharedPtx(targets, (job.version,), (job.target.toolkit,)) for targets in wanted)
        flags = (*job.recipe.nvcc_flags, "--no-compress")
        claiming = replace(job, recipe=replace(job.recipe, shared_ptx=claims, nvcc_flags=flags))
        if gpus := tuple(gpu for group in claiming.shared_ptx for gpu in group):
            chosen.setdefault((job.package, job.version, job.target.toolkit, gpus), replace(claiming, gpus=gpus))
    if not chosen:
        raise InputError(
            "there is nothing to compare. Name two of the matrix's GPU targets with --targets, such as 8.0,9.0"
        )
    return list(chosen.values())


def check_new_claims(work: CellWork) -> None:
    """Checks each `shared_ptx` claim that has no verdict for this source, on a sample of its CUDA files."""
    job, shared = work.job, work.shared
    kernels = kernels_of(job, work.context) if job.shared_ptx else None
    verdicts = PtxVerdicts(job, kernels, shared.objects)
    if not (kernels and (groups := verdicts.missing)):
        return
    work.enter("checking its `shared_ptx`")
    (claiming,) = jobs_to_check([replace(job, pythons=(work.cell.python,))], list(map(tuple, groups)))
    inputs = replace(shared.inputs, objects=())
    try:
        comparisons = list(compare_code(claiming, kernels.samples, shared.limits, shared.context, work.report, inputs))
    except (CellError, InputError):
        comparisons = []  # if the source is at fault, the build itself will say so
    for group in groups:
        own = [comparison for comparison in comparisons if comparison.target in group]
        differing = [comparison.file for comparison in own if not comparison.is_identical]
        if differing or (own and {comparison.file for comparison in own} >= {*kernels.samples}):
            verdicts.add(group, f"{differing[0]} gets other machine code" if differing else None)
        else:
            work.note(f"its `shared_ptx` could not be checked for {' and '.join(group)}, so it is compiled without")


def compare_code(
    job: BuildJob,
    patterns: Sequence[str],
    limits: Limits,
    context: Context,
    report: Reporter,
    inputs: JobInputs = _NO_INPUTS,
) -> Iterator[Comparison]:
    pairs = [(first, target) for first, *rest in job.shared_ptx for target in rest]
    kernels_read = kernels_of(job, context)
    assert kernels_read
    source_digest = kernels_read.digest
    job = replace(job, recipe=replace(job.recipe, checked_on=(source_digest,)))
    plain = replace(job, gpus=tuple(target for _, target in pairs), recipe=replace(job.recipe, shared_ptx=()))
    shared = _cuda_objects(job, patterns, inputs, limits, context, report)
    separate = _cuda_objects(plain, patterns, inputs, limits, context, report)
    for file in sorted(shared):
        for ptx, target in pairs:
            claimed = _machine_code(shared[file], target)
            own = _machine_code(separate[file], target)
            kernels = sum(name.startswith(KERNEL_SECTION) for name in own)
            # Not by name: nvcc names a private kernel differently each time.
            is_identical = Counter(claimed.values()) == Counter(own.values())
            yield Comparison(
                job.package, job.version, job.target.toolkit, file, ptx, target, kernels, is_identical, source_digest
            )


def _cuda_objects(
    job: BuildJob, patterns: Sequence[str], inputs: JobInputs, limits: Limits, context: Context, report: Reporter
) -> dict[str, Path]:
    with context.cache.scratch() as scratch:
        shared = JobWork(job, inputs, BuiltFolder(scratch / "built"), limits, context, report)
        try:
            entries = CellBuild(CellWork(shared, job.cells[0]), Shard(1, 1, patterns)).run_shard()
        except ProgramError as error:
            raise blame(error) from None
    files = {entry.text: ObjectName.parse(entry.object_file or "") for entry in entries if entry.cuda}
    if not files:
        raise InputError(f"{job.package} {job.version} compiles no CUDA file that matches {', '.join(patterns)}")
    paths = {}
    for file, name in sorted(files.items()):
        path = shared.objects.path_of(name) if name else None
        if not path:
            raise CellError(f"{file} cannot be compared, because its flags keep it out of the compiler cache")
        paths[file] = path
    return paths


def _machine_code(path: Path, target: str) -> dict[str, bytes]:
    cached = object_files.read(path)
    if not cached:
        raise MachineError(f"{path} is damaged; run this again")
    return machine_code_in(cached.code, parse_gpu(target))
