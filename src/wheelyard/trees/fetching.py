"""Puts a source's files in a folder, and patches them."""

from dataclasses import dataclass
from pathlib import Path

from wheelyard.environments.conda import conda_programs
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.recipes import Patch
from wheelyard.jobs.sources import FolderSource, GitSource, RemoteFile, SdistSource, located
from wheelyard.model.errors import CellError, MachineError
from wheelyard.model.urls import without_credentials
from wheelyard.sources import git
from wheelyard.sources.downloads import download
from wheelyard.sources.folders import copy_folder, folder_digest
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.system.files import digest_of_files, sha256_of
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class Fetched:
    provenance: dict[str, str]  # what a wheel's record says of the source
    links_out: tuple[str, ...] = ()  # symbolic links that were left out, as they lead outside it


def fetch_source(job: BuildJob, root: Path, context: Context) -> Fetched:
    match located(job.source, context.matrix_folder):
        case SdistSource() as source:
            sdist = _unpack(sdist_of(source, job, context), root, context)
            return Fetched({"sdist": sdist.name, "sha256": sha256_of(sdist)})
        case GitSource(url=url, ref=ref, commit=commit) as repository:
            check_out(repository, root, context)
            public = {} if url.startswith(("/", "file:")) else {"git": without_credentials(url)}
            return Fetched(public | {"ref": ref, "commit": commit})
        case FolderSource(path=path, digest=digest):
            if not Path(path).is_dir() or folder_digest(Path(path)) != digest:
                raise MachineError(
                    f"{path} is missing, or has changed since the plan was made; plan again. "
                    "If the matrix is in another folder, name it with --matrix"
                )
            return Fetched({"folder": Path(path).name, "sha256": digest}, tuple(copy_folder(Path(path), root)))


def check_out(source: GitSource, root: Path, context: Context) -> None:
    git.check_out(source, root, lambda: conda_programs("git-lfs", ["git-lfs"], context), context)


def sdist_of(source: SdistSource, job: BuildJob, context: Context) -> RemoteFile:
    try:
        return find_sdist(source, job.recipe.distribution, job.version, context.mirrors)
    except LookupError as error:
        raise CellError(str(error)) from None


def project_in(root: Path, job: BuildJob) -> Path:
    """Returns the folder with setup.py or pyproject.toml."""
    return root if isinstance(job.source, SdistSource) else root / job.source.subdirectory


def apply_patch(patch: Patch, root: Path, context: Context) -> None:
    """Applies all of a patch, or raises ProgramError and changes nothing."""
    file = root.with_name("current.patch")
    file.write_text(patch.text, encoding="utf-8")
    git.apply_patch(patch.name, file, root, context)


def content_digest(root: Path) -> str:
    return digest_of_files(sorted(root.rglob("*")), root)[:32]


def _unpack(file: RemoteFile, root: Path, context: Context) -> Path:
    sdist = download(file, context)
    try:
        unpack(sdist, root)
    except CellError as error:
        if file.sha256:
            raise
        sdist.unlink(missing_ok=True)
        raise MachineError(f"{error}. Its index gives no hash, so the download may be at fault") from None
    return sdist
