"""Conda environments, made once and kept in the cache."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.model.axes import python_tag
from wheelyard.model.digests import digest_of
from wheelyard.system.cache import Cache
from wheelyard.system.context import Context
from wheelyard.system.network import download_variables

_READY = "wheelyard-packages.json"


@dataclass(frozen=True)
class CondaEnvironment:
    prefix: Path
    packages: Mapping[str, str]  # name to "VERSION BUILD"

    def version_of(self, package: str) -> str:
        return self.packages[package].split()[0]


def is_cached(name: str, specs: Sequence[str], cache: Cache) -> bool:
    return (_prefix(name, specs, cache) / _READY).exists()


def conda_environment(
    name: str, specs: Sequence[str], context: Context, finish: Callable[[Path], None] | None = None
) -> CondaEnvironment:
    """A prefix cannot be moved, so it is made in place; it counts only once `finish` has run and it is marked ready."""
    prefix = _prefix(name, specs, context.cache)
    with context.cache.lock(prefix.name):
        if not (prefix / _READY).exists():
            shutil.rmtree(prefix, ignore_errors=True)
            result = prefix / f"{_READY}.new"
            context.run(
                f"installing {name} from conda-forge",
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.solver",
                    prefix,
                    context.cache.root / "conda",
                    result,
                    *specs,
                ],
                env=download_variables() | {"WHEELYARD_CHANNEL": context.mirrors.conda or "conda-forge"},
            )
            if finish:
                finish(prefix)
            result.rename(prefix / _READY)
    return CondaEnvironment(prefix, json.loads((prefix / _READY).read_bytes()))


def conda_python(python: str, context: Context) -> CondaEnvironment:
    minor = python.removesuffix("t")
    return conda_environment(
        f"python{python}", [f"python {minor}.*", f"python_abi {minor}.* *_{python_tag(python)}"], context
    )


def driver_stub(context: Context) -> Path:
    """A libcuda with all of the driver's symbols and no GPU behind them."""
    (stub,) = conda_environment("driver-stub", ["cuda-driver-dev"], context).prefix.glob(
        "targets/*/lib/stubs/libcuda.so"
    )
    return stub


def _prefix(name: str, specs: Sequence[str], cache: Cache) -> Path:
    return cache.root / "environments" / f"{name}-{digest_of(sorted(specs))[:8]}"
