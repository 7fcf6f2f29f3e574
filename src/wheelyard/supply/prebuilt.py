"""Supplies a cell with a wheel that someone else built, if it passes the same repair and checks as one of ours."""

from dataclasses import replace
from pathlib import Path

from wheelyard import __version__
from wheelyard.binaries.torch_use import code_contradictions
from wheelyard.builder.advice import Stage
from wheelyard.builder.backend import without_torch
from wheelyard.builder.cell_work import CellWork
from wheelyard.diagnose.blame import blame, is_machines_fault
from wheelyard.environments.torches import TorchEnvironment, torch_releases
from wheelyard.jobs.prebuilt import PrebuiltWheel
from wheelyard.jobs.records import WheelRecord
from wheelyard.model.errors import CellError, MachineError, ProgramError
from wheelyard.model.platforms import known_platforms
from wheelyard.sources.downloads import download
from wheelyard.system.files import sha256_of
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.checks import require_gpu_code, require_old_enough_symbols
from wheelyard.wheels.prebuilt_checks import hash_note, recipe_of, require_as_named
from wheelyard.wheels.recording import SuppliedWheel, contents_check, gpu_code_check
from wheelyard.wheels.repair import repair


def take_prebuilt_wheel(work: CellWork) -> WheelRecord | None:
    for prebuilt in work.job.prebuilt_for(work.cell):
        passed_over = f"the wheel from {prebuilt.owner} is passed over"
        work.enter(f"downloading the wheel from {prebuilt.owner}")
        try:
            path = download(prebuilt, work.context)
        except MachineError as error:
            work.note(f"{passed_over}: {str(error).replace(prebuilt.url, prebuilt.public_url(work.context.mirrors))}")
            continue
        try:
            with work.context.cache.scratch() as scratch:
                return work.accept(_repaired(path, prebuilt, work, scratch))
        except (CellError, ProgramError) as error:
            if is_machines_fault(error):
                raise
            work.note(f"{passed_over}: {blame(error) if isinstance(error, ProgramError) else error}")
        finally:
            if not prebuilt.url.startswith("file:"):
                path.unlink(missing_ok=True)  # a matrix's worth would fill the disk, and no other cell takes this one
    return None


def _repaired(path: Path, prebuilt: PrebuiltWheel, work: CellWork, scratch: Path) -> SuppliedWheel:
    job, cell, context = work.job, work.cell, work.context
    expects_kernels = job.recipe.kernels is not False
    with open_wheel(path) as wheel:
        binaries = wheel.binaries(scratch / "original")
        require_as_named(wheel, binaries, cell, job.recipe)
        require_old_enough_symbols(wheel, binaries)
        require_gpu_code(wheel, binaries, job.gpus, expects_kernels)
        build = replace(known_platforms().build_for(cell.channel, cell.arch), cxx11_abi=job.target.cxx11_abi)
        if contradiction := next(code_contradictions({binary.member: binary.elf for binary in binaries}, build), None):
            raise wheel.refuse(contradiction)
        recipe = recipe_of(wheel, job.recipe, prebuilt.is_for_another_torch)
    torch = torch_releases(job.target, cell, context)[0]
    work.enter(torch.task, Stage.INSTALLING)
    local = work.local_wheels(scratch / "find-links")
    environment = TorchEnvironment(
        scratch / "env", job.target, cell, recipe.distribution, torch, recipe.usage, local, context
    )
    environment.install(torch.task, [])
    work.enter("repairing", Stage.REPAIRING)
    repaired, identity = repair(
        path,
        replace(job, recipe=recipe),
        cell,
        environment.venv,
        lambda requires: environment.install("installing its requirements", without_torch(requires)),
        (),
        scratch / "repair",
        context,
    )
    sha256 = sha256_of(path)
    toolchain = {"wheelyard": __version__}
    if local.needed:
        toolchain["built_with"] = " ".join(needed.name for needed in local.needed)
    return SuppliedWheel(
        file=repaired,
        cell=cell,
        inputs=job.inputs,
        usage=recipe.usage,
        source={"prebuilt": prebuilt.source, "url": prebuilt.public_url(context.mirrors), "sha256": sha256},
        checks=[contents_check(cell, identity), gpu_code_check(job.gpus, expects_kernels), work.import_check(local)],
        toolchain=toolchain,
        notes=[note] if (note := hash_note(prebuilt, sha256)) else [],
    )
