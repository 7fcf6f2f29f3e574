"""Runs a recipe's smoke test on a real GPU."""

import ctypes
import json
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from wheelyard.diagnose.blame import blame, gpu_trouble_in
from wheelyard.environments.python_paths import users_python_paths
from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.venvs import LocalWheels, Venv
from wheelyard.jobs.recipes import Recipe
from wheelyard.jobs.records import GpuTestRecord, WheelRecord
from wheelyard.jobs.targets import Target
from wheelyard.model.cells import Cell
from wheelyard.model.channels import Channel
from wheelyard.model.errors import InputError, MachineError, ProgramError
from wheelyard.model.reports import Phase, Reporter
from wheelyard.system.files import open_beneath, sha256_of
from wheelyard.system.network import inherited
from wheelyard.system.processes import Context, Log
from wheelyard.wheels.built import BuiltFolder
from wheelyard.wheels.imports import install_cleanly

_SMOKE_SECONDS = 1800
_PLAIN_USE_SECONDS = 300
_SCRIPT = str(resources.files(__package__) / "gpu_script.py")
# Runs the environment's Python in the sandbox. Takes a task's name, the arguments and a timeout.
_Run = Callable[[str, Sequence[str | Path], float], None]
_NO_GPU = "no NVIDIA GPU was found, so nothing was tested; run `wheelyard gpu-test` on a machine that has one"


def run_gpu_test(
    wheel: Path,
    recipe_for: Callable[[Cell], Recipe],
    target_for: Callable[[Cell], Target],
    python: Path | None,
    context: Context,
    report: Reporter,
) -> GpuTestRecord:
    """Runs a wheel's smoke test, and writes the result beside the wheel.

    `python` is that of an environment that has the wheel. Without it, a new environment is made.
    """
    folder = BuiltFolder(wheel.parent)
    built = _record_of(wheel, folder)
    recipe = recipe_for(built.cell)
    if not recipe.smoke:
        raise InputError(
            f"{built.cell.package} has no smoke test; add a smoke.py to its recipe, or name one with `smoke:`"
        )
    log = Log(folder.path / "logs" / f"{built.cell.id}.gpu-test.log", context.mirrors)
    context = replace(context.for_recipe(recipe), log=log)
    with context.cache.scratch() as scratch:
        home, smoke = scratch / "home", scratch / "smoke.py"
        home.mkdir()
        smoke.write_text(recipe.smoke, encoding="utf-8")
        env = inherited("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
        env |= {"LANG": "C.UTF-8", "HOME": str(home), "TMPDIR": str(home)}
        readable = [Path(_SCRIPT), smoke, wheel.resolve()]
        if nvidia_smi := shutil.which("nvidia-smi"):
            readable.append(Path(nvidia_smi))
        if python is None:
            report(Phase(built.cell.id, "installing the wheel"))
            venv = _install(wheel, built, target_for(built.cell), scratch / "env", context)
            python = venv.python
            readable += venv.paths
            if venv.library_path:
                folders = [*venv.library_path, env.get("LD_LIBRARY_PATH")]
                env["LD_LIBRARY_PATH"] = os.pathsep.join(folder for folder in folders if folder)
        sandbox = Sandbox([home], [*readable, *users_python_paths(python, env, context)], has_gpu=True)

        def run(task: str, arguments: Sequence[str | Path], timeout: float) -> None:
            sandbox.run(task, [python, "-I", *arguments], context, env=env, cwd=home, timeout=timeout)

        report(Phase(built.cell.id, "running the smoke test"))
        facts = _inspect(python, wheel, built.channel, run, home)
        env |= built.usage.variables(facts["site_packages"])
        error = None
        try:
            run("the smoke test", [smoke], _SMOKE_SECONDS)
        except ProgramError as failure:
            error = _fault_of_the_wheel(failure, built.channel, run)
    record = GpuTestRecord(
        project=built.project,
        cell=built.cell,
        filename=wheel.name,
        sha256=built.sha256,
        passed=not error,
        error=error,
        **facts["gpu"],
    )
    folder.add(record)
    return record


def _fault_of_the_wheel(failure: ProgramError, channel: Channel, run: _Run) -> str:
    """Returns what a failed smoke test shows to be wrong with the wheel.

    Raises MachineError if the GPU or the machine is to blame, because then the test says nothing of the wheel.
    """
    trouble = gpu_trouble_in(failure.output)
    if not trouble:
        try:
            run("a plain use of the GPU", [_SCRIPT, "--try", *channel.runtime.first_imports], _PLAIN_USE_SECONDS)
        except ProgramError as error:
            trouble = str(error)
    if trouble:
        raise MachineError(
            f"the GPU is not fit for a test, so nothing was recorded: {trouble}. Fix that, and run again"
        )
    if failure.timed_out:
        return str(failure)  # the GPU answers, so the wheel's own code hangs
    blamed = blame(failure)
    if isinstance(blamed, MachineError):
        raise blamed from None
    return str(blamed)


def _record_of(wheel: Path, folder: BuiltFolder) -> WheelRecord:
    files = folder.record_files_of(wheel)
    record = folder.read(files[0]) if files else None
    if not isinstance(record, WheelRecord) or record.sha256 != sha256_of(wheel):
        raise InputError(
            f"{wheel} does not have its record beside it; give a wheel or folder that `wheelyard build` wrote"
        )
    return record


def _install(wheel: Path, built: WheelRecord, target: Target, root: Path, context: Context) -> Venv:
    try:
        ctypes.CDLL("libcuda.so.1")  # before gigabytes are downloaded for nothing
    except OSError:
        raise MachineError(_NO_GPU) from None
    local = LocalWheels(BuiltFolder(wheel.parent).needed_wheels(built.cell), [wheel.parent.resolve().as_uri()])
    return install_cleanly(wheel, built.cell, target, built.usage, local, root, context)


def _inspect(python: Path, wheel: Path, channel: Channel, run: _Run, home: Path) -> dict[str, Any]:
    answer = home / "answer.json"
    run(f"looking at {python}", [_SCRIPT, wheel.resolve(), answer, *channel.runtime.first_imports], _SMOKE_SECONDS)
    with open_beneath(home, answer) as file:
        facts: dict[str, Any] = json.load(file)
    if facts["difference"]:
        raise InputError(f"{python} does not have {wheel.name}: {facts['difference']}. Install that wheel there first")
    if not facts["gpu"]:
        raise MachineError(_NO_GPU)
    return facts
