"""Creates conda environments and keeps them in the cache. A damaged environment is created again."""

import json
import platform
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wheelyard.environments.integrity import resized_files, sizes_under
from wheelyard.jobs.targets import CONDA_SUBDIRS, CondaSpec, Target, name_version_build
from wheelyard.model.errors import ProgramError
from wheelyard.model.libraries import DRIVER_LIBRARIES, MANYLINUX_GLIBC
from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.system.cache import Cache
from wheelyard.system.files import write_whole
from wheelyard.system.network import download_variables
from wheelyard.system.processes import Context, own_python_variables

_MANIFEST = "wheelyard-manifest.json"
_DRIVER_LIBRARY_STUBS = "targets/*/lib/stubs"
_SOLVE_SECONDS = 300


@dataclass(frozen=True)
class CondaEnvironment:
    prefix: Path
    packages: Mapping[str, str]  # SUBDIR/FILENAME to sha256

    def version_of(self, package: str) -> str:
        return next(version for name, version, _ in map(name_version_build, self.packages) if name == package)


def is_cached(spec: CondaSpec, cache: Cache) -> bool:
    return (_prefix(spec, cache) / _MANIFEST).exists()


def conda_environment(
    spec: CondaSpec, context: Context, finish: Callable[[Path], None] | None = None
) -> CondaEnvironment:
    """Returns the environment from the cache, and creates it if need be. `finish` is called with a new prefix.

    A prefix cannot be moved, so it is made in place. Its manifest is written last, and marks it as complete.
    """
    if not spec.packages:
        (answer,) = solve([spec], context)
        if isinstance(answer, str):
            raise ProgramError(f"installing {spec.name} from conda-forge", answer)
        spec = answer
    prefix = _prefix(spec, context.cache)
    with context.cache.lock(prefix.name):
        with suppress(OSError, ValueError, TypeError, LookupError):
            sizes = dict(json.loads((prefix / _MANIFEST).read_bytes()))
            damaged = resized_files(prefix, sizes)
            if sizes and not damaged:
                return CondaEnvironment(prefix, spec.packages)
            _discard_packages_of(damaged, prefix, context.cache.root / "conda")
        shutil.rmtree(prefix, ignore_errors=True)
        request = {"install": spec.packages, "prefix": str(prefix)}
        _run_solver(f"installing {spec.name} from conda-forge", request, context, timeout=None)
        if finish:
            finish(prefix)
        write_whole(prefix / _MANIFEST, json.dumps(sizes_under(prefix)).encode())
        return CondaEnvironment(prefix, spec.packages)


def conda_programs(name: str, specs: Sequence[str], context: Context) -> Path:
    """Installs programs and returns their folder. They have no say in a wheel's bytes, so they are not locked."""
    return conda_environment(CondaSpec(name, tuple(specs), CONDA_SUBDIRS[platform.machine()]), context).prefix / "bin"


def driver_stubs(target: Target, context: Context) -> dict[str, Path]:
    """Returns a stub for each of the driver's libraries, by name. A stub has all the symbols, and needs no GPU."""
    (folder,) = conda_environment(target.driver_stubs, context).prefix.glob(_DRIVER_LIBRARY_STUBS)
    return {name: folder / name.removesuffix(".1") for name in sorted(DRIVER_LIBRARIES)}


def solve(
    specs: Sequence[CondaSpec], context: Context, preferred: Callable[[CondaSpec], Iterable[str]] = lambda spec: ()
) -> list[CondaSpec | str]:
    """Returns each spec with its packages filled in, or the reason why it cannot be solved.

    A solution is cached, so that later plans and builds agree with it. Raises ProgramError if conda-forge cannot be
    reached.
    """
    channel = without_credentials(context.mirrors.conda or "")
    requests = [{"specs": spec.specs, "subdir": spec.subdir, "preferred": list(preferred(spec))} for spec in specs]
    files = [context.cache.root / "conda/solved" / f"{digest_of([channel, request])}.json" for request in requests]
    answers: dict[int, dict[str, str] | str] = {}
    for position, file in enumerate(files):
        with suppress(OSError, ValueError):
            answers[position] = json.loads(file.read_bytes())
    if unsolved := [position for position in range(len(specs)) if position not in answers]:
        request = {"solve": [requests[position] for position in unsolved], "glibc": MANYLINUX_GLIBC}
        new_answers = _run_solver("asking conda-forge", request, context, _SOLVE_SECONDS)
        for position, answer in zip(unsolved, new_answers, strict=True):
            answers[position] = answer
            if isinstance(answer, dict):
                write_whole(files[position], json.dumps(answer).encode())
    return [
        answer if isinstance(answer, str) else replace(specs[position], packages=answer)
        for position, answer in sorted(answers.items())
    ]


def _run_solver(task: str, request: Mapping[str, object], context: Context, timeout: float | None) -> Any:
    with context.cache.scratch() as scratch:
        request_file, answer_file = scratch / "request.json", scratch / "answer.json"
        request_file.write_text(json.dumps({**request, "cache": str(context.cache.root / "conda")}))
        command: list[str | Path] = [sys.executable, "-P", "-m", f"{__package__}.solver", request_file, answer_file]
        env = download_variables() | own_python_variables()
        env["WHEELYARD_CHANNEL"] = context.mirrors.conda or "conda-forge"
        context.run(task, command, env=env, timeout=timeout)
        return json.loads(answer_file.read_bytes())


def _prefix(spec: CondaSpec, cache: Cache) -> Path:
    return cache.root / "environments" / f"{spec.name}-{digest_of(spec.packages)[:10]}"


def _discard_packages_of(files: Sequence[str], prefix: Path, downloads: Path) -> None:
    """Deletes the downloaded packages that hold these files. The files are hard links, so both share the damage."""
    for listing in prefix.glob("conda-meta/*.json"):
        if not set(files).isdisjoint(json.loads(listing.read_bytes())["files"]):
            shutil.rmtree(downloads / "packages" / listing.stem, ignore_errors=True)
