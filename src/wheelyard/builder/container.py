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
_NETWORK_OPTIONS = ("--net", "--network")
_STAND_IN = '[build-system]\nrequires = []\nbuild-backend = "container_script"\nbackend-path = ["."]\n'
# Made in the container before the build. Without it, a failure is the engine's or the image's.
_STARTED = "started"


def find_engine(container: Container) -> str:
    wanted = [container.engine] if container.engine else list(_ENGINES)
    installed = [engine for engine in wanted if shutil.which(engine)]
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
    wanted = workspace.state / "wanted.json"  # the container lists the backend's further requirements there
    project = workspace.scratch / "stand-in"
    out = workspace.scratch / "copied"
    has_network = context.sandbox.allows_network or not context.sandbox.is_on
    if has_network:
        env = {**build_network_variables(), **env}
    _write_stand_in(project, workspace, env, wanted)

    engine = find_engine(workspace.job.container)
    identifier = f"{python_tag(cell.python)}-manylinux_{cell.arch}"
    command = [sys.executable, "-P", "-m", "cibuildwheel", f"--only={identifier}", f"--output-dir={out}"]
    variables = _cibuildwheel_variables(workspace, engine, has_network)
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
                error.was_offline = not has_network
                raise
            install(build_requirements(further, workspace.job.recipe))
        finally:
            _remove_containers(engine, workspace)
    (wheel,) = out.glob("*.whl")
    return require_own_file(out, wheel)


def _write_stand_in(project: Path, workspace: Workspace, env: Mapping[str, str], wanted: Path) -> None:
    """Writes the project that cibuildwheel is given, whose backend builds the real one."""
    request = {
        "python": workspace.venv.python,
        "project": workspace.source.project,
        "env": dict(env),
        "config_settings": workspace.job.recipe.config_settings,
        "out": workspace.output,
        "wanted": wanted,
        "writable": workspace.sandbox.writable,
    }
    project.mkdir()
    (project / "pyproject.toml").write_text(_STAND_IN)
    (project / "request.json").write_text(json.dumps(request, default=os.fspath))
    shutil.copy(str(resources.files(__package__) / "container_script.py"), project)


def _label(workspace: Workspace) -> str:
    return f"wheelyard={workspace.scratch.name}"


def _remove_containers(engine: str, workspace: Workspace) -> None:
    """Removes the build's containers, which cibuildwheel leaves behind if it is stopped."""
    listing = run([engine, "ps", "--all", "--quiet", f"--filter=label={_label(workspace)}"], env=os.environ)
    if containers := re.findall(r"^[0-9a-f]{12,}$", listing.output, re.MULTILINE):
        run([engine, "rm", "--force", *containers], env=os.environ)


def _without_network(arguments: Sequence[str]) -> list[str]:
    """Drops the choice of a network from the matrix's arguments. It applies only to a build that is allowed one."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in _NETWORK_OPTIONS:
            next(words, None)  # its value
        elif word.partition("=")[0] not in _NETWORK_OPTIONS:
            kept.append(word)
    return kept


def _create_arguments(workspace: Workspace, engine: str, has_network: bool) -> list[str]:
    sandbox = workspace.sandbox
    arguments = [f"--volume={path}:{path}:ro" for path in dict.fromkeys(sandbox.readable) if path.exists()]
    arguments += [f"--volume={path}:{path}" for path in sandbox.writable]
    if engine == "podman":
        arguments.append("--http-proxy=false")  # it would pass our proxy on, with its password
    arguments += ["--security-opt=no-new-privileges", f"--label={_label(workspace)}"]
    if has_network:
        return [*arguments, *workspace.job.container.arguments]
    return [*arguments, "--network=none", *_without_network(workspace.job.container.arguments)]


def _cibuildwheel_variables(workspace: Workspace, engine: str, has_network: bool) -> dict[str, str]:
    """Returns cibuildwheel's environment. The engine needs the user's variables; the container gets none of them."""
    arguments = shlex.join(_create_arguments(workspace, engine, has_network))
    image = (workspace.job.container.image or "manylinux_2_28").replace("{arch}", workspace.job.arch)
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
