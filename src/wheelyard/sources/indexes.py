"""Lists a project's files on simple indexes: PyPI, PyTorch's index, and their mirrors."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cache
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import pypi_simple
import requests
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelyard.jobs.sources import RemoteFile
from wheelyard.model.errors import MachineError
from wheelyard.model.urls import Mirrors, PackageIndexes, path_of, with_credentials_of
from wheelyard.model.wheel_names import WheelName
from wheelyard.sources.downloads import TIMEOUT, new_session, reaching
from wheelyard.system.processes import Context


@dataclass(frozen=True, kw_only=True)
class IndexFile(RemoteFile):
    version: Version
    requires_python: str | None = None
    yanked: bool = False
    size: int | None = None
    metadata_sha256: str | None = None  # of the .metadata file beside it

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def wheel_name(self) -> WheelName:
        return WheelName.parse(self.filename)


def pypi_url(mirrors: Mirrors) -> str:
    return mirrors.pypi or pypi_simple.PYPI_SIMPLE_ENDPOINT


def indexes_in(context: Context) -> PackageIndexes:
    return context.indexes or PackageIndexes((pypi_url(context.mirrors),))


def torch_index_url(public_url: str, mirrors: Mirrors) -> str:
    """Returns the URL of PyTorch's index for one CUDA, or of the same folder on its mirror."""
    return f"{mirrors.torch}/{public_url.rpartition('/')[2]}" if mirrors.torch else public_url


@cache
def files_of(project: str, index: str, mirrors: Mirrors, probing: bool = False) -> tuple[IndexFile, ...]:
    """Returns the project's wheels and sdists, or none if the index lacks it. Raises MachineError if the index fails.

    When `probing` for a page that may not exist, 403 means the same as 404, as it does on PyTorch's index.
    """
    with (
        pypi_simple.PyPISimple(index, session=new_session()) as client,
        reaching(f"list the releases of {project}", mirrors),
        warnings.catch_warnings(action="ignore", category=pypi_simple.UnexpectedRepoVersionWarning),
    ):
        try:
            page = client.get_project_page(project, timeout=TIMEOUT)
        except pypi_simple.NoSuchProjectError:
            return ()
        except requests.HTTPError as error:
            if probing and error.response is not None and error.response.status_code == HTTPStatus.FORBIDDEN:
                return ()
            raise
        except (pypi_simple.UnsupportedContentTypeError, pypi_simple.UnsupportedRepoVersionError, ValueError):
            raise MachineError(
                f"cannot list the releases of {project}: the answer is not a simple index. "
                "A mirror's URL is the one that pip takes as --index-url"
            ) from None
    files = (index_file(package, project, index) for package in page.packages)
    return tuple(file for file in files if file)


def files_in(indexes: PackageIndexes, project: str, mirrors: Mirrors) -> list[IndexFile]:
    """Returns the files that an installer with these indexes would choose among.

    Like pip, it goes on without an index that fails, as long as another has the project. Otherwise it raises the
    index's MachineError.
    """
    files = [file for page in indexes.find_links for file in linked_files(page, project, mirrors)]
    failures = []
    for url in indexes.urls:
        try:
            if url.startswith("file:"):
                listed = linked_files(f"{url}/{project}/index.html", project, mirrors)
            else:
                listed = list(files_of(project, url, mirrors, probing=True))
        except MachineError as error:
            if indexes.stops_at_first:
                raise
            failures.append(error)
            continue
        files += listed
        if listed and indexes.stops_at_first:
            break
    if failures and not files:
        raise failures[0]
    return files


def linked_files(url: str, project: str, mirrors: Mirrors) -> list[IndexFile]:
    """Returns the project's files in a folder, or on a page of links."""
    return files_among(_links_at(url, project, mirrors), project, url)


def files_among(links: list[pypi_simple.Link], project: str, page_url: str) -> list[IndexFile]:
    # Installers take a file's name from its address, whatever the link's text is.
    named = (replace(link, text=unquote(urlsplit(link.url).path).rpartition("/")[2]) for link in links)
    files = (index_file(pypi_simple.DistributionPackage.from_link(link, project), project, page_url) for link in named)
    return [file for file in files if file and (not file.is_wheel or file.wheel_name.project == project)]


def _links_at(url: str, project: str, mirrors: Mirrors) -> list[pypi_simple.Link]:
    if not url.startswith("file:"):
        with new_session() as session, reaching(f"list the releases of {project}", mirrors):
            response = session.get(url, timeout=TIMEOUT)
            response.raise_for_status()
        return pypi_simple.RepositoryPage.from_html(response.content, response.url).links
    path = path_of(url)
    if path.is_dir():
        return [pypi_simple.Link(file.name, file.as_uri(), {}) for file in sorted(path.iterdir())]
    return pypi_simple.RepositoryPage.from_html(path.read_bytes(), url).links if path.is_file() else []


def index_file(package: pypi_simple.DistributionPackage, project: str, index: str) -> IndexFile | None:
    """Returns None for a link that is not a usable wheel or sdist."""
    name = package.filename
    try:
        version = parse_wheel_filename(name)[1] if name.endswith(".whl") else _version_of_sdist(name, project)
    except (InvalidVersion, InvalidWheelFilename):
        return None
    # Only a page on this machine may link to a file on it.
    schemes = ("http://", "https://", "file:") if index.startswith("file:") else ("http://", "https://")
    if "/" in name or not package.url.startswith(schemes):
        return None
    return IndexFile(
        filename=name,
        version=version,
        url=with_credentials_of(index, package.url.partition("#")[0]),
        sha256=_sha256(package.digests),
        requires_python=package.requires_python,
        yanked=package.is_yanked,
        size=package.size,
        metadata_sha256=_sha256(package.metadata_digests or {}),
    )


def _version_of_sdist(filename: str, project: str) -> Version:
    """Parses all that follows the project's name as the version, since old ones have dashes too, as in 0.14.2-4."""
    name = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", project)))
    match = re.fullmatch(rf"{name}-(.+)\.(?:tar\.gz|zip)", filename, re.IGNORECASE)
    return Version(match[1] if match else "")


def _sha256(digests: dict[str, str]) -> str | None:
    digest = digests.get("sha256", "").lower()
    return digest if re.fullmatch(r"[0-9a-f]{64}", digest) else None
