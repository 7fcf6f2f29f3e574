"""Solves and installs one conda environment. The only module that imports rattler.

It runs as a program of its own, so that rattler gets our certificate settings and gives its memory back.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError


async def create(prefix: Path, cache: Path, channel: str, specs: list[str]) -> dict[str, str]:
    """Returns each package's version and build."""
    client = rattler.Client.default_client()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False, client=client)
    return {record.name.normalized: f"{record.version} {record.build}" for record in records}


async def main(prefix: str, cache: str, result: str, *specs: str) -> None:
    try:
        packages = await create(Path(prefix), Path(cache), os.environ["WHEELYARD_CHANNEL"], list(specs))
    except SolverError as error:
        _end(1, str(error))
    except (GatewayError, InstallerError) as error:
        _end(1, f"error: failed to fetch from conda-forge: {' '.join(str(error).split())}")
    Path(result).write_text(json.dumps(packages), encoding="utf-8")
    _end(0)


def _end(status: int, message: str = "") -> NoReturn:
    """Skips Python's shutdown, during which rattler's threads may still call into it, and then crash."""
    if message:
        print(message, file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
