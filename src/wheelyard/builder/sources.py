"""A job's source: fetched, patched and looked over before anything compiles."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheelyard.builder.advice import SetupScript
from wheelyard.environments.conda import conda_programs
from wheelyard.jobs.jobs import BuildJob
from wheelyard.jobs.sources import FolderSource, GitSource, SdistSource, located
from wheelyard.model.errors import CellError, MachineError
from wheelyard.model.urls import without_credentials
from wheelyard.sources import git
from wheelyard.sources.downloads import download
from wheelyard.sources.facts import Compiles, facts_of_folder, reason_not_to_build
from wheelyard.sources.folders import copy_folder, folder_digest, remove_links_out
from wheelyard.sources.sdists import find_sdist, unpack
from wheelyard.system.files import digest_of_files, sha256_of
from wheelyard.system.processes import Context

_LFS_POINTER = b"version https://git-lfs"
_MAX_POINTER_SIZE = 1024
_MOST_NOTES = 3  # of one kind


@dataclass(frozen=True)
class SourceTree:
    root: Path
    project: Path  # the folder with setup.py or pyproject.toml
    files: tuple[str, ...]  # relative to root, before the build adds any
    provenance: dict[str, str]
    notes: tuple[str, ...]
    script: SetupScript
    digest: str  # of its files once they are patched; empty if no claim depends on it

    @property
    def has_cuda_files(self) -> bool:
        return any(name.endswith(".cu") for name in self.files)


def prepare_source(job: BuildJob, root: Path, context: Context) -> SourceTree:
    provenance, links_out = _fetch(job, root, context)
    for patch in job.recipe.patches:
        file = root.with_name("current.patch")
        file.write_text(patch.text, encoding="utf-8")
        git.apply_patch(patch.name, file, root, context)
    links_out += remove_links_out(root)
    if job.recipe.patches:
        provenance["patches"] = " ".join(patch.name for patch in job.recipe.patches)
    project = root / job.source.subdirectory if isinstance(job.source, FolderSource | GitSource) else root
    if not any((project / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise CellError("the source has no setup.py or pyproject.toml; if they are further down, give `subdirectory:`")
    files = tuple(sorted(os.path.relpath(Path(top, name), root) for top, _, names in os.walk(root) for name in names))
    gaps = _missing_content(root, files)
    # An sdist holds what its authors chose to build from, so there a gap may be harmless.
    if gaps and not isinstance(job.source, SdistSource):
        raise CellError(gaps[0])
    facts = facts_of_folder(project)
    is_on_pypi = job.source == SdistSource()
    if reason := reason_not_to_build(facts, job.cells[0], job.recipe, context.mirrors if is_on_pypi else None):
        raise CellError(reason)
    notes = [
        f"{link} leads outside the source, and is left out. If the build needs it, give a folder that holds both as "
        "`path`, and the project as `subdirectory`"
        for link in links_out[:_MOST_NOTES]
    ]
    if facts.compiles is Compiles.NOTHING and not job.recipe.env:
        notes.append("its setup.py and pyproject.toml name no extension, so it may have nothing to compile")
    if not job.recipe.usage.cpu_level and job.arch == "x86_64" and _gives_up_vector_code(root, files):
        notes.append(
            "in a reproducible build its CMake files leave out vector instructions. "
            "To give it AVX2, set `cpu_level: x86-64-v3`"
        )
    digest = content_digest(root) if job.shared_ptx or job.recipe.torch_free_kernels else ""
    if digest and digest not in job.recipe.checked_on:
        notes.append(
            "its `torch_free_kernels` or `shared_ptx` was not checked on these files, so it is compiled without. "
            f"If that holds for them, add {digest} under `checked_on:`"
        )
    return SourceTree(root, project, files, provenance, (*notes, *gaps[:_MOST_NOTES]), SetupScript.of(facts), digest)


def content_digest(root: Path) -> str:
    return digest_of_files(sorted(root.rglob("*")), root)[:32]


def _fetch(job: BuildJob, root: Path, context: Context) -> tuple[dict[str, str], list[str]]:
    """Puts the source in `root`. Returns what the record says of it, and the links that were left out."""
    match located(job.source, context.matrix_folder):
        case SdistSource() as source:
            sdist = _unpack_sdist(source, job, root, context)
            return {"sdist": sdist.name, "sha256": sha256_of(sdist)}, []
        case GitSource(url=url, ref=ref, commit=commit) as repository:
            git.check_out(repository, root, lambda: conda_programs("git-lfs", ["git-lfs"], context), context)
            public = {} if url.startswith(("/", "file:")) else {"git": without_credentials(url)}
            return public | {"ref": ref, "commit": commit}, []
        case FolderSource(path=path, digest=digest):
            if not Path(path).is_dir() or folder_digest(Path(path)) != digest:
                raise MachineError(
                    f"{path} is missing, or has changed since the plan was made; plan again. "
                    "If the matrix is in another folder, name it with --matrix"
                )
            return {"folder": Path(path).name, "sha256": digest}, copy_folder(Path(path), root)


def _unpack_sdist(source: SdistSource, job: BuildJob, root: Path, context: Context) -> Path:
    try:
        file = find_sdist(source, job.recipe.distribution, job.version, context.mirrors)
    except LookupError as error:
        raise CellError(str(error)) from None
    sdist = download(file, context)
    try:
        unpack(sdist, root)
    except CellError as error:
        if file.sha256:
            raise
        sdist.unlink(missing_ok=True)
        raise MachineError(f"{error}. Its index gives no hash, so the download may be at fault") from None
    return sdist


def _gives_up_vector_code(root: Path, files: tuple[str, ...]) -> bool:
    """Returns whether the CMake files turn off native code when SOURCE_DATE_EPOCH is set.

    Such a build never asks for -march=native, so the launcher cannot tell.
    """
    paths = (root / name for name in files if name.endswith("CMakeLists.txt"))
    return any(
        re.search(rb"(?s)SOURCE_DATE_EPOCH.{0,300}NATIVE", path.read_bytes()) for path in paths if path.is_file()
    )


def _missing_content(root: Path, files: tuple[str, ...]) -> list[str]:
    """Returns a message for each empty submodule and Git LFS pointer."""
    gaps = []
    for name in files:
        path = root / name
        if path.is_symlink():
            continue
        if path.name == ".gitmodules":
            submodules = re.findall(r"^\s*path\s*=\s*(.+?)\s*$", path.read_text("utf-8", "replace"), re.MULTILINE)
            gaps += [
                f"the submodule {os.path.relpath(folder, root)} is empty; run `git submodule update --init --recursive`"
                for folder in (path.parent / submodule for submodule in submodules)
                if folder.is_dir() and not any(folder.iterdir())
            ]
        elif path.stat().st_size < _MAX_POINTER_SIZE and path.read_bytes().startswith(_LFS_POINTER):
            gaps.append(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return gaps
