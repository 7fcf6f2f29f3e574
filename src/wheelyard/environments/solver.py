"""Solves and installs one conda environment. The only module that imports rattler.

It runs as a program of its own, so that rattler gets our certificate settings and gives its memory back.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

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


def main(prefix: str, cache: str, result: str, *specs: str) -> None:
    try:
        packages = asyncio.run(create(Path(prefix), Path(cache), os.environ["WHEELYARD_CHANNEL"], list(specs)))
    except SolverError as error:
        sys.exit(str(error))
    except (GatewayError, InstallerError) as error:
        sys.exit(f"error: failed to fetch from conda-forge: {' '.join(str(error).split())}")
    Path(result).write_text(json.dumps(packages), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
