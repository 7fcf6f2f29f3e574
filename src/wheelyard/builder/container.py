"""The cibuildwheel builder: the native builder's workspace, compiled inside a manylinux container."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from wheelyard.builder.backend import build_requirements
from wheelyard.builder.workspace import Workspace
from wheelyard.diagnose.blame import BUILD
from wheelyard.environments.backends import require_own_file
from wheelyard.jobs.jobs import Container
from wheelyard.model.axes import python_tag
from wheelyard.model.cells import Cell
from wheelyard.model.errors import MachineError, ProgramError
from wheelyard.system.network import build_network_variables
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
    wanted, project, out = workspace.state / "wanted.json", workspace.scratch / "stand-in", workspace.scratch / "copied"
    request = {
        "python": workspace.venv.python,
        "project": workspace.source.project,
        "env": {**(build_network_variables() if _has_network(context) else {}), **env},
        "config_settings": workspace.job.recipe.config_settings,
        "out": workspace.output,
        "wanted": wanted,
        "writable": workspace.sandbox.writable,
    }
    project.mkdir()
    (project / "pyproject.toml").write_text(_STAND_IN)
    (project / "request.json").write_text(json.dumps(request, default=os.fspath))
    shutil.copy(str(resources.files(__package__) / "container_script.py"), project)

    engine, only = find_engine(workspace.job.container), f"--only={python_tag(cell.python)}-manylinux_{cell.arch}"
    command = [sys.executable, "-P", "-m", "cibuildwheel", only, f"--output-dir={out}"]
    variables = _variables(workspace, engine, _has_network(context))
    install(["build"])
    for is_first_run in (True, False):
        try:
            with workspace.installed_files(is_sandboxed=True):
                context.run(BUILD, command, env=variables, cwd=project, watch=watch, timeout=workspace.job.timeout)
            break
        except ProgramError as error:
            if not (workspace.state / _STARTED).exists():
                raise MachineError(f"the container did not start: {error.last_line}") from None
            further = json.loads(require_own_file(workspace.root, wanted).read_bytes()) if wanted.exists() else []
            if not (is_first_run and further):
                error.was_offline = not _has_network(context)
                raise
            install(build_requirements(further, workspace.job.recipe))
        finally:
            _remove_containers(engine, workspace)
    (wheel,) = out.glob("*.whl")
    return require_own_file(out, wheel)


def _has_network(context: Context) -> bool:
    return context.sandbox.allows_network or not context.sandbox.is_on


def _label(workspace: Workspace) -> str:
    return f"wheelyard={workspace.scratch.name}"


def _remove_containers(engine: str, workspace: Workspace) -> None:
    """cibuildwheel removes its own, unless it is stopped."""
    listing = run([engine, "ps", "--all", "--quiet", f"--filter=label={_label(workspace)}"], env=os.environ)
    if containers := re.findall(r"^[0-9a-f]{12,}$", listing.output, re.MULTILINE):
        run([engine, "rm", "--force", *containers], env=os.environ)


def _without_network(arguments: Sequence[str]) -> list[str]:
    """The matrix may say which network its builds get, once one is allowed any."""
    return shlex.split(re.sub(r"(^| )--net(work)?[= ]\S+", "", shlex.join(arguments)))


def _variables(workspace: Workspace, engine: str, has_network: bool) -> dict[str, str]:
    """The engine needs the user's environment; the container gets none of it."""
    container, sandbox = workspace.job.container, workspace.sandbox
    mounts = [f"--volume={path}:{path}:ro" for path in dict.fromkeys(sandbox.readable) if path.exists()]
    mounts += [f"--volume={path}:{path}" for path in sandbox.writable]
    # podman would pass our proxy on, with its password.
    no_proxy = ["--http-proxy=false"] if engine == "podman" else []
    own = [
        "--security-opt=no-new-privileges",
        f"--label={_label(workspace)}",
        *([] if has_network else ["--network=none"]),
    ]
    given = container.arguments if has_network else _without_network(container.arguments)
    arguments = shlex.join([*mounts, *no_proxy, *own, *given])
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
