"""Makes HTTP requests with the user's proxy, certificates and .netrc, and caches downloads by their hash."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from wheelyard import __version__
from wheelyard.jobs.sources import RemoteFile
from wheelyard.model.errors import MachineError
from wheelyard.model.text import digest_of
from wheelyard.model.urls import Mirrors, ca_bundle, path_of, redact
from wheelyard.system.files import PARTIAL_SUFFIX, naming, sha256_of
from wheelyard.system.processes import Context

TIMEOUT = (15.0, 120.0)
_ATTEMPTS = 4


def new_session(retries: int = 3) -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = f"wheelyard/{__version__}"
    session.verify = ca_bundle() or True
    retry = Retry(total=retries, connect=1, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry if retries else 0))
    return session


@contextmanager
def reaching(task: str, mirrors: Mirrors) -> Iterator[None]:
    """Turns a failed request into a MachineError."""
    try:
        yield
    except requests.RequestException as error:
        cause: Any = getattr(error.args[0], "reason", error) if error.args else error
        raise MachineError(
            redact(f"cannot {task}: {cause}", mirrors), "check the network, proxy and mirrors, and run again"
        ) from None


def download(file: RemoteFile, context: Context) -> Path:
    """Downloads the file unless it is cached, and returns its path. An interrupted download is resumed."""
    if file.url.startswith("file:"):
        path = path_of(file.url)
        if not _is_intact(path, file):
            raise MachineError(f"{path} does not have the sha256 that is listed for it")
        return path
    name = digest_of(file.sha256 or file.url)
    target = context.cache.root / "downloads" / name / file.filename
    partial = target.with_name(target.name + PARTIAL_SUFFIX)
    with context.cache.lock(f"download-{name}"):
        if target.exists() and _is_intact(target, file):
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        if not file.sha256:
            partial.unlink(missing_ok=True)  # nothing could tell whether the two parts belong together
        with naming(partial), reaching(f"download {file.filename}", context.mirrors):
            _fetch(file.url, partial)
        if not _is_intact(partial, file):
            partial.unlink()
            raise MachineError(
                f"{file.filename} does not have the sha256 that the index gives. Run again; if it stays so, "
                "the index or its mirror is serving a damaged file"
            )
        return partial.replace(target)


def _is_intact(path: Path, file: RemoteFile) -> bool:
    return not file.sha256 or sha256_of(path) == file.sha256


def _fetch(url: str, partial: Path) -> None:
    with new_session() as session:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _fetch_rest(session, url, partial)
                return
            except requests.exceptions.ChunkedEncodingError:
                if not attempts_left:
                    raise


def _fetch_rest(session: requests.Session, url: str, partial: Path) -> None:
    offset = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # we have it all, and the hash will say so
        response.raise_for_status()
        with partial.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as output:
            output.writelines(response.iter_content(1 << 16))
