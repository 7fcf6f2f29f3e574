"""Solves and installs conda environments. No other module imports rattler.

It runs as a program of its own, so that rattler gets our certificate settings and gives its memory back:
`python -m wheelyard.environments.solver REQUEST ANSWER`.
"""

import asyncio
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import rattler
from rattler.exceptions import GatewayError, InstallerError, InvalidMatchSpecError, SolverError

from wheelyard.jobs.targets import name_version_build


async def solve(gateway: rattler.Gateway, channel: str, glibc: str, environment: dict[str, Any]) -> dict[str, str]:
    """Solves for the oldest system that our wheels support, so that any builder can install the solution."""
    system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc}
    virtual_packages = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in system.items()
    ]

    async def solve_keeping(packages: Iterable[str]) -> dict[str, str]:
        records = await rattler.solve(
            [channel],
            environment["specs"],
            gateway=gateway,
            platforms=[environment["subdir"], "noarch"],
            virtual_packages=virtual_packages,
            constraints=["{} =={} {}".format(*name_version_build(package)) for package in packages],
        )
        return {f"{record.subdir}/{record.file_name}": record.sha256.hex() for record in records if record.sha256}

    if environment["preferred"]:
        with suppress(SolverError):
            return await solve_keeping(environment["preferred"])
    return await solve_keeping(())


async def install(packages: dict[str, str], prefix: str, channel: str, cache: Path, client: rattler.Client) -> None:
    """Installs exactly these packages, without reading repodata. rattler checks each download against its hash."""
    base_url = rattler.Channel(channel).base_url.rstrip("/")
    records = []
    for package, sha256 in packages.items():
        subdir, _, filename = package.partition("/")
        name, version, build = name_version_build(package)
        record = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(record, filename, f"{base_url}/{package}", base_url))
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False, client=client)


async def answer_to(request: dict[str, Any]) -> list[dict[str, str] | str]:
    """Carries out a request. Returns, for each environment to solve, its packages or the reason why it has none."""
    channel = os.environ["WHEELYARD_CHANNEL"]
    cache = Path(request["cache"])
    client = rattler.Client.default_client()
    if "install" in request:
        await install(request["install"], request["prefix"], channel, cache, client)
    gateway = rattler.Gateway(cache_dir=cache / "repodata", client=client)
    answers: list[dict[str, str] | str] = []
    for environment in request.get("solve", ()):
        try:
            answers.append(await solve(gateway, channel, request["glibc"], environment))
        except (SolverError, InvalidMatchSpecError) as error:
            answers.append(f"Cannot solve the request: {str(error).removeprefix('Cannot solve the request ')}")
    return answers


async def main(request_file: str, answer_file: str) -> NoReturn:
    request = json.loads(Path(request_file).read_bytes())
    status = 0
    try:
        answers = await answer_to(request)
        Path(answer_file).write_text(json.dumps(answers), encoding="utf-8")
    except (GatewayError, InstallerError) as error:
        print(f"error: failed to fetch from conda-forge: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
        status = 1
    # Skips Python's shutdown, during which rattler's threads may still call into it, and then crash.
    os._exit(status)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
