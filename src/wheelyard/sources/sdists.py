"""Finds and unpacks sdists."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path

from packaging.version import Version

from wheelyard.jobs.sources import RemoteFile, SdistSource
from wheelyard.model.errors import CellError
from wheelyard.model.text import GB, format_size
from wheelyard.model.urls import Mirrors
from wheelyard.sources.folders import remove_links_out
from wheelyard.sources.indexes import files_of, pypi_url

_MAX_MEMBERS = 500_000
_MAX_UNPACKED = 16 * GB


def find_sdist(source: SdistSource, project: str, version: str, mirrors: Mirrors) -> RemoteFile:
    """Returns the sdist of this version. Raises LookupError, with a message for the user, if there is none."""
    if source.file:
        return source.file
    files = files_of(project, pypi_url(mirrors), mirrors)
    if not files:
        raise LookupError(f"the index has no sdist of {project}; check the name, or give a `source:`")
    sdists = [file for file in files if not file.is_wheel]
    if not sdists:
        raise LookupError(f"the index has no sdist of {project}, only wheels; give its repository as `source:`")
    wanted = Version(version)
    if found := [file for file in sdists if file.version == wanted]:
        return min(found, key=lambda file: (file.yanked, file.filename))
    versions = sorted({file.version for file in sdists})
    older = [listed for listed in versions if listed < wanted]
    newer = [listed for listed in versions if listed > wanted]
    nearest = older[-2:] + newer[:2]
    raise LookupError(f"{project} has no sdist of version {version}; the nearest are {', '.join(map(str, nearest))}")


def unpack(sdist: Path, tree: Path) -> None:
    """Unpacks the sdist so that its single top folder becomes `tree`."""
    outer = tree.with_name(tree.name + ".unpacking")
    outer.mkdir()
    try:
        if sdist.suffix == ".zip":
            _unpack_zip(sdist, outer)
        else:
            _unpack_tar(sdist, outer)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError, zlib.error, gzip.BadGzipFile) as error:
        raise CellError(f"{sdist.name} cannot be unpacked: {error}") from None
    tops = list(outer.iterdir())
    if len(tops) != 1 or tops[0].is_symlink() or not tops[0].is_dir():
        raise CellError(f"{sdist.name} is not an sdist: it must hold exactly one top folder")
    tops[0].rename(tree)
    outer.rmdir()
    if links := remove_links_out(tree):
        raise CellError(f"{sdist.name} is refused: {links[0]!r} is a link that leads outside it")


def _unpack_zip(sdist: Path, folder: Path) -> None:
    with zipfile.ZipFile(sdist) as archive:
        _require_within_limits(sdist, len(archive.infolist()), sum(info.file_size for info in archive.infolist()))
        archive.extractall(folder)


def _unpack_tar(sdist: Path, folder: Path) -> None:
    count = size = 0

    def within_limits(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        nonlocal count, size
        count += 1
        size += member.size
        _require_within_limits(sdist, count, size)
        return tarfile.data_filter(member, path)

    with tarfile.open(sdist) as archive:
        try:
            archive.extractall(folder, filter=within_limits)
        except tarfile.FilterError as error:
            raise CellError(f"{sdist.name} is refused: {error}") from None


def _require_within_limits(sdist: Path, members: int, size: int) -> None:
    if members > _MAX_MEMBERS or size > _MAX_UNPACKED:
        raise CellError(
            f"{sdist.name} is refused: it holds over {_MAX_MEMBERS:,} files or {format_size(_MAX_UNPACKED)}"
        )
