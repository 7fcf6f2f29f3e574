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

STORE_SUBJECT = "the store"  # the subject of every finding that makes the store unusable
_TEST_FOLDER = f"{SNAPSHOTS}check/"
_TEST_PAGE = f"{_TEST_FOLDER}index.html"
_TEST_FILE = f"{_TEST_FOLDER}a+b.txt"
_TIMEOUT_SECONDS = 15
_SYSTEM_MEMORY = GB // 2
_USUAL_MEMORY_PER_FILE = 3 * GB
_HOSTED_LABELS = {"ubuntu-latest", "ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04"}
_HOSTED_HOURS = 5.5  # the workflow's limit for a build


@dataclass(frozen=True)
class Runner:
    name: str
    cores: int
    memory: int
    disk: int
    hours: float | None


def hosted_runner(is_private_repository: bool) -> Runner:
    """Returns the size of a standard runner, as GitHub documents it."""
    if is_private_repository:
        name = "GitHub's runner for a private repository"
        return Runner(name, cores=2, memory=8 * GB - _SYSTEM_MEMORY, disk=14 * GB, hours=_HOSTED_HOURS)
    return Runner("GitHub's runner", cores=4, memory=16 * GB - _SYSTEM_MEMORY, disk=14 * GB, hours=_HOSTED_HOURS)


def this_machine(cache: Cache) -> Runner:
    cache.root.mkdir(parents=True, exist_ok=True)
    limits = machine_limits()
    return Runner("this machine", limits.cores, limits.memory, shutil.disk_usage(cache.root).free, hours=None)


def is_hosted(job: BuildJob) -> bool:
    """Returns whether the job is for one of GitHub's standard runners. No other label tells a runner's size."""
    return len(job.runner) == 1 and job.runner[0].removesuffix("-arm") in _HOSTED_LABELS


def check_store(store: Store, url: str, is_private: bool) -> Iterator[Finding]:
    """Checks that the store can be written, and that its URL serves it as installers need, or is really private.

    It writes two small files under snapshots/, over those of the last check.
    """
    token = secrets.token_hex(8).encode()
    if finding := check_writes(store, token):
        yield finding
    elif is_private:
        yield from _check_private([url, store.hosting.url], token)
    elif url.startswith("http"):
        try:
            yield from _check_public(url, token)
        except MachineError as error:
            fix = "set `url` or WHEELYARD_URL to where users reach the store"
            yield Finding(without_credentials(url), error.problem, fix)


def check_writes(store: Store, token: bytes) -> Finding | None:
    """Tries a listing, a conditional write and a plain write. The test page and file then hold the token."""
    try:
        store.records.keys(f"{RECORDS}no-such-project/")
        before = store.site.read(_TEST_FILE)
        is_written = store.site.write_if(_TEST_FILE, token, before.etag if before else None)
        for key in store.hosting.keys_of_page(_TEST_PAGE):
            store.site.write(key, token)
        after = store.site.read(_TEST_FILE) if is_written else None
    except StoreError as error:
        return Finding(STORE_SUBJECT, error.problem, error.fix or "check the store's address and the credentials")
    if not after or after.content != token:
        return Finding(STORE_SUBJECT, "it did not keep what was written", "run this again while no other check runs")
    return None


def _check_private(urls: Sequence[str], token: bytes) -> Iterator[Finding]:
    for url in dict.fromkeys(map(without_credentials, urls)):
        if url.startswith("http") and _anyone_reads(url, token):
            fix = "take away its public read access or, if it is meant to be public, take `private: true` out"
            yield Finding(url, "the matrix calls the store private, but it answers with no sign-in", fix)


def _anyone_reads(url: str, token: bytes) -> bool:
    with _anonymous_session() as session, suppress(requests.RequestException):
        return session.get(f"{url}/{_TEST_PAGE}", timeout=_TIMEOUT_SECONDS).content == token
    return False


