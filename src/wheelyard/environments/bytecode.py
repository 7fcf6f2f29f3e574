"""Shares torch's .pyc files between environments.

Compiling them costs more than importing them, and a sandboxed Python cannot save them. So they are compiled once, in
an environment that holds nothing that a package has chosen.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wheelyard.environments.sandbox import Sandbox
from wheelyard.environments.venvs import Venv
from wheelyard.model.cells import Cell
from wheelyard.model.errors import ProgramError
from wheelyard.model.text import digest_of
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

BESIDE_TORCH = ("setuptools", "numpy")
_IMPORTS = "import torch, torch.utils.cpp_extension, setuptools.command.bdist_wheel, torch._dynamo"
_COMPILE_SECONDS = 600


def share_bytecode(venv: Venv, plain_venv_at: Callable[[Path], Venv], context: Context) -> None:
    """Links the cached .pyc files of the environment's torch into it, and compiles them first if need be.

    `plain_venv_at` makes the environment to compile in, with only the same torch and BESIDE_TORCH.
    """
    # uv's hard links keep the size and date by which Python tells that a compiled file is still good.
    key = digest_of([str(venv.base), (venv.site_packages / "torch" / "version.py").stat().st_mtime_ns])
    shared = context.cache.root / "bytecode" / f"torch-{venv.torch_version}-{key}"
    with context.cache.lock(f"bytecode-{key}"):
        if not shared.exists():
            with context.cache.scratch() as scratch, suppress(ProgramError):  # the build itself will say what is wrong
                _compile(plain_venv_at(scratch / "env"), scratch / "bytecode", shared, context)
        for top, _, names in os.walk(shared):
            pycache = venv.site_packages / os.path.relpath(top, shared) / "__pycache__"
            with suppress(FileNotFoundError, FileExistsError):
                pycache.mkdir()
                for name in names:
                    os.link(Path(top, name), pycache / name)


def discard_bytecode(cell: Cell, cache: Cache) -> None:
    for folder in cache.root.glob(f"bytecode/torch-{cell.channel.torch}.*"):
        shutil.rmtree(folder, ignore_errors=True)
    for path in cache.root.glob(f"environments/python{cell.python}-*/**/*.pyc"):
        path.unlink(missing_ok=True)


def _compile(venv: Venv, folder: Path, shared: Path, context: Context) -> None:
    folder.mkdir()
    command: list[str | Path] = [venv.python, "-I", "-X", f"pycache_prefix={folder}", "-c", _IMPORTS]
    env = {"HOME": str(folder), "TMPDIR": str(folder), "LD_LIBRARY_PATH": os.pathsep.join(venv.library_path)}
    with suppress(ProgramError):  # an old torch lacks the last of the imports
        Sandbox([folder], venv.paths).run(
            "compiling torch", command, context, env=env, cwd=folder, timeout=_COMPILE_SECONDS
        )
    compiled = folder / venv.site_packages.relative_to("/")
    if compiled.is_dir():
        shared.parent.mkdir(exist_ok=True)
        compiled.rename(shared)
