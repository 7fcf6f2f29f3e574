"""The cibuildwheel builder: the native builder's workspace, compiled inside a manylinux container."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path

from wheelyard.builder.backend import build_requirements
from wheelyard.builder.workspace import Workspace
from wheelyard.diagnose.blame import BUILD
from wheelyard.model.axes import python_tag
from wheelyard.model.cells import Cell
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.model.plans import Container
from wheelyard.system.processes import Context, run

_ENGINES = ("docker", "podman")
_STAND_IN = '[build-system]\nrequires = []\nbuild-backend = "container_script"\nbackend-path = ["."]\n'
# Made in the container before the build. Without it, a failure is the engine's or the image's.
_STARTED = "started"


def find_engine(container: Container) -> str:
    wanted = [container.engine] if container.engine else list(_ENGINES)
    installed = list(filter(shutil.which, wanted))
    for engine in installed:
        if not run([engine, "info"], env=os.environ, timeout=120).failed:
            return engine
    cause = f"`{installed[0]} info` fails" if installed else f"{' or '.join(wanted)} is not installed"
    raise MachineError(
        f"the cibuildwheel builder needs a container engine, but {cause}. Fix that, or use --builder native"
    )


def build_in_container(
    workspace: Workspace,
    cell: Cell,
    env: Mapping[str, str],
    install: Callable[[list[str]], None],
    watch: Callable[[int], None],
    context: Context,
) -> Path:
    root, cache = workspace.root, context.cache
    wanted, project = workspace.state / "wanted.json", root / "stand-in"
    writable = [root, cache.objects, cache.root / "bytecode"]
    request = {
        "python": workspace.venv.python,
        "project": workspace.source.project,
        "env": env,
        "config_settings": workspace.job.recipe.config_settings,
        "out": root / "tmp" / "wheel",
        "wanted": wanted,
        "writable": writable,
    }
    project.mkdir()
    for folder in writable:  # podman does not make what it mounts
        folder.mkdir(parents=True, exist_ok=True)
    (project / "pyproject.toml").write_text(_STAND_IN)
    (project / "request.json").write_text(json.dumps(request, default=os.fspath))
    shutil.copy(str(resources.files(__package__) / "container_script.py"), project)

    engine, only = find_engine(workspace.job.container), f"--only={python_tag(cell.python)}-manylinux_{cell.arch}"
    command = [sys.executable, "-P", "-m", "cibuildwheel", only, f"--output-dir={root / 'raw'}"]
    variables = _variables(workspace, engine, writable, cache.root / "environments")
    install(["build"])
    for is_first_run in (True, False):
        try:
            context.run(BUILD, command, env=variables, cwd=project, watch=watch, timeout=workspace.job.timeout)
            break
        except ProgramError as error:
            if not (workspace.state / _STARTED).exists():
                raise MachineError(f"the container did not start: {str(error).partition(': ')[2]}") from None
            further = json.loads(wanted.read_bytes()) if wanted.exists() else []
            if not (is_first_run and further):
                raise
            install(build_requirements(further, workspace.job.recipe))
        finally:
            _remove_containers(engine, workspace)
    (wheel,) = (root / "raw").glob("*.whl")
    return wheel


def _label(workspace: Workspace) -> str:
    return f"wheelyard={workspace.root.name}"


def _remove_containers(engine: str, workspace: Workspace) -> None:
    """cibuildwheel removes its own, unless it is stopped."""
    listing = run([engine, "ps", "--all", "--quiet", f"--filter=label={_label(workspace)}"], env=os.environ)
    if containers := re.findall(r"^[0-9a-f]{12,}$", listing.output, re.MULTILINE):
        run([engine, "rm", "--force", *containers], env=os.environ)


def _variables(workspace: Workspace, engine: str, writable: list[Path], read_only: Path) -> dict[str, str]:
    """The engine needs the user's environment; the container gets none of it."""
    container = workspace.job.container
    mounts = [*(f"--volume={folder}:{folder}" for folder in writable), f"--volume={read_only}:{read_only}:ro"]
    # podman would pass our proxy on, with its password.
    no_proxy = ["--http-proxy=false"] if engine == "podman" else []
    arguments = shlex.join([*mounts, *no_proxy, f"--label={_label(workspace)}", *container.arguments])
    image = (container.image or "manylinux_2_28").replace("{arch}", workspace.job.arch)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CIBW_", "GITHUB_"))}
    return inherited | {
        # By default cibuildwheel mounts the host's whole root, writable.
        "CIBW_CONTAINER_ENGINE": f"{engine}; create_args: {arguments}; disable_host_mount: true",
        f"CIBW_MANYLINUX_{workspace.job.arch.upper()}_IMAGE": image,
        "CIBW_BEFORE_BUILD": shlex.join(["touch", str(workspace.state / _STARTED)]),
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_DEPENDENCY_VERSIONS": "latest",
        # Repair and checks are ours, and the same for both builders.
        "CIBW_REPAIR_WHEEL_COMMAND_LINUX": "",
        "CIBW_AUDIT_COMMAND": "",
    }