def _check_public(url: str, token: bytes) -> Iterator[Finding]:
    subject = without_credentials(url)
    with _anonymous_session() as session, reaching("read it", Mirrors()):

        def get(key: str) -> requests.Response:
            return session.get(f"{url}/{quote(key)}", timeout=_TIMEOUT_SECONDS)

        page = get(_TEST_FOLDER)
        if not page.ok:
            fix = (
                "let anyone read the bucket, which on AWS needs Block Public Access off; or set `url` or WHEELYARD_URL "
                "to where users do reach it; or, if they are to sign in, set `private: true`"
            )
            yield Finding(subject, f"a page that was just written answers {page.status_code}", fix)
            return
        if page.content != token:
            fix = "set `url` or WHEELYARD_URL to the top of this store, and have the host keep no page for long"
            yield Finding(subject, "it serves something other than the page that was just written", fix)
            return
        if not page.headers.get("Content-Type", "").startswith("text/html"):
            yield Finding(subject, "a page is not served as text/html", "have the host pass on the content type")
        if get(_TEST_FILE).content != token:
            yield Finding(subject, "a file with + in its name is not served", "have the host pass %2B on unchanged")
        status = get(f"{_TEST_FOLDER}absent/").status_code
        if status != HTTPStatus.NOT_FOUND:
            fix = "on S3, grant s3:ListBucket to whoever may get objects; elsewhere, turn off the fallback page"
            yield Finding(subject, f"a page that is not there gives {status}, not 404, which stops uv", fix)


def _anonymous_session() -> requests.Session:
    session = new_session()
    session.auth = lambda request: request  # keeps requests from taking credentials from .netrc
    return session


def check_repository(store: Store, folder: Path, is_public: bool) -> Iterator[Finding]:
    """Yields the settings that work on this machine but cannot work on GitHub's runners."""
    if store.hosting.is_local and is_public and not os.environ.get("GITHUB_ACTIONS"):
        problem = "it is a folder, so the workflows will use the repository itself"
        yield Finding(STORE_SUBJECT, problem, "to check that, add --store github://OWNER/REPO", harmless=True)
    elif store.hosting.is_local:
        fix = "name github://OWNER/REPO, if that is public, or a bucket: as the matrix's `store`, or in WHEELYARD_STORE"
        yield Finding(STORE_SUBJECT, "it is a folder, which would go with its runner", fix)
    requirements = folder / "scripts/requirements.txt"
    # On a runner, wheelyard is installed already, so its source was reachable.
    if not os.environ.get("GITHUB_ACTIONS") and requirements.is_file() and b"file://" in requirements.read_bytes():
        yield Finding(
            str(requirements), "it takes wheelyard from this machine", "name a git URL that runners can reach"
        )


def check_jobs(jobs: Sequence[BuildJob], runner: Runner) -> Iterator[Finding]:
    """Checks that the runner has the disk, the memory and the time for the jobs."""
    if jobs and runner.disk < JOB_SIZE:
        problem = f"it has {format_size(runner.disk)} of disk, and a job may need {format_size(JOB_SIZE)}"
        yield Finding(runner.name, problem, "free some, or set WHEELYARD_CACHE to a folder on a larger disk")
    for package in dict.fromkeys(job.package for job in jobs):
        if finding := _check_package(package, [job for job in jobs if job.package == package], runner):
            yield finding


def _check_package(package: str, jobs: Sequence[BuildJob], runner: Runner) -> Finding | None:
    free_memory = max(0, runner.memory - BUILD_OVERHEAD)
    memory_per_file = max(job.recipe.memory or _USUAL_MEMORY_PER_FILE for job in jobs)
    files_at_once = min(runner.cores, free_memory // memory_per_file)
    if files_at_once < 1:
        problem = (
            f"its heaviest file needs {format_size(memory_per_file)}, and {runner.name} leaves a compiler "
            f"{format_size(free_memory)}"
        )
        return Finding(package, problem, "build it on a larger machine; on GitHub, name one under `runners`")
    if not runner.hours:
        return None
    available_cpu_hours = files_at_once * runner.hours
    shard_cpu_hours = [job.cpu_hours / job.shards for job in jobs]
    too_long = [hours for hours in shard_cpu_hours if hours > available_cpu_hours]
    if not too_long:
        return None
    problem = (
        f"{counted(len(too_long), 'job')} would take up to {max(too_long) / files_at_once:.1f} hours on {runner.name}, "
        f"which compiles {counted(files_at_once, 'file')} at a time and stops after {runner.hours}"
    )
    return Finding(package, problem, f"set `shard_hours: {math.floor(available_cpu_hours * 0.8)}` for it")
