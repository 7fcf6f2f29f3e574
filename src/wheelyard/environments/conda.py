"""Conda environments, made once and kept in the cache. One that is found damaged is made again."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.integrity import resized, sizes_under
from wheelyard.model.axes import python_tag
from wheelyard.model.digests import digest_of
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.system.files import write_whole
from wheelyard.system.network import download_variables

_MANIFEST = "wheelyard-manifest.json"
_DRIVER_STUBS = {"libcuda.so.1": "cuda-driver-dev", "libnvidia-ml.so.1": "cuda-nvml-dev"}


@dataclass(frozen=True)
class CondaEnvironment:
    prefix: Path
    packages: Mapping[str, str]  # name to "VERSION BUILD"

    def version_of(self, package: str) -> str:
        return self.packages[package].split()[0]


def is_cached(name: str, specs: Sequence[str], cache: Cache) -> bool:
    return (_prefix(name, specs, cache) / _MANIFEST).exists()


def conda_environment(
    name: str, specs: Sequence[str], context: Context, finish: Callable[[Path], None] | None = None
) -> CondaEnvironment:
    """A prefix cannot be moved, so it is made in place. It counts once `finish` has run and it has its manifest."""
    prefix, downloads = _prefix(name, specs, context.cache), context.cache.root / "conda"
    with context.cache.lock(prefix.name):
        with suppress(OSError, ValueError):
            manifest = json.loads((prefix / _MANIFEST).read_bytes())
            if not (damaged := resized(prefix, manifest["sizes"])):
                return CondaEnvironment(prefix, manifest["packages"])
            _discard_packages_of(damaged, prefix, downloads)
        shutil.rmtree(prefix, ignore_errors=True)
        solver = [sys.executable, "-P", "-m", f"{__package__}.solver"]
        context.run(
            f"installing {name} from conda-forge",
            [*solver, prefix, downloads, prefix / "packages.json", *specs],
            env=download_variables() | {"WHEELYARD_CHANNEL": context.mirrors.conda or "conda-forge"},
        )
        if finish:
            finish(prefix)
        packages = json.loads((prefix / "packages.json").read_bytes())
        write_whole(prefix / _MANIFEST, json.dumps({"packages": packages, "sizes": sizes_under(prefix)}).encode())
        return CondaEnvironment(prefix, packages)


def conda_python(python: str, context: Context) -> CondaEnvironment:
    minor = python.removesuffix("t")
    return conda_environment(
        f"python{python}", [f"python {minor}.*", f"python_abi {minor}.* *_{python_tag(python)}"], context
    )


def driver_stubs(context: Context) -> dict[str, Path]:
    """Each of the driver's libraries, with all its symbols and no GPU behind them."""
    prefix = conda_environment("driver-stubs", list(_DRIVER_STUBS.values()), context).prefix
    return {name: next(prefix.glob(f"targets/*/lib/stubs/{name.removesuffix('.1')}")) for name in _DRIVER_STUBS}


def _prefix(name: str, specs: Sequence[str], cache: Cache) -> Path:
    return cache.root / "environments" / f"{name}-{digest_of(sorted(specs))[:10]}"


def _discard_packages_of(files: Sequence[str], prefix: Path, downloads: Path) -> None:
    """An environment's files are hard links, so the downloaded package shares their damage."""
    for listing in prefix.glob("conda-meta/*.json"):
        if not set(files).isdisjoint(json.loads(listing.read_bytes())["files"]):
            shutil.rmtree(downloads / "packages" / listing.stem, ignore_errors=True)
