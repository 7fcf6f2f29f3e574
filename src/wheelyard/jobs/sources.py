"""Where a package's source comes from."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from wheelyard.model.text import digest_of
from wheelyard.model.urls import without_credentials
from wheelyard.model.wheel_names import WheelName

BUILD_FROM_GIT = "build from its repository with `source: {git: URL, ref: TAG}`"
# A host serves its forks' commits from the parent's URL too, by their hash or as a pull request's ref.
_ANY_FORKS_REF = re.compile(r"[0-9a-f]{7,40}|(refs/)?(pull|merge-requests|changes)/.*")


def is_remote_repository(url: str) -> bool:
    """Returns whether git would treat the URL as remote. Its rule also covers `host:path`."""
    return ":" in url.partition("/")[0]


@dataclass(frozen=True, kw_only=True)
class RemoteFile:
    filename: str
    url: str
    sha256: str | None


@dataclass(frozen=True)
class CodeFiles:
    """Counts the files of a source that take time to compile."""

    plain_cuda: int = 0
    cuda_with_torch: int = 0
    cxx_with_torch: int = 0


@dataclass(frozen=True)
class SdistSource:
    file: RemoteFile | None = None  # None: the sdist of the job's version, on PyPI or its mirror
    kind: Literal["sdist"] = "sdist"

    @property
    def identity(self) -> str:
        return f"sdist:{self.file.sha256}" if self.file else "sdist"

    @property
    def origin(self) -> str:
        """Returns a name that is equal for the sources that may take each other's objects from a store."""
        return "sdist"


@dataclass(frozen=True)
class FolderSource:
    path: str  # may be relative to the matrix
    subdirectory: str = ""
    digest: str = ""  # of the files in it; set by `plan`
    kind: Literal["folder"] = "folder"

    @property
    def identity(self) -> str:
        return f"folder:{self.digest}:{self.subdirectory}"

    @property
    def origin(self) -> str:
        return f"folder-{digest_of(self.identity)}"


@dataclass(frozen=True)
class GitSource:
    url: str  # or a path, which may be relative to the matrix
    ref: str = "HEAD"
    subdirectory: str = ""
    commit: str = ""  # set by `plan`
    kind: Literal["git"] = "git"

    @property
    def identity(self) -> str:
        return f"git:{self.commit}:{self.subdirectory}"

    @property
    def origin(self) -> str:
        may_be_a_forks = _ANY_FORKS_REF.fullmatch(self.ref)
        return f"git-{digest_of([without_credentials(self.url), self.commit if may_be_a_forks else None])}"


@dataclass(frozen=True)
class VendorFile:
    filename: str
    url: str
    sha256: str | None
    size: int | None
    metadata_sha256: str | None
    requires_python: str | None

    @property
    def wheel_name(self) -> WheelName:
        return WheelName.parse(self.filename)


@dataclass(frozen=True)
class WheelsSource:
    """A vendor's own wheels, which are listed as they are."""

    url: str
    copy: bool = False
    files: tuple[VendorFile, ...] = ()  # set by `plan`
    kind: Literal["wheels"] = "wheels"

    @property
    def identity(self) -> str:
        return "wheels:copied" if self.copy else "wheels:linked"


BuildSource = SdistSource | FolderSource | GitSource


def located(source: BuildSource, matrix_folder: Path) -> BuildSource:
    """Returns the source with its local path, if it has one, made absolute."""
    if isinstance(source, FolderSource):
        return replace(source, path=str((matrix_folder / source.path).resolve()))
    if isinstance(source, GitSource) and not is_remote_repository(source.url):
        return replace(source, url=str((matrix_folder / source.url).resolve()))
    return source
