"""`wheelyard check`: tries what a real run will need, before anything is compiled."""

import math
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

import requests

from wheelyard.builder.disk import JOB_SIZE
from wheelyard.builder.workspace import BUILD_OVERHEAD
from wheelyard.jobs.jobs import BuildJob
from wheelyard.model.errors import MachineError, StoreError
from wheelyard.model.reports import Finding
from wheelyard.model.text import GB, counted, format_size
from wheelyard.model.urls import Mirrors, without_credentials
from wheelyard.sources.downloads import new_session, reaching
from wheelyard.store.interface import Store
from wheelyard.store.layout import RECORDS, SNAPSHOTS
from wheelyard.system.cache import Cache
from wheelyard.system.resources import machine_limits

_PAGE, _FILE = f"{SNAPSHOTS}check/index.html", f"{SNAPSHOTS}check/a+b.txt"
_SECONDS = 15
_SYSTEM_MEMORY = GB // 2
_USUAL_FILE = 3 * GB


@dataclass(frozen=True)
class Runner:
    name: str
    cores: int
    memory: int
    disk: int
    hours: float | None


def hosted_runner(is_private_repository: bool) -> Runner:
    """As GitHub documents them. The hours are the workflow's limit for a build."""
    if is_private_repository:
        return Runner("GitHub's runner for a private repository", 2, 8 * GB - _SYSTEM_MEMORY, 14 * GB, 5.5)
    return Runner("GitHub's runner", 4, 16 * GB - _SYSTEM_MEMORY, 14 * GB, 5.5)


def this_machine(cache: Cache) -> Runner:
    cache.root.mkdir(parents=True, exist_ok=True)
    limits = machine_limits()
    return Runner("this machine", limits.cores, limits.memory, shutil.disk_usage(cache.root).free, None)


def is_hosted(job: BuildJob) -> bool:
    """The size of a self-hosted or a larger runner cannot be known from its label."""
    return len(job.runner) == 1 and job.runner[0].removesuffix("-arm") in {
        "ubuntu-latest",
        "ubuntu-22.04",
        "ubuntu-24.04",
        "ubuntu-26.04",
    }


def check_store(store: Store, url: str, is_private: bool) -> Iterator[Finding]:
    """Writes two small files under snapshots/, over those of the last check."""
    token = secrets.token_hex(8).encode()
    try:
        store.records.keys(f"{RECORDS}no-such-project/")
        before = store.site.read(_FILE)
        is_written = store.site.write_if(_FILE, token, before.etag if before else None)
        for key in store.hosting.keys_of_page(_PAGE):
            store.site.write(key, token)
        if not is_written or not (after := store.site.read(_FILE)) or after.content != token:
            yield Finding("the store", "it did not keep what was written", "run this again while no other check runs")
            return
    except StoreError as error:
        yield Finding("the store", error.problem, error.fix or "check AWS_ENDPOINT_URL and the credentials")
        return
    if is_private:
        for address in dict.fromkeys(map(without_credentials, [url, store.hosting.url])):
            if address.startswith("http") and _anyone_reads(address, token):
                fix = "take away its public read access or, if it is meant to be public, take `private: true` out"
                yield Finding(address, "the matrix calls the store private, but it answers with no sign-in", fix)
    elif url.startswith("http"):
        try:
            yield from _check_url(url, token)
        except MachineError as error:
            yield Finding(
                without_credentials(url),
                error.problem,
                "set `url` or WHEELYARD_URL to where users reach the store",
            )


def check_repository(store: Store, folder: Path) -> Iterator[Finding]:
    """What works on this machine, and cannot on GitHub's runners."""
    if store.hosting.is_local:
        fix = "make a bucket, and name it as the matrix's `store`, or in WHEELYARD_STORE here and in the repository"
        yield Finding("the store", "it is a folder, which would go with its runner", fix)
    requirements = folder / "scripts/requirements.txt"
    # On a runner, it has been installed already.
    if not os.environ.get("GITHUB_ACTIONS") and requirements.is_file() and b"file://" in requirements.read_bytes():
        yield Finding(
            str(requirements), "it takes wheelyard from this machine", "name a git URL that runners can reach"
        )


def _anyone_reads(url: str, token: bytes) -> bool:
    with new_session() as session, suppress(requests.RequestException):
        session.auth = lambda request: request  # not even .netrc
        return session.get(f"{url}/{_PAGE}", timeout=_SECONDS).content == token
    return False


def _check_url(url: str, token: bytes) -> Iterator[Finding]:
    public = without_credentials(url)
    with new_session() as session, reaching("read it", Mirrors()):
        session.auth = lambda request: request  # not even .netrc

        def get(key: str) -> requests.Response:
            return session.get(f"{url}/{quote(key)}", timeout=_SECONDS)

        page = get(_PAGE.removesuffix("index.html"))
        if not page.ok:
            fix = (
                "let anyone read the bucket, which on AWS needs Block Public Access off; or set `url` or WHEELYARD_URL "
                "to where users do reach it; or, if they are to sign in, set `private: true`"
            )
            yield Finding(public, f"a page that was just written answers {page.status_code}", fix)
        elif page.content != token:
            fix = "set `url` or WHEELYARD_URL to the top of this store, and have the host keep no page for long"
            yield Finding(public, "it serves something other than the page that was just written", fix)
        else:
            if not page.headers.get("Content-Type", "").startswith("text/html"):
                yield Finding(public, "a page is not served as text/html", "have the host pass on the content type")
            if get(_FILE).content != token:
                yield Finding(public, "a file with + in its name is not served", "have the host pass %2B on unchanged")
            if (status := get(f"{SNAPSHOTS}check/absent/").status_code) != HTTPStatus.NOT_FOUND:
                fix = "on S3, grant s3:ListBucket to whoever may get objects; elsewhere, turn off the fallback page"
                yield Finding(public, f"a page that is not there gives {status}, not 404, which stops uv", fix)


def check_jobs(jobs: Sequence[BuildJob], runner: Runner) -> Iterator[Finding]:
    if jobs and runner.disk < JOB_SIZE:
        problem = f"it has {format_size(runner.disk)} of disk, and a job may need {format_size(JOB_SIZE)}"
        yield Finding(runner.name, problem, "free some, or set WHEELYARD_CACHE to a folder on a larger disk")
    for package in dict.fromkeys(job.package for job in jobs):
        own = [job for job in jobs if job.package == package]
        heaviest = max(job.recipe.memory or _USUAL_FILE for job in own)
        at_once = min(runner.cores, (runner.memory - BUILD_OVERHEAD) // heaviest)
        if at_once < 1:
            problem = (
                f"its heaviest file needs {format_size(heaviest)}, and {runner.name} leaves a compiler "
                f"{format_size(max(0, runner.memory - BUILD_OVERHEAD))}"
            )
            yield Finding(package, problem, "build it on a larger machine; on GitHub, name one under `runners`")
        elif runner.hours and (long := [job for job in own if job.cpu_hours / job.shards > at_once * runner.hours]):
            hours = max(job.cpu_hours / job.shards for job in long) / at_once
            problem = (
                f"{counted(len(long), 'job')} would take up to {hours:.1f} hours on {runner.name}, which compiles "
                f"{counted(at_once, 'file')} at a time and stops after {runner.hours}"
            )
            yield Finding(package, problem, f"set `shard_hours: {math.floor(at_once * runner.hours * 0.8)}` for it")
