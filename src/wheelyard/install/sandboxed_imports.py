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

# All that decides what the user's own `import` finds.
_VARIABLES = (
    *("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CONDA_PREFIX"),
)


def import_in_sandbox(
    sandbox: SandboxOptions,
    report: Reporter,
    task: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    environment: Environment,
) -> None:
    """Raises ProgramError."""
    context = Context(Cache.from_environment(), Mirrors(), sandbox=sandbox)
    if not is_sandboxed(context):
        require_sandbox(context, report)
    with tempfile.TemporaryDirectory() as home:
        env = {
            **inherited(*_VARIABLES),
            "PYTHONUSERBASE": site.getuserbase(),
            **variables,
            "HOME": home,
            "TMPDIR": home,
        }
        folders = {Path(one.folder) for one in environment.distributions.values()}
        readable = users_python_paths(Path(environment.interpreter), env, context, folders)
        loaded = environment.torch.loaded_libraries if environment.torch else ()
        readable += {library.parent for path in map(Path, loaded) for library in (path, path.resolve())}
        Sandbox([Path(home)], readable, has_gpu=True).run(task, command, context, env=env, cwd=Path(home))
