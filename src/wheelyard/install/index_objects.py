"""Takes compiled objects from the index that the user named, for a torch that it has no wheel for."""

import ipaddress
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, urljoin, urlsplit

import requests
from pydantic import AfterValidator, Field, TypeAdapter

from wheelyard.builder.compiler_cache import cache_folder
from wheelyard.jobs.jobs import BuildJob
from wheelyard.launcher.object_files import ObjectName, is_whole
from wheelyard.model.errors import MachineError
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.reports import Notice, Reporter
from wheelyard.model.text import GB, MB, counted
from wheelyard.model.urls import path_of, without_credentials
from wheelyard.site.manifests import MANIFEST_SCHEMA
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.store.layout import manifest_key, objects_folder, version_in_folder
from wheelyard.system.files import written_aside
from wheelyard.system.processes import Context

_LARGEST_MANIFEST = 64 * MB
_DOWNLOADS_AT_ONCE = 8


def _checked_name(name: str) -> str:
    if not ObjectName.parse(name):
        raise ValueError(name)
    return name


@dataclass(frozen=True)
class _Object:
    name: Annotated[str, AfterValidator(_checked_name)]
    size: Annotated[int, Field(gt=0, le=4 * GB)]
    pack: str | None = None  # the URL of a file that holds many objects
    start: Annotated[int, Field(ge=0)] = 0

    @property
    def parsed_name(self) -> ObjectName:
        name = ObjectName.parse(self.name)
        assert name
        return name


@dataclass(frozen=True)
class ObjectSet:
    folder: Annotated[str, Field(pattern=r"^(\w[\w.+!-]*/){6}$")]
    recipe: str
    gpus: tuple[Annotated[str, AfterValidator(lambda gpu: str(parse_gpu(gpu)))], ...]
    objects: tuple[_Object, ...]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.objects)

    def is_mostly_in(self, files: Sequence[Path]) -> bool:
        """Returns whether these files save at least half of the set's compile time."""
        names = {path.name for path in files}
        seconds = {entry.name: entry.parsed_name.cpu_seconds for entry in self.objects}
        return 2 * sum(seconds[name] for name in names) >= sum(seconds.values())


class IndexObjects:
    """Nothing here can fail an install: whatever is missing or damaged is compiled."""

    def __init__(self, store_url: str, context: Context, report: Reporter) -> None:
        self._url = store_url
        self._context = context
        self._report = report

    def best_for(
        self, job: BuildJob, for_gpus: Callable[[tuple[str, ...]], BuildJob | None]
    ) -> tuple[BuildJob, ObjectSet] | None:
        """Returns a set that fits the job, and the job with that set's GPU targets.

        `for_gpus` gives the job for other targets, or None if those do not serve the user.
        """
        other_versions = []
        for found in sorted(self._sets_of(job.recipe.distribution), key=lambda found: len(found.gpus)):
            wider = for_gpus(found.gpus)
            if not wider:
                continue
            version = version_in_folder(found.folder)
            if found.folder == objects_folder(wider, sees_torch=False) and found.recipe == job.recipe.digest:
                return wider, found
            if found.folder == objects_folder(replace(wider, version=version), sees_torch=False):
                other_versions.append(version)
        if others := [version for version in dict.fromkeys(other_versions) if version != job.version]:
            self._report(
                Notice(
                    f"the index has the kernels of {job.package} {', '.join(others)}, but not of {job.version}. "
                    f"{job.package}=={others[-1]} would build much faster"
                )
            )
        return None

    def download(self, job: BuildJob, found: ObjectSet, scratch: Path) -> list[Path]:
        """Returns the set's objects as files under `scratch`, each checked against the hash in its name."""
        cached = cache_folder(job, self._context) / "downloaded"
        problems = []

        def download_one(entry: _Object) -> Path | None:
            path = scratch / found.folder / entry.name
            url = entry.pack or urljoin(f"{self._url}/", quote(f"{found.folder}{entry.name}"))
            with suppress(FileNotFoundError):
                if is_whole(cached / entry.name, entry.parsed_name):
                    url, entry = (cached / entry.name).as_uri(), replace(entry, pack=None, start=0)
            try:
                with written_aside(path) as partial:
                    with partial.open("wb") as file:
                        file.writelines(self._chunks_of(url, entry.size, entry.start if entry.pack else None))
                    if not is_whole(partial, entry.parsed_name):
                        raise MachineError(f"{entry.name} is missing, or does not have the hash in its name")
            except (MachineError, OSError, ValueError) as error:
                problems.append(str(error))
                return None
            return path

        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            paths = [path for path in pool.map(download_one, found.objects) if path]
        if problems:
            lost = counted(len(problems), "object")
            self._report(Notice(f"{lost} of the index cannot be used, and will be compiled: {problems[0]}"))
        return paths

    def _sets_of(self, project: str) -> Sequence[ObjectSet]:
        try:
            content = b"".join(self._chunks_of(f"{self._url}/{manifest_key(project)}", _LARGEST_MANIFEST))
            if not content:
                return ()
            manifest = json.loads(content)
            if manifest["schema"] == MANIFEST_SCHEMA:
                return TypeAdapter(list[ObjectSet]).validate_python(manifest["sets"])
            problem = "a newer wheelyard wrote their list; upgrade this one"
        except (MachineError, OSError) as error:
            problem = str(error)
        except (ValueError, LookupError, TypeError):
            problem = "their list is damaged; its owner should run `wheelyard index`"
        self._report(Notice(f"the index's compiled objects of {project} are not used: {problem}"))
        return ()

    def _chunks_of(self, url: str, most: int, start: int | None = None) -> Iterator[bytes]:
        """Yields up to `most` bytes, and nothing if there is no such file."""
        if url.startswith("file:") and start is None:
            with suppress(FileNotFoundError), path_of(url).open("rb") as file:
                yield file.read(most)
            return
        _require_safe(url)
        headers = {"Accept-Encoding": "identity"}
        if start is not None:
            headers["Range"] = f"bytes={start}-{start + most - 1}"
        with (
            new_session() as session,
            reaching(f"download {without_credentials(url)}", self._context.mirrors),
            session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT, hooks={"response": _check_redirect}
            ) as response,
        ):
            # A bucket answers 403 for what it lacks.
            if response.status_code not in {HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN}:
                response.raise_for_status()
                yield from _first_bytes(response, most)


def _first_bytes(response: requests.Response, count: int) -> Iterator[bytes]:
    for chunk in response.iter_content(MB):
        yield chunk[:count]
        count -= len(chunk)
        if count <= 0:
            return


def _check_redirect(response: requests.Response, **options: object) -> None:
    if response.is_redirect:
        _require_safe(urljoin(response.url, response.headers["Location"]))


def _require_safe(url: str) -> None:
    """Objects are linked into the user's wheel, so nobody on the way may be able to change them or their hashes."""
    address = urlsplit(url)
    is_loopback = address.hostname == "localhost"
    with suppress(ValueError):
        is_loopback |= ipaddress.ip_address(address.hostname or "").is_loopback
    if not (address.scheme == "https" or (address.scheme == "http" and is_loopback)):
        raise MachineError(f"{address.scheme}://{address.hostname or ''} is not HTTPS")
