"""Imports a package in the sandbox, once `install` has put it in the user's own environment."""

import site
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard.environments.python_paths import users_python_paths
from wheelyard.environments.sandbox import Sandbox, is_sandboxed, require_sandbox
from wheelyard.installer.inspection import Environment
from wheelyard.model.reports import Reporter
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.network import inherited
from wheelyard.system.processes import Context, SandboxOptions

# These decide what the user's own `import` finds.
_SYSTEM_VARIABLES = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "LD_PRELOAD")
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "CONDA_PREFIX")
_CUDA_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES")


def import_in_sandbox(
    sandbox: SandboxOptions,
    report: Reporter,
    task: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    environment: Environment,
) -> None:
    """Runs an import command with read-only access to the environment. Raises ProgramError if it fails."""
    context = Context(Cache.from_environment(), Mirrors(), sandbox=sandbox)
    if not is_sandboxed(context):
        require_sandbox(context, report)
    with tempfile.TemporaryDirectory() as home:
        env = {
            **inherited(*_SYSTEM_VARIABLES, *_PYTHON_VARIABLES, *_CUDA_VARIABLES),
            "PYTHONUSERBASE": site.getuserbase(),
            **variables,
            "HOME": home,
            "TMPDIR": home,
        }
        folders = {Path(distribution.folder) for distribution in environment.distributions.values()}
        readable = users_python_paths(Path(environment.interpreter), env, context, folders)
        if environment.torch:
            loaded = map(Path, environment.torch.loaded_libraries)
            readable += {library.parent for path in loaded for library in (path, path.resolve())}
        Sandbox([Path(home)], readable, has_gpu=True).run(task, command, context, env=env, cwd=Path(home))
